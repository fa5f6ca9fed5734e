//! Opening and closing libraries.

use super::*;
use crate::plugins::{extern_node, model_of};

tests!(
    a_library_stays_open_while_anything_from_it_lives,
    an_init_function_may_have_any_name,
    a_library_that_cannot_serve_says_why,
    a_model_loads_no_library,
);

fn tripling(name: &str) -> Vec<u8> {
    model_of(&[extern_node(name, &3f32.to_le_bytes(), "x", "y")])
}

async fn a_library_stays_open_while_anything_from_it_lives() -> Result<()> {
    let Some(library) = Built::new("scale.c", &[]) else { return Ok(()) };
    let node = CompNode::load("cpu:default").await?;
    for _ in 0..2 {
        assert_eq!([library.load(None)?, library.load(None)?], [["scale"]; 2]);
        let mut sequence = Sequence::from_onnx(&node, &tripling("scale"))?;
        library.unregister();
        assert!(library.is_open());
        assert_eq!(sequence.run([("x", vector(&[2f32]))]).await?["y"], vector(&[6f32]));
        drop(sequence);
        assert!(!library.is_open());
    }
    Ok(())
}

async fn an_init_function_may_have_any_name() -> Result<()> {
    let Some(library) = Built::new("scale.c", &["-DMGB_C_OPR_INIT_FUNC=start"]) else {
        return Ok(());
    };
    assert_fails!(library.load(None), Invalid, "libtest.so", "no function mgb_c_opr_init");
    assert_fails!(library.load(Some("begin")), Invalid, "libtest.so", "no function begin");
    assert!(!library.is_open());
    assert_eq!(library.load(Some("start"))?, ["scale"]);
    Ok(())
}

async fn a_library_that_cannot_serve_says_why() -> Result<()> {
    let build = Built::new;
    let (Some(first), Some(second), Some(unresolved), Some(by_itself)) = (
        build("scale.c", &[]),
        build("scale.c", &[]),
        build("scale.c", &["-Dfree=vendor_free"]),
        build("by_itself.cpp", &[]),
    ) else {
        return Ok(());
    };
    first.load(None)?;
    assert_fails!(second.load(None), Invalid, "libtest.so", "already a loader \"scale\"");
    assert_fails!(unresolved.load(None), Invalid, "libtest.so", "vendor_free");

    // Unlike the command, this program does not export the getter.
    let line = "println!(\"cargo::rustc-link-arg=-Wl,--export-dynamic-symbol=\
                mgb_get_extern_c_opr_api_versioned\");";
    assert_fails!(by_itself.load(None), Invalid, "libtest.so", line);
    assert!(include_str!("../../../../docs/plugins.md").contains(line));

    fs::write(&second.path, "not a library")?;
    assert_fails!(second.load(None), Invalid, "libtest.so", "cannot be opened");
    fs::remove_file(&second.path)?;
    assert_fails!(second.load(None), Io, "libtest.so", "No such file");
    Ok(())
}

async fn a_model_loads_no_library() -> Result<()> {
    let Some(library) = Built::new("scale.c", &[]) else { return Ok(()) };
    let (node, path) = (CompNode::load("cpu0").await?, library.path.to_str().unwrap());
    for name in [path, &format!("scale:{path}")] {
        assert_fails!(Sequence::from_onnx(&node, &tripling(name)), Invalid, "registered first");
    }
    assert!(!library.is_open());
    Ok(())
}

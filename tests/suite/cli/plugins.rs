//! `--plugin`, and `compnode operators`.

use super::*;
use crate::plugins::c::Built;
use crate::plugins::{extern_node, model_of};

tests!(each_kind_of_library_serves_a_model);

async fn each_kind_of_library_serves_a_model() -> Result<()> {
    let scratch = Scratch::new();
    let nodes = [extern_node("scale:3", &3f32.to_le_bytes(), "x", "t"), node("Relu", &["t"], "y")];
    scratch.write("model.onnx", model_of(&nodes));
    scratch.write("x.npy", npy("<f4", "False", "2,", vector(&[2f32, -1.0]).as_bytes()));
    let run = "run model.onnx --on cpu0 --input x=x.npy --out out";
    for (source, flags, argument) in [
        ("scale.c", &[][..], "lib.so"),
        ("scale.c", &["-DMGB_C_OPR_INIT_FUNC=start"], "lib.so:start"),
        ("by_itself.cpp", &[], "lib.so"),
    ] {
        let Some(library) = Built::new(source, flags) else { return Ok(()) };
        scratch.write("lib.so", fs::read(&library.path)?);
        scratch.json(run, &["--plugin", argument]);
        assert_eq!(scratch.read_npy("out/y.npy"), vector(&[6f32, 0.0]));
        fs::remove_dir_all(scratch.0.path().join("out"))?;
        let onto_it = scratch.run(run, &["--plugin", argument, "--trace", "lib.so"]);
        assert!(errors(onto_it).contains("lib.so is to be read"));

        let listing = scratch.json("operators", &["--plugin", argument]);
        let path = scratch.0.path().join("lib.so").canonicalize()?;
        assert_eq!(listing["loaders"], json!([{ "name": "scale", "library": path }]));
        let operators = listing["operators"].as_array().unwrap();
        assert!(["Relu", "compnode::Extern"].iter().all(|it| operators.contains(&json!(it))));
    }
    for (more, words) in
        [(&[][..], "needs the loader \"scale\""), (&["--plugin", "no.so"], "no.so")]
    {
        let output = scratch.run(run, more);
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
    Ok(())
}

//! Tests of losing a device, which the public API has no way to cause.

use crate::backend::wgpu::lose_device;
use crate::{CompNode, DType, Error, Graph, Result, Tensor};

#[cfg(target_family = "wasm")]
wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);

#[cfg(target_family = "wasm")]
#[wasm_bindgen_test::wasm_bindgen_test]
async fn waits_fail_and_the_node_loads_again() {
    lose_and_recover(CompNode::load("wgpu0").await.unwrap()).await.unwrap();
}

#[cfg(not(target_family = "wasm"))]
#[test]
fn waits_fail_and_the_node_loads_again() {
    use std::io::Write;
    match CompNode::load_blocking("wgpu0") {
        Ok(node) => pollster::block_on(lose_and_recover(node)).unwrap(),
        Err(error) => {
            assert!(std::env::var_os("COMPNODE_TEST_STRICT").is_none(), "cannot run: {error}");
            _ = writeln!(std::io::stderr(), "LEFT OUT of the device loss test: {error}");
        }
    }
}

async fn lose_and_recover(node: CompNode) -> Result<()> {
    let double = |node: &CompNode| {
        let graph = Graph::new(node);
        let x = graph.input("x", DType::I32, ["n"])?;
        graph.compile([("y", x.add(&x)?)])
    };
    let (x, y) = (Tensor::from_slice([1], &[21])?, Tensor::from_slice([1], &[42])?);
    let (mut sequence, cpu) = (double(&node)?, CompNode::load("cpu0").await?);
    let on_device = sequence.execute([("x", &x)])?;
    sequence.wait().await?;

    // Work that the device has been given may still finish; work that it has not, cannot.
    let given = sequence.run([("x", &x)]);
    let (lost, is_lost) = futures_channel::oneshot::channel::<()>();
    #[cfg(not(target_family = "wasm"))]
    node.add_callback(move || _ = pollster::block_on(is_lost))?;
    #[cfg(target_family = "wasm")]
    node.add_callback(move || drop(is_lost))?;
    let held = sequence.run([("x", &x)]);
    let elsewhere = double(&cpu)?.run([("x", &on_device["y"])]);
    lose_device(0).await;
    drop(lost);

    assert!(given.await.map_or_else(|it| matches!(it, Error::DeviceLost(_)), |it| it["y"] == y));
    for run in [held, elsewhere, sequence.run([("x", &x)])] {
        let outcome = run.await;
        assert!(matches!(outcome, Err(Error::DeviceLost(_))), "{outcome:?}");
    }
    assert!(matches!(node.alloc(4), Err(Error::DeviceLost(_))));

    let again = CompNode::load("wgpu0").await?;
    assert_ne!(again, node);
    assert_eq!(double(&again)?.run([("x", &x)]).await?["y"], y);
    Ok(())
}

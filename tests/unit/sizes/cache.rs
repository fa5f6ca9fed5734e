//! What a step costs when its cache, which grows along an inner axis, is fed back on the device.

use std::sync::atomic::Ordering::Relaxed;

use super::Device;
use super::decoder::random;
use crate::node::COPIED;
use crate::{CommandKind, CompNode, DType, Graph, Input, Result, Sequence, Var, dims};

tests_on!(cpu0: a_step_copies_only_its_token_and_makes_nothing);
tests_on!(wgpu0: a_step_copies_only_its_token_and_makes_nothing);
#[cfg(feature = "cuda")]
tests_on!(gpu0: a_step_copies_only_its_token_and_makes_nothing);

/// Two conversations take turns. The plan is made in their first steps, and CUDA captures a graph
/// that it can update in the next.
const PROMPTS: [usize; 2] = [130, 140];
const WARM_UP: usize = 4;

fn decoder(node: &CompNode) -> Result<Sequence> {
    let graph = Graph::new(node);
    let x = graph.input("x", DType::F32, dims![1, 3, "new", 16])?;
    let past = graph.input("past", DType::F32, dims![1, 3, "length", 16])?;
    let present = Var::concat([&past, &x], 2)?;
    let y = x.matmul(&present.transpose([0, 1, 3, 2])?)?.softmax(-1)?.matmul(&present)?;
    graph.compile([("y", y), ("present", present)])
}

async fn a_step_copies_only_its_token_and_makes_nothing(device: Device) -> Result<()> {
    let mut sequence = decoder(&device.node)?;
    let mut reference = decoder(&CompNode::load("cpu1").await?)?;
    let copying = sequence.plan([("x", [1, 3, 1, 16]), ("past", [1, 3, 9, 16])])?.commands;
    let is_replayed = |kind| ![CommandKind::Input, CommandKind::Output].contains(kind);
    let commands = copying.iter().map(|it| &it.kind).filter(|it| is_replayed(it)).count();

    let empty = random(&[1, 3, 0, 16], 0);
    let mut pasts = PROMPTS.map(|_| (Input::from(&empty), empty.clone()));
    for step in 0..=100 {
        for (prompt, (past, expected_past)) in PROMPTS.into_iter().zip(&mut pasts) {
            let x = random(&[1, 3, if step == 0 { prompt } else { 1 }, 16], (step * prompt) as u64);
            let expected = reference.run([("x", &x), ("past", expected_past)]).await?;
            COPIED.store(0, Relaxed);
            let outputs = sequence.execute([("x", Input::from(&x)), ("past", past.clone())])?;
            sequence.wait().await?;
            // `x` goes in and `y` comes out, and appending takes the place of the Concat.
            assert_eq!(COPIED.load(Relaxed), 2 * x.as_bytes().len(), "in step {step}");
            assert!(step == 0 || sequence.latest_plan().unwrap().commands == commands);

            let y = outputs["y"].to_host().await?;
            for (a, e) in y.as_slice::<f32>()?.iter().zip(expected["y"].as_slice::<f32>()?) {
                assert!((a - e).abs() < 1e-4, "{a} is not {e} in step {step}");
            }
            (*past, *expected_past) = ((&outputs["present"]).into(), expected["present"].clone());
            let made = device.take_made();
            assert!(made.is_empty() || step < WARM_UP, "{made:?} were made in step {step}");
        }
    }
    Ok(())
}

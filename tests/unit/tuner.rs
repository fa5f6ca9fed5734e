//! The autotuner, on `wgpu0`, with a candidate that is quick and wrong.

use std::sync::Arc;

use super::made_up;
use crate::base::config::Autotuning;
use crate::base::tensor::TensorType;
use crate::ir::Tuning;
use crate::lower::PLANTED_COLUMNS;
use crate::{CompNode, DType, Graph, Result};

#[test]
fn a_wrong_candidate_is_dropped_however_quick_it_is() -> Result<()> {
    let Ok(node) = CompNode::load_blocking("wgpu0") else {
        assert!(std::env::var_os("COMPNODE_TEST_STRICT").is_none(), "there is no wgpu0");
        eprintln!("left out: there is no wgpu0");
        return Ok(());
    };
    let floats = |shape: [usize; 2]| made_up(&TensorType::new(DType::F32, &shape)?, 1);
    let compile = |tuning: Tuning| {
        let graph = Graph::new(&node);
        let weights = graph.constant(floats([300, PLANTED_COLUMNS])?)?;
        let y = graph.input("x", DType::F32, [20, 300])?.matmul(&weights)?;
        let mut sequence = graph.compile([("y", y)])?;
        sequence.program.tuning = Arc::new(tuning);
        Result::<_>::Ok(sequence)
    };
    let x = floats([20, 300])?;
    let right = compile(Tuning::forcing("tiles"))?.run_blocking([("x", &x)])?["y"].clone();
    let wrong = compile(Tuning::forcing("planted"))?.run_blocking([("x", &x)])?["y"].clone();
    assert!(super::difference(&wrong, &right) > 0.5);

    let mut sequence = compile(Tuning::new(false, false, Autotuning::Always))?;
    let mut key = None;
    for _ in 0..4 {
        assert!(super::difference(&sequence.run_blocking([("x", &x)])?["y"], &right) < 1e-5);
        let trials = &sequence.instance.latest().expect("it has run").trials;
        key = key.or(trials.first().map(|it| it.contest.key.clone()));
    }
    let winner = crate::lower::verdicts::winner(&key.expect("there was a race"));
    assert!(matches!(winner.as_deref(), Some("tiles" | "matvec")), "{winner:?}");
    Ok(())
}

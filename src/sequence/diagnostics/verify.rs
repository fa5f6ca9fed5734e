//! Checking the rewrites, for a negative `graph_opt_level`.
//!
//! The check is queued behind the run like any other work, so nothing waits for it, and its failure
//! is the run's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use half::{bf16, f16};
use parking_lot::Mutex;

use crate::base::dtype::DType;
use crate::base::error::{Error, Result, unsupported};
use crate::base::tensor::Tensor;
use crate::ir::{InputKey, Options, Program, Site};
use crate::node::Marker;
use crate::sequence::recovery::Successor;
use crate::sequence::state::States;
use crate::sequence::values::Signature;
use crate::sequence::{Input, Outputs, Sequence};

/// Clones are the same verifier.
#[derive(Clone)]
pub(in crate::sequence) struct Verifier(Arc<Mutex<Inner>>);

struct Inner {
    /// The program as it was built.
    reference: Sequence,
    /// Each set of shapes so far, and whether a run has passed with it.
    shapes: Vec<(InputKey, Arc<AtomicBool>)>,
}

/// What one run's outputs and states must be.
pub(in crate::sequence) struct Expected {
    /// They are known once these have fired.
    pub arrivals: Vec<Marker>,
    /// Each with what errors call it.
    values: Vec<(String, Tensor)>,
    has_passed: Arc<AtomicBool>,
}

impl Expected {
    pub fn verdict(self, actual: &[Tensor]) -> Result<()> {
        for ((name, expected), actual) in self.values.iter().zip(actual) {
            compare(actual, expected)
                .map_err(|it| it.within(format_args!("the rewrites changed {name}")))?;
        }
        self.has_passed.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl Verifier {
    /// Takes a program before its passes. Gives nothing unless its options ask for a check.
    pub fn new(graph: u64, program: &Program) -> Result<Option<Self>> {
        if program.options.graph_opt_level >= 0 {
            return Ok(None);
        }
        if let Some(node) = program.nodes.iter().find(|node| node.operator.has_effects()) {
            return Err(unsupported!(
                "a negative graph_opt_level runs the graph twice, and {} must run once",
                node.label
            ));
        }
        let options = Options { graph_opt_level: 0, log_level: 0, ..Options::default() };
        let mut reference = Sequence::new(graph, Program { options, ..program.clone() })?;
        // Each of its runs is part of one that is bounded already.
        reference.set_max_in_flight(usize::MAX)?;
        Ok(Some(Self(Arc::new(Mutex::new(Inner { reference, shapes: Vec::new() })))))
    }

    /// What a run must give: the program as built may read inputs that the rewrites made needless.
    pub fn signature(&self) -> Signature {
        self.0.lock().reference.signature.clone()
    }

    /// They may include a node that the rewrites left without work.
    pub fn sites(&self) -> Vec<Site> {
        self.0.lock().reference.program.sites.clone()
    }

    /// Its state need not survive, since each check sets it.
    pub fn move_to(&self, successors: &[Successor]) -> Result<()> {
        self.0.lock().reference.move_to(successors).map(drop)
    }

    pub fn clear_memory(&self) {
        self.0.lock().reference.instance.clear_memory();
    }

    /// Runs the program as it was built, on a copy of `states`, unless a run with these shapes has
    /// passed.
    pub fn expect(
        &self,
        key: &InputKey,
        inputs: &[Option<Input>],
        states: &States,
    ) -> Result<Option<Expected>> {
        let Inner { reference, shapes } = &mut *self.0.lock();
        let has_passed = match shapes.iter().find(|(other, _)| other == key) {
            Some((_, has_passed)) => has_passed.clone(),
            None => shapes.push_mut((key.clone(), Arc::default())).1.clone(),
        };
        if has_passed.load(Ordering::Relaxed) {
            return Ok(None);
        }
        reference.runner.states.copy_from(states)?;
        let outputs: Outputs = reference.start(inputs, &[])?;
        let named = outputs.iter().map(|(name, it)| (format!("the output {name:?}"), it.clone()));
        let (mut values, mut arrivals) =
            (Vec::from_iter(named), vec![reference.runner.end().clone()]);
        for (name, state) in reference.runner.states.iter() {
            let (arrival, value) = state.download()?;
            arrivals.push(arrival);
            values.push((format!("the state {name:?}"), value));
        }
        Ok(Some(Expected { arrivals, values, has_passed }))
    }
}

/// Floats may differ by a fraction of the largest that is expected. All else must be the same.
fn compare(actual: &Tensor, expected: &Tensor) -> Result<()> {
    let (ty, expected_type) = (actual.ty(), expected.ty());
    let (actual, expected) = (actual.as_bytes(), expected.as_bytes());
    let fail = |message| Err(Error::Execution(message));
    if ty != expected_type {
        return fail(format!("it is {ty}, but was {expected_type}"));
    }
    let size = ty.dtype().size();
    let tolerance = if ty.dtype().is_narrow_float() { 1e-2 } else { 1e-4 };
    let float = |bytes: &[u8]| match ty.dtype() {
        DType::F32 => Some(bytemuck::pod_read_unaligned::<f32>(bytes)),
        DType::F16 => Some(bytemuck::pod_read_unaligned::<f16>(bytes).to_f32()),
        DType::BF16 => Some(bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32()),
        _ => None,
    };
    let finite = expected.chunks(size).filter_map(float).filter(|x| x.is_finite());
    let bound = tolerance * finite.fold(0.0, |largest, x| x.abs().max(largest));
    let pairs = actual.chunks(size).zip(expected.chunks(size)).enumerate();
    for (index, (a, e)) in pairs.filter(|(_, (a, e))| a != e) {
        match float(a).zip(float(e)) {
            Some((a, e)) if (a - e).abs() <= bound || a.is_nan() && e.is_nan() => {}
            Some((a, e)) => return fail(format!("element {index} is {a}, but was {e}")),
            None => return fail(format!("element {index} differs")),
        }
    }
    Ok(())
}

/// The public API has no way to plant a faulty rewrite.
#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use super::*;
    use crate::graph::Graph;
    use crate::node::CompNode;
    use crate::ops::Binary;

    #[cfg(target_family = "wasm")]
    #[wasm_bindgen_test::wasm_bindgen_test]
    async fn a_faulty_rewrite_fails_the_run() {
        catch_a_fault().await.unwrap();
    }

    #[cfg(not(target_family = "wasm"))]
    #[test]
    fn a_faulty_rewrite_fails_the_run() {
        pollster::block_on(catch_a_fault()).unwrap();
    }

    /// Its sum has become a difference, which is the same only where `y` is zero.
    fn faulty(node: &CompNode, level: i64) -> Result<Sequence> {
        let graph = Graph::new(node);
        graph.set_option("graph_opt_level", level)?;
        graph.set_option("graph_opt.jit", 0)?;
        let (x, y) = (graph.input("x", DType::F32, ["n"])?, graph.input("y", DType::F32, ["n"])?);
        let sum = x.add(&y)?;
        let mut sequence = graph.compile([("product", x.mul(&y)?), ("sum", sum.clone())])?;
        let step = sequence.step_of(&sum).unwrap();
        sequence.program.nodes[step].operator = Arc::new(Binary::Sub);
        Ok(sequence)
    }

    async fn catch_a_fault() -> Result<()> {
        let both = |values: &[f32]| {
            ["x", "y"].map(|name| (name, Tensor::from_slice([values.len()], values).unwrap()))
        };
        let assert_caught = |error: Error| {
            let message = error.to_string();
            assert!(message.contains("output \"sum\": element 1 is 0, but was 6"), "{message}");
        };
        let node = CompNode::load("cpu0").await?;
        let unchecked = faulty(&node, 2)?.run(both(&[0.0, 3.0])).await?;
        assert_eq!(unchecked["sum"].as_slice::<f32>()?, [0.0, 0.0]);

        let mut sequence = faulty(&node, -2)?;
        sequence.run(both(&[0.0])).await?;
        // Only the first run of a shape is checked, unless that failed.
        sequence.run(both(&[3.0])).await?;
        assert_caught(sequence.run(both(&[0.0, 3.0])).await.unwrap_err());
        assert_caught(sequence.run(both(&[0.0, 3.0])).await.unwrap_err());
        let mut frozen = sequence.freeze_for([("x", [2]), ("y", [2])])?;
        assert_caught(frozen.run(both(&[0.0, 3.0])).await.unwrap_err());
        let outputs = sequence.execute(both(&[0.0, 3.0]))?;
        assert_caught(sequence.wait().await.unwrap_err());
        sequence.wait().await?;
        assert_caught(outputs["product"].buffer().read(..).await.unwrap_err());
        Ok(())
    }
}

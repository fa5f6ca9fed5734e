//! Finding the first operator at which two nodes differ.
//!
//! Both nodes are given the reference's values as each operator's inputs. So rounding cannot
//! accumulate, and a fault shows in its own operator and in no other.

mod rounding;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use rounding::{Suspects, nudged};

use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::{Graph, Var};
use crate::ir::{Corrections, InputInfo, Node, Operand, Program, Role, infer};
use crate::lower::evaluate;
use crate::node::CompNode;
use crate::plan::{Effort, Sizes, Solution};
use crate::sequence::values::Signature;
use crate::sequence::{Input, Sequence};

/// How often the reference is run on nudged inputs before a difference is believed.
const TRIALS: u32 = 8;

/// Runs a graph's operators on its own node and on a reference, until their results differ.
///
/// Integers must be equal, and NaNs and infinities in the same places. A float may be off by the
/// [tolerance](Self::with_tolerance), and by as much as changing the operator's inputs by that
/// fraction moves it: a sum that cancels is no fault.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::F32, [2])?;
/// let comparer = graph.comparer([("y", x.mul(&x)?)])?;
///
/// let x = Tensor::from_slice([2], &[0.1f32, 3.0])?;
/// let comparison = comparer.run_blocking(&CompNode::load_blocking("cpu0")?, [("x", x)])?;
/// assert!(comparison.difference.is_none());
/// # Ok::<(), compnode::Error>(())
/// ```
pub struct Comparer {
    program: Program,
    signature: Signature,
    tolerance: Option<f64>,
}

/// What a [`Comparer`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// How many operators agreed. Views and shape arithmetic, which no device runs, do not count;
    /// nor do extern operators, which run once, for both nodes.
    pub agreed: usize,
    /// The first that did not.
    pub difference: Option<Difference>,
}

/// An operator whose results differ by more than rounding explains.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// Its kind, by ONNX's name.
    pub operator: String,
    /// What errors call it.
    pub label: String,
    /// Which of its outputs differs, from 0.
    pub output: usize,
    /// How many of that output's elements do.
    pub count: usize,
    /// The position of the one that differs most.
    pub index: Vec<usize>,
    /// That element on the graph's node. An `i64` may be rounded here, though not when compared.
    pub value: f64,
    /// That element on the reference.
    pub reference_value: f64,
    /// The whole output on the graph's node.
    pub result: Tensor,
    /// The whole output on the reference.
    pub reference_result: Tensor,
}

impl Graph {
    /// A comparer of what the named outputs need.
    pub fn comparer(
        &self,
        outputs: impl IntoIterator<Item = (impl Into<String>, Var)>,
    ) -> Result<Comparer> {
        let outputs = outputs.into_iter().map(|(name, var)| (name.into(), var)).collect();
        let mut program = self.extract(outputs)?;
        if let Some(node) = program.control_flow() {
            return Err(unsupported!("{}: branches and loops cannot be compared", node.label));
        }
        program.add_run_counter()?;
        program.widen()?;
        Ok(Comparer { signature: Signature::new(&program), program, tolerance: None })
    }
}

impl Comparer {
    /// Sets the fraction by which floats may differ, in place of 0.0001 for `f32` and 0.004 for
    /// `f16`, or 0.03 for `bf16`. With 0 they must be equal.
    pub fn with_tolerance(self, tolerance: f64) -> Result<Self> {
        ensure!(
            (0.0..1.0).contains(&tolerance),
            "a tolerance is from 0 to below 1, not {tolerance}"
        );
        Ok(Self { tolerance: Some(tolerance), ..self })
    }

    /// The inputs that a run must give.
    pub fn inputs(&self) -> impl Iterator<Item = &InputInfo> {
        self.signature.required()
    }

    /// As [`Sequence::optional_inputs`].
    pub fn optional_inputs(&self) -> impl Iterator<Item = &InputInfo> {
        self.signature.optional()
    }

    /// As [`Sequence::ignored_inputs`].
    pub fn ignored_inputs(&self) -> impl Iterator<Item = &str> {
        self.signature.ignored()
    }

    /// Compares the operators as they were built, and then those that compiling makes of them, such
    /// as fused ones. Only the values that later operators need are kept. States have their
    /// initial values.
    pub async fn run(
        &self,
        reference: &CompNode,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Comparison> {
        let (mut program, inputs) = (self.program.clone(), Vec::from_iter(inputs));
        program.unfold(&self.signature.folded_among(&inputs))?;
        let unfolded = Self { signature: Signature::new(&program), program, ..*self };
        unfolded.compare(reference, unfolded.signature.arrange(inputs)?).await
    }

    async fn compare(&self, reference: &CompNode, given: Vec<Option<Input>>) -> Result<Comparison> {
        let mut inputs = Vec::new();
        for input in given {
            inputs.push(match input {
                Some(Input::Host(tensor)) => Some(tensor),
                Some(Input::Device(tensor)) => Some(tensor.to_host().await?),
                None => None,
            });
        }
        let mut comparison = Comparison { agreed: 0, difference: None };
        let (mut seen, mut once) = (HashSet::new(), Vec::new());
        self.walk(&self.program, reference, &inputs, &seen, &mut once, &mut comparison).await?;
        if comparison.difference.is_none() {
            seen.extend(self.program.nodes.iter().map(identity));
            self.walk(
                &self.rewritten(&inputs)?,
                reference,
                &inputs,
                &seen,
                &mut once,
                &mut comparison,
            )
            .await?;
        }
        Ok(comparison)
    }

    /// What compiling makes of the program, with all that follows from these inputs' sizes as constants.
    fn rewritten(&self, inputs: &[Option<Tensor>]) -> Result<Program> {
        let key = self
            .signature
            .key(&Vec::from_iter(inputs.iter().map(|it| it.clone().map(Input::Host))))?;
        let (mut simplified, mut corrections) = (self.program.clone(), Corrections::default());
        simplified.simplify()?;
        loop {
            let mut program = simplified.clone();
            program.fuse(&corrections)?;
            match Sizes::solve(&program, &key, Effort::Any)? {
                Solution::Mispredicted(more) => corrections = more,
                Solution::Sizes(sizes) => {
                    let uses = program.use_counts();
                    for (value, _) in
                        program.values.iter_mut().zip(uses).filter(|&(_, uses)| uses > 0)
                    {
                        value.known =
                            value.entry.map(|it| sizes.entry(it).clone()).or(value.known.take());
                    }
                    return Ok(program);
                }
            }
        }
    }

    /// Runs `program` on the reference, and each operator that is not `seen` on its own node too.
    /// One that has effects runs only the first time, and leaves its results in `once`.
    async fn walk(
        &self,
        program: &Program,
        reference: &CompNode,
        inputs: &[Option<Tensor>],
        seen: &HashSet<usize>,
        once: &mut Vec<(usize, Vec<Tensor>)>,
        comparison: &mut Comparison,
    ) -> Result<()> {
        let is_new = |node: &Node| !seen.contains(&identity(node));
        let count = program.nodes.iter().rposition(is_new).map_or(0, |last| last + 1);
        let (mut uses, decides_shapes) = (program.use_counts(), program.decides_shapes());
        let constant = |id: usize| program.values[id].known.as_ref()?.value.clone();
        let mut values: Vec<_> = (0..program.values.len()).map(constant).collect();
        for (&(_, id), input) in program.inputs.iter().zip(inputs) {
            values[id].clone_from(input);
        }
        program.states.iter().for_each(|state| values[state.value] = Some(state.initial.clone()));

        for node in &program.nodes[..count] {
            let operands = node.inputs.iter().map(|&id| values[id].clone());
            let missing = || invalid!("{}: an input has no value", node.label);
            let operands = operands.collect::<Option<Vec<_>>>().ok_or_else(missing)?;
            let known: Vec<_> = operands.iter().cloned().map(Operand::known).collect();
            let is_planned =
                node.operator.is_free() || node.outputs.iter().any(|&id| decides_shapes[id]);
            let results = if let Some((_, results)) = once.iter().find(|it| it.0 == identity(node))
            {
                results.clone()
            } else if is_planned && node.can_evaluate(&known) {
                let types = infer(&*node.operator, &known).map_err(|it| it.within(&node.label))?;
                evaluate(&*node.operator, &node.label, &known, &types)?
            } else {
                // Weights stay constants, so that they are packed as in a sequence.
                let has_variables = node.inputs.iter().any(|&id| constant(id).is_none());
                let is_input = node.roles().map(|(id, role)| {
                    role == Role::Data && (constant(id).is_none() || !has_variables)
                });
                let alone = Alone { program, node, operands, is_input: is_input.collect() };
                let mut on_reference = alone.compile(reference)?;
                let expected = alone.run(&mut on_reference, |it| Ok(it.clone())).await?;
                if node.operator.has_effects() {
                    once.push((identity(node), expected.clone()));
                } else if is_new(node) {
                    comparison.difference = self.check(&alone, on_reference, &expected).await?;
                    if comparison.difference.is_some() {
                        return Ok(());
                    }
                    comparison.agreed += 1;
                }
                expected
            };
            node.outputs.iter().zip(results).for_each(|(&id, result)| values[id] = Some(result));
            node.inputs.iter().for_each(|&id| uses[id] -= 1);
            for &id in node.inputs.iter().chain(&node.outputs) {
                values[id].take_if(|_| uses[id] == 0);
            }
        }
        Ok(())
    }

    async fn check(
        &self,
        alone: &Alone<'_>,
        mut on_reference: Sequence,
        expected: &[Tensor],
    ) -> Result<Option<Difference>> {
        let mut on_own = alone.compile(&alone.program.sites[alone.node.site].node)?;
        let actual = alone.run(&mut on_own, |it| Ok(it.clone())).await?;
        for (output, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let mut suspects = Suspects::new(actual, expected, self.tolerance);
            let mut seed = 0;
            for _ in 0..TRIALS {
                if !suspects.may_be_excused() {
                    break;
                }
                let nudge = |tensor: &Tensor| nudged(tensor, self.tolerance, &mut seed);
                suspects.excuse(&alone.run(&mut on_reference, nudge).await?[output]);
            }
            if let Some(difference) = suspects.difference(alone.node, output) {
                return Ok(Some(difference));
            }
        }
        Ok(None)
    }
}

/// What stays the same of an operator that no pass has replaced.
fn identity(node: &Node) -> usize {
    Arc::as_ptr(&node.operator).addr()
}

/// One operator, with the values that it is given.
struct Alone<'a> {
    program: &'a Program,
    node: &'a Node,
    operands: Vec<Tensor>,
    is_input: Vec<bool>,
}

impl Alone<'_> {
    fn compile(&self, on: &CompNode) -> Result<Sequence> {
        let (graph, outputs) =
            Graph::isolating(self.node, on, &self.operands, &self.is_input, &self.program.options)?;
        graph.compile(outputs)
    }

    async fn run(
        &self,
        sequence: &mut Sequence,
        mut prepare: impl FnMut(&Tensor) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let mut inputs = Vec::new();
        for index in (0..self.operands.len()).filter(|&index| self.is_input[index]) {
            inputs.push((index.to_string(), prepare(&self.operands[index])?));
        }
        Ok(sequence.run(inputs).await?.iter().map(|(_, output)| output.clone()).collect())
    }
}

impl fmt::Debug for Comparer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Comparer({} operators on {})",
            self.program.nodes.len(),
            self.program.sites[0].node
        )
    }
}

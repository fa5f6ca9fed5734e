//! Gradients, by adding a graph's reverse pass to it in ordinary operators, and the optimisers.

mod optimisers;
mod rules;
mod step;

use std::collections::HashMap;

use step::Step;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::graph::{Graph, Var};
use crate::ir::{Expr, Node, Program, Role, ValueId};
use crate::ops::{DynamicQuantize, Linear, Range, StopGradient};

/// What a [`GradientRule`] is told of its operator.
#[derive(Debug)]
#[non_exhaustive]
pub struct Backward {
    /// Its inputs.
    pub inputs: Vec<Var>,
    /// Its outputs.
    pub outputs: Vec<Var>,
    /// The loss's gradient by each output: zeros for one that the loss does not depend on.
    pub gradients: Vec<Var>,
}

/// Gives the loss's gradient by each of an operator's inputs, with that input's dtype and shape, or
/// `None` for zeros. See [`Graph::gradients_with`].
pub type GradientRule<'a> = &'a dyn Fn(&Backward) -> Result<Vec<Option<Var>>>;

impl Graph {
    /// The gradient of `loss`, a float of one element, by each of `values`.
    ///
    /// Those may be inputs, constants, states or any operator's results. The gradients are values like
    /// any other, and can be differentiated again. One that the loss does not depend on is zeros.
    /// Fails for a value that is no float, and for an operator between it and the loss that has no rule.
    ///
    /// ```ignore-wasm32
    /// use compnode::{CompNode, DType, Graph, Tensor};
    ///
    /// let graph = Graph::new(&CompNode::load_blocking("auto")?);
    /// let x = graph.input("x", DType::F32, ["n"])?;
    /// let slopes = graph.gradients(&x.mul(&x)?.sum([0], false)?, [&x])?;
    /// let mut sequence = graph.compile([("slope", slopes[0].clone())])?;
    ///
    /// let outputs = sequence.run_blocking([("x", Tensor::from_slice([2], &[1.0f32, -3.0])?)])?;
    /// assert_eq!(outputs["slope"].as_slice::<f32>()?, [2.0, -6.0]);
    /// # Ok::<(), compnode::Error>(())
    /// ```
    pub fn gradients<'a>(
        &self,
        loss: &Var,
        values: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Vec<Var>> {
        self.gradients_with(loss, values, &[])
    }

    /// As [`gradients`](Self::gradients), with rules of your own. Each is for the operator that
    /// computes the value beside it, such as a kernel or an extern operator.
    pub fn gradients_with<'a>(
        &self,
        loss: &Var,
        values: impl IntoIterator<Item = &'a Var>,
        rules: &[(&Var, GradientRule<'_>)],
    ) -> Result<Vec<Var>> {
        let values = Vec::from_iter(values);
        let mut all = values.iter().chain([&loss]).chain(rules.iter().map(|it| &it.0));
        ensure!(all.all(|it| it.graph().id() == self.id()), "a value is of another graph");
        self.fix_shapes_constants();
        let mut program = self.program();
        program.outputs.push(("loss".into(), loss.id()));
        ensure!(!program.options.eager_evaluation, "an eager graph keeps nothing to differentiate");

        let mut pass = ReversePass::new(self, &program);
        rules.iter().try_for_each(|&(value, rule)| pass.add_rule(value, rule))?;
        pass.seek(&values)?;
        pass.seed(loss)?;
        program.nodes.iter().enumerate().rev().try_for_each(|it| pass.visit(it.0, it.1))?;
        values.iter().map(|value| pass.result(value)).collect()
    }
}

impl Var {
    /// The same value, which [`Graph::gradients`] takes for a constant. A saved file does not keep that.
    #[track_caller]
    pub fn stop_gradient(&self) -> Result<Var> {
        self.unary(StopGradient)
    }
}

struct ReversePass<'a> {
    graph: &'a Graph,
    program: &'a Program,
    /// The same with the shapes that compiling will first predict.
    typed: Program,
    /// For each value, whether it depends on one whose gradient is sought.
    varies: Vec<bool>,
    /// For each value, the sum over those of its readers that have been visited.
    gradients: Vec<Option<Var>>,
    /// By their operators' indices.
    own_rules: HashMap<usize, GradientRule<'a>>,
}

impl<'a> ReversePass<'a> {
    fn new(graph: &'a Graph, program: &'a Program) -> Self {
        let count = program.values.len();
        let (typed, own_rules) = (program.with_shapes(), HashMap::new());
        let (varies, gradients) = (vec![false; count], vec![None; count]);
        Self { graph, program, typed, varies, gradients, own_rules }
    }

    fn add_rule(&mut self, value: &Var, rule: GradientRule<'a>) -> Result<()> {
        let (name, index) = (self.name(value), self.program.index_of_producer(value.id()));
        let index =
            index.ok_or_else(|| invalid!("{name} is no operator's, so can have no rule"))?;
        ensure!(
            !self.graph.is_part_of_a_call(index),
            "{name} is built from several operators, so can have no rule; see `stop_gradient`"
        );
        self.own_rules.insert(index, rule);
        Ok(())
    }

    /// Finds what depends on these values.
    fn seek(&mut self, sought: &[&Var]) -> Result<()> {
        for &value in sought {
            let dtype = value.dtype();
            ensure!(dtype.is_float(), "{} is {dtype}, and so has no gradient", self.name(value));
            self.varies[value.id()] = true;
        }
        let dtype = |id: ValueId| self.program.values[id].dtype;
        for (index, node) in self.program.nodes.iter().enumerate() {
            let passing = node.roles().filter(|&(_, role)| takes_gradient(node, role));
            let mut varying = passing.map(|it| it.0).filter(|&id| self.varies[id]).peekable();
            let is_stopped =
                node.operator.is::<StopGradient>() && !self.own_rules.contains_key(&index);
            if is_stopped || varying.peek().is_none() {
                continue;
            }
            // Zeros are the true gradient of quantizing, but never what was meant. So quantized
            // integers vary too, and are refused when the gradient reaches them.
            let is_quantized = node.operator.is::<Linear>()
                || node.operator.is::<DynamicQuantize>()
                || varying.any(|id| !dtype(id).is_float());
            for &id in &node.outputs {
                self.varies[id] |= dtype(id).is_float() || is_quantized && dtype(id) != DType::Bool;
            }
        }
        Ok(())
    }

    fn seed(&mut self, loss: &Var) -> Result<()> {
        let (name, dtype, info) = (self.name(loss), loss.dtype(), self.typed.info(loss.id()));
        ensure!(dtype.is_float(), "the loss, {name}, must be a float, not {dtype}");
        if let Some(info) = info.filter(|it| it.len() != Expr::ONE) {
            return Err(invalid!("the loss, {name}, must be a scalar, not {info}"));
        }
        // Where the shape is only predicted, this checks it.
        let one = self.graph.scalar(dtype, 1.0)?;
        self.gradients[loss.id()] = Some(one.resized(&loss.sizes_now()?)?);
        Ok(())
    }

    /// Passes an operator's outputs' gradients on to its inputs.
    fn visit(&mut self, index: usize, node: &Node) -> Result<()> {
        let is_wanted = |(id, role)| takes_gradient(node, role) && self.varies[id];
        let wanted = Vec::from_iter(node.roles().map(is_wanted));
        let gradients = Vec::from_iter(node.outputs.iter().map(|&id| self.gradients[id].clone()));
        let is_reached = wanted.contains(&true) && gradients.iter().any(Option::is_some);
        let own_rule = self.own_rules.get(&index);
        if !is_reached || node.operator.is::<StopGradient>() && own_rule.is_none() {
            return Ok(());
        }

        let step = Step::new(self.graph, &self.typed, node, wanted, gradients);
        let label = format!("the gradient of {}", node.label);
        let passed = self.graph.on_behalf_of(index, &label, || {
            let shares = match own_rule {
                Some(rule) => step.by_own_rule(rule)?,
                None => rules::apply(&step)?,
            };
            for (&id, share) in node.inputs.iter().zip(shares) {
                self.gradients[id] = match (self.gradients[id].take(), share) {
                    (Some(sum), Some(share)) => Some(sum.add(&share)?),
                    (sum, share) => sum.or(share),
                };
            }
            Ok(())
        });
        passed.map_err(|error| error.within(label))
    }

    fn result(&self, value: &Var) -> Result<Var> {
        let gradient = self.gradients[value.id()].clone().map_or_else(|| value.filled(0), Ok)?;
        let is_fixed = self.program.options.enable_grad_var_static_reshape;
        match value.static_shape() {
            Some(shape) if is_fixed => gradient.with_static_shape(&shape),
            _ => Ok(gradient),
        }
    }

    /// What errors call a value.
    fn name(&self, value: &Var) -> String {
        let (id, program) = (value.id(), self.program);
        let input =
            || Some(format!("the input {:?}", program.inputs[program.index_of_input(id)?].0.name));
        let state = || program.states.iter().find(|it| it.value == id);
        (value.origin().map(|it| format!("the result of {it}")).or_else(input))
            .or_else(|| Some(format!("the state {:?}", state()?.name)))
            .unwrap_or_else(|| "a constant".into())
    }
}

/// A parameter, such as a size or an axis, counts as a constant. But a Range is made of nothing else.
fn takes_gradient(node: &Node, role: Role) -> bool {
    role == Role::Data || node.operator.is::<Range>()
}

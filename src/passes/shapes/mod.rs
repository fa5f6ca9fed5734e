//! Symbolic shape inference.
//!
//! Each dimension of an input that is not fixed becomes a symbol, and each operator's rule gives its
//! outputs' sizes as expressions. Shape arithmetic, such as Shape, Gather and Concat before a
//! Reshape, becomes expressions too, and leaves the program. The result is its [`ShapeTable`].

mod branches;
mod elements;
mod inputs;

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::base::dtype::DType;
use crate::base::limits::MAX_RANK;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{
    Assumptions, Corrections, Elements, EntryId, Expr, Node, Operand, Operator, Prediction,
    Program, Role, ShapeCheck, ShapeEntry, ShapeStep, ShapeTable, Symbol, TensorInfo, Typed,
    ValueId, compared_by, infer, infer_symbolic, sizes,
};
use crate::lower::{are_small, evaluate};
use crate::ops::Weighting;

/// The most elements of a tensor that is treated as a list of sizes.
const SHORT: usize = 64;

pub(super) fn run(program: &mut Program, corrections: &Corrections) {
    let mut inference = Inference::new(program, corrections);
    match program.control_flow() {
        Some(_) => inference.visit_taken(program),
        None => program.rewrite(|program, node| inference.visit(program, node)),
    }
    program.shapes = inference.table.into();
}

impl Program {
    /// How many dimensions each value has, where that does not depend on a run.
    #[cfg(feature = "onnx")]
    pub fn ranks_of_values(&self) -> Vec<Option<usize>> {
        let program = self.with_shapes();
        (0..self.values.len()).map(|id| Some(program.info(id)?.rank())).collect()
    }

    /// A copy that has the [`info`](Self::info) of every value, in both arms of each branch.
    pub fn with_shapes(&self) -> Self {
        let mut program = self.clone();
        let mut inference = Inference::new(&mut program, &Corrections::default());
        program.rewrite(|program, node| inference.visit(program, node));
        program.shapes = inference.table.into();
        program
    }
}

/// Its maps free their keys in the order that they were made. In a large graph, a hash map's order
/// would leave the heap in fragments, which slows down all that follows.
struct Inference {
    table: ShapeTable,
    decides_shapes: Vec<bool>,
    /// Those that are described in full by their dtype, shape and elements, and so can be shared.
    entries: IndexMap<(DType, Vec<Expr>, Vec<Expr>), EntryId>,
    /// The outputs of each operator that has been applied to inputs that vary.
    applications: IndexMap<Application, Vec<Typed>>,
    /// The first value to hold some elements that the host knows.
    holders: IndexMap<Key, ValueId>,
    /// The conditions that have a guard.
    guarded: HashSet<ValueId>,
    /// The entry of an input whose rank the first run is to show, if there is one. The program is
    /// then specialised again, so until then all values of unknown rank can share it.
    provisional: Option<EntryId>,
}

/// All that a shape rule can tell about an input.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Type(TensorType),
    Short(TensorType, Vec<u8>),
    Long(ValueId),
    Entry(EntryId),
}

impl Key {
    fn new(id: ValueId, typed: &Typed, is_read: bool) -> Self {
        match typed {
            Typed::Varying(entry) => Self::Entry(*entry),
            Typed::Fixed(Operand { ty, value: Some(it), .. }) if ty.len() <= SHORT => {
                Self::Short(ty.clone(), it.as_bytes().into())
            }
            Typed::Fixed(_) if is_read => Self::Long(id),
            Typed::Fixed(operand) => Self::Type(operand.ty.clone()),
        }
    }
}

struct Application {
    operator: Arc<dyn Operator>,
    inputs: Vec<Key>,
    decides_shapes: bool,
}

compared_by!(Application, |it| (&it.operator, &it.inputs, it.decides_shapes));

impl Inference {
    fn new(program: &mut Program, corrections: &Corrections) -> Self {
        let mut inference = Self {
            table: ShapeTable { corrections: corrections.clone(), ..ShapeTable::default() },
            decides_shapes: program.decides_shapes(),
            entries: IndexMap::new(),
            applications: IndexMap::new(),
            holders: IndexMap::new(),
            guarded: HashSet::new(),
            provisional: None,
        };
        inference.declare_inputs(program);
        inference
    }

    /// Types an operator's outputs, and says whether a device must still compute them.
    fn visit(&mut self, program: &mut Program, node: &mut Node) -> bool {
        let decides_shapes = node.outputs.iter().any(|&id| self.decides_shapes[id]);
        let inputs = Vec::from_iter(node.inputs.iter().map(|&id| program.typed(id)));
        let may_fold = program.options.rewrites() >= 2 || decides_shapes;
        // An output that is declared to be fixed must still suit the inputs in each run.
        let is_typed = node.outputs.iter().all(|&id| program.values[id].known.is_some())
            && inputs.iter().all(|it| matches!(it, Typed::Fixed(_)));
        if !is_typed || self.is_computable(node, &inputs) {
            let key = |(index, (&id, typed))| {
                Key::new(id, typed, decides_shapes || node.operator.role(index) == Role::Parameter)
            };
            let keys = node.inputs.iter().zip(&inputs).enumerate().map(key).collect();
            let application =
                Application { operator: node.operator.clone(), inputs: keys, decides_shapes };
            let is_shared = node.operator.is_foldable()
                && node.operator.identity().is_some()
                && inputs.iter().any(|it| matches!(it, Typed::Varying(_)));
            let known = is_shared.then(|| self.applications.get(&application).cloned()).flatten();
            let outputs = known.unwrap_or_else(|| {
                let outputs = self.apply(node, inputs, decides_shapes, may_fold);
                self.applications.extend(is_shared.then(|| (application, outputs.clone())));
                outputs
            });
            node.outputs
                .iter()
                .zip(outputs)
                .for_each(|(&id, typed)| self.assign(program, id, typed));
        }
        // Its rule has been applied, so what is left of it is plain arithmetic.
        if let Some(&Weighting(arithmetic)) = node.operator.downcast() {
            node.operator = Arc::new(arithmetic);
        }
        !node.outputs.iter().all(|&id| self.has_elements(&program.typed(id)))
    }

    fn assign(&mut self, program: &mut Program, id: ValueId, typed: Typed) {
        // Equal lists become one value, so that the operators which take them can be merged.
        if self.has_elements(&typed) {
            let first = *self.holders.entry(Key::new(id, &typed, true)).or_insert(id);
            if first != id {
                program.replace(id, first);
            }
        }
        let value = &mut program.values[id];
        (value.known, value.entry) = match typed {
            Typed::Fixed(operand) => (Some(operand), None),
            Typed::Varying(entry) => (None, Some(entry)),
        };
    }

    fn apply(
        &mut self,
        node: &Node,
        inputs: Vec<Typed>,
        decides_shapes: bool,
        may_fold: bool,
    ) -> Vec<Typed> {
        if let Some(results) = self.fold(node, &inputs, may_fold) {
            return results.into_iter().map(|it| Typed::Fixed(Operand::known(it))).collect();
        }
        let (assume, operator) = (Assumptions::new(true), &*node.operator);
        let infos: Option<Vec<_>> = inputs.iter().map(|it| self.info(it)).collect();
        if let (None, Some(entry)) = (&infos, self.provisional) {
            return vec![Typed::Varying(entry); node.outputs.len()];
        }
        // A rule that fails here is left to fail in a run, whose sizes make the better message.
        let mut outputs = infos
            .as_ref()
            .and_then(|infos| {
                let mut outputs = infer_symbolic(operator, infos, &assume).ok()?;
                if may_fold || operator.is_free() {
                    outputs[0].elements = elements::of(node, infos, &outputs[0])
                        .map_or(Elements::Unknown, Elements::Symbolic);
                }
                Some(outputs)
            })
            .map_or_else(
                || vec![None; node.outputs.len()],
                |all| all.into_iter().map(Some).collect(),
            );

        let parameters_are_known = node
            .roles()
            .zip(infos.iter().flatten())
            .all(|((_, role), info)| role != Role::Parameter || is_spelt_out(info));
        let is_guess = assume.were_made() || !parameters_are_known;
        for (&id, output) in node.outputs.iter().zip(&mut outputs) {
            self.correct(id, output, is_guess);
        }
        let is_expressed = outputs.iter().all(|it| it.as_ref().is_some_and(is_spelt_out));
        let computes = self.is_computable(node, &inputs)
            && match &outputs[0] {
                // Expressions do not wrap as a narrower integer does, so they are checked.
                Some(it) if is_expressed => {
                    it.dtype == DType::I32 && !operator.is_free() && !is_numeric(it)
                }
                _ => decides_shapes || node.roles().all(|(_, role)| role == Role::ShapeOnly),
            };
        let is_open = |it: &Option<TensorInfo>| {
            it.as_ref().is_none_or(|it| it.shape.contains(&Expr::Unknown))
        };
        let has_step = is_guess || computes || outputs.iter().any(is_open);

        let outputs =
            Vec::from_iter(outputs.into_iter().map(|it| self.enter(it, computes, &node.label)));
        if has_step {
            let predictions = node
                .outputs
                .iter()
                .zip(&outputs)
                .map(|(&value, it)| Prediction { value, typed: it.clone() });
            let (operator, label) = (node.operator.clone(), node.label.clone());
            self.table.checks.push(ShapeCheck::Step(ShapeStep {
                operator,
                label,
                inputs,
                outputs: predictions.collect(),
                computes,
            }));
        }
        outputs
    }

    /// Computes small results of constants now.
    fn fold(&self, node: &Node, inputs: &[Typed], may_fold: bool) -> Option<Vec<Tensor>> {
        let fixed =
            |it: &Typed| if let Typed::Fixed(operand) = it { Some(operand.clone()) } else { None };
        let operands: Vec<_> =
            inputs.iter().filter(|_| may_fold).map(fixed).collect::<Option<_>>()?;
        if !may_fold || !node.can_evaluate(&operands) {
            return None;
        }
        let types = infer(&*node.operator, &operands).ok().filter(|it| are_small(it))?;
        evaluate(&*node.operator, &node.label, &operands, &types).ok()
    }

    /// Forgets what a run has shown to be wrong, and what is out of bounds.
    fn correct(&self, id: ValueId, output: &mut Option<TensorInfo>, is_guess: bool) {
        let corrections = &self.table.corrections;
        let is_invalid = |it: &TensorInfo| {
            it.rank() > MAX_RANK || (sizes(&it.shape).is_some() && it.fixed_type().is_none())
        };
        output.take_if(|it| corrections.ranks.contains_key(&id) || is_invalid(it));
        let Some(TensorInfo { shape, elements, .. }) = output else { return };
        for (axis, len) in shape.iter_mut().enumerate() {
            let is_doubted = is_guess && !corrections.allow_guesses() && len.number().is_none();
            if is_doubted
                || len.number().is_some_and(|it| it < 0)
                || corrections.sizes.contains_key(&(id, axis))
            {
                (*len, *elements) = (Expr::Unknown, Elements::Unknown);
            }
        }
    }

    /// Finds the entry for a value, or makes it. Each size that is unknown becomes a new symbol.
    fn enter(&mut self, info: Option<TensorInfo>, is_given: bool, label: &Arc<str>) -> Typed {
        let mut info = info.and_then(|mut info| {
            for len in info.shape.iter_mut().filter(|len| **len == Expr::Unknown) {
                *len = self.new_symbol()?;
            }
            Some(info)
        });
        let (next, mut has_elements) = (self.table.entries.len(), is_given);
        if let Some(info) = info.as_mut().filter(|_| !is_given) {
            has_elements = is_spelt_out(info);
            let elements = if has_elements { info.exprs().unwrap_or_default() } else { Vec::new() };
            match info.fixed_type() {
                Some(ty) if !has_elements => return Typed::Fixed(Operand::unknown(ty)),
                Some(ty) if is_numeric(info) => {
                    return Typed::Fixed(Operand::known(Tensor::of_integers(
                        ty,
                        elements.iter().flat_map(|it| it.number()),
                    )));
                }
                _ if !has_elements => info.elements = Elements::Unknown,
                _ => {}
            }
            let entry =
                *self.entries.entry((info.dtype, info.shape.clone(), elements)).or_insert(next);
            if entry != next {
                return Typed::Varying(entry);
            }
        }
        self.table.entries.push(ShapeEntry { info, has_elements, label: label.clone() });
        Typed::Varying(next)
    }

    fn new_symbol(&mut self) -> Option<Expr> {
        let symbol = Symbol::try_from(self.table.symbols + 1).ok()?;
        self.table.symbols += 1;
        Some(Expr::symbol(symbol))
    }

    fn info(&self, typed: &Typed) -> Option<TensorInfo> {
        match typed {
            Typed::Fixed(operand) => Some(operand.into()),
            Typed::Varying(entry) => self.table.entries[*entry].info.clone(),
        }
    }

    fn has_elements(&self, typed: &Typed) -> bool {
        match typed {
            Typed::Fixed(operand) => operand.memory().is_some(),
            Typed::Varying(entry) => self.table.entries[*entry].has_elements,
        }
    }

    /// Whether the host has all that it needs to compute an operator, before a run starts.
    fn is_computable(&self, node: &Node, inputs: &[Typed]) -> bool {
        let mut inputs = node.roles().zip(inputs);
        node.operator.is_foldable()
            && inputs.all(|((_, role), it)| role == Role::ShapeOnly || self.has_elements(it))
    }
}

/// Whether every element is a constant or an expression.
fn is_spelt_out(info: &TensorInfo) -> bool {
    match &info.elements {
        Elements::Unknown => false,
        Elements::Constant(_) => true,
        Elements::Symbolic(exprs) => !exprs.contains(&Expr::Unknown),
    }
}

fn is_numeric(info: &TensorInfo) -> bool {
    matches!(&info.elements, Elements::Symbolic(exprs) if exprs.iter().all(|it| it.number().is_some()))
}

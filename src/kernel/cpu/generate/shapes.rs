//! How each value varies across a strip, and where its lanes may part ways.

use std::collections::HashMap;
use std::ptr;

use super::code::has_scalar;
use crate::kernel::cpu::liveness::{Liveness, MAX_WORK};
use crate::kernel::cpu::program::{
    Block, Collective, Expr, Label, Leaf, Op, Program, Statement, TRUE, Value, Variable,
};

const MAX_STRIDE: u32 = 1 << 12;
/// The most operations that computing a speculated value's lanes may take.
const MAX_SPECULATED: u32 = 32;

/// What is known of a value in the lanes that are active.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// The same in all, and all ones or zero.
    Flag,
    Uniform,
    /// Each lane has `stride` more than the one before.
    ///
    /// An index that is clamped, wrapped or divided is that in all strips but a few. Such a value is
    /// speculated: whoever uses it checks that it is so in this strip, and otherwise computes the
    /// lanes, by `speculated` operations.
    Linear {
        stride: u32,
        speculated: u32,
    },
    /// All ones or zero in each, and so only a bit for each.
    Mask,
    Varying,
}

impl Shape {
    pub fn is_uniform(self) -> bool {
        matches!(self, Self::Flag | Self::Uniform)
    }

    fn is_mask(self) -> bool {
        matches!(self, Self::Flag | Self::Mask)
    }

    pub fn stride(self) -> Option<u32> {
        self.linear().map(|(stride, _)| stride)
    }

    fn linear(self) -> Option<(u32, u32)> {
        match self {
            Self::Flag | Self::Uniform => Some((0, 0)),
            Self::Linear { stride, speculated } => Some((stride, speculated)),
            Self::Mask | Self::Varying => None,
        }
    }

    /// Of a variable that holds now one and now the other.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Linear { speculated: 1.., .. }, _) => Self::Varying,
            _ if self == other => self,
            _ if self.is_uniform() && other.is_uniform() => Self::Uniform,
            _ if self.is_mask() && other.is_mask() => Self::Mask,
            _ => Self::Varying,
        }
    }
}

pub(super) struct Shapes {
    values: Vec<Shape>,
    /// Absent until the variable is set.
    variables: Vec<Option<Shape>>,
    /// For each label, whether some lanes may leave its block while others go on in it.
    pub is_divergent: Vec<bool>,
    /// A **join** is a block at whose end lanes may be waiting. These statements have to mind one:
    /// - a `Set` of a variable that the waiting lanes will read;
    /// - an `Exit` that would jump over a join;
    /// - an `If` or a `Block` within one, which all lanes may leave.
    joins: HashMap<*const Statement, Label>,
}

impl Shapes {
    /// Gives up if that takes too many passes.
    pub fn of(program: &Program, liveness: &Liveness) -> Option<Self> {
        let labels = program.labels as usize;
        let leaves = program.values.iter().map(|expr| match expr {
            Expr::Leaf(Leaf::Constant(0 | TRUE)) => Shape::Flag,
            Expr::Leaf(Leaf::Lane) => Shape::Linear { stride: 1, speculated: 0 },
            _ => Shape::Uniform,
        });
        let shapes = Self {
            values: leaves.collect(),
            variables: vec![None; program.variables.len()],
            is_divergent: vec![false; labels],
            joins: HashMap::new(),
        };
        let (open, joins_of_loops) = (Vec::new(), vec![Vec::new(); labels]);
        let mut walk = Walk { program, liveness, shapes, open, joins_of_loops, is_settled: false };
        program.prologue.iter().for_each(|&value| walk.define(value));
        for _ in 0..MAX_WORK / program.values.len().max(1) {
            walk.is_settled = true;
            walk.shapes.joins.clear();
            walk.list(&program.body);
            if walk.is_settled {
                return Some(walk.shapes);
            }
        }
        None
    }

    pub fn value(&self, value: Value) -> Shape {
        self.values[value.index()]
    }

    pub fn variable(&self, variable: Variable) -> Shape {
        self.variables[variable.index()].unwrap_or(Shape::Flag)
    }

    /// The innermost join that `statement` has to mind.
    pub fn join(&self, statement: &Statement) -> Option<Label> {
        self.joins.get(&ptr::from_ref(statement)).copied()
    }
}

/// Goes through the program again and again, until no variable becomes any less regular.
struct Walk<'a> {
    program: &'a Program,
    liveness: &'a Liveness,
    shapes: Shapes,
    /// The blocks around the statement, and whether each is a join by now.
    open: Vec<(Label, bool)>,
    /// For each loop, which of the blocks around it are joins after a pass, and so in the next.
    joins_of_loops: Vec<Vec<bool>>,
    is_settled: bool,
}

impl Walk<'_> {
    fn list(&mut self, list: &[Statement]) {
        for statement in list {
            if let Some(join) = self.statement(statement) {
                self.shapes.joins.insert(ptr::from_ref(statement), join);
            }
        }
    }

    fn statement(&mut self, statement: &Statement) -> Option<Label> {
        match statement {
            Statement::Define(value) => self.define(*value),
            Statement::Set(variable, value) => return self.set(*variable, *value),
            Statement::If(condition, arms) => {
                let diverges = !self.shapes.value(*condition).is_uniform();
                arms.iter().for_each(|arm| self.block(arm, diverges));
                return self.joins().next();
            }
            Statement::Block(block) => {
                self.block(block, false);
                return self.joins().next();
            }
            Statement::Loop(Block { label, body }) => {
                let earlier = std::mem::take(&mut self.joins_of_loops[label.index()]);
                self.open.iter_mut().zip(earlier).for_each(|(block, was)| block.1 |= was);
                let before = self.joins().count();
                self.list(body);
                self.is_settled &= self.joins().count() == before;
                self.joins_of_loops[label.index()] = self.open.iter().map(|it| it.1).collect();
            }
            Statement::Exit(label) => {
                let depth = self.open.iter().rposition(|it| it.0 == *label)?;
                let &(join, _) = self.open[depth + 1..].iter().rfind(|it| it.1)?;
                self.open[depth].1 = true;
                self.shapes.is_divergent[label.index()] = true;
                return Some(join);
            }
            Statement::Store(..) | Statement::Barrier(_) => {}
        }
        None
    }

    fn block(&mut self, block: &Block, is_join: bool) {
        self.open.push((block.label, is_join));
        self.list(&block.body);
        self.open.pop();
    }

    /// From the innermost.
    fn joins(&self) -> impl Iterator<Item = Label> {
        self.open.iter().rev().filter(|it| it.1).map(|it| it.0)
    }

    fn set(&mut self, variable: Variable, value: Value) -> Option<Label> {
        let join = self.joins().find(|it| self.liveness.resuming[it.index()].contains(&variable));
        let mut shape = self.shapes.value(value);
        if join.is_some() {
            shape = if shape.is_mask() { Shape::Mask } else { Shape::Varying };
        }
        let old = &mut self.shapes.variables[variable.index()];
        let new = Some(shape.or(old.unwrap_or(shape)));
        self.is_settled &= std::mem::replace(old, new) == new;
        join
    }

    fn define(&mut self, value: Value) {
        let expr = self.program.expr(value);
        let of = |value| self.shapes.value(value);
        let is_uniform = expr.operands().all(|it| of(it).is_uniform());
        let gives_mask = match expr {
            Expr::Compute(Op::And | Op::Or | Op::Xor, [a, b]) | Expr::Select([_, a, b]) => {
                of(a).is_mask() && of(b).is_mask()
            }
            Expr::Compute(op, _) => op.is_comparison(),
            _ => false,
        };
        self.shapes.values[value.index()] = match expr {
            Expr::Get(variable) => self.shapes.variable(variable),
            Expr::Subgroup(Collective::Reduce(_) | Collective::Ballot | Collective::First, _) => {
                Shape::Uniform
            }
            Expr::Subgroup(Collective::Shuffle, [_, lane]) if of(lane).is_uniform() => {
                Shape::Uniform
            }
            Expr::Subgroup(..) | Expr::Atomic(..) => Shape::Varying,
            _ if is_uniform && gives_mask => Shape::Flag,
            _ if is_uniform => Shape::Uniform,
            _ if gives_mask => Shape::Mask,
            Expr::Compute(op, [a, b]) => self.linear(op, a, b).unwrap_or(Shape::Varying),
            _ => Shape::Varying,
        };
    }

    /// `values.rs` has the arithmetic, and the guards, that go with these rules.
    fn linear(&self, op: Op, a: Value, b: Value) -> Option<Shape> {
        let [a, b] = self.shapes.steeper_first(op, [a, b]);
        let ((stride, first), (other, second)) =
            (self.shapes.value(a).linear()?, self.shapes.value(b).linear()?);
        let (constant, span) = (self.program.as_constant(b), stride * (self.program.width - 1));
        let has_room = |room: fn(u32) -> u32| constant.is_none_or(|it| room(it) >= span);
        let (stride, is_guarded) = match op {
            Op::IAdd => (stride + other, false),
            Op::ISub => (stride.checked_sub(other)?, false),
            _ if other != 0 || !has_scalar(op) => return None,
            _ if stride == 0 => (0, false),
            Op::IMul => (stride.checked_mul(constant?)?, false),
            Op::Shl => (stride.checked_mul(1 << (constant? % 32))?, false),
            Op::UMin | Op::UMax | Op::SMin | Op::SMax => (stride, true),
            Op::And if has_room(|mask| mask & !mask.wrapping_add(1)) => (stride, true),
            Op::URem | Op::SRem if has_room(|it| it.saturating_sub(1)) => (stride, true),
            Op::UDiv | Op::SDiv if has_room(|it| it.saturating_sub(1)) => (0, true),
            Op::UShr | Op::SShr if has_room(|it| (1 << (it % 32)) - 1) => (0, true),
            _ => return None,
        };
        let speculated = if is_guarded || first + second > 0 { first + second + 1 } else { 0 };
        (stride <= MAX_STRIDE && speculated <= MAX_SPECULATED)
            .then_some(Shape::Linear { stride, speculated })
    }
}

impl Shapes {
    /// Swaps the operands, if `op` allows it and the second has the larger stride.
    pub fn steeper_first(&self, op: Op, [a, b]: [Value; 2]) -> [Value; 2] {
        let commutes = matches!(op, Op::IMul | Op::And | Op::UMin | Op::UMax | Op::SMin | Op::SMax);
        if commutes && self.value(b).stride() > self.value(a).stride() { [b, a] } else { [a, b] }
    }
}

//! What a kernel is lowered to: structured code over 32-bit words, with every call inlined.
//!
//! A program runs a **strip** of invocations at a time, in lockstep, one in each lane. A `bool` is all
//! ones or zero, and an `f16` is held as the `f32` of the same value.

use crate::base::error::{Result, unsupported};
use crate::kernel::{Binding, Space};

pub(super) const TRUE: u32 = u32::MAX;
pub(super) const SIGN_BIT: u32 = 1 << 31;

/// The lanes of the widest strip.
pub(super) const LANES: usize = 16;
/// A word for each lane.
pub(super) type Row = [u32; LANES];

/// For each thread.
const MAX_PRIVATE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Program {
    /// The values that are the same in every lane and strip. They are defined once, before the body.
    pub prologue: Vec<Value>,
    pub body: Vec<Statement>,
    pub values: Vec<Expr>,
    /// For each variable that outlives a barrier, its row in the strip's private memory.
    pub variables: Vec<Option<u32>>,
    pub labels: u32,
    pub inputs: Vec<Input>,
    /// What is in [`Source::Constants`].
    pub constants: Vec<u32>,
    /// The buffers that [`Source::Buffer`] counts.
    pub bindings: Vec<Binding>,
    /// The lanes in a strip: 4, 8 or 16.
    pub width: u32,
    pub workgroup_size: [u32; 3],
    /// Whether invocations work together, so that strips are cut from one workgroup at a time.
    /// Otherwise they are cut from the rows of the whole dispatch, which suits the caches better.
    pub is_grouped: bool,
    pub has_barrier: bool,
    pub has_loop: bool,
    pub workgroup_words: u32,
    /// The words of private memory that each invocation has.
    pub private_words: u32,
}

/// Defined once. Only the statements after its definition, in the same list or within them, use it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value(pub u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Variable(pub u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Label(pub u32);

pub(super) enum Statement {
    Define(Value),
    Set(Variable, Value),
    /// Lanes store in ascending order.
    Store(Address, Value),
    /// The lanes that accept go first.
    If(Value, [Block; 2]),
    Block(Block),
    /// Repeats until every lane has left.
    Loop(Block),
    /// The lanes go on after the [`Block`](Self::Block) that has this label.
    Exit(Label),
    /// Ends the strip's turn. Once all have had theirs, each starts again with this [`Leaf::Phase`].
    Barrier(u32),
}

pub(super) struct Block {
    pub label: Label,
    pub body: Vec<Statement>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Expr {
    Leaf(Leaf),
    /// A function of one operand takes it twice.
    Compute(Op, [Value; 2]),
    /// The condition, and the values for true and for false.
    Select([Value; 3]),
    Get(Variable),
    Load(Address),
    /// Updates a word with an operand and an expected value, and yields the old word.
    Atomic(AtomicOp, Address, [Value; 2]),
    Subgroup(Collective, [Value; 2]),
}

/// A value that is there from the start, with no [`Statement::Define`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Leaf {
    Constant(u32),
    /// An index into [`Program::inputs`].
    Input(u32),
    /// An axis of the workgroup's ID if the program is grouped, and otherwise of the first invocation's.
    Origin(usize),
    /// How many invocations come between the origin and the strip.
    Start,
    Lane,
    /// The barrier at which the strip's last turn ended, or 0.
    Phase,
}

/// A word that is the same throughout a dispatch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Input {
    GroupCount(usize),
    ArrayLength {
        buffer: u32,
        offset: u32,
        stride: u32,
    },
    /// How many scalars really are in a buffer, `stride` apart, if the first ends at `end`.
    Capacity {
        buffer: u32,
        end: u32,
        stride: u32,
    },
}

/// The scalar at `offset + index * scale` bytes. From `limit` up, a load gives zero and a store does
/// nothing. Memory safety rests on this: every index below `limit` is within the source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub source: Source,
    pub offset: u32,
    pub scale: u32,
    pub index: Value,
    /// A constant, an input, or of the prologue.
    pub limit: Value,
    /// Whether it is two bytes wide, and not four.
    pub is_half: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Workgroup,
    /// The strip's own, in rows of a word for each lane.
    Private,
    Constants,
    Buffer(u32),
}

/// A function of one word or two. `U`, `S` and `F` say unsigned, signed and floating-point; `I`
/// is either kind of integer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub(super) enum Op {
    IAdd, ISub, IMul, UDiv, SDiv, URem, SRem, UMin, UMax, SMin, SMax,
    And, Or, Xor, Shl, UShr, SShr, CountOnes, LeadingZeros, TrailingZeros, ReverseBits,
    IEq, INe, ULt, ULe, SLt, SLe, FEq, FNe, FLt, FLe,
    FAdd, FSub, FMul, FDiv, Sqrt, Floor, Ceil, Trunc, Round,
    /// These give the first operand unless the second is beyond it, so also if either is NaN.
    FMin, FMax,
    /// Conversions to integers saturate.
    UToF, SToF, FToU, FToS, ToHalfBits, FromHalfBits, RoundToHalf,
    /// From here on they are a mathematical library's, and slow.
    Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Exp, Exp2, Log, Log2, Pow, Ldexp, FrexpFraction, FrexpExponent,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum AtomicOp {
    /// Replaces the word by this function of it and the operand.
    Apply(Op),
    Exchange,
    CompareExchange,
}

/// What the active lanes of a strip compute together. A strip is a subgroup.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Collective {
    Reduce(Op),
    InclusiveScan(Op),
    /// The second operand is the identity.
    ExclusiveScan(Op),
    Ballot,
    First,
    /// The second operand names a lane. One that is not active gives zero.
    Shuffle,
}

impl Program {
    pub fn add(&mut self, expr: Expr) -> Value {
        self.values.push(expr);
        Value(self.values.len() as u32 - 1)
    }

    pub fn expr(&self, value: Value) -> Expr {
        self.values[value.index()]
    }

    pub fn as_constant(&self, value: Value) -> Option<u32> {
        match self.expr(value) {
            Expr::Leaf(Leaf::Constant(word)) => Some(word),
            _ => None,
        }
    }

    pub fn variable(&mut self) -> Variable {
        self.variables.push(None);
        Variable(self.variables.len() as u32 - 1)
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn block(&mut self, body: Vec<Statement>) -> Block {
        Block { label: self.label(), body }
    }

    pub fn invocations(&self) -> u32 {
        self.workgroup_size.iter().product()
    }

    /// The words of private memory for all the strips that are under way at once.
    pub fn all_private_words(&self) -> u64 {
        let lanes = if self.has_barrier { self.invocations() } else { 1 };
        u64::from(self.private_words) * u64::from(lanes.next_multiple_of(self.width))
    }

    pub fn check_private_memory(&self) -> Result<()> {
        let words = self.all_private_words();
        if words * 4 <= MAX_PRIVATE_BYTES {
            return Ok(());
        }
        let (bytes, lanes) =
            (u64::from(self.private_words) * 4, words / u64::from(self.private_words));
        Err(unsupported!(
            "an invocation needs {bytes} bytes for its variables; with {lanes} under way at once, \
             the CPU allows {}",
            MAX_PRIVATE_BYTES / lanes
        ))
    }

    /// Roughly the simple operations in all its statements.
    pub fn cost(&self) -> usize {
        let of = |statement: &Statement| match statement {
            Statement::Define(value) => match self.expr(*value) {
                Expr::Compute(op, _) if op as u8 >= Op::Sin as u8 => 128,
                Expr::Atomic(..) | Expr::Subgroup(..) => 64,
                Expr::Load(_) => 4,
                _ => 1,
            },
            Statement::Store(..) => 4,
            _ => 1,
        };
        let mut cost = 1;
        self.body.iter().for_each(|it| it.visit(&mut |it| cost += of(it)));
        cost
    }

    pub fn is_read_only(&self, source: Source) -> bool {
        match source {
            Source::Workgroup | Source::Private => false,
            Source::Constants => true,
            Source::Buffer(n) => self.bindings[n as usize].space != Space::ReadWrite,
        }
    }
}

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Variable {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Label {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Expr {
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let (at, others): (_, &mut [Value]) = match self {
            Self::Leaf(_) | Self::Get(_) => (None, &mut []),
            Self::Compute(_, operands) | Self::Subgroup(_, operands) => (None, operands),
            Self::Select(operands) => (None, operands),
            Self::Load(at) => (Some(at), &mut []),
            Self::Atomic(_, at, operands) => (Some(at), operands),
        };
        at.into_iter().flat_map(|at| [&mut at.index, &mut at.limit]).chain(others)
    }

    /// An address's index and limit come first.
    pub fn operands(mut self) -> impl Iterator<Item = Value> {
        let mut operands = [None; 4];
        operands.iter_mut().zip(self.operands_mut()).for_each(|(to, from)| *to = Some(*from));
        operands.into_iter().flatten()
    }
}

impl Statement {
    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::If(_, arms) => arms,
            Self::Block(block) | Self::Loop(block) => std::slice::from_ref(block),
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Self::If(_, arms) => arms,
            Self::Block(block) | Self::Loop(block) => std::slice::from_mut(block),
            _ => &mut [],
        }
    }

    /// Visits this statement, and then all those within it.
    pub fn visit(&self, visit: &mut dyn FnMut(&Self)) {
        visit(self);
        self.blocks().iter().flat_map(|it| &it.body).for_each(|it| it.visit(visit));
    }
}

impl Op {
    pub fn is_comparison(self) -> bool {
        use Op::*;
        matches!(self, IEq | INe | ULt | ULe | SLt | SLe | FEq | FNe | FLt | FLe)
    }
}

//! What a kernel is compiled to: instructions over registers that hold one word per lane.
//!
//! A lane is an invocation. A `bool` is all ones or zero, so any `bool` can serve as a mask, and
//! an `f16` is held as the `f32` of the same value.

use crate::kernel::Binding;

pub(super) const TRUE: u32 = u32::MAX;

/// A kernel, ready to run on the CPU.
pub(crate) struct Bytecode {
    pub(super) instructions: Vec<Instruction>,
    /// The instructions before this one give the same for every workgroup, and run only once.
    pub(super) body: usize,
    pub(super) inputs: Vec<(Reg, Input)>,
    pub(super) registers: usize,
    pub(super) workgroup_size: [u32; 3],
    pub(super) workgroup_words: usize,
    /// The buffers that [`Source::Buffer`] counts.
    pub(super) bindings: Vec<Binding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reg(pub u32);

impl Reg {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn plus(self, count: u32) -> Self {
        Self(self.0 + count)
    }
}

/// A value that the machine provides. A batch is the workgroups, side by side along x, that run
/// together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Constant(u32),
    LocalId(usize),
    /// Which workgroup of the batch a lane belongs to; for the lanes left over, `u32::MAX`.
    GroupInBatch,
    /// An axis of the ID of the batch's first workgroup.
    FirstGroup(usize),
    GroupCount(usize),
    ArrayLength {
        buffer: u32,
        offset: u32,
        stride: u32,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Instruction {
    /// Arithmetic has no effects and cannot fail, so it ignores the mask.
    Compute {
        op: Op,
        to: Reg,
        a: Reg,
        b: Reg,
    },
    Select {
        to: Reg,
        condition: Reg,
        accept: Reg,
        reject: Reg,
    },
    Copy {
        to: Reg,
        from: Reg,
    },
    /// Copies the lanes in `mask`. Those outside `scope` will never be read, and may change too.
    Assign {
        to: Reg,
        from: Reg,
        mask: Reg,
        scope: Reg,
    },
    /// Reads from an array of registers.
    Pick {
        to: Reg,
        first: Reg,
        index: Index,
    },
    Put {
        from: Reg,
        first: Reg,
        index: Index,
        mask: Reg,
    },
    Load {
        to: Reg,
        at: Address,
        mask: Reg,
    },
    Store {
        from: Reg,
        at: Address,
        mask: Reg,
    },
    /// Replaces a word by `op` of it and `value`, and yields the old word.
    Atomic {
        op: AtomicOp,
        to: Reg,
        at: Address,
        value: Reg,
        expected: Reg,
        mask: Reg,
    },
    /// Jumps forward if no lane is in `mask`.
    Skip {
        mask: Reg,
        target: u32,
    },
    /// Jumps back if any lane is in `mask`.
    Repeat {
        mask: Reg,
        target: u32,
    },
}

/// `value * scale` further on. From `limit` up, a read gives zero and a write does nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Index {
    pub value: Reg,
    pub scale: u32,
    /// The same in every lane.
    pub limit: Reg,
}

/// A scalar in memory, counted in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub source: Source,
    pub offset: u32,
    pub index: Index,
    /// Whether it is two bytes wide, and not four.
    pub half: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Workgroup,
    Buffer(u32),
}

/// A function of one word or two. `U`, `S` and `F` say unsigned, signed and floating-point; `I`
/// is either kind of integer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub(super) enum Op {
    IAdd, ISub, IMul, UDiv, SDiv, URem, SRem, UMin, UMax, SMin, SMax,
    And, Or, Xor, Shl, UShr, SShr, CountOnes, LeadingZeros, ReverseBits,
    FAdd, FSub, FMul, FDiv, FMin, FMax, Sqrt, Floor, Ceil, Trunc, Round,
    UToF, SToF, FToU, FToS, ToHalfBits, FromHalfBits,
    IEq, INe, ULt, ULe, SLt, SLe, FEq, FNe, FLt, FLe,
    /// `a & b` and `a & !b`, for masks.
    Both, Unless,
    Library(Library),
}

/// The functions that are too long to be part of the machine's loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub(super) enum Library {
    Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Exp, Exp2, Log, Log2, Pow, Ldexp, FrexpFraction, FrexpExponent,
}

#[derive(Clone, Copy)]
#[rustfmt::skip]
pub(super) enum AtomicOp {
    Add, Subtract, And, Or, Xor, UMin, UMax, SMin, SMax, Exchange, CompareExchange,
}

impl Instruction {
    /// The one register that is written, unless it is chosen at run time.
    pub fn written(&self) -> Option<Reg> {
        match *self {
            Self::Compute { to, .. }
            | Self::Select { to, .. }
            | Self::Copy { to, .. }
            | Self::Assign { to, .. }
            | Self::Pick { to, .. }
            | Self::Load { to, .. }
            | Self::Atomic { to, .. } => Some(to),
            Self::Put { .. } | Self::Store { .. } | Self::Skip { .. } | Self::Repeat { .. } => None,
        }
    }

    /// Visits every register that is named, whether read or written.
    pub fn for_each_register(&mut self, mut visit: impl FnMut(&mut Reg)) {
        let mut all = |registers: &mut [&mut Reg]| registers.iter_mut().for_each(|it| visit(it));
        match self {
            Self::Compute { to, a, b, .. } => all(&mut [to, a, b]),
            Self::Select { to, condition, accept, reject } => {
                all(&mut [to, condition, accept, reject]);
            }
            Self::Copy { to, from } => all(&mut [to, from]),
            Self::Assign { to, from, mask, scope } => all(&mut [to, from, mask, scope]),
            Self::Pick { to, first, index } => {
                all(&mut [to, first, &mut index.value, &mut index.limit]);
            }
            Self::Put { from, first, index, mask } => {
                all(&mut [from, first, &mut index.value, &mut index.limit, mask]);
            }
            Self::Load { to: value, at, mask } | Self::Store { from: value, at, mask } => {
                all(&mut [value, &mut at.index.value, &mut at.index.limit, mask]);
            }
            Self::Atomic { to, at, value, expected, mask, .. } => {
                all(&mut [to, &mut at.index.value, &mut at.index.limit, value, expected, mask]);
            }
            Self::Skip { mask, .. } | Self::Repeat { mask, .. } => all(&mut [mask]),
        }
    }

    pub fn target(&mut self) -> Option<&mut u32> {
        match self {
            Self::Skip { target, .. } | Self::Repeat { target, .. } => Some(target),
            _ => None,
        }
    }
}

//! The instructions that Cranelift and WebAssembly both have, over words, pointers and 128-bit vectors.
//!
//! [`Code`] folds constants, computes nothing twice and hoists out of loops as it is written. Cranelift's
//! own optimiser would also sink arithmetic below all the loads, and then run out of registers.

use std::collections::HashMap;

use crate::kernel::cpu::interpret::compute_word;
use crate::kernel::cpu::program::{Op, TRUE};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Type {
    Word,
    Pointer,
    Vector,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Word(u32),
    Vector([u32; 4]),
    Local(u32),
}

/// The function's only parameter.
pub(super) const FRAME: Operand = Operand::Local(0);

/// The bytes of two vectors that [`Rvalue::Alternate`] takes.
pub(super) const ALTERNATE_BYTES: [u8; 16] =
    [0, 1, 2, 3, 8, 9, 10, 11, 20, 21, 22, 23, 28, 29, 30, 31];

/// A local that is assigned to more than once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cell(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Target(pub u32);

/// A comparison of two words.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Test(pub Op, pub Operand, pub Operand);

/// A pointer, and a number of bytes further on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct At(pub Operand, pub u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Rvalue {
    Read(Cell),
    /// An operation that [`has_scalar`]. A divisor must not trap.
    Scalar(Op, Operand, Operand),
    /// An operation that [`has_vector`]. A shift's second operand is a word.
    Vector(Op, Operand, Operand),
    /// Between words or pointers.
    Choose(Test, Operand, Operand),
    /// Takes the bits of the second vector where the first has ones, and otherwise of the third.
    Blend(Operand, Operand, Operand),
    Splat(Operand),
    FirstLane(Operand),
    /// A bit for each lane's sign.
    Signs(Operand),
    /// Lanes 0 and 2 of one vector, and 1 and 3 of another.
    Alternate(Operand, Operand),
    /// A pointer plus a word times a scale.
    Offset(Operand, Operand, u32),
    Load(Type, At),
    LoadHalf(At),
    /// A vector with this lane replaced.
    LoadLane(Operand, u8, At),
}

#[derive(Clone, Copy)]
pub(super) enum Instruction {
    Define(u32, Rvalue),
    Write(Cell, Operand),
    Store(At, Operand),
    StoreHalf(At, Operand),
    StoreLane(At, Operand, u8),
    /// Calls [`help`](super::help) with the frame.
    Help,
    /// A jump to a block goes to its end, and one to a loop goes to its start.
    Block(Target),
    Loop(Target),
    End,
    /// The rest of this block is seldom run.
    Cold,
    Jump(Target),
    JumpIf(Test, Target),
}

pub(super) fn has_scalar(op: Op) -> bool {
    use Op::*;
    matches!(op, UDiv | SDiv | URem | SRem | TrailingZeros) || is_simple_integer(op)
}

pub(super) fn has_vector(op: Op) -> bool {
    is_simple_integer(op) || takes_floats(op) || matches!(op, Op::UToF | Op::SToF)
}

/// Of the operations that [`has_vector`].
pub(super) fn takes_floats(op: Op) -> bool {
    use Op::*;
    matches!(op, FAdd | FSub | FMul | FDiv | FMin | FMax | FEq | FNe | FLt | FLe)
        || matches!(op, Sqrt | Floor | Ceil | Trunc | Round | FToU | FToS)
}

pub(super) fn is_shift(op: Op) -> bool {
    matches!(op, Op::Shl | Op::UShr | Op::SShr)
}

fn is_simple_integer(op: Op) -> bool {
    use Op::*;
    is_shift(op)
        || matches!(op, IAdd | ISub | IMul | UMin | UMax | SMin | SMax | And | Or | Xor)
        || matches!(op, IEq | INe | ULt | ULe | SLt | SLe)
}

impl Test {
    pub fn negated(self) -> Self {
        let Self(op, a, b) = self;
        match op {
            Op::IEq => Self(Op::INe, a, b),
            Op::INe => Self(Op::IEq, a, b),
            Op::ULt => Self(Op::ULe, b, a),
            Op::ULe => Self(Op::ULt, b, a),
            Op::SLt => Self(Op::SLe, b, a),
            Op::SLe => Self(Op::SLt, b, a),
            _ => unreachable!("a test compares integers"),
        }
    }
}

pub(super) struct Code {
    /// The instructions so far of the function, and of each loop that is open.
    levels: Vec<Level>,
    blocks: Vec<Open>,
    locals: Vec<Local>,
    cells: Vec<Type>,
    known: HashMap<Rvalue, Operand>,
    targets: u32,
}

struct Level {
    instructions: Vec<Instruction>,
    /// The innermost of its blocks.
    block: usize,
}

#[derive(Default)]
struct Open {
    /// The keys of `known` that hold only until its end.
    scoped: Vec<Rvalue>,
    is_loop: bool,
    is_cold: bool,
}

struct Local {
    ty: Type,
    level: usize,
    rvalue: Option<Rvalue>,
    /// Of a word, the most that it can be.
    most: u32,
}

/// A function of one pointer, with no result.
pub(super) struct Listing {
    pub instructions: Vec<Instruction>,
    pub locals: Vec<Type>,
    pub cells: Vec<Type>,
}

impl Listing {
    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Word(_) => Type::Word,
            Operand::Vector(_) => Type::Vector,
            Operand::Local(local) => self.locals[local as usize],
        }
    }
}

impl Code {
    pub fn new() -> Self {
        Self {
            levels: vec![Level { instructions: Vec::new(), block: 0 }],
            blocks: vec![Open::default()],
            locals: vec![Local { ty: Type::Pointer, level: 0, rvalue: None, most: u32::MAX }],
            cells: Vec::new(),
            known: HashMap::new(),
            targets: 0,
        }
    }

    pub fn finish(mut self) -> Listing {
        let locals = self.locals.iter().map(|it| it.ty).collect();
        Listing { instructions: self.levels.remove(0).instructions, locals, cells: self.cells }
    }

    pub fn emit(&mut self, instruction: Instruction) {
        let innermost = self.levels.len() - 1;
        self.levels[innermost].instructions.push(instruction);
    }

    pub fn cell(&mut self, ty: Type) -> Cell {
        self.cells.push(ty);
        Cell(self.cells.len() as u32 - 1)
    }

    pub fn read(&mut self, cell: Cell) -> Operand {
        self.define(Rvalue::Read(cell))
    }

    pub fn write(&mut self, cell: Cell, operand: Operand) {
        self.emit(Instruction::Write(cell, operand));
    }

    pub fn store(&mut self, at: At, operand: Operand) {
        self.emit(Instruction::Store(at, operand));
    }

    /// For what may give something else each time.
    pub fn define(&mut self, rvalue: Rvalue) -> Operand {
        self.define_at(self.levels.len() - 1, rvalue)
    }

    fn define_at(&mut self, level: usize, rvalue: Rvalue) -> Operand {
        let ty = match rvalue {
            Rvalue::Read(cell) => self.cells[cell.0 as usize],
            Rvalue::Load(ty, _) => ty,
            Rvalue::Choose(_, Operand::Local(local), _) => self.locals[local as usize].ty,
            Rvalue::Offset(..) => Type::Pointer,
            Rvalue::Choose(..) | Rvalue::Scalar(..) | Rvalue::LoadHalf(_) => Type::Word,
            Rvalue::FirstLane(_) | Rvalue::Signs(_) => Type::Word,
            Rvalue::Vector(..) | Rvalue::Blend(..) | Rvalue::Splat(_) => Type::Vector,
            Rvalue::Alternate(..) | Rvalue::LoadLane(..) => Type::Vector,
        };
        let local = self.locals.len() as u32;
        let most = self.most_of(rvalue).unwrap_or(u32::MAX);
        self.locals.push(Local { ty, level, rvalue: Some(rvalue), most });
        self.levels[level].instructions.push(Instruction::Define(local, rvalue));
        Operand::Local(local)
    }

    fn most(&self, word: Operand) -> u32 {
        match word {
            Operand::Word(word) => word,
            Operand::Local(local) => self.locals[local as usize].most,
            Operand::Vector(_) => u32::MAX,
        }
    }

    fn most_of(&self, rvalue: Rvalue) -> Option<u32> {
        let Rvalue::Scalar(op, a, b) = rvalue else { return None };
        match (op, b) {
            (Op::And | Op::UMin, _) => Some(self.most(a).min(self.most(b))),
            (Op::IAdd, _) => self.most(a).checked_add(self.most(b)),
            (Op::IMul, _) => self.most(a).checked_mul(self.most(b)),
            (Op::UShr, Operand::Word(bits)) => Some(self.most(a).wrapping_shr(bits)),
            (Op::UDiv, Operand::Word(divisor)) => self.most(a).checked_div(divisor),
            (Op::URem, Operand::Word(divisor)) => divisor.checked_sub(1),
            _ => None,
        }
    }

    /// What a test gives, if that is always the same.
    pub fn outcome(&self, test: Test) -> Option<bool> {
        match test {
            Test(op, Operand::Word(a), Operand::Word(b)) => Some(compute_word(op, a, b) != 0),
            Test(Op::ULt, a, Operand::Word(b)) if self.most(a) < b => Some(true),
            Test(Op::ULe, a, Operand::Word(b)) if self.most(a) <= b => Some(true),
            Test(Op::ULt | Op::ULe, Operand::Word(_), _) => {
                self.outcome(test.negated()).map(|it| !it)
            }
            _ => None,
        }
    }

    /// For what depends on its operands alone, and cannot fail.
    pub fn pure(&mut self, rvalue: Rvalue) -> Operand {
        if let Some(known) = self.simplified(rvalue).or_else(|| self.known.get(&rvalue).copied()) {
            return known;
        }
        let level = match self.blocks.last().is_some_and(|it| it.is_cold) {
            true => self.levels.len() - 1,
            false => self.level_of(rvalue),
        };
        let operand = self.define_at(level, rvalue);
        self.blocks[self.levels[level].block].scoped.push(rvalue);
        self.known.insert(rvalue, operand);
        operand
    }

    /// The outermost level at which all the operands are there.
    fn level_of(&self, rvalue: Rvalue) -> usize {
        let operands = match rvalue {
            Rvalue::Choose(Test(_, a, b), c, d) => [a, b, c, d],
            Rvalue::Blend(a, b, c) => [a, b, c, c],
            Rvalue::Scalar(_, a, b) | Rvalue::Vector(_, a, b) => [a, b, b, b],
            Rvalue::Alternate(a, b) | Rvalue::Offset(a, b, _) => [a, b, b, b],
            Rvalue::Splat(a) | Rvalue::FirstLane(a) | Rvalue::Signs(a) => [a; 4],
            Rvalue::Load(_, At(a, _)) | Rvalue::LoadHalf(At(a, _)) => [a; 4],
            Rvalue::Read(_) | Rvalue::LoadLane(..) => return self.levels.len() - 1,
        };
        let level = |operand| match operand {
            Operand::Local(local) => self.locals[local as usize].level,
            _ => 0,
        };
        operands.map(level).into_iter().fold(0, usize::max)
    }

    fn simplified(&self, rvalue: Rvalue) -> Option<Operand> {
        use Operand::{Vector, Word};
        Some(match rvalue {
            Rvalue::Scalar(op, Word(a), Word(b)) => Word(compute_word(op, a, b)),
            Rvalue::Scalar(Op::IAdd | Op::ISub | Op::Or | Op::Xor, a, Word(0))
            | Rvalue::Scalar(Op::IAdd | Op::Or, Word(0), a)
            | Rvalue::Scalar(Op::And, a, Word(TRUE))
            | Rvalue::Vector(Op::IAdd, a, Vector([0, 0, 0, 0]))
            | Rvalue::Vector(Op::IAdd, Vector([0, 0, 0, 0]), a)
            | Rvalue::Offset(a, Word(0), _) => a,
            Rvalue::Choose(test, a, b) => self.outcome(test).map(|it| if it { a } else { b })?,
            Rvalue::Scalar(Op::UMin, a, Word(b)) if self.most(a) <= b => a,
            Rvalue::Splat(Word(word)) => Vector([word; 4]),
            Rvalue::FirstLane(Vector([word, ..])) => Word(word),
            _ => return None,
        })
    }

    pub fn scalar(&mut self, op: Op, a: Operand, b: Operand) -> Operand {
        self.pure(Rvalue::Scalar(op, a, b))
    }

    pub fn with_word(&mut self, op: Op, a: Operand, b: u32) -> Operand {
        self.scalar(op, a, Operand::Word(b))
    }

    pub fn vector(&mut self, op: Op, a: Operand, b: Operand) -> Operand {
        self.pure(Rvalue::Vector(op, a, b))
    }

    /// The test of whether a `bool` is true: the comparison that it came from, if that is known.
    pub fn test_of(&self, flag: Operand) -> Test {
        let rvalue = match flag {
            Operand::Local(local) => self.locals[local as usize].rvalue,
            _ => None,
        };
        match rvalue {
            Some(Rvalue::Scalar(op, a, b)) if op.is_comparison() => Test(op, a, b),
            _ => Test(Op::INe, flag, Operand::Word(0)),
        }
    }

    pub fn jump(&mut self, target: Target) {
        self.emit(Instruction::Jump(target));
    }

    pub fn jump_if(&mut self, test: Test, target: Target) {
        if self.outcome(test) != Some(false) {
            self.emit(Instruction::JumpIf(test, target));
        }
    }

    pub fn open_block(&mut self) -> Target {
        self.open(false)
    }

    pub fn open_loop(&mut self) -> Target {
        self.levels.push(Level { instructions: Vec::new(), block: 0 });
        self.open(true)
    }

    fn open(&mut self, is_loop: bool) -> Target {
        let target = Target(self.targets);
        self.targets += 1;
        self.emit(if is_loop { Instruction::Loop(target) } else { Instruction::Block(target) });
        let is_cold = self.blocks.last().is_some_and(|it| it.is_cold);
        self.blocks.push(Open { scoped: Vec::new(), is_loop, is_cold });
        self.note_innermost_block();
        target
    }

    pub fn cold(&mut self) {
        self.emit(Instruction::Cold);
        self.blocks.last_mut().expect("a block is open").is_cold = true;
    }

    /// Ends the innermost block or loop.
    pub fn end(&mut self) {
        self.emit(Instruction::End);
        let block = self.blocks.pop().expect("a block is open");
        block.scoped.iter().for_each(|rvalue| _ = self.known.remove(rvalue));
        if let Some(Level { instructions, .. }) = self.levels.pop_if(|_| block.is_loop) {
            instructions.into_iter().for_each(|it| self.emit(it));
        }
        self.note_innermost_block();
    }

    fn note_innermost_block(&mut self) {
        let innermost = self.levels.len() - 1;
        self.levels[innermost].block = self.blocks.len() - 1;
    }
}

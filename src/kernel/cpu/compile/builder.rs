//! Collects instructions over an endless supply of registers, computing no value twice.

use std::collections::HashMap;
use std::ops::Range;

use crate::kernel::cpu::bytecode::{Address, Input, Instruction, Op, Reg, TRUE};

/// Each instruction that is hoisted may take up a register for good.
const MAX_HOISTED: usize = 512;

#[derive(Default)]
pub(super) struct Builder {
    /// What is the same for every workgroup of a dispatch.
    pub prologue: Vec<Instruction>,
    pub body: Vec<Instruction>,
    pub inputs: Vec<(Reg, Input)>,
    /// The registers that are indexed at run time, and so must stay side by side.
    pub arrays: Vec<Range<u32>>,
    kinds: Vec<Kind>,
    known: HashMap<Key, Reg>,
    /// The keys of `known` that hold only until the end of some block.
    scoped: Vec<Key>,
    tables: HashMap<Vec<u32>, Reg>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Constant(u32),
    /// Fixed once the prologue has run.
    Invariant,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Input(Input),
    Compute(Op, Reg, Reg),
    Select(Reg, Reg, Reg),
    Load(Address),
}

impl Builder {
    pub fn register_count(&self) -> usize {
        self.kinds.len()
    }

    /// The first of `count` new registers.
    pub fn fresh(&mut self, count: u32) -> Reg {
        let first = Reg(self.kinds.len() as u32);
        self.kinds.extend((0..count).map(|_| Kind::Other));
        first
    }

    pub fn emit(&mut self, instruction: Instruction) {
        self.body.push(instruction);
    }

    /// Emits an instruction that writes to a new register.
    pub fn define(&mut self, instruction: impl FnOnce(Reg) -> Instruction) -> Reg {
        let to = self.fresh(1);
        self.emit(instruction(to));
        to
    }

    pub fn copy(&mut self, from: Reg) -> Reg {
        self.define(|to| Instruction::Copy { to, from })
    }

    /// The first of some new registers, side by side, that start as `values`.
    pub fn variable(&mut self, values: &[Reg]) -> Reg {
        let first = self.fresh(values.len() as u32);
        for (&from, n) in values.iter().zip(0..) {
            self.emit(Instruction::Copy { to: first.plus(n), from });
        }
        first
    }

    /// As [`variable`](Self::variable), for values that will only be read.
    pub fn table(&mut self, values: &[Reg]) -> Reg {
        let words: Option<Vec<u32>> = values.iter().map(|&it| self.as_constant(it)).collect();
        let Some(words) = words else { return self.variable(values) };
        if let Some(&first) = self.tables.get(&words) {
            return first;
        }
        let first = self.fresh(words.len() as u32);
        let inputs = words.iter().zip(0..).map(|(&it, n)| (first.plus(n), Input::Constant(it)));
        self.inputs.extend(inputs);
        self.tables.insert(words, first);
        first
    }

    pub fn input(&mut self, input: Input) -> Reg {
        *self.known.entry(Key::Input(input)).or_insert_with(|| {
            let register = Reg(self.kinds.len() as u32);
            self.kinds.push(match input {
                Input::Constant(word) => Kind::Constant(word),
                Input::FirstGroup(_) => Kind::Other,
                _ => Kind::Invariant,
            });
            self.inputs.push((register, input));
            register
        })
    }

    pub fn word(&mut self, word: u32) -> Reg {
        self.input(Input::Constant(word))
    }

    pub fn float(&mut self, value: f32) -> Reg {
        self.word(value.to_bits())
    }

    fn as_constant(&self, register: Reg) -> Option<u32> {
        match self.kinds[register.index()] {
            Kind::Constant(word) => Some(word),
            _ => None,
        }
    }

    /// The operands of this and the like must be values: registers that never change.
    pub fn binary(&mut self, op: Op, a: Reg, b: Reg) -> Reg {
        match (op, self.as_constant(b)) {
            (Op::IAdd | Op::ISub | Op::Shl | Op::UShr | Op::SShr, Some(0))
            | (Op::IMul, Some(1)) => a,
            (Op::UDiv, Some(n)) if n.is_power_of_two() => self.with_word(Op::UShr, a, n.ilog2()),
            (Op::URem, Some(n)) if n.is_power_of_two() => self.with_word(Op::And, a, n - 1),
            _ => self.pure(Key::Compute(op, a, b), &[a, b], |to| Instruction::Compute {
                op,
                to,
                a,
                b,
            }),
        }
    }

    pub fn unary(&mut self, op: Op, a: Reg) -> Reg {
        self.binary(op, a, a)
    }

    pub fn with_word(&mut self, op: Op, a: Reg, b: u32) -> Reg {
        let b = self.word(b);
        self.binary(op, a, b)
    }

    pub fn with_float(&mut self, op: Op, a: Reg, b: f32) -> Reg {
        self.with_word(op, a, b.to_bits())
    }

    /// As [`with_word`](Self::with_word), with the constant on the left.
    pub fn word_with(&mut self, op: Op, a: u32, b: Reg) -> Reg {
        let a = self.word(a);
        self.binary(op, a, b)
    }

    pub fn not(&mut self, a: Reg) -> Reg {
        self.with_word(Op::Xor, a, TRUE)
    }

    pub fn select(&mut self, condition: Reg, accept: Reg, reject: Reg) -> Reg {
        let select = |to| Instruction::Select { to, condition, accept, reject };
        self.pure(Key::Select(condition, accept, reject), &[condition, accept, reject], select)
    }

    /// `op` over all of `values`, from the left.
    pub fn fold(&mut self, op: Op, values: &[Reg]) -> Reg {
        values[1..].iter().fold(values[0], |a, &b| self.binary(op, a, b))
    }

    pub fn round_to_half(&mut self, a: Reg) -> Reg {
        let bits = self.unary(Op::ToHalfBits, a);
        self.unary(Op::FromHalfBits, bits)
    }

    /// A load from memory that nothing writes to.
    pub fn load_read_only(&mut self, at: Address, mask: Reg) -> Reg {
        let operands = [at.index.value, at.index.limit];
        let mask = if self.hoists(&operands) { self.word(TRUE) } else { mask };
        self.pure(Key::Load(at), &operands, |to| Instruction::Load { to, at, mask })
    }

    fn hoists(&self, operands: &[Reg]) -> bool {
        self.prologue.len() < MAX_HOISTED
            && operands.iter().all(|it| self.kinds[it.index()] != Kind::Other)
    }

    fn pure(&mut self, key: Key, operands: &[Reg], make: impl FnOnce(Reg) -> Instruction) -> Reg {
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let to = self.fresh(1);
        if self.hoists(operands) {
            self.kinds[to.index()] = Kind::Invariant;
            self.prologue.push(make(to));
        } else {
            self.scoped.push(key);
            self.emit(make(to));
        }
        self.known.insert(key, to);
        to
    }

    /// Starts code that may be skipped. Pass the result to [`end_scope`](Self::end_scope).
    pub fn begin_scope(&self) -> usize {
        self.scoped.len()
    }

    pub fn end_scope(&mut self, scope: usize) {
        for key in self.scoped.drain(scope..) {
            self.known.remove(&key);
        }
    }
}

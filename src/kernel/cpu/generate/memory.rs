//! Loads, stores and variables.
//!
//! Indices that count up evenly are checked once for the strip, and then move whole vectors. Any others
//! go through the frame's rows, in a loop that checks each lane.

use std::mem::offset_of;

use super::code::{At, Cell, FRAME, Instruction, Operand, Rvalue, Test, Type};
use super::shapes::Shape;
use super::values::{Form, Linear, Vectors, in_row};
use super::{Generator, field};
use crate::kernel::cpu::frame::Frame;
use crate::kernel::cpu::program::{Address, Op, Source, Value, Variable};

/// The most bytes from one lane's scalar to the next for a strip to be checked as a whole.
const MAX_STEP: u32 = 1 << 20;
const INDICES: usize = 0;
const WORDS: usize = 1;

/// A strip's scalars in memory, provided that the guards hold.
struct Run {
    first: Operand,
    /// In bytes.
    step: u32,
    guards: Vec<Test>,
}

impl Generator<'_> {
    pub(super) fn load(&mut self, at: &Address) -> Form {
        if self.shapes.value(at.index).is_uniform() {
            let index = self.word(at.index);
            let load = self.checked_load(at, index);
            let is_pure = self.program.is_read_only(at.source);
            let word = if is_pure { self.code.pure(load) } else { self.code.define(load) };
            // Only right after the load can this become one instruction with it. Unused, it is dropped.
            self.code.pure(Rvalue::Splat(word));
            return Form::Word(word);
        }
        let Some(Run { first, step, guards }) = self.run(at) else {
            return Form::Lanes(self.gather(at));
        };
        let cells = self.spare_vectors;
        let keep = |this: &mut Self, vectors: Vectors| {
            cells.iter().zip(vectors).for_each(|(&cell, vector)| this.code.write(cell, vector));
        };
        self.guarded(
            &guards,
            |this| {
                let start = this.element(at, first);
                let vectors = this.load_run(start, step);
                keep(this, vectors);
            },
            |this| {
                let vectors = this.gather(at);
                keep(this, vectors);
            },
        );
        Form::Lanes(self.each_vector(|this, n| this.code.read(cells[n])))
    }

    pub(super) fn store(&mut self, at: &Address, value: Value) {
        if self.shapes.value(at.index).is_uniform() && self.shapes.value(value).is_uniform() {
            let (index, word) = (self.word(at.index), self.word(value));
            return self.checked_store(at, index, word);
        }
        let vectors = self.lanes(value);
        let Some(Run { first, step, mut guards }) = self.run(at) else {
            return self.scatter(at, &vectors);
        };
        guards.push(Test(Op::IEq, self.mask, self.all_lanes()));
        let store_run = |this: &mut Self| {
            let At(pointer, offset) = this.element(at, first);
            for (&vector, n) in vectors.iter().zip(0..) {
                let place = |lane: u8| At(pointer, offset + (4 * n + u32::from(lane)) * step);
                match step {
                    4 => this.code.store(place(0), vector),
                    _ => (0..4).for_each(|it| {
                        this.code.emit(Instruction::StoreLane(place(it), vector, it))
                    }),
                }
            }
        };
        self.guarded(&guards, store_run, |this| this.scatter(at, &vectors));
    }

    fn run(&mut self, at: &Address) -> Option<Run> {
        let stride = self.shapes.value(at.index).stride();
        let step = stride.unwrap_or(1).checked_mul(at.scale).filter(|&it| it <= MAX_STEP)?;
        if at.is_half || at.offset > i32::MAX as u32 {
            return None;
        }
        let Linear { first, stride, mut guards } =
            self.linear(at.index).unwrap_or_else(|| self.if_consecutive(at.index));
        let limit = self.word(at.limit);
        guards.push(Test(Op::ULt, first, self.less_by(limit, self.span(stride), false)));
        Some(Run { first, step, guards })
    }

    /// For an index of which nothing is known.
    fn if_consecutive(&mut self, index: Value) -> Linear {
        let vectors = self.lanes(index);
        let first = self.code.pure(Rvalue::FirstLane(vectors[0]));
        let expected = self.count_from(first, 1);
        let agreements =
            self.each_vector(|this, n| this.code.vector(Op::IEq, vectors[n], expected[n]));
        let all =
            agreements[1..].iter().fold(agreements[0], |a, &b| self.code.vector(Op::And, a, b));
        let all = self.code.pure(Rvalue::Signs(all));
        Linear { first, stride: 1, guards: vec![Test(Op::IEq, all, Operand::Word(0b1111))] }
    }

    fn load_run(&mut self, At(pointer, offset): At, step: u32) -> Vectors {
        let load = |this: &mut Self, ty, bytes| {
            this.code.define(Rvalue::Load(ty, At(pointer, offset + bytes)))
        };
        if step == 0 {
            let word = load(self, Type::Word, 0);
            return vec![self.code.pure(Rvalue::Splat(word)); self.vectors()];
        }
        self.each_vector(|this, n| {
            let start = 4 * n as u32 * step;
            match step {
                4 => load(this, Type::Vector, start),
                // The two overlap, so as not to read beyond the last scalar.
                8 => {
                    let [low, high] = [0, 12].map(|it| load(this, Type::Vector, start + it));
                    this.code.pure(Rvalue::Alternate(low, high))
                }
                _ => {
                    let word = load(this, Type::Word, start);
                    (1..4).fold(this.code.pure(Rvalue::Splat(word)), |vector, lane| {
                        let at = At(pointer, offset + start + u32::from(lane) * step);
                        this.code.define(Rvalue::LoadLane(vector, lane, at))
                    })
                }
            }
        })
    }

    fn gather(&mut self, at: &Address) -> Vectors {
        self.each_lane(at, &[], |this, index, place| {
            let load = this.checked_load(at, index);
            let word = this.code.define(load);
            this.code.store(place, word);
        });
        self.load_row(WORDS)
    }

    fn scatter(&mut self, at: &Address, vectors: &[Operand]) {
        self.each_lane(at, vectors, |this, index, place| {
            let word = this.code.define(Rvalue::Load(Type::Word, place));
            this.checked_store(at, index, word);
        });
    }

    /// Loops over the active lanes. `body` gets each one's index, and its place among the `words`.
    fn each_lane(
        &mut self,
        at: &Address,
        words: &[Operand],
        body: impl FnOnce(&mut Self, Operand, At),
    ) {
        let indices = self.lanes(at.index);
        self.store_row(INDICES, &indices);
        self.store_row(WORDS, words);
        self.code.write(self.spare_word, self.mask);
        let again = self.code.open_loop();
        let left = self.code.read(self.spare_word);
        let lane = self.code.scalar(Op::TrailingZeros, left, left);
        let own = self.code.pure(Rvalue::Offset(FRAME, lane, 4));
        let index = self.code.define(Rvalue::Load(Type::Word, At(own, in_row(INDICES, 0).1)));
        body(self, index, At(own, in_row(WORDS, 0).1));
        let below = self.code.with_word(Op::ISub, left, 1);
        let left = self.code.scalar(Op::And, left, below);
        self.code.write(self.spare_word, left);
        self.code.jump_if(Test(Op::INe, left, Operand::Word(0)), again);
        self.code.end();
    }

    /// It has no branch, and so can be hoisted.
    fn checked_load(&mut self, at: &Address, index: Operand) -> Rvalue {
        let is_within = Test(Op::ULt, index, self.word(at.limit));
        let mut place = self.element(at, index);
        if self.code.outcome(is_within) != Some(true) {
            let [real, zero] =
                [place, field(offset_of!(Frame, zero))].map(|At(pointer, offset)| {
                    self.code.pure(Rvalue::Offset(pointer, Operand::Word(offset), 1))
                });
            place = At(self.code.pure(Rvalue::Choose(is_within, real, zero)), 0);
        }
        if at.is_half { Rvalue::LoadHalf(place) } else { Rvalue::Load(Type::Word, place) }
    }

    fn checked_store(&mut self, at: &Address, index: Operand, word: Operand) {
        let is_beyond = Test(Op::ULe, self.word(at.limit), index);
        let end = self.code.open_block();
        self.code.jump_if(is_beyond, end);
        let place = self.element(at, index);
        let store = if at.is_half { Instruction::StoreHalf } else { Instruction::Store };
        self.code.emit(store(place, word));
        self.code.end();
    }

    fn element(&mut self, at: &Address, index: Operand) -> At {
        let start = self.start_of(at.source);
        At(self.code.pure(Rvalue::Offset(start, index, at.scale)), at.offset)
    }

    fn start_of(&mut self, source: Source) -> Operand {
        let offset = offset_of!(Frame, starts) + source.index() * size_of::<*mut u8>();
        let start = self.code.pure(Rvalue::Load(Type::Pointer, field(offset)));
        match source == Source::Private && self.program.has_barrier {
            true => {
                self.code.pure(Rvalue::Offset(start, self.start, self.program.private_words * 4))
            }
            false => start,
        }
    }

    pub(super) fn get(&mut self, variable: Variable) -> Form {
        let parts = self.read_parts(variable);
        match self.shapes.variable(variable) {
            Shape::Flag | Shape::Uniform => Form::Word(parts[0]),
            Shape::Linear { stride, .. } => {
                Form::Linear(Linear { first: parts[0], stride, guards: Vec::new() })
            }
            Shape::Mask => Form::Bits(parts[0]),
            Shape::Varying => Form::Lanes(parts),
        }
    }

    /// It `is_partial` if the lanes that are not active need their values still.
    pub(super) fn set(&mut self, variable: Variable, value: Value, is_partial: bool) {
        let shape = self.shapes.variable(variable);
        let mut parts = match shape {
            Shape::Varying => self.lanes(value),
            Shape::Mask => vec![self.bits(value)],
            _ => vec![self.linear(value).expect("it has its variable's shape").first],
        };
        if is_partial {
            let old = self.read_parts(variable);
            parts = match shape {
                Shape::Mask => vec![self.blend_bits(self.mask, parts[0], old[0])],
                _ => {
                    let mask = self.expand(self.mask);
                    self.blend(&mask, &parts, &old)
                }
            };
        }
        for (part, home) in parts.into_iter().zip(self.homes(variable).1) {
            match home {
                Home::Cell(cell) => self.code.write(cell, part),
                Home::Memory(at) => self.code.store(at, part),
            }
        }
    }

    fn read_parts(&mut self, variable: Variable) -> Vec<Operand> {
        let (ty, homes) = self.homes(variable);
        let read = |home| match home {
            Home::Cell(cell) => self.code.read(cell),
            Home::Memory(at) => self.code.define(Rvalue::Load(ty, at)),
        };
        homes.into_iter().map(read).collect()
    }

    /// A variable is one word, or several vectors.
    fn homes(&mut self, variable: Variable) -> (Type, Vec<Home>) {
        let (ty, count) = match self.shapes.variable(variable) {
            Shape::Varying => (Type::Vector, self.vectors() as u32),
            _ => (Type::Word, 1),
        };
        if let Some(row) = self.program.variables[variable.index()] {
            let (start, offset) = (self.start_of(Source::Private), row * self.program.width * 4);
            return (ty, (0..count).map(|n| Home::Memory(At(start, offset + 16 * n))).collect());
        }
        let cells = &mut self.variables[variable.index()];
        cells.resize_with(count as usize, || self.code.cell(ty));
        (ty, cells.iter().map(|&cell| Home::Cell(cell)).collect())
    }
}

enum Home {
    Cell(Cell),
    Memory(At),
}

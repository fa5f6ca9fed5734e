//! Runs a [`Program`] as it stands, with no analysis: every value has a word in each lane, and every
//! statement a mask. Generated code calls [`evaluate`] for what it has no instructions for.

mod arithmetic;
mod subgroups;

use std::array::from_fn;
use std::ptr;

pub(super) use arithmetic::compute_word;

use super::frame::{FUEL, Frame, Window};
use super::program::{
    Address, AtomicOp, Block, Expr, LANES, Leaf, Program, Row, Source, Statement, Value, Variable,
};

/// The rows that [`run`] needs.
pub(super) fn registers(program: &Program) -> usize {
    program.values.len() + program.variables.len() + (program.labels as usize).div_ceil(LANES)
}

/// Runs the invocations that `frame` is aimed at.
pub(super) fn run(frame: &mut Frame<'_>, inputs: &[u32], registers: &mut [Row]) {
    let (program, count) = (frame.program, frame.count);
    let (values, registers) = registers.split_at_mut(program.values.len());
    let (variables, waiting) = registers.split_at_mut(program.variables.len());
    let waiting = waiting.as_flattened_mut();
    let private = Source::Private.index();
    let private = ptr::slice_from_raw_parts_mut(frame.starts[private], frame.lens[private]);
    let (start, phase, fuel) = (0, 0, FUEL);
    let mut strip = Strip { frame, inputs, values, variables, waiting, start, phase, fuel };

    for &value in &program.prologue {
        strip.define(value, u32::MAX >> (32 - program.width));
    }
    loop {
        let mut next_phase = 0;
        for start in (0..count).step_by(program.width as usize) {
            strip.start = start;
            if program.has_barrier {
                let skipped = (start * program.private_words * 4) as usize;
                let own = private.cast::<u8>().wrapping_add(skipped);
                let own = ptr::slice_from_raw_parts_mut(own, private.len() - skipped);
                strip.frame.set_source(Source::Private, own);
            }
            match strip.list(&program.body, (1 << program.width.min(count - start)) - 1) {
                Ok(_) => {}
                Err(Left::AtBarrier(barrier)) => next_phase = barrier,
                Err(Left::Stopped) => return strip.frame.is_stopped = 1,
            }
        }
        strip.phase = next_phase;
        if next_phase == 0 {
            return strip.frame.set_source(Source::Private, private);
        }
    }
}

struct Strip<'a, 'f> {
    frame: &'a mut Frame<'f>,
    inputs: &'a [u32],
    values: &'a mut [Row],
    variables: &'a mut [Row],
    /// For each label, the lanes that have left its block.
    waiting: &'a mut [u32],
    start: u32,
    phase: u32,
    fuel: u32,
}

enum Left {
    AtBarrier(u32),
    Stopped,
}

impl Strip<'_, '_> {
    /// Gives the lanes that reach the end. Masks have a bit for each lane.
    #[cfg_attr(for_size, optimize(speed))]
    fn list(&mut self, list: &[Statement], mut active: u32) -> Result<u32, Left> {
        self.fuel = self.fuel.saturating_sub(1 + list.len() as u32);
        for statement in list {
            if active == 0 {
                break;
            }
            match statement {
                Statement::Define(value) => self.define(*value, active),
                Statement::Set(variable, value) => self.set(*variable, *value, active),
                Statement::Store(at, value) => self.store(at, *value, active),
                Statement::If(condition, [accept, reject]) => {
                    let accepted = active & mask_of(&self.row(*condition));
                    active = self.list(&accept.body, accepted)?
                        | self.list(&reject.body, active & !accepted)?;
                }
                Statement::Block(Block { label, body }) => {
                    self.waiting[label.index()] = 0;
                    active = self.list(body, active)? | self.waiting[label.index()];
                }
                Statement::Loop(pass) => {
                    while active != 0 {
                        active = self.list(&pass.body, active)?;
                        self.poll()?;
                    }
                }
                Statement::Exit(label) => {
                    self.waiting[label.index()] |= std::mem::take(&mut active)
                }
                Statement::Barrier(barrier) => return Err(Left::AtBarrier(*barrier)),
            }
        }
        Ok(active)
    }

    fn poll(&mut self) -> Result<(), Left> {
        if self.fuel > 0 {
            return Ok(());
        }
        self.fuel = FUEL;
        if (self.frame.should_stop)() { Err(Left::Stopped) } else { Ok(()) }
    }

    #[inline(always)]
    fn row(&self, value: Value) -> Row {
        let Expr::Leaf(leaf) = self.frame.program.values[value.index()] else {
            return self.values[value.index()];
        };
        [match leaf {
            Leaf::Lane => return from_fn(|lane| lane as u32),
            Leaf::Constant(word) => word,
            Leaf::Input(n) => self.inputs[n as usize],
            Leaf::Origin(axis) => self.frame.origin[axis],
            Leaf::Start => self.start,
            Leaf::Phase => self.phase,
        }; LANES]
    }

    // These are kept out of `list`, which recurses as deeply as the kernel nests.
    #[inline(never)]
    fn define(&mut self, value: Value, active: u32) {
        let program = self.frame.program;
        self.values[value.index()] = match program.expr(value) {
            Expr::Get(variable) => match self.kept(variable) {
                Some(window) => from_fn(|lane| window.read(lane as u32)),
                None => self.variables[variable.index()],
            },
            Expr::Compute(op, [a, b]) => {
                arithmetic::compute(op, &self.row(a), &self.row(b), active)
            }
            expr => {
                let mut rows = [[0; LANES]; 4];
                rows.iter_mut().zip(expr.operands()).for_each(|(row, it)| *row = self.row(it));
                evaluate(self.frame, expr, &rows, active)
            }
        };
    }

    /// Where a variable is, if it is in memory.
    fn kept(&self, variable: Variable) -> Option<Window> {
        let program = self.frame.program;
        let offset = program.variables[variable.index()]? * program.width * 4;
        let (source, index, limit) = (Source::Private, Value(0), Value(0));
        let at = Address { source, offset, scale: 4, index, limit, is_half: false };
        Some(self.frame.window(&at, program.width))
    }

    #[inline(never)]
    fn set(&mut self, variable: Variable, value: Value, active: u32) {
        let new = self.row(value);
        if let Some(window) = self.kept(variable) {
            return lanes_of(active).for_each(|lane| window.write(lane as u32, new[lane]));
        }
        let old = &mut self.variables[variable.index()];
        *old = from_fn(|lane| if active >> lane & 1 != 0 { new[lane] } else { old[lane] });
    }

    #[inline(never)]
    fn store(&self, at: &Address, value: Value, active: u32) {
        let window = self.frame.window(at, self.row(at.limit)[0]);
        let (indices, words) = (self.row(at.index), self.row(value));
        lanes_of(active).for_each(|lane| window.write(indices[lane], words[lane]));
    }
}

/// `rows` are the expression's operands. Only the lanes in `active` are sure to be right.
#[cfg_attr(for_size, optimize(speed))]
pub(super) fn evaluate(frame: &Frame<'_>, expr: Expr, rows: &[Row; 4], active: u32) -> Row {
    let [a, b, c, d] = rows;
    match expr {
        Expr::Compute(op, _) => arithmetic::compute(op, a, b, active),
        Expr::Select(_) => from_fn(|lane| a[lane] & b[lane] | !a[lane] & c[lane]),
        Expr::Load(at) => {
            let window = frame.window(&at, b[0]);
            a.map(|index| window.read(index))
        }
        Expr::Atomic(op, at, _) => {
            let (window, mut old) = (frame.window(&at, b[0]), [0; LANES]);
            for lane in lanes_of(active) {
                old[lane] = window.update(a[lane], |old| match op {
                    AtomicOp::Apply(op) => arithmetic::combine_integers(op, old, c[lane]),
                    AtomicOp::CompareExchange if old != d[lane] => old,
                    AtomicOp::Exchange | AtomicOp::CompareExchange => c[lane],
                });
            }
            old
        }
        Expr::Subgroup(collective, _) => subgroups::compute(collective, a, b, active),
        Expr::Leaf(_) | Expr::Get(_) => unreachable!("these have no operands"),
    }
}

/// In ascending order.
#[inline(always)]
fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[inline(always)]
fn mask_of(bools: &Row) -> u32 {
    (0..LANES).fold(0, |mask, lane| mask | bools[lane] & 1 << lane)
}

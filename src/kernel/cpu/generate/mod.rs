//! Machine code for a [`Program`].
//!
//! A value that varies takes up to four 128-bit vectors. One that is uniform, or that counts up across
//! the lanes, stays a scalar; so do masks, as a bit for each lane. Branches on uniform values are real
//! ones. At any other, the arms run in turn under a mask, and code that no lane wants is jumped over.

mod code;
mod memory;
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
#[cfg_attr(target_family = "wasm", path = "wasm.rs")]
mod output;
mod shapes;
mod values;

use std::mem::offset_of;

use code::{At, Cell, Code, FRAME, Instruction, Operand, Rvalue, Target, Test, Type};
pub(super) use output::Function;
use shapes::Shapes;
use values::Form;

use super::frame::{FUEL, Frame};
use super::interpret::evaluate;
use super::liveness::Liveness;
use super::program::{Block, Label, Op, Program, Statement, Value};
use crate::base::error::{Result, unsupported};

/// WebAssembly allows a function 50,000 locals, and compilers take more than linear time far beyond.
const MAX_LOCALS: usize = 49_000;

/// As a [`Frame::request`], asks whether to stop.
const POLL: u32 = u32::MAX;

pub(super) fn compile(program: &Program, liveness: Option<Liveness>) -> Result<Function> {
    let too_large = || unsupported!("it is too large to compile");
    let liveness = liveness.filter(|_| program.values.len() <= MAX_LOCALS);
    let shapes = liveness.and_then(|it| Shapes::of(program, &it)).ok_or_else(too_large)?;
    let listing = Generator::new(program, &shapes).function();
    if listing.locals.len() + listing.cells.len() > MAX_LOCALS {
        return Err(too_large());
    }
    Function::new(&listing)
}

/// The only function that generated code calls.
///
/// # Safety
/// `frame` must be what that code was called with.
unsafe extern "C" fn help(frame: *mut Frame<'_>) {
    // SAFETY: the code has it exclusively, and is waiting for us.
    let frame = unsafe { &mut *frame };
    match frame.request {
        POLL => frame.is_stopped = (frame.should_stop)().into(),
        value => {
            let expr = frame.program.expr(Value(value));
            frame.rows[0] = evaluate(frame, expr, &frame.rows, frame.active);
        }
    }
}

/// The field of the frame at this offset.
fn field(offset: usize) -> At {
    At(FRAME, offset as u32)
}

struct Generator<'a> {
    program: &'a Program,
    shapes: &'a Shapes,
    code: Code,
    forms: Vec<Option<Form>>,
    /// The cells of each variable that is not in memory, once it has been mentioned.
    variables: Vec<Vec<Cell>>,
    /// For each label: its block, and the lanes that have left it if it is divergent.
    blocks: Vec<(Target, Option<Cell>)>,
    /// The lanes that run the statement. There always are some.
    active: Cell,
    /// What `active` holds.
    mask: Operand,
    /// Counts the exits that have left lanes waiting.
    partings: usize,
    start: Operand,
    phase: Operand,
    next_phase: Cell,
    fuel: Cell,
    /// These serve any instruction that has a fast way and a slow one.
    spare_word: Cell,
    spare_vectors: [Cell; 4],
    whole: Target,
    strip: Target,
}

impl<'a> Generator<'a> {
    fn new(program: &'a Program, shapes: &'a Shapes) -> Self {
        let mut code = Code::new();
        let whole = code.open_block();
        let [active, next_phase, fuel, spare_word] = [Type::Word; 4].map(|ty| code.cell(ty));
        Self {
            program,
            shapes,
            forms: vec![None; program.values.len()],
            variables: vec![Vec::new(); program.variables.len()],
            blocks: vec![(whole, None); program.labels as usize],
            active,
            mask: Operand::Word(1),
            partings: 0,
            start: Operand::Word(0),
            phase: Operand::Word(0),
            next_phase,
            fuel,
            spare_word,
            spare_vectors: [Type::Vector; 4].map(|ty| code.cell(ty)),
            whole,
            strip: whole,
            code,
        }
    }

    fn function(mut self) -> code::Listing {
        let (program, zero) = (self.program, Operand::Word(0));
        program.prologue.iter().for_each(|&value| self.define(value));
        self.code.write(self.fuel, Operand::Word(FUEL));
        if program.has_barrier {
            self.code.write(self.next_phase, zero);
            let phases = self.code.open_loop();
            self.phase = self.code.read(self.next_phase);
            self.code.write(self.next_phase, zero);
            self.strips();
            let next = self.code.read(self.next_phase);
            self.code.jump_if(Test(Op::INe, next, zero), phases);
            self.code.end();
        } else {
            self.strips();
        }
        self.code.end();
        self.code.finish()
    }

    fn strips(&mut self) {
        let (program, all) = (self.program, self.all_lanes());
        let count = match program.is_grouped {
            true => Operand::Word(program.invocations()),
            false => self.code.pure(Rvalue::Load(Type::Word, field(offset_of!(Frame, count)))),
        };
        let left_over = self.code.with_word(Op::And, count, program.width - 1);
        let whole_strips = self.code.scalar(Op::ISub, count, left_over);
        let beyond = self.code.scalar(Op::Shl, Operand::Word(1), left_over);
        let last_lanes = self.code.with_word(Op::ISub, beyond, 1);

        let start = self.code.cell(Type::Word);
        self.code.write(start, Operand::Word(0));
        let strips = self.code.open_loop();
        self.start = self.code.read(start);
        let mask = match left_over {
            Operand::Word(0) => all,
            _ => self.code.pure(Rvalue::Choose(
                Test(Op::ULt, self.start, whole_strips),
                all,
                last_lanes,
            )),
        };
        self.activate(mask);
        self.strip = self.code.open_block();
        self.list(&program.body);
        self.code.end();
        let next = self.code.with_word(Op::IAdd, self.start, program.width);
        self.code.write(start, next);
        self.code.jump_if(Test(Op::ULt, next, count), strips);
        self.code.end();
    }

    fn all_lanes(&self) -> Operand {
        Operand::Word((1 << self.program.width) - 1)
    }

    fn activate(&mut self, mask: Operand) {
        self.code.write(self.active, mask);
        self.mask = mask;
    }

    fn list(&mut self, list: &[Statement]) {
        for statement in list {
            let (join, mask, partings) = (self.shapes.join(statement), self.mask, self.partings);
            match statement {
                Statement::Define(value) => self.define(*value),
                Statement::Set(variable, value) => self.set(*variable, *value, join.is_some()),
                Statement::Store(at, value) => self.store(at, *value),
                Statement::If(condition, arms) if self.shapes.value(*condition).is_uniform() => {
                    self.branch(*condition, arms);
                }
                Statement::If(condition, arms) => self.diverge(*condition, arms),
                Statement::Block(block) => self.block(block),
                Statement::Loop(pass) => self.repeat(pass),
                Statement::Exit(label) => self.exit(*label, join),
                Statement::Barrier(barrier) => {
                    self.code.write(self.next_phase, Operand::Word(*barrier));
                    self.code.jump(self.strip);
                }
            }
            if let Statement::If(..) | Statement::Block(_) = statement {
                self.go_on(join.filter(|_| self.partings != partings), mask);
            }
        }
    }

    /// After a statement that the lanes of `mask` entered. Unless there is a `join` that some may be
    /// waiting at, all have come out of it.
    fn go_on(&mut self, join: Option<Label>, mask: Operand) {
        let Some(join) = join else { return self.activate(mask) };
        self.mask = self.code.read(self.active);
        self.code.jump_if(Test(Op::IEq, self.mask, Operand::Word(0)), self.blocks[join.index()].0);
    }

    fn branch(&mut self, condition: Value, [accept, reject]: &[Block; 2]) {
        let (condition, mask) = (self.word(condition), self.mask);
        let (end, otherwise) = (self.code.open_block(), self.code.open_block());
        self.code.jump_if(self.code.test_of(condition).negated(), otherwise);
        self.list(&accept.body);
        self.code.jump(end);
        self.code.end();
        self.mask = mask;
        self.list(&reject.body);
        self.code.end();
    }

    fn diverge(&mut self, condition: Value, arms: &[Block; 2]) {
        let condition = self.bits(condition);
        let accepted = self.code.scalar(Op::And, self.mask, condition);
        let rejected = self.code.scalar(Op::Xor, self.mask, accepted);
        let mut survivors = Operand::Word(0);
        for (arm, mut lanes) in arms.iter().zip([accepted, rejected]) {
            if !arm.body.is_empty() {
                self.activate(lanes);
                let end = self.code.open_block();
                self.blocks[arm.label.index()].0 = end;
                self.code.jump_if(Test(Op::IEq, lanes, Operand::Word(0)), end);
                self.list(&arm.body);
                self.code.end();
                let leaves = matches!(arm.body.last(), Some(Statement::Exit(_)));
                lanes = if leaves { Operand::Word(0) } else { self.code.read(self.active) };
            }
            survivors = self.code.scalar(Op::Or, survivors, lanes);
        }
        self.activate(survivors);
    }

    fn block(&mut self, Block { label, body }: &Block) {
        let waiting = self.shapes.is_divergent[label.index()].then(|| self.code.cell(Type::Word));
        waiting.into_iter().for_each(|cell| self.code.write(cell, Operand::Word(0)));
        self.blocks[label.index()] = (self.code.open_block(), waiting);
        self.list(body);
        self.code.end();
        if let Some(waiting) = waiting {
            let (arrived, waiting) = (self.code.read(self.active), self.code.read(waiting));
            let all = self.code.scalar(Op::Or, arrived, waiting);
            self.activate(all);
        }
    }

    fn repeat(&mut self, pass: &Block) {
        let (mut can_lose_lanes, mut cost) = (false, 1);
        for statement in &pass.body {
            statement.visit(&mut |it| {
                cost += 1;
                can_lose_lanes |=
                    matches!(it, Statement::Exit(_)) && self.shapes.join(it).is_some();
            });
        }
        let again = self.code.open_loop();
        if can_lose_lanes {
            self.mask = self.code.read(self.active);
        }
        self.list(&pass.body);

        let fuel = self.code.read(self.fuel);
        let fuel = self.code.with_word(Op::ISub, fuel, cost);
        self.code.write(self.fuel, fuel);
        self.code.jump_if(Test(Op::SLt, Operand::Word(0), fuel), again);
        self.code.cold();
        self.code.write(self.fuel, Operand::Word(FUEL));
        self.ask(POLL);
        let is_stopped = Rvalue::Load(Type::Word, field(offset_of!(Frame, is_stopped)));
        let is_stopped = self.code.define(is_stopped);
        self.code.jump_if(Test(Op::IEq, is_stopped, Operand::Word(0)), again);
        self.code.jump(self.whole);
        self.code.end();
    }

    /// With a `join` in the way, the lanes wait for those that are there.
    fn exit(&mut self, label: Label, join: Option<Label>) {
        if let (Some(_), Some(waiting)) = (join, self.blocks[label.index()].1) {
            let earlier = self.code.read(waiting);
            let all = self.code.scalar(Op::Or, earlier, self.mask);
            self.code.write(waiting, all);
            self.code.write(self.active, Operand::Word(0));
            self.partings += 1;
        }
        self.code.jump(self.blocks[join.unwrap_or(label).index()].0);
    }

    fn ask(&mut self, request: u32) {
        self.code.store(field(offset_of!(Frame, request)), Operand::Word(request));
        self.code.emit(Instruction::Help);
    }

    /// Runs `fast` if all the `guards` hold, and otherwise `slow`.
    fn guarded(
        &mut self,
        guards: &[Test],
        fast: impl FnOnce(&mut Self),
        slow: impl FnOnce(&mut Self),
    ) {
        if guards.iter().all(|&it| self.code.outcome(it) == Some(true)) {
            return fast(self);
        }
        let (end, otherwise) = (self.code.open_block(), self.code.open_block());
        for (index, guard) in guards.iter().enumerate() {
            if !guards[..index].contains(guard) {
                self.code.jump_if(guard.negated(), otherwise);
            }
        }
        fast(self);
        self.code.jump(end);
        self.code.end();
        self.code.cold();
        slow(self);
        self.code.end();
    }
}

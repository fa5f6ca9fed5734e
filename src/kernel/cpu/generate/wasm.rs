//! A [`Listing`] as a WebAssembly module, which shares our memory.

use wasm_encoder::{
    BlockType, BranchHint, BranchHints, CodeSection, EntityType, ExportKind, ExportSection,
    FunctionSection, ImportSection, InstructionSink, MemArg, MemArgTarget, MemoryType, Module,
    TypeSection, ValType,
};

use super::code::{
    ALTERNATE_BYTES, At, FRAME, Instruction, Listing, Operand, Rvalue, Target, Test, Type,
};
use super::help;
use crate::base::error::{Result, unsupported};
use crate::kernel::cpu::frame::Frame;
use crate::kernel::cpu::program::Op;
use crate::platform::Generated;

/// The indices of the two functions.
const HELP: u32 = 0;
const RUN: u32 = 1;

pub(in crate::kernel::cpu) struct Function(Generated);

impl Function {
    pub(super) fn new(listing: &Listing) -> Result<Self> {
        let help = help as unsafe extern "C" fn(*mut Frame<'_>) as usize;
        let generated = Generated::new(module(listing, Generated::shares_memory()), help);
        generated.map(Self).ok_or_else(|| unsupported!("the engine refuses to compile it"))
    }

    /// # Safety
    /// `frame` must be for the program that this was generated from, with valid sources.
    pub unsafe fn call(&self, frame: &mut Frame<'_>) {
        // SAFETY: the code checks every index against a limit that is within its source.
        unsafe { self.0.call(std::ptr::from_mut(frame).cast()) };
    }
}

fn module(listing: &Listing, is_shared: bool) -> Vec<u8> {
    let mut types = TypeSection::new();
    types.ty().function([ValType::I32], []);
    let maximum = is_shared.then_some(1 << 16);
    let memory = MemoryType {
        minimum: 0,
        maximum,
        memory64: false,
        shared: is_shared,
        page_size_log2: None,
    };
    let mut imports = ImportSection::new();
    imports.import("host", "memory", memory).import("host", "help", EntityType::Function(0));

    let locals = listing.locals[1..].iter().chain(&listing.cells).map(|ty| match ty {
        Type::Word | Type::Pointer => ValType::I32,
        Type::Vector => ValType::V128,
    });
    let function = wasm_encoder::Function::new_with_locals_types(locals);
    let mut writer = Writer { listing, function, open: Vec::new(), hints: Vec::new() };
    writer.write();
    let mut hints = BranchHints::new();
    hints.function_hints(RUN, writer.hints);

    let mut module = Module::new();
    module.section(&types).section(&imports).section(FunctionSection::new().function(0));
    module.section(ExportSection::new().export("run", ExportKind::Func, RUN)).section(&hints);
    module.section(CodeSection::new().function(&writer.function));
    module.finish()
}

struct Writer<'a> {
    listing: &'a Listing,
    function: wasm_encoder::Function,
    /// The blocks and loops around the instruction, with the places of the branches to each.
    open: Vec<(Target, Vec<u32>)>,
    hints: Vec<BranchHint>,
}

fn argument(At(_, offset): At) -> MemArg {
    MemArg { offset: offset.into(), align: 0, target: MemArgTarget::Memory(0), ordering: None }
}

impl Writer<'_> {
    fn write(&mut self) {
        let listing = self.listing;
        for (index, &instruction) in listing.instructions.iter().enumerate() {
            let is_before_cold =
                matches!(listing.instructions.get(index + 1), Some(Instruction::Cold));
            match instruction {
                Instruction::Define(local, rvalue) => _ = self.rvalue(rvalue).local_set(local),
                Instruction::Write(cell, operand) => {
                    self.push(&[operand]).local_set(listing.locals.len() as u32 + cell.0);
                }
                Instruction::Store(at, value) if listing.type_of(value) == Type::Vector => {
                    self.push(&[at.0, value]).v128_store(argument(at));
                }
                Instruction::Store(at, word) => {
                    _ = self.push(&[at.0, word]).i32_store(argument(at))
                }
                Instruction::StoreHalf(at, word) => {
                    _ = self.push(&[at.0, word]).i32_store16(argument(at))
                }
                Instruction::StoreLane(at, vector, lane) => {
                    self.push(&[at.0, vector]).v128_store32_lane(argument(at), lane);
                }
                Instruction::Help => _ = self.push(&[FRAME]).call(HELP),
                Instruction::Block(target) => {
                    self.open.push((target, Vec::new()));
                    self.push(&[]).block(BlockType::Empty);
                }
                Instruction::Loop(target) => {
                    self.open.push((target, Vec::new()));
                    self.push(&[]).loop_(BlockType::Empty);
                }
                Instruction::End => {
                    let (_, branches) = self.open.pop().expect("one is open");
                    branches
                        .into_iter()
                        .filter(|_| is_before_cold)
                        .for_each(|it| self.hint(it, false));
                    self.push(&[]).end();
                }
                Instruction::Cold => {}
                Instruction::Jump(target) => {
                    let depth = self.depth(target);
                    self.push(&[]).br(depth);
                }
                Instruction::JumpIf(test, target) => {
                    self.test(test);
                    let (depth, place) = (self.depth(target), self.function.byte_len() as u32);
                    let outermost_first = self.open.len() - 1 - depth as usize;
                    self.open[outermost_first].1.push(place);
                    if is_before_cold {
                        self.hint(place, true);
                    }
                    self.push(&[]).br_if(depth);
                }
            }
        }
        self.push(&[]).end();
    }

    /// Hints must be in the order of their branches.
    fn hint(&mut self, place: u32, is_taken: bool) {
        let later = self.hints.iter().rev().take_while(|it| it.branch_func_offset > place).count();
        let hint = BranchHint { branch_func_offset: place, branch_hint_value: is_taken.into() };
        self.hints.insert(self.hints.len() - later, hint);
    }

    fn depth(&self, target: Target) -> u32 {
        self.open.iter().rev().position(|it| it.0 == target).expect("a jump stays within its block")
            as u32
    }

    fn push(&mut self, operands: &[Operand]) -> InstructionSink<'_> {
        let mut sink = self.function.instructions();
        for &operand in operands {
            match operand {
                Operand::Local(local) => sink.local_get(local),
                Operand::Word(word) => sink.i32_const(word as i32),
                Operand::Vector(words) => sink.v128_const(bytemuck::cast(words)),
            };
        }
        sink
    }

    /// Leaves 0 or 1.
    fn test(&mut self, Test(op, a, b): Test) {
        let mut it = self.push(&[a, b]);
        match op {
            Op::IEq => it.i32_eq(),
            Op::INe => it.i32_ne(),
            Op::ULt => it.i32_lt_u(),
            Op::ULe => it.i32_le_u(),
            Op::SLt => it.i32_lt_s(),
            Op::SLe => it.i32_le_s(),
            _ => unreachable!("a test compares integers"),
        };
    }

    fn choose(&mut self, test: Test, a: Operand, b: Operand) {
        self.push(&[a, b]);
        self.test(test);
        self.push(&[]).select();
    }

    fn rvalue(&mut self, rvalue: Rvalue) -> InstructionSink<'_> {
        let first_cell = self.listing.locals.len() as u32;
        match rvalue {
            Rvalue::Read(cell) => _ = self.push(&[]).local_get(first_cell + cell.0),
            Rvalue::Scalar(op, a, b) => self.scalar(op, a, b),
            Rvalue::Vector(op, a, b) => self.vector(op, a, b),
            Rvalue::Choose(test, a, b) => self.choose(test, a, b),
            Rvalue::Blend(mask, a, b) => _ = self.push(&[a, b, mask]).v128_bitselect(),
            Rvalue::Splat(word) => _ = self.push(&[word]).i32x4_splat(),
            Rvalue::FirstLane(vector) => _ = self.push(&[vector]).i32x4_extract_lane(0),
            Rvalue::Signs(vector) => _ = self.push(&[vector]).i32x4_bitmask(),
            Rvalue::Alternate(a, b) => _ = self.push(&[a, b]).i8x16_shuffle(ALTERNATE_BYTES),
            Rvalue::Offset(pointer, index, scale) => {
                self.push(&[pointer, index, Operand::Word(scale)]).i32_mul().i32_add();
            }
            Rvalue::Load(Type::Vector, at) => _ = self.push(&[at.0]).v128_load(argument(at)),
            Rvalue::Load(_, at) => _ = self.push(&[at.0]).i32_load(argument(at)),
            Rvalue::LoadHalf(at) => _ = self.push(&[at.0]).i32_load16_u(argument(at)),
            Rvalue::LoadLane(vector, lane, at) => {
                self.push(&[at.0, vector]).v128_load32_lane(argument(at), lane);
            }
        }
        self.push(&[])
    }

    fn scalar(&mut self, op: Op, a: Operand, b: Operand) {
        match op {
            Op::UMin => return self.choose(Test(Op::ULt, a, b), a, b),
            Op::UMax => return self.choose(Test(Op::ULt, a, b), b, a),
            Op::SMin => return self.choose(Test(Op::SLt, a, b), a, b),
            Op::SMax => return self.choose(Test(Op::SLt, a, b), b, a),
            Op::TrailingZeros => {
                self.push(&[a]).i32_ctz();
                return;
            }
            _ if op.is_comparison() => {
                self.push(&[Operand::Word(0)]);
                self.test(Test(op, a, b));
                self.push(&[]).i32_sub();
                return;
            }
            _ => {}
        }
        let mut it = self.push(&[a, b]);
        match op {
            Op::IAdd => it.i32_add(),
            Op::ISub => it.i32_sub(),
            Op::IMul => it.i32_mul(),
            Op::UDiv => it.i32_div_u(),
            Op::SDiv => it.i32_div_s(),
            Op::URem => it.i32_rem_u(),
            Op::SRem => it.i32_rem_s(),
            Op::And => it.i32_and(),
            Op::Or => it.i32_or(),
            Op::Xor => it.i32_xor(),
            Op::Shl => it.i32_shl(),
            Op::UShr => it.i32_shr_u(),
            Op::SShr => it.i32_shr_s(),
            _ => unreachable!("it has no scalar form"),
        };
    }

    fn vector(&mut self, op: Op, a: Operand, b: Operand) {
        use Op::*;
        let is_unary =
            matches!(op, Sqrt | Floor | Ceil | Trunc | Round | UToF | SToF | FToU | FToS);
        let mut it = self.push(&[a, b][..if is_unary { 1 } else { 2 }]);
        match op {
            IAdd => it.i32x4_add(),
            ISub => it.i32x4_sub(),
            IMul => it.i32x4_mul(),
            UMin => it.i32x4_min_u(),
            UMax => it.i32x4_max_u(),
            SMin => it.i32x4_min_s(),
            SMax => it.i32x4_max_s(),
            And => it.v128_and(),
            Or => it.v128_or(),
            Xor => it.v128_xor(),
            Shl => it.i32x4_shl(),
            UShr => it.i32x4_shr_u(),
            SShr => it.i32x4_shr_s(),
            IEq => it.i32x4_eq(),
            INe => it.i32x4_ne(),
            ULt => it.i32x4_lt_u(),
            ULe => it.i32x4_le_u(),
            SLt => it.i32x4_lt_s(),
            SLe => it.i32x4_le_s(),
            FEq => it.f32x4_eq(),
            FNe => it.f32x4_ne(),
            FLt => it.f32x4_lt(),
            FLe => it.f32x4_le(),
            FAdd => it.f32x4_add(),
            FSub => it.f32x4_sub(),
            FMul => it.f32x4_mul(),
            FDiv => it.f32x4_div(),
            FMin => it.f32x4_pmin(),
            FMax => it.f32x4_pmax(),
            Sqrt => it.f32x4_sqrt(),
            Floor => it.f32x4_floor(),
            Ceil => it.f32x4_ceil(),
            Trunc => it.f32x4_trunc(),
            Round => it.f32x4_nearest(),
            UToF => it.f32x4_convert_i32x4_u(),
            SToF => it.f32x4_convert_i32x4_s(),
            FToU => it.i32x4_trunc_sat_f32x4_u(),
            FToS => it.i32x4_trunc_sat_f32x4_s(),
            _ => unreachable!("the interpreter is asked for the others"),
        };
    }
}

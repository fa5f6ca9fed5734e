//! A [`Listing`] as machine code for this processor, through Cranelift.

use std::mem::{self, ManuallyDrop};
use std::sync::LazyLock;

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I32, I32X4};
use cranelift_codegen::ir::{self, AbiParam, Endianness, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, default_libcall_names};
use parking_lot::Mutex;

use super::code::{
    ALTERNATE_BYTES, At, Instruction, Listing, Operand, Rvalue, Target, Test, Type, takes_floats,
};
use super::help;
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::cpu::frame::Frame;
use crate::kernel::cpu::program::Op;

type Entry = unsafe extern "C" fn(*mut Frame<'_>);

const POINTER: ir::Type = ir::types::I64;
/// Every address has been checked.
const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();
const CAST: MemFlagsData = MemFlagsData::new().with_endianness(Endianness::Little);

pub(in crate::kernel::cpu) struct Function {
    entry: Entry,
    _memory: Mutex<Memory>,
}

/// Frees the code, which a module by itself does not.
struct Memory(ManuallyDrop<JITModule>);

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the module is not used again, and its only entry is dropped with it.
        unsafe { ManuallyDrop::take(&mut self.0).free_memory() };
    }
}

impl Function {
    pub(super) fn new(listing: &Listing) -> Result<Self> {
        static PROCESSOR: LazyLock<Result<OwnedTargetIsa>> = LazyLock::new(processor);
        let builder = JITBuilder::with_isa(PROCESSOR.clone()?, default_libcall_names());
        let mut memory = Memory(ManuallyDrop::new(JITModule::new(builder)));
        let module = &mut *memory.0;
        let ordinary = module.isa().default_call_conv();

        // A call that is seldom made must not cost the code around it its registers.
        let careful = define(module, CallConv::PreserveAll, |_, builder, frame| {
            call_help(builder, frame, ordinary)
        })?;
        let kernel = define(module, ordinary, |module, builder, frame| {
            let careful = module.declare_func_in_func(careful, builder.func);
            Writer::new(listing, builder, frame).write(careful, ordinary);
        })?;
        module.finalize_definitions().map_err(refusal)?;
        // SAFETY: the function takes one pointer, by the platform's C convention.
        let entry =
            unsafe { mem::transmute::<*const u8, Entry>(module.get_finalized_function(kernel)) };
        Ok(Self { entry, _memory: Mutex::new(memory) })
    }

    /// # Safety
    /// `frame` must be for the program that this was generated from, with valid sources.
    pub unsafe fn call(&self, frame: &mut Frame<'_>) {
        // SAFETY: the code checks every index against a limit that is within its source.
        unsafe { (self.entry)(frame) };
    }
}

fn processor() -> Result<OwnedTargetIsa> {
    #[cfg(target_arch = "x86_64")]
    let has_vectors = is_x86_feature_detected!("sse4.1");
    #[cfg(not(target_arch = "x86_64"))]
    let has_vectors = cfg!(all(target_arch = "aarch64", target_endian = "little"));
    if !has_vectors {
        return Err(unsupported!(
            "code is generated only for x86-64 with SSE 4.1, and for 64-bit Arm"
        ));
    }
    let mut flags = settings::builder();
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    // Spills can take many pages of stack, which must not skip its guard.
    for (name, value) in [
        ("enable_verifier", verifies),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ] {
        flags.set(name, value).map_err(refusal)?;
    }
    cranelift_native::builder()
        .map_err(refusal)?
        .finish(settings::Flags::new(flags))
        .map_err(refusal)
}

fn refusal(error: impl std::fmt::Debug) -> Error {
    unsupported!("Cranelift refuses it: {error:?}")
}

fn of_one_pointer(convention: CallConv) -> Signature {
    Signature { params: vec![AbiParam::new(POINTER)], returns: Vec::new(), call_conv: convention }
}

fn define(
    module: &mut JITModule,
    convention: CallConv,
    body: impl FnOnce(&mut JITModule, &mut FunctionBuilder<'_>, ir::Value),
) -> Result<FuncId> {
    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    context.func.signature = of_one_pointer(convention);
    let id = module.declare_anonymous_function(&context.func.signature).map_err(refusal)?;
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = builder.create_block();
    let frame = builder.append_block_param(entry, POINTER);
    builder.switch_to_block(entry);
    builder.seal_block(entry);
    body(module, &mut builder, frame);
    builder.ins().return_(&[]);
    builder.finalize(module.target_config());
    module.define_function(id, &mut context).map_err(refusal)?;
    Ok(id)
}

fn call_help(builder: &mut FunctionBuilder<'_>, frame: ir::Value, convention: CallConv) {
    let signature = builder.import_signature(of_one_pointer(convention));
    let address = builder.ins().iconst(POINTER, help as Entry as usize as i64);
    builder.ins().call_indirect(signature, address, &[frame]);
}

struct Writer<'a, 'b> {
    listing: &'a Listing,
    builder: &'a mut FunctionBuilder<'b>,
    locals: Vec<ir::Value>,
    cells: Vec<Variable>,
    open: Vec<Open>,
    is_cold: bool,
}

struct Open {
    target: Target,
    /// Where a jump to it goes.
    block: ir::Block,
    is_loop: bool,
    was_cold: bool,
}

fn machine_type(ty: Type) -> ir::Type {
    match ty {
        Type::Word => I32,
        Type::Pointer => POINTER,
        Type::Vector => F32X4,
    }
}

impl<'a, 'b> Writer<'a, 'b> {
    fn new(listing: &'a Listing, builder: &'a mut FunctionBuilder<'b>, frame: ir::Value) -> Self {
        let cells = listing.cells.iter().map(|&ty| builder.declare_var(machine_type(ty))).collect();
        let locals = vec![frame; listing.locals.len()];
        Self { listing, builder, locals, cells, open: Vec::new(), is_cold: false }
    }

    fn write(mut self, careful_help: ir::FuncRef, convention: CallConv) {
        let frame = self.locals[0];
        for &instruction in &self.listing.instructions {
            match instruction {
                Instruction::Define(local, rvalue) => {
                    self.locals[local as usize] = self.rvalue(rvalue)
                }
                Instruction::Write(cell, operand) => {
                    let value =
                        self.operand_as(operand, machine_type(self.listing.type_of(operand)));
                    self.builder.def_var(self.cells[cell.0 as usize], value);
                }
                Instruction::Store(at, operand) => {
                    let value = self.operand(operand);
                    self.store(at, value);
                }
                Instruction::StoreLane(at, vector, lane) => {
                    let vector = self.operand_as(vector, I32X4);
                    let word = self.builder.ins().extractlane(vector, lane);
                    self.store(at, word);
                }
                Instruction::StoreHalf(at, word) => {
                    let (word, (pointer, offset)) = (self.operand(word), self.address(at));
                    self.builder.ins().istore16(ACCESS, word, pointer, offset);
                }
                Instruction::Help if self.is_cold => {
                    _ = self.builder.ins().call(careful_help, &[frame])
                }
                Instruction::Help => call_help(self.builder, frame, convention),
                Instruction::Block(target) | Instruction::Loop(target) => {
                    let (block, is_loop) =
                        (self.block(), matches!(instruction, Instruction::Loop(_)));
                    self.open.push(Open { target, block, is_loop, was_cold: self.is_cold });
                    if is_loop {
                        self.fall_into(block);
                    }
                }
                Instruction::End => {
                    let Open { block, is_loop, was_cold, .. } =
                        self.open.pop().expect("one is open");
                    self.is_cold = was_cold;
                    if !is_loop {
                        self.fall_into(block);
                    }
                    self.builder.seal_block(block);
                }
                Instruction::Cold => {
                    self.is_cold = true;
                    let block = self.builder.current_block().expect("there always is one");
                    self.builder.set_cold_block(block);
                }
                Instruction::Jump(target) => {
                    let (there, unreachable) = (self.destination(target), self.block());
                    self.builder.ins().jump(there, &[]);
                    self.go_on_in(unreachable);
                }
                Instruction::JumpIf(test, target) => {
                    let (holds, there, next) =
                        (self.test(test), self.destination(target), self.block());
                    self.builder.ins().brif(holds, there, &[], next, &[]);
                    self.go_on_in(next);
                }
            }
        }
    }

    fn block(&mut self) -> ir::Block {
        let block = self.builder.create_block();
        if self.is_cold {
            self.builder.set_cold_block(block);
        }
        block
    }

    fn fall_into(&mut self, block: ir::Block) {
        match self.builder.is_unreachable() {
            true => self.builder.ins().trap(ir::TrapCode::unwrap_user(1)),
            false => self.builder.ins().jump(block, &[]),
        };
        self.builder.switch_to_block(block);
    }

    fn go_on_in(&mut self, block: ir::Block) {
        self.builder.switch_to_block(block);
        self.builder.seal_block(block);
    }

    fn destination(&self, target: Target) -> ir::Block {
        self.open
            .iter()
            .rfind(|it| it.target == target)
            .expect("a jump stays within its block")
            .block
    }

    fn operand(&mut self, operand: Operand) -> ir::Value {
        match operand {
            Operand::Local(local) => self.locals[local as usize],
            Operand::Word(word) => self.builder.ins().iconst(I32, i64::from(word)),
            Operand::Vector(_) => self.operand_as(operand, I32X4),
        }
    }

    /// Cranelift's vectors have types, though its registers do not.
    fn operand_as(&mut self, operand: Operand, ty: ir::Type) -> ir::Value {
        if let Operand::Vector(words) = operand {
            let bytes: &[u8] = bytemuck::cast_slice(&words);
            let constant = self.builder.func.dfg.constants.insert(bytes.into());
            return self.builder.ins().vconst(ty, constant);
        }
        let value = self.operand(operand);
        self.cast(value, ty)
    }

    fn cast(&mut self, value: ir::Value, ty: ir::Type) -> ir::Value {
        match self.builder.func.dfg.value_type(value) == ty {
            true => value,
            false => self.builder.ins().bitcast(ty, CAST, value),
        }
    }

    fn test(&mut self, Test(op, a, b): Test) -> ir::Value {
        let condition = integer_condition(op).expect("a test compares integers");
        // Only the second operand can be an immediate.
        let (condition, a, b) = match a {
            Operand::Word(_) => (condition.swap_args(), b, a),
            _ => (condition, a, b),
        };
        let (a, b) = (self.operand(a), self.operand(b));
        self.builder.ins().icmp(condition, a, b)
    }

    fn address(&mut self, At(pointer, offset): At) -> (ir::Value, i32) {
        match i32::try_from(offset) {
            Ok(offset) => (self.operand(pointer), offset),
            Err(_) => (self.rvalue(Rvalue::Offset(pointer, Operand::Word(offset), 1)), 0),
        }
    }

    fn load(&mut self, ty: ir::Type, at: At) -> ir::Value {
        let (pointer, offset) = self.address(at);
        self.builder.ins().load(ty, ACCESS, pointer, offset)
    }

    fn store(&mut self, at: At, value: ir::Value) {
        let (pointer, offset) = self.address(at);
        self.builder.ins().store(ACCESS, value, pointer, offset);
    }

    fn rvalue(&mut self, rvalue: Rvalue) -> ir::Value {
        match rvalue {
            Rvalue::Read(cell) => self.builder.use_var(self.cells[cell.0 as usize]),
            Rvalue::Scalar(op, a, b) if op.is_comparison() => {
                let holds = self.test(Test(op, a, b));
                self.builder.ins().bmask(I32, holds)
            }
            Rvalue::Scalar(op, a, b) => {
                let (a, b) = (self.operand(a), self.operand(b));
                self.compute(op, a, b)
            }
            Rvalue::Vector(op, a, b) => {
                let ty = if takes_floats(op) { F32X4 } else { I32X4 };
                let a = self.operand_as(a, ty);
                let b = self
                    .operand_as(b, if self.listing.type_of(b) == Type::Word { I32 } else { ty });
                self.compute(op, a, b)
            }
            Rvalue::Choose(test, a, b) => {
                let (a, b, holds) = (self.operand(a), self.operand(b), self.test(test));
                self.builder.ins().select(holds, a, b)
            }
            Rvalue::Blend(mask, a, b) => {
                let [mask, a, b] = [mask, a, b].map(|it| self.operand_as(it, I32X4));
                self.builder.ins().bitselect(mask, a, b)
            }
            Rvalue::Splat(word) => {
                let word = self.operand(word);
                self.builder.ins().splat(I32X4, word)
            }
            Rvalue::FirstLane(vector) => {
                let vector = self.operand_as(vector, I32X4);
                self.builder.ins().extractlane(vector, 0)
            }
            Rvalue::Signs(vector) => {
                let vector = self.operand_as(vector, I32X4);
                self.builder.ins().vhigh_bits(I32, vector)
            }
            Rvalue::Alternate(a, b) => {
                let [a, b] = [a, b].map(|it| self.operand_as(it, I8X16));
                let bytes = ALTERNATE_BYTES[..].into();
                let bytes = self.builder.func.dfg.immediates.push(bytes);
                self.builder.ins().shuffle(a, b, bytes)
            }
            Rvalue::Offset(pointer, index, scale) => {
                let bytes = match index {
                    Operand::Word(index) => {
                        let bytes = u64::from(index) * u64::from(scale);
                        self.builder.ins().iconst(POINTER, bytes as i64)
                    }
                    _ => {
                        let index = self.operand(index);
                        let index = self.builder.ins().uextend(POINTER, index);
                        let (op, by) = if scale.is_power_of_two() {
                            (Op::Shl, scale.ilog2())
                        } else {
                            (Op::IMul, scale)
                        };
                        let by = self.builder.ins().iconst(POINTER, i64::from(by));
                        self.compute(op, index, by)
                    }
                };
                let pointer = self.operand(pointer);
                self.builder.ins().iadd(pointer, bytes)
            }
            Rvalue::Load(ty, at) => self.load(machine_type(ty), at),
            Rvalue::LoadHalf(at) => {
                let (pointer, offset) = self.address(at);
                self.builder.ins().uload16(I32, ACCESS, pointer, offset)
            }
            Rvalue::LoadLane(vector, lane, at) => {
                let (vector, word) = (self.operand_as(vector, I32X4), self.load(I32, at));
                self.builder.ins().insertlane(vector, word, lane)
            }
        }
    }

    fn compute(&mut self, op: Op, a: ir::Value, b: ir::Value) -> ir::Value {
        if let Op::FMin | Op::FMax = op {
            // Cranelift knows this for the processor's own minimum or maximum.
            let (low, high) = if op == Op::FMin { (b, a) } else { (a, b) };
            let is_beyond = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
            let is_beyond = self.cast(is_beyond, F32X4);
            return self.builder.ins().bitselect(is_beyond, b, a);
        }
        let it = self.builder.ins();
        if let Some(condition) = integer_condition(op) {
            return it.icmp(condition, a, b);
        }
        match op {
            Op::IAdd => it.iadd(a, b),
            Op::ISub => it.isub(a, b),
            Op::IMul => it.imul(a, b),
            Op::UDiv => it.udiv(a, b),
            Op::SDiv => it.sdiv(a, b),
            Op::URem => it.urem(a, b),
            Op::SRem => it.srem(a, b),
            Op::UMin => it.umin(a, b),
            Op::UMax => it.umax(a, b),
            Op::SMin => it.smin(a, b),
            Op::SMax => it.smax(a, b),
            Op::And => it.band(a, b),
            Op::Or => it.bor(a, b),
            Op::Xor => it.bxor(a, b),
            Op::Shl => it.ishl(a, b),
            Op::UShr => it.ushr(a, b),
            Op::SShr => it.sshr(a, b),
            Op::TrailingZeros => it.ctz(a),
            Op::FEq => it.fcmp(FloatCC::Equal, a, b),
            Op::FNe => it.fcmp(FloatCC::NotEqual, a, b),
            Op::FLt => it.fcmp(FloatCC::LessThan, a, b),
            Op::FLe => it.fcmp(FloatCC::LessThanOrEqual, a, b),
            Op::FAdd => it.fadd(a, b),
            Op::FSub => it.fsub(a, b),
            Op::FMul => it.fmul(a, b),
            Op::FDiv => it.fdiv(a, b),
            Op::Sqrt => it.sqrt(a),
            Op::Floor => it.floor(a),
            Op::Ceil => it.ceil(a),
            Op::Trunc => it.trunc(a),
            Op::Round => it.nearest(a),
            Op::UToF => it.fcvt_from_uint(F32X4, a),
            Op::SToF => it.fcvt_from_sint(F32X4, a),
            Op::FToU => it.fcvt_to_uint_sat(I32X4, a),
            Op::FToS => it.fcvt_to_sint_sat(I32X4, a),
            _ => unreachable!("the interpreter is asked for the others"),
        }
    }
}

fn integer_condition(op: Op) -> Option<IntCC> {
    Some(match op {
        Op::IEq => IntCC::Equal,
        Op::INe => IntCC::NotEqual,
        Op::ULt => IntCC::UnsignedLessThan,
        Op::ULe => IntCC::UnsignedLessThanOrEqual,
        Op::SLt => IntCC::SignedLessThan,
        Op::SLe => IntCC::SignedLessThanOrEqual,
        _ => return None,
    })
}

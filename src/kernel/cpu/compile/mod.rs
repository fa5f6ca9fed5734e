//! naga's IR to a [`Bytecode`]. Every value becomes a list of scalars, and every call is inlined.

mod allocate;
mod builder;
mod builtins;
mod control;
mod expression;
mod packing;
mod place;

use builder::Builder;
use control::Region;
use naga::proc::TypeResolution;
use naga::valid::FunctionInfo;
use naga::{AddressSpace, BuiltIn, Expression, Handle, TypeInner};
use place::{Home, Place};

use super::bytecode::{Bytecode, Input, Instruction, Op, Reg};
use super::machine;
use crate::base::error::{Result, unsupported};
use crate::kernel::{Binding, Limits, Module, Space, compiling};

/// Bounds the time and memory that compiling takes: roughly, the scalar operations in a kernel.
const MAX_STEPS: usize = 1 << 20;

pub(super) fn compile(module: &Module) -> Result<Bytecode> {
    compiling(|| compile_here(module))
}

fn compile_here(module: &Module) -> Result<Bytecode> {
    Limits::WIDEST.admit(module)?;
    let mut compiler = Compiler {
        module,
        code: Builder::default(),
        frame: Frame::new(&module.entry().function, module.info.get_entry_point(0)),
        regions: Vec::new(),
        globals: Vec::new(),
        type_words: Vec::new(),
        bindings: Vec::new(),
        workgroup_words: 0,
        steps: 0,
        depth: 0,
    };
    compiler.entry_point()?;

    let Compiler { code, bindings, workgroup_words, .. } = compiler;
    let allocate::Allocated { instructions, body, inputs, registers } = allocate::allocate(code);
    let workgroup_size = module.entry().workgroup_size;
    let invocations = workgroup_size.iter().product::<u32>();
    let most = machine::max_registers(invocations as usize);
    if registers > most {
        return Err(unsupported!(
            "an invocation needs {} bytes for its variables; in workgroups of {invocations}, \
             the CPU allows {}",
            registers * 4,
            most * 4
        ));
    }
    Ok(Bytecode {
        instructions,
        body,
        inputs,
        registers,
        workgroup_size,
        workgroup_words,
        bindings,
    })
}

struct Compiler<'a> {
    module: &'a Module,
    code: Builder,
    frame: Frame<'a>,
    /// The constructs around the current statement, in all the calls that lead to it.
    regions: Vec<Region>,
    globals: Vec<Place>,
    /// The scalars in each type.
    type_words: Vec<u32>,
    bindings: Vec<Binding>,
    workgroup_words: usize,
    steps: usize,
    depth: usize,
}

/// One call of a function.
struct Frame<'a> {
    function: &'a naga::Function,
    info: &'a FunctionInfo,
    arguments: Vec<Value>,
    locals: Vec<Place>,
    values: Vec<Option<Value>>,
    /// A variable, unless all invocations leave by one `return`.
    result: Vec<Reg>,
    has_returned: bool,
}

impl<'a> Frame<'a> {
    fn new(function: &'a naga::Function, info: &'a FunctionInfo) -> Self {
        let values = vec![None; function.expressions.len()];
        let (arguments, locals, result) = Default::default();
        Self { function, info, arguments, locals, values, result, has_returned: false }
    }
}

#[derive(Clone)]
enum Value {
    /// In the order of memory, without padding.
    Scalars(Vec<Reg>),
    Pointer(Place),
}

impl<'a> Compiler<'a> {
    fn entry_point(&mut self) -> Result<()> {
        let ir = &self.module.ir;
        for (_, ty) in ir.types.iter() {
            self.type_words.push(self.words(&ty.inner));
        }

        // The last batch of a row may reach past the end of the dispatch.
        let [count, first, group] =
            [Input::GroupCount(0), Input::FirstGroup(0), Input::GroupInBatch]
                .map(|input| self.code.input(input));
        let left = self.code.binary(Op::ISub, count, first);
        let mask =
            self.code.define(|to| Instruction::Compute { op: Op::ULt, to, a: group, b: left });

        for (handle, _) in ir.global_variables.iter() {
            let place = self.global(handle, mask)?;
            self.globals.push(place);
        }
        for argument in &self.frame.function.arguments {
            let mut scalars = Vec::new();
            if let TypeInner::Struct { members, .. } = &ir.types[argument.ty].inner {
                for member in members {
                    scalars.extend(self.built_in_value(member.binding.as_ref())?);
                }
            } else {
                scalars = self.built_in_value(argument.binding.as_ref())?;
            }
            self.frame.arguments.push(Value::Scalars(scalars));
        }
        self.function_body(mask)
    }

    fn global(&mut self, handle: Handle<naga::GlobalVariable>, mask: Reg) -> Result<Place> {
        let variable = &self.module.ir.global_variables[handle];
        let resource = self.module.resources.iter().find(|it| it.variable == Some(handle));
        match (variable.space, resource) {
            (AddressSpace::Private, _) => {
                let initial = match variable.init {
                    Some(init) => self.constant(init)?,
                    None => self.zero(variable.ty)?,
                };
                Ok(self.variable(&initial, mask))
            }
            (AddressSpace::WorkGroup, _) => {
                let start = self.workgroup_words;
                self.workgroup_words += self.type_words[variable.ty.index()] as usize;
                Ok(Place::new(Home::Workgroup, start as u32))
            }
            (_, Some(resource)) => {
                let buffer = self.bindings.len() as u32;
                let read_only = resource.binding.space != Space::ReadWrite;
                self.bindings.push(resource.binding);
                Ok(Place::new(Home::Buffer { buffer, read_only }, 0))
            }
            (_, None) => Err(unsupported!("the CPU lacks the address space of a variable")),
        }
    }

    fn built_in_value(&mut self, binding: Option<&naga::Binding>) -> Result<Vec<Reg>> {
        let size = self.module.entry().workgroup_size;
        let code = &mut self.code;
        let local = [0, 1, 2].map(|axis| code.input(Input::LocalId(axis)));
        let first = [0, 1, 2].map(|axis| code.input(Input::FirstGroup(axis)));
        let in_batch = code.input(Input::GroupInBatch);
        let mut scale_and_add = |a, scale, b| {
            let scaled = code.with_word(Op::IMul, a, scale);
            code.binary(Op::IAdd, scaled, b)
        };
        let Some(naga::Binding::BuiltIn(built_in)) = binding else {
            return Err(unsupported!("an entry point's arguments must be built-in values"));
        };
        Ok(match built_in {
            BuiltIn::LocalInvocationId => local.into(),
            BuiltIn::LocalInvocationIndex => {
                let row = scale_and_add(local[2], size[1], local[1]);
                vec![scale_and_add(row, size[0], local[0])]
            }
            BuiltIn::GlobalInvocationId => {
                let within = [scale_and_add(in_batch, size[0], local[0]), local[1], local[2]];
                (0..3).map(|axis| scale_and_add(first[axis], size[axis], within[axis])).collect()
            }
            BuiltIn::WorkGroupId => vec![scale_and_add(first[0], 1, in_batch), first[1], first[2]],
            BuiltIn::NumWorkGroups => (0..3).map(|it| code.input(Input::GroupCount(it))).collect(),
            _ => return Err(unsupported!("the CPU lacks one of the built-in values")),
        })
    }

    /// Accounts for work that is about to be done.
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps.max(self.code.body.len()) > MAX_STEPS {
            return Err(unsupported!(
                "the kernel is too large for the CPU: with its calls inlined and its local \
                 arrays spelled out, it has over {MAX_STEPS} operations"
            ));
        }
        Ok(())
    }

    fn inner<'t>(&self, ty: &'t TypeResolution) -> &'t TypeInner
    where
        'a: 't,
    {
        ty.inner_with(&self.module.ir.types)
    }

    fn type_of(&self, expression: Handle<Expression>) -> &'a TypeInner {
        self.inner(&self.frame.info[expression].ty)
    }
}

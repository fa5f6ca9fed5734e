//! naga's IR to a [`Program`]. Every value becomes a list of scalars, and every call is inlined.

mod builder;
mod builtins;
mod control;
mod expression;
mod ids;
mod memory;
mod packing;
mod place;
mod subgroups;
mod unroll;

use std::collections::HashSet;

use builder::Builder;
use naga::proc::TypeResolution;
use naga::valid::FunctionInfo;
use naga::{AddressSpace, Expression, Handle, TypeInner};
use place::{Declaration, Home, Place};

use super::program::{Label, Program, Source, Value, Variable};
use crate::base::error::{Result, unsupported};
use crate::kernel::Module;

/// Bounds the time and memory that compiling takes: roughly, the scalar operations in a kernel.
const MAX_STEPS: usize = 1 << 20;

/// After so many attempts, every variable that could be indexed is put in memory.
const MAX_ATTEMPTS: usize = 4;

pub(super) fn translate(module: &Module) -> Result<Program> {
    // Unrolling can make a kernel too large.
    attempt(module, true).or_else(|_| attempt(module, false))
}

fn attempt(module: &Module, unrolls: bool) -> Result<Program> {
    // A variable that is indexed at run time must be in memory, which shows only after it has been
    // declared, and perhaps passed to other functions. Then the translation starts again.
    let (mut indexed, mut attempts) = (HashSet::new(), 0);
    loop {
        attempts += 1;
        let mut translator = Translator {
            module,
            code: Builder::default(),
            call: Call::new(&module.entry().function, module.info.get_entry_point(0), None),
            globals: Vec::new(),
            type_words: Vec::new(),
            indexed: (attempts < MAX_ATTEMPTS).then_some(&mut indexed),
            must_retry: false,
            unrolls,
            steps: 0,
            depth: 0,
        };
        translator.entry_point()?;
        if !translator.must_retry {
            return Ok(translator.code.program);
        }
    }
}

struct Translator<'a> {
    module: &'a Module,
    code: Builder,
    call: Call<'a>,
    globals: Vec<Place>,
    /// The scalars in each type.
    type_words: Vec<u32>,
    /// Absent if any variable may be.
    indexed: Option<&'a mut HashSet<Declaration>>,
    must_retry: bool,
    unrolls: bool,
    steps: usize,
    depth: usize,
}

/// One call of a function.
struct Call<'a> {
    /// Absent for the entry point.
    handle: Option<Handle<naga::Function>>,
    function: &'a naga::Function,
    info: &'a FunctionInfo,
    arguments: Vec<Meaning>,
    locals: Vec<Place>,
    meanings: Vec<Option<Meaning>>,
    /// The constructs around the current statement that can be left, the innermost last.
    exits: Vec<(Exit, Label)>,
    /// The builder's nesting in the function's own body.
    nesting: usize,
    result: Returned,
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Return,
    Break,
    Continue,
}

enum Returned {
    /// By the function's only `return`, at its end.
    Directly(Vec<Value>),
    /// In the variables from this one on.
    Through(Variable),
}

impl<'a> Call<'a> {
    fn new(
        function: &'a naga::Function,
        info: &'a FunctionInfo,
        handle: Option<Handle<naga::Function>>,
    ) -> Self {
        let meanings = vec![None; function.expressions.len()];
        let (arguments, locals, exits, nesting) = Default::default();
        let result = Returned::Directly(Vec::new());
        Self { handle, function, info, arguments, locals, meanings, exits, nesting, result }
    }
}

#[derive(Clone)]
enum Meaning {
    /// In the order of memory, without padding.
    Scalars(Vec<Value>),
    Pointer(Place),
}

impl<'a> Translator<'a> {
    fn entry_point(&mut self) -> Result<()> {
        let ir = &self.module.ir;
        for (_, ty) in ir.types.iter() {
            self.type_words.push(self.words(&ty.inner));
        }
        ids::choose_strips(self.module, &mut self.code.program);
        for (handle, _) in ir.global_variables.iter() {
            let place = self.global(handle)?;
            self.globals.push(place);
        }
        for argument in &self.call.function.arguments {
            let mut scalars = Vec::new();
            for binding in ids::bindings(ir, argument) {
                scalars.extend(ids::built_in_value(&mut self.code, binding)?);
            }
            self.call.arguments.push(Meaning::Scalars(scalars));
        }
        self.function_body()
    }

    fn global(&mut self, handle: Handle<naga::GlobalVariable>) -> Result<Place> {
        let variable = &self.module.ir.global_variables[handle];
        let resource = self.module.resources.iter().find(|it| it.variable == Some(handle));
        let program = &mut self.code.program;
        match (variable.space, resource) {
            (AddressSpace::Private, _) => {
                let initial = variable.init.map(|init| self.constant(init)).transpose()?;
                self.declare(Declaration::Global(handle), variable.ty, initial)
            }
            (AddressSpace::WorkGroup, _) => {
                let start = program.workgroup_words;
                program.workgroup_words += self.type_words[variable.ty.index()];
                Ok(Place::new(Home::Memory(Source::Workgroup), start))
            }
            (_, Some(resource)) => {
                let source = Source::Buffer(program.bindings.len() as u32);
                program.bindings.push(resource.binding);
                Ok(Place::new(Home::Memory(source), 0))
            }
            (_, None) => Err(unsupported!("the CPU lacks the address space of a variable")),
        }
    }

    /// Accounts for work that is about to be done.
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps.max(self.code.program.values.len()) > MAX_STEPS {
            return Err(unsupported!(
                "the kernel is too large for the CPU: with its calls inlined and its copies \
                 of arrays spelled out, it has over {MAX_STEPS} operations"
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
        self.inner(&self.call.info[expression].ty)
    }
}

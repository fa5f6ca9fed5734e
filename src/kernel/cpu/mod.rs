//! WGSL on the CPU.
//!
//! A kernel is translated into a [`Program`] whose invocations are SIMD lanes, and split at its
//! barriers. From that, `generate/` makes machine code: natively through Cranelift, and in a browser as
//! WebAssembly. `interpret/` runs the same program where there can be no generated code. It gives the
//! same bits, so it is also the reference in tests.

mod barriers;
mod frame;
#[cfg_attr(not(any(feature = "jit", target_family = "wasm")), path = "without_jit.rs")]
mod generate;
mod grid;
mod interpret;
mod liveness;
mod program;
mod scopes;
#[cfg(test)]
#[path = "../../../tests/unit/cpu_kernels.rs"]
mod tests;
mod translate;

use std::sync::Arc;

pub(crate) use grid::{Buffer, Grid, Scratch};
use parking_lot::Mutex;
use program::{Program, Variable};

use super::{Binding, Limits, Module, Shader, compiling};
use crate::base::error::{Error, Result};

/// A kernel, ready to run on the CPU.
pub(crate) struct Executable {
    program: Program,
    /// Roughly the simple operations of an invocation, if it does not loop.
    cost: usize,
    /// Absent if the program is interpreted.
    compiled: Option<generate::Function>,
}

impl Executable {
    /// Compiles `shader`, unless it is among those used most recently.
    pub fn of(shader: &Shader) -> Result<Arc<Self>> {
        const KEPT: usize = 64;
        /// The latest is last.
        static RECENT: Mutex<Vec<(Shader, Arc<Executable>)>> = Mutex::new(Vec::new());

        let mut recent = RECENT.lock();
        if let Some(found) = recent.iter().rposition(|(known, _)| known == shader) {
            let executable = recent[found].1.clone();
            recent[found..].rotate_left(1);
            return Ok(executable);
        }
        drop(recent);

        let module = Module::of_shader(shader)?;
        let executable = Arc::new(Self::new(&module, true)?);
        let mut recent = RECENT.lock();
        if recent.len() == KEPT {
            recent.remove(0);
        }
        recent.push((shader.clone(), executable.clone()));
        Ok(executable)
    }

    pub fn new(module: &Module, may_generate: bool) -> Result<Self> {
        compiling(|| {
            Limits::WIDEST.admit(module)?;
            let mut program = translate::translate(module)?;
            if program.has_barrier {
                barriers::enclose_stretches(&mut program);
            }
            scopes::confine_values(&mut program);
            let mut liveness = liveness::prune(&mut program);
            if program.has_barrier {
                let all = (0..program.variables.len() as u32).map(Variable);
                let kept = liveness.map_or_else(|| all.collect(), |it| it.at_barriers);
                barriers::split(&mut program, &kept);
                liveness = liveness::prune(&mut program);
            }
            program.check_private_memory()?;

            let name = &module.entry().name;
            let explain = |why: &Error| log::info!("the kernel `{name}` is interpreted: {why}");
            let compiled = may_generate.then(|| generate::compile(&program, liveness));
            let compiled = compiled.and_then(|it| it.inspect_err(explain).ok());
            let cost = program.cost() * if compiled.is_some() { 1 } else { 16 };
            Ok(Self { program, cost, compiled })
        })
    }

    /// The buffers that a run needs, in order.
    pub fn bindings(&self) -> &[Binding] {
        &self.program.bindings
    }

    #[cfg(any(test, compnode_fuzz))]
    pub fn is_compiled(&self) -> bool {
        self.compiled.is_some()
    }
}

/// Interprets one workgroup of a kernel whose only buffer is `memory`, on this thread.
pub(super) fn run_once(module: &Module, memory: &mut [u32]) -> Result<()> {
    let bytes = std::ptr::from_mut(bytemuck::cast_slice_mut(memory));
    let buffers = vec![Buffer { bytes, bound_size: bytes.len() }];
    let grid = Grid::new(Arc::new(Executable::new(module, false)?), buffers, [1; 3])?;
    let mut scratch = Scratch::default();
    grid.reserve(&mut scratch)?;
    // SAFETY: the one buffer is borrowed exclusively for the whole call.
    _ = unsafe { grid.run(0..grid.batches(), &mut scratch, true, &|| false) };
    Ok(())
}

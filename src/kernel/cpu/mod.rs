//! WGSL on the CPU.
//!
//! A kernel is compiled to scalar instructions with every call inlined, and a workgroup runs them
//! in lockstep: each instruction for all invocations, under a mask, before the next. So barriers
//! cost nothing, and the cost of decoding is spread over a vectorised loop. Which values are the
//! same in all invocations, and which indices are consecutive, is noticed at run time.

mod bytecode;
mod compile;
mod machine;
#[cfg(test)]
#[path = "../../../tests/unit/interpreter.rs"]
mod tests;

use std::sync::Arc;

pub(crate) use bytecode::Bytecode;
pub(crate) use machine::{Buffer, Grid, Scratch};
use parking_lot::Mutex;

use super::{Binding, Module, Shader};
use crate::base::error::Result;

impl Bytecode {
    /// Compiles `shader`, unless it is among those used most recently.
    pub fn of(shader: &Shader) -> Result<Arc<Self>> {
        const KEPT: usize = 64;
        /// The latest is last.
        static RECENT: Mutex<Vec<(Shader, Arc<Bytecode>)>> = Mutex::new(Vec::new());

        let mut recent = RECENT.lock();
        if let Some(found) = recent.iter().rposition(|(known, _)| known == shader) {
            let program = recent[found].1.clone();
            recent[found..].rotate_left(1);
            return Ok(program);
        }
        drop(recent);

        let module = Module::of_shader(shader)?;
        let program = Arc::new(compile::compile(&module)?);
        let mut recent = RECENT.lock();
        if recent.len() == KEPT {
            recent.remove(0);
        }
        recent.push((shader.clone(), program.clone()));
        Ok(program)
    }

    /// The buffers that a run needs, in order.
    pub fn bindings(&self) -> &[Binding] {
        &self.bindings
    }
}

/// Runs one workgroup of a kernel whose only buffer is `memory`, on this thread.
pub(super) fn run_once(module: &Module, memory: &mut [u32]) -> Result<()> {
    let bytes = std::ptr::from_mut(bytemuck::cast_slice_mut(memory));
    let buffers = vec![Buffer { bytes, bound_size: bytes.len() }];
    let grid = Grid::new(Arc::new(compile::compile(module)?), buffers, [1; 3])?;
    let mut scratch = Scratch::default();
    grid.reserve(&mut scratch)?;
    // SAFETY: the one buffer is borrowed exclusively for the whole call.
    unsafe { grid.run(0..grid.batches(), &mut scratch, true) };
    Ok(())
}

//! In place of `generate/`, in a build that may not make machine code.

use super::frame::Frame;
use super::liveness::Liveness;
use super::program::Program;
use crate::base::error::{Result, unsupported};

pub(super) enum Function {}

impl Function {
    /// # Safety
    /// There is no such function to call.
    pub unsafe fn call(&self, _frame: &mut Frame<'_>) {
        match *self {}
    }
}

pub(super) fn compile(_program: &Program, _liveness: Option<Liveness>) -> Result<Function> {
    Err(unsupported!("this build lacks the feature `jit`"))
}

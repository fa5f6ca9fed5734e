//! Branches and loops.
//!
//! They have no subgraphs. What is inside one is a *region* of the program's own list of operators,
//! which starts at an [`Enter`] and ends at the [`If`] or the [`Loop`] that takes its first output.
//! So the passes that prepare weights see both arms of a branch at once, and these share them.
//!
//! No device runs these operators. An `If` is replaced by the arm that is taken when the program is
//! specialised, and otherwise the program is cut into stages, which the host runs in turn.

mod branch;
mod enter;
mod repetition;

pub(crate) use branch::If;
pub(crate) use enter::Enter;
pub(crate) use repetition::Loop;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};

fn check_condition(dtype: DType) -> Result<()> {
    ensure!(dtype == DType::Bool, "a condition must be bool, not {dtype}");
    Ok(())
}

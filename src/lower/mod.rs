//! Lowering: turning an operator, with a run's sizes, into commands for a device.
//!
//! Each kind of device lists its [candidates](candidate::Candidate) for the operators, and
//! `common/` those that suit any. All that depends on sizes is worked out here, so the functions and
//! kernels that are left behind only compute. Lowering is also how a plan is bound to new sizes, so
//! it must be quick: a table whose length follows a tensor's is made [lazily](table::Lazy).

mod candidate;
mod choice;
mod common;
mod context;
mod cpu;
mod evaluate;
mod gpu;
mod packing;
mod table;
pub(crate) mod verdicts;
mod walk;

pub(crate) use choice::{Choice, Contest};
pub(crate) use context::{Application, Commands, Lowered, Scratch, Slot};
pub(crate) use evaluate::{are_small, converted, evaluate};
#[cfg(all(test, feature = "wgpu", not(target_family = "wasm")))]
pub(crate) use gpu::planted::PLANTED_COLUMNS;
pub(crate) use gpu::rival_names;
pub(crate) use packing::{Packing, evaluate_once};
pub(crate) use table::Lazy;

use crate::backend::{Executes, Properties};
use crate::ir::Operator;
use crate::ops::external::Extern;
use crate::ops::{KernelCall, Suppression, Unique};

/// Whether a device can run an operator. If not, the host stands in for it.
pub(crate) fn has_code_for(operator: &dyn Operator, device: &Properties) -> bool {
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    if let Some(collective) = operator.downcast::<crate::ops::collective::Collective>() {
        return !matches!(collective.engine, crate::ops::collective::Engine::Host(_))
            || device.executes == Executes::HostTasks;
    }
    match device.executes {
        Executes::HostTasks => true,
        // The latter two are sequential by nature, and run once on few elements.
        Executes::Kernels => {
            !(operator.is::<Extern>() || operator.is::<Suppression>() || operator.is::<Unique>())
        }
        Executes::Binaries(device_type) => {
            operator.is_free()
                || operator
                    .downcast()
                    .is_some_and(|it: &KernelCall| it.kernel().has_binary_for(device_type))
        }
    }
}

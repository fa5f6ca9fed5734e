//! Kernels as WGSL text: the built-in ones, and users'. This layer knows no device.

mod constants;
#[cfg(all(feature = "_cpp", not(target_family = "wasm")))]
pub(crate) mod cpp;
pub(crate) mod cpu;
mod directives;
mod evaluate;
mod host;
mod large_grid;
mod layout;
mod limits;
mod long_functions;
mod loop_check;
mod messages;
mod module;
mod native;
mod pointers;
#[cfg(target_family = "wasm")]
mod reflection;
mod returns;
mod shader;
pub(crate) mod source;
pub(crate) mod subgroups;
mod template;
pub(crate) mod text;
mod uniformity;
mod user;
mod visit;
mod writer;

use std::sync::atomic::{AtomicU32, Ordering};

pub use host::HostLaunch;
pub(crate) use limits::Limits;
pub(crate) use module::{Module, Resource};
pub use native::KernelBinary;
use native::NativeVariants;
pub(crate) use native::{BinaryRules, Variant};
#[cfg(target_family = "wasm")]
pub use reflection::TypeLayout;
pub(crate) use shader::{Binding, Shader, Space};
pub(crate) use template::{
    Scalar, Template, as_rounded, elements_per_word, from_words, value_type,
};
pub(crate) use text::wgsl;

pub(crate) use user::Fitted;
pub use user::{Kernel, KernelBuilder};

use crate::base::error::{Error, Result, catch_panic, unsupported};
use crate::platform::with_deep_stack;

/// The invocations in a workgroup of the built-in kernels: WebGPU's guaranteed maximum.
pub(crate) const WORKGROUP_SIZE: usize = 256;

/// Lays `count` workgroups out within WebGPU's limit of 65,535 per axis. Kernels find their place
/// with `group_index`, and must ignore the few groups too many.
pub(crate) fn grid(count: usize) -> [u32; 3] {
    let rows = count.div_ceil(65_535).max(1);
    [count.div_ceil(rows) as u32, rows as u32, 1]
}

/// Calls a shader compiler, on a stack that is deep enough, and turns its panic into an error.
fn compiling<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    with_deep_stack(|| catch_compiler_panic(work)?)
}

/// Calls a shader compiler. naga panics at some valid WGSL, which must not end the user's program.
pub(crate) fn catch_compiler_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_panic(work).map_err(|error| unsupported!("the shader compiler {error}"))
}

/// A place where a kernel can meet bad data. The kernel passes `id` and four integers to `raise`.
pub(crate) struct FaultSite {
    pub id: u32,
    pub describe: Box<dyn Fn([u32; 4]) -> Error + Send + Sync>,
}

impl FaultSite {
    /// The site of `check_loops_ran`, in any kernel. Operators' sites have odd numbers.
    pub const LOOP_CUT_SHORT: u32 = 0;

    pub fn new(describe: impl Fn([u32; 4]) -> Error + Send + Sync + 'static) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Self { id: NEXT_ID.fetch_add(2, Ordering::Relaxed), describe: Box::new(describe) }
    }
}

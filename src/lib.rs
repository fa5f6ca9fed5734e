//! One compute API for every device, natively and in the browser.
//!
//! Name a device with a [`Locator`], load it as a [`CompNode`], build a [`Graph`] on it or load an
//! ONNX model, and run the compiled [`Sequence`].
//!
//! ```ignore-wasm32
//! use compnode::{CompNode, DType, Graph, Tensor};
//!
//! let node = CompNode::load_blocking("auto")?;
//! let graph = Graph::new(&node);
//! let x = graph.input("x", DType::F32, ["n"])?;
//! let mut sequence = graph.compile([("y", x.relu()?)])?;
//!
//! let outputs = sequence.run_blocking([("x", Tensor::from_slice([2], &[-1.0f32, 2.0])?)])?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [0.0, 2.0]);
//! # Ok::<(), compnode::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Find and choose devices | [`devices`], [`CompNode::load`], [`config`] |
//! | Hold data | [`Tensor`] on the host; [`Buffer`] and [`DeviceTensor`] on a device |
//! | Run your own WGSL | [`Kernel`] |
//! | Compute with operators | [`Graph`], [`Var`], [`Options`], and [`plugin`] for your own |
//! | Order and time work | [`Event`], [`Sequence::trace`] |
//!
//! Queueing never waits and dropping never blocks. Whatever waits is a future that needs no
//! particular executor, and outside the browser is `Send` and has a `_blocking` twin. Bad input is
//! an [`Error`], not a panic.
//!
//! # Features
//!
//! | Feature | By default | Gives |
//! |---|---|---|
//! | `wgpu` | Yes | Vulkan, Metal and DX12; in a browser, WebGPU |
//! | `cuda` | Yes | NVIDIA's cards |
//! | `onnx` | Yes | Loading and saving models |
//! | `jit` | Yes | Machine code for kernels on the CPU, which are otherwise interpreted |
//! | `plugin` | With `cli` | Operators from C libraries |
//! | `cli` | Yes | The command |
//! | `dist` | No | The rendezvous, and collectives over NCCL. Building it takes a C++ compiler |
//! | `rocm`, `cambricon`, `atlas` | No | Those vendors' cards |
//! | `mpi` | No | Collectives over Open MPI |
//! | `wgpu-31` | No | Sharing devices and buffers, as the types of that version of wgpu |
//!
//! # What may change
//!
//! A later release may add variants and fields to types marked `non_exhaustive`, and methods with
//! defaults to traits. Messages, labels and plans may change, and so may everything in
//! [`backend`]. The only other crates in signatures are `half` 2, `bytemuck` 1, and wgpu under a
//! feature named for its version.

// What is public must be able to grow, to be named and to be printed.
#![warn(
    missing_debug_implementations,
    unnameable_types,
    clippy::exhaustive_enums,
    clippy::exhaustive_structs,
    clippy::return_self_not_must_use
)]
#![cfg_attr(docsrs, feature(doc_cfg))]
// Only `scripts/build-npm` sets `for_size`. See `simd::run`.
#![cfg_attr(for_size, feature(optimize_attribute))]

// The layers, from the bottom. A module imports only those above it in this list.
mod base;

mod platform;

mod kernel;

#[allow(missing_debug_implementations, reason = "its values never reach a user")]
pub mod backend;

pub mod cuda;

mod node;

#[cfg(not(target_family = "wasm"))]
#[allow(clippy::exhaustive_structs, reason = "DLPack fixes their fields")]
pub mod dlpack;

mod ir;

mod ops;

mod lower;

mod graph;

mod passes;

mod training;

mod plan;

mod sequence;

pub mod plugin;

#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub mod dist;

#[cfg(feature = "onnx")]
mod onnx;

#[cfg(not(target_family = "wasm"))]
mod blocking;

#[cfg(all(test, feature = "wgpu"))]
#[path = "../tests/unit/device_loss.rs"]
mod device_loss;
#[cfg(all(test, feature = "wgpu", target_os = "linux"))]
#[path = "../tests/unit/sizes/mod.rs"]
mod sizes;

// Only `scripts/fuzz` sets `compnode_fuzz`. It builds these features, and so does `scripts/test`.
#[cfg(all(any(test, compnode_fuzz), feature = "cli", any(feature = "cuda", feature = "rocm")))]
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
#[path = "../tests/fuzz/mod.rs"]
pub mod fuzz;
// What the command's files, one of which is fuzzed, call this crate.
#[cfg(any(test, compnode_fuzz))]
#[allow(unused_extern_crates)]
extern crate self as compnode;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/backends.md")]
#[doc = include_str!("../docs/devices.md")]
#[cfg_attr(feature = "onnx", doc = include_str!("../docs/generating.md"))]
#[doc = include_str!("../docs/getting-started.md")]
#[doc = include_str!("../docs/graphs.md")]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/onnx.md")]
#[doc = include_str!("../docs/plugins.md")]
#[cfg_attr(feature = "dist", doc = include_str!("../docs/processes.md"))]
#[doc = include_str!("../docs/serving.md")]
#[doc = include_str!("../docs/training.md")]
struct ManualSamples;

/// How the npm package gives the CPU threads, and keeps a page responsive.
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod engine {
    pub use crate::platform::{Engine, block_on, resume, set_engine};
}

pub use backend::abort::AbortSignal;
pub use backend::device_info::DeviceInfo;
pub use backend::discovery::{AbsentBackend, Devices, devices};
pub use backend::node_flags::NodeFlags;
pub use base::config;
pub use base::dtype::{DType, Element};
pub use base::error::{Error, Result};
pub use base::locator::{DeviceType, Locator};
pub use base::tensor::Tensor;
#[cfg(not(target_family = "wasm"))]
pub use blocking::{
    device_count_blocking, devices_blocking, enable_peer_access_blocking, finalize_blocking,
    resolve_blocking, sync_all_blocking,
};
pub use graph::{Distinct, Graph, Iteration, Origin, Scalar, Var, VarOps, VarOrScalar};
pub use half::{bf16, f16};
pub use ir::{Dim, GraphOpt, InputInfo, Options, SeqOpt, SublinearMemConfig};
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub use kernel::TypeLayout;
pub use kernel::{HostLaunch, Kernel, KernelBinary, KernelBuilder};
pub use node::{
    Argument, Buffer, CompNode, Dependent, DeviceList, DeviceTensor, Event, EventFlags, EventPool,
    HostBuffer, LaunchGeometry, LaunchPlanner, MemoryAction, MemoryEvent, MemorySide, MemoryStatus,
    Pending, Prealloc, Resolution, add_dependent, current_device, device_count, enable_fast_flags,
    enable_peer_access, finalize, loaded_nodes, resolve, sync_all,
};
#[cfg(feature = "onnx")]
pub use onnx::{ExternalData, Model, OnnxFile};
pub use ops::{Interpolation, KernelCall, PadMode, Padding, ScatterMode, Size, Window};
pub use plan::{
    ArenaBlock, CommandKind, NodeMemory, PlanReport, PlanSummary, PlannedCache, PlannedCommand,
};
pub use sequence::{
    Abortable, CheckReport, CheckedCase, Comparer, Comparison, Difference, ErrorReporter,
    FrozenSequence, Input, Outputs, PlanInput, Sequence, Speed, StaticSource, Step, Trace,
    TraceSpan,
};
pub use training::{Backward, GradientRule};

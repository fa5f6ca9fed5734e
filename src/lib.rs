//! One compute API for every device, natively and in the browser.
//!
//! Name a device with a [`Locator`], load it as a [`CompNode`], build a [`Graph`] on it or load an
//! ONNX model, and run the compiled [`Sequence`]. Each of those pages has an example.
//!
//! Queueing never waits and dropping never blocks. Whatever waits is a future that needs no
//! particular executor, and outside the browser has a `_blocking` twin.

// Only `scripts/build-npm` sets `for_size`. See `simd::run`.
#![cfg_attr(for_size, feature(optimize_attribute))]

// The layers, from the bottom. A module imports only those above it in this list.
mod error;

mod dtype;
mod flags;
mod free_list;
mod host_memory;
mod locator;
mod platform;
mod simd;
mod small_map;
mod tensor;

pub mod config;

mod kernel;

pub mod backend;

pub mod cuda;

mod node;

#[cfg(not(target_family = "wasm"))]
pub mod dlpack;

mod ops;

mod graph;

mod sequence;

pub mod plugin;

#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub mod dist;

#[cfg(feature = "onnx")]
mod onnx;

#[cfg(not(target_family = "wasm"))]
mod blocking;

#[cfg(all(test, feature = "wgpu"))]
mod device_loss;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/devices.md")]
#[doc = include_str!("../docs/interop.md")]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/options.md")]
#[doc = include_str!("../docs/npus.md")]
#[doc = include_str!("../docs/plugins.md")]
#[cfg_attr(feature = "dist", doc = include_str!("../docs/processes.md"))]
#[doc = include_str!("../docs/saving.md")]
#[doc = include_str!("../docs/sequences.md")]
#[doc = include_str!("../docs/serving.md")]
#[doc = include_str!("../docs/state.md")]
struct ManualSamples;

pub use backend::device_info::DeviceInfo;
pub use backend::discovery::{AbsentBackend, Devices, devices};
pub use backend::node_flags::NodeFlags;
#[cfg(not(target_family = "wasm"))]
pub use blocking::{
    device_count_blocking, devices_blocking, enable_peer_access_blocking, finalize_blocking,
    resolve_blocking, sync_all_blocking,
};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use graph::{
    Dim, Graph, GraphOpt, InputInfo, Options, Origin, SeqOpt, SublinearMemConfig, Var,
};
pub use half::f16;
pub use kernel::{HostLaunch, Kernel, KernelBinary, KernelBuilder};
pub use locator::{DeviceType, Locator};
pub use node::{
    Argument, Buffer, CompNode, Dependent, DeviceList, DeviceTensor, Event, EventFlags, EventPool,
    HostBuffer, LaunchGeometry, LaunchPlanner, MemoryAction, MemoryEvent, MemorySide, MemoryStatus,
    Pending, Prealloc, Resolution, add_dependent, current_device, device_count, enable_fast_flags,
    enable_peer_access, finalize, loaded_nodes, resolve, sync_all,
};
#[cfg(feature = "onnx")]
pub use onnx::{ExternalData, Model, OnnxFile};
pub use ops::{Interpolation, KernelCall, PadMode, Padding, ScatterMode, Size, Window};
pub use sequence::{
    ArenaBlock, CommandKind, Comparer, Comparison, Difference, ErrorReporter, FrozenSequence,
    Input, NodeMemory, Outputs, PlanInput, PlanReport, PlanSummary, PlannedCommand, Sequence,
    StaticSource, Step, Trace, TraceSpan,
};
pub use tensor::Tensor;

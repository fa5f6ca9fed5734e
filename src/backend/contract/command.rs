//! The work that a backend is given.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::host::Args;
use super::{AbortSignal, Properties, Region, StreamId};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result};
use crate::kernel::{FaultSite, Shader};

/// One step for a device: a copy, a fill, a kernel dispatch, a matrix product, a host task or a
/// replay.
pub struct Command(pub(crate) Op);

/// What a command does. `R` names memory: a slot while planning, a [`Region`] at last.
#[derive(Clone)]
pub(crate) enum Op<R = Region> {
    /// Copies between regions of one length, at any alignment. They may overlap, and either may
    /// be host memory; bytes sent to the host are there only when the batch completes.
    Copy {
        from: R,
        to: R,
    },
    Fill {
        to: R,
        byte: u8,
    },
    Dispatch(Dispatch<R>),
    Gemm(Gemm<R>),
    Host(HostTask<R>),
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    Collective(super::collective::Collective<R>),
    Replay(Recording),
}

/// A launch of a kernel. No output shares an allocation with an input unless the device's
/// allocations are divisible. Regions are aligned, and may be rounded up to the alignment.
#[derive(Clone)]
pub(crate) struct Dispatch<R = Region> {
    /// Names the launch in its errors.
    pub label: Arc<str>,
    pub shader: Shader,
    pub inputs: Vec<R>,
    pub outputs: Vec<R>,
    /// Words for a uniform binding of the shader's own, unless there are none. At most 64.
    pub params: Vec<u32>,
    pub workgroups: [u32; 3],
    pub fault: Option<Arc<FaultSite>>,
}

/// A stack of products of dense, row-major matrices, for a vendor's BLAS. No size is zero, and all
/// count elements. The result is `f32`.
#[derive(Clone)]
pub(crate) struct Gemm<R = Region> {
    /// Names the product in its errors.
    pub label: Arc<str>,
    /// Left and right, and perhaps a row of `f32` to add to each of the result's.
    pub inputs: Vec<R>,
    /// Of the first two. Any but `f32`, or a third input, takes [`BLAS_LT`](super::Features::BLAS_LT) and
    /// a stack of one.
    pub dtype: DType,
    pub output: R,
    /// Batches, rows, columns and depth.
    pub sizes: [usize; 4],
    /// Whether each input's matrices are stored transposed.
    pub transposed: [bool; 2],
    /// From one matrix to the next, in each input and in the output.
    pub batch_strides: [usize; 3],
    /// With the row stride, this lets the product be some of the columns of a wider matrix.
    pub output_start: usize,
    pub output_row_stride: usize,
    /// Whether the product is added to what the output holds.
    pub accumulates: bool,
}

pub(crate) type HostFn = dyn Fn(&mut Args<'_>) -> Result<()> + Send + Sync;

/// A Rust function over host memory. No output overlaps another region.
#[derive(Clone)]
pub(crate) struct HostTask<R = Region> {
    /// Names the task in its errors.
    pub label: Arc<str>,
    pub run: Arc<HostFn>,
    /// Whether it only computes. Any other may call JavaScript, and so cannot go to a Web Worker.
    pub is_pure: bool,
    pub inputs: Vec<R>,
    pub outputs: Vec<R>,
}

impl HostTask {
    /// A task that is given no memory, and may do anything.
    pub fn without_operands(label: Arc<str>, run: Arc<HostFn>) -> Self {
        Self { label, run, is_pure: false, inputs: Vec::new(), outputs: Vec::new() }
    }
}

impl<R> Op<R> {
    /// The memory that is read, and the memory that is written.
    pub fn operands(&self) -> (&[R], &[R]) {
        use std::slice::from_ref;
        match self {
            Self::Copy { from, to } => (from_ref(from), from_ref(to)),
            Self::Fill { to, .. } => (&[], from_ref(to)),
            Self::Dispatch(dispatch) => (&dispatch.inputs, &dispatch.outputs),
            Self::Gemm(gemm) => (&gemm.inputs, from_ref(&gemm.output)),
            Self::Host(task) => (&task.inputs, &task.outputs),
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            Self::Collective(collective) => (&collective.inputs, &collective.outputs),
            Self::Replay(_) => (&[], &[]),
        }
    }

    /// Whether it may be part of a recording. A collective is issued anew each time, since the
    /// stream that executes it must be watched for a rank that never comes.
    pub fn is_recordable(&self) -> bool {
        #[cfg(all(feature = "dist", not(target_family = "wasm")))]
        if let Self::Collective(_) = self {
            return false;
        }
        true
    }

    /// The same command over other names for its memory.
    pub fn map<S>(&self, mut rename: impl FnMut(&R) -> S) -> Op<S> {
        match self {
            Self::Copy { from, to } => Op::Copy { from: rename(from), to: rename(to) },
            Self::Fill { to, byte } => Op::Fill { to: rename(to), byte: *byte },
            Self::Dispatch(dispatch) => Op::Dispatch(Dispatch {
                label: dispatch.label.clone(),
                shader: dispatch.shader.clone(),
                inputs: dispatch.inputs.iter().map(&mut rename).collect(),
                outputs: dispatch.outputs.iter().map(&mut rename).collect(),
                params: dispatch.params.clone(),
                workgroups: dispatch.workgroups,
                fault: dispatch.fault.clone(),
            }),
            Self::Gemm(gemm) => Op::Gemm(Gemm {
                label: gemm.label.clone(),
                inputs: gemm.inputs.iter().map(&mut rename).collect(),
                dtype: gemm.dtype,
                output: rename(&gemm.output),
                sizes: gemm.sizes,
                transposed: gemm.transposed,
                batch_strides: gemm.batch_strides,
                output_start: gemm.output_start,
                output_row_stride: gemm.output_row_stride,
                accumulates: gemm.accumulates,
            }),
            Self::Host(task) => Op::Host(HostTask {
                label: task.label.clone(),
                run: task.run.clone(),
                is_pure: task.is_pure,
                inputs: task.inputs.iter().map(&mut rename).collect(),
                outputs: task.outputs.iter().map(&mut rename).collect(),
            }),
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            Self::Collective(collective) => Op::Collective(collective.map(rename)),
            Self::Replay(recording) => Op::Replay(recording.clone()),
        }
    }
}

/// Commands in a backend's own form, ready to replay. It keeps their memory alive.
#[derive(Clone)]
pub struct Recording(Arc<dyn Any + Send + Sync>);

impl Recording {
    pub(crate) fn new(commands: impl Any + Send + Sync) -> Self {
        Self(Arc::new(commands))
    }

    pub(crate) fn downcast<T: Any + Send + Sync>(&self) -> Result<Arc<T>> {
        let foreign = |_| Error::Execution("the recording belongs to another backend".into());
        self.0.clone().downcast().map_err(foreign)
    }
}

/// Commands that are submitted together, and that succeed or fail together.
pub struct Batch {
    pub(crate) stream: StreamId,
    pub(crate) commands: Vec<Op>,
    /// Whether the time reported must come from the device's own clock, if it has one.
    pub(crate) timed: bool,
    pub(crate) completion: Completion,
    /// For the backend to light, if it can.
    #[allow(dead_code, reason = "only the vendors' backends can")]
    pub(crate) beacon: Option<Beacon>,
    /// What lit the beacons of some batches on the device's other streams. This one must be executed
    /// after those are, and complete after they do.
    pub(crate) follows: Vec<Signal>,
    /// A backend that can stop its work midway does so once this aborts, and fails the batch.
    pub(crate) abort: Option<AbortSignal>,
}

impl Batch {
    pub(crate) fn new(
        stream: StreamId,
        commands: Vec<Op>,
        timed: bool,
        completion: Completion,
    ) -> Self {
        Self { stream, commands, timed, completion, beacon: None, follows: Vec::new(), abort: None }
    }
}

/// A backend's own account of a batch.
pub(crate) type Signal = Arc<dyn Any + Send + Sync>;

/// Once a backend has lit it, its device's other streams can wait for a batch there, with no trip
/// through the host.
#[derive(Clone, Default)]
pub(crate) struct Beacon(Arc<OnceLock<(u64, Signal)>>);

impl Beacon {
    #[allow(dead_code, reason = "only the vendors' backends can")]
    pub fn light(&self, device: &Properties, signal: Signal) {
        _ = self.0.set((device.domain, signal));
    }

    pub fn seen_from(&self, device: &Properties) -> Option<Signal> {
        self.0.get().filter(|(domain, _)| *domain == device.domain).map(|(_, it)| it.clone())
    }
}

/// When a batch started and ended, on a clock that all timed batches of its stream share.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeSpan {
    pub start: Duration,
    pub end: Duration,
}

/// Reports the end of a batch. Dropping it reports a failure, so that no waiter is left hanging.
pub(crate) struct Completion(Option<Box<dyn FnOnce(Result<TimeSpan>) + Send>>);

impl Completion {
    pub fn new(report: impl FnOnce(Result<TimeSpan>) + Send + 'static) -> Self {
        Self(Some(Box::new(report)))
    }

    pub fn complete(mut self, outcome: Result<TimeSpan>) {
        if let Some(report) = self.0.take() {
            report(outcome);
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(report) = self.0.take() {
            report(Err(Error::Execution("the backend abandoned queued work".into())));
        }
    }
}

//! The host's side of the contract: allocating its memory, and what a host task is called with.

use std::sync::{Arc, LazyLock};

use bytemuck::Pod;

use super::{AbortSignal, HostFn, Threads};
use crate::base::error::{Error, Result};
use crate::base::host_memory::HostMemory;
use crate::platform;

/// The largest allocation worth trying. A system that overcommits would grant more than it has,
/// and kill the process later.
pub(in crate::backend) fn max_allocation() -> usize {
    static TOTAL: LazyLock<usize> = LazyLock::new(|| {
        let total = platform::system_memory().map_or(u64::MAX, |(total, _)| total);
        total.min(isize::MAX as u64) as usize
    });
    *TOTAL
}

/// Allocates zeroed host memory, outside any pool.
pub(crate) fn allocate(bytes: usize) -> Result<Arc<HostMemory>> {
    check_fits(bytes)?;
    let memory = HostMemory::zeroed(bytes)?;
    platform::prefer_huge_pages(memory.as_ptr(), bytes);
    Ok(Arc::new(memory))
}

pub(crate) fn check_fits(bytes: usize) -> Result<()> {
    if bytes > max_allocation() {
        return Err(Error::out_of_memory(bytes, format_args!("the host has {}", max_allocation())));
    }
    Ok(())
}

/// The memory and threads that a host task works with.
pub(crate) struct Args<'a> {
    inputs: &'a [*mut [u8]],
    outputs: &'a [*mut [u8]],
    pub threads: &'a Threads,
    /// For a task that may take any time to mind.
    pub abort: Option<&'a AbortSignal>,
}

/// A task's inputs, for its threads to share.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a>(&'a [*mut [u8]]);

// SAFETY: it only reads, and nothing writes to a task's inputs while the task runs.
unsafe impl Sync for Inputs<'_> {}

impl<'a> Inputs<'a> {
    /// # Safety
    /// The memory must be valid to read, and not be written, for `'a`.
    pub unsafe fn new(inputs: &'a [*mut [u8]]) -> Self {
        Self(inputs)
    }

    #[inline]
    pub fn get(self, index: usize) -> &'a [u8] {
        // SAFETY: as for `Args::input`.
        unsafe { &*self.0[index] }
    }
}

impl<'a> Args<'a> {
    /// # Safety
    /// For `'a`, the memory must be valid and nothing else may write to it or read the outputs. No
    /// output may overlap another operand.
    #[inline]
    pub(in crate::backend) unsafe fn new(
        inputs: &'a [*mut [u8]],
        outputs: &'a [*mut [u8]],
        threads: &'a Threads,
        abort: Option<&'a AbortSignal>,
    ) -> Self {
        Self { inputs, outputs, threads, abort }
    }

    /// Calls a task's function on memory that the caller has borrowed.
    #[inline]
    pub fn call<const N: usize>(
        run: &HostFn,
        inputs: [&[u8]; N],
        output: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        let inputs = &inputs.map(|bytes| std::ptr::from_ref(bytes).cast_mut());
        run(&mut Args { inputs, outputs: &[std::ptr::from_mut(output)], threads, abort: None })
    }

    pub fn inputs(&self) -> Inputs<'a> {
        Inputs(self.inputs)
    }

    #[inline]
    pub fn input<T: Pod>(&self, index: usize) -> &'a [T] {
        // SAFETY: whoever made `self` promised that the memory is alive, and that nothing writes to it.
        bytemuck::cast_slice(unsafe { &*self.inputs[index] })
    }

    #[inline]
    pub fn output<T: Pod>(&mut self, index: usize) -> &mut [T] {
        // SAFETY: as for inputs; and the borrow of `self` makes this the only reference.
        bytemuck::cast_slice_mut(unsafe { &mut *self.outputs[index] })
    }

    /// Every input and every output.
    pub fn all(&mut self) -> (impl Iterator<Item = &[u8]>, impl Iterator<Item = &mut [u8]>) {
        // SAFETY: as for `input`.
        let inputs = self.inputs.iter().map(|&bytes| unsafe { &*bytes });
        // SAFETY: as for `output`; and no two outputs overlap.
        (inputs, self.outputs.iter().map(|&bytes| unsafe { &mut *bytes }))
    }
}

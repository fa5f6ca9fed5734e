//! What a kernel's Rust variant is given.

use bytemuck::Pod;

use super::{Kernel, Limits};
use crate::base::error::{Error, Result, invalid};

const MAX_BUFFERS: usize =
    (Limits::WIDEST.storage_buffers + Limits::WIDEST.uniform_buffers) as usize;

pub(crate) type HostVariant = dyn Fn(&mut HostLaunch<'_>) -> Result<()> + Send + Sync;

/// One launch of a kernel's Rust variant: its size, and its buffers by their names in the WGSL.
pub struct HostLaunch<'a> {
    kernel: &'a Kernel,
    workgroups: [u32; 3],
    /// In the order of the kernel's operands.
    buffers: [Loan<'a>; MAX_BUFFERS],
}

#[derive(Default)]
enum Loan<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
    #[default]
    Taken,
}

impl<'a> HostLaunch<'a> {
    pub(crate) fn new(
        kernel: &'a Kernel,
        workgroups: [u32; 3],
        inputs: impl Iterator<Item = &'a [u8]>,
        outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Self {
        let mut loans = inputs.map(Loan::Read).chain(outputs.map(Loan::Write));
        Self {
            kernel,
            workgroups,
            buffers: std::array::from_fn(|_| loans.next().unwrap_or_default()),
        }
    }

    /// The number of workgroups along each axis. The function is called once for all of them.
    pub fn workgroups(&self) -> [u32; 3] {
        self.workgroups
    }

    /// A uniform or read-only buffer.
    pub fn read<T: Pod>(&self, name: &str) -> Result<&'a [T]> {
        match self.buffers[self.position(name)?] {
            Loan::Read(bytes) => bytemuck::try_cast_slice(bytes).map_err(|_| misfit::<T>(name)),
            _ => Err(invalid!("`{name}` is read_write, so take it with `write`")),
        }
    }

    /// A `read_write` buffer. Each can be taken once.
    pub fn write<T: Pod>(&mut self, name: &str) -> Result<&'a mut [T]> {
        let loan = &mut self.buffers[self.position(name)?];
        match std::mem::take(loan) {
            Loan::Write(bytes) => {
                bytemuck::try_cast_slice_mut(bytes).map_err(|_| misfit::<T>(name))
            }
            other => {
                *loan = other;
                Err(invalid!("`{name}` is read-only, or was already taken"))
            }
        }
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.kernel.operands().position(|resource| resource.name == name);
        position.ok_or_else(|| invalid!("the entry point uses no buffer `{name}`"))
    }
}

fn misfit<T>(name: &str) -> Error {
    invalid!("`{name}` does not hold whole, aligned values of {}", std::any::type_name::<T>())
}

impl std::fmt::Debug for HostLaunch<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HostLaunch({:?} of {:?})", self.workgroups, self.kernel)
    }
}

//! Collectives by Open MPI, on host memory.

mod library;
mod world;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use library::{Api, Handle};
use world::{DATA_TAG, World};

use crate::backend::collective::{Call, Pattern, Reduction};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, unsupported};
use crate::ops::collective::HostEngine;

pub(super) struct Mpi {
    world: &'static World,
    timeout: Duration,
    /// Whether a run is failing on all ranks at once, which leaves them in step.
    all_fail: AtomicBool,
}

impl Mpi {
    pub fn new(timeout: Duration) -> Result<Self> {
        Ok(Self { world: World::get()?, timeout, all_fail: false.into() })
    }

    pub fn size_and_rank(&self) -> [usize; 2] {
        [self.world.size, self.world.rank]
    }

    /// # Safety
    /// The world must be locked, and the other ranks must have agreed to this call.
    unsafe fn call(
        &self,
        pattern: Pattern,
        dtype: DType,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        let World { ref api, comm, rank, .. } = *self.world;
        let (from, sent) =
            input.map_or((library::IN_PLACE, output.len()), |it| (it.as_ptr(), it.len()));
        if let (Pattern::Broadcast { root }, Some(input)) = (pattern, input)
            && root == rank
        {
            output.copy_from_slice(input);
        }
        let (to, byte) = (output.as_mut_ptr(), api.ompi_mpi_byte);
        let (elements, bytes) = ((output.len() / dtype.size()) as c_int, sent as c_int);
        // SAFETY: the counts are those of the slices, and are the same on every rank.
        unsafe {
            match pattern {
                _ if sent == 0 => Ok(()),
                Pattern::AllReduce(how) => {
                    api.MPI_Allreduce(from, to, elements, datatype(api, dtype)?, op(api, how), comm)
                }
                Pattern::ReduceScatter(how) => {
                    let (ty, op) = (datatype(api, dtype)?, op(api, how));
                    api.MPI_Reduce_scatter_block(from, to, elements, ty, op, comm)
                }
                Pattern::AllGather => api.MPI_Allgather(from, bytes, byte, to, bytes, byte, comm),
                Pattern::Broadcast { root } => api.MPI_Bcast(to, bytes, byte, root as c_int, comm),
                Pattern::Send { to } => {
                    api.MPI_Send(from, bytes, byte, to as c_int, DATA_TAG, comm)
                }
                Pattern::Receive { from } => api.MPI_Recv(
                    to,
                    bytes,
                    byte,
                    from as c_int,
                    DATA_TAG,
                    comm,
                    library::STATUS_IGNORE,
                ),
            }
        }
    }
}

impl HostEngine for Mpi {
    fn abandon(&self, failure: &Error) {
        if !self.all_fail.swap(false, SeqCst) {
            self.world.state.lock().end(failure);
        }
    }

    fn run(&self, call: &Call, input: Option<&[u8]>, output: &mut [u8]) -> Result<()> {
        let (pattern, types) = (call.pattern, &call.types);
        let (world, timeout, dtype) = (self.world, self.timeout, types[0].dtype());
        let (mut state, own) = (world.state.lock(), call.signature());
        let agree = match call.counterpart(world.rank) {
            Some((peer, theirs)) => {
                world.swap(&mut state, peer as c_int, own, timeout)? == theirs.signature()
            }
            None => {
                let agree = world.all_agree(&mut state, Some(own), timeout)?;
                self.all_fail.store(!agree, SeqCst);
                agree
            }
        };
        if !agree {
            return Err(call.disagreement(world.rank));
        }

        // MPI counts in an `int`: elements where it computes, and otherwise bytes.
        let computes = matches!(pattern, Pattern::AllReduce(_) | Pattern::ReduceScatter(_));
        let count: usize =
            types.iter().map(|ty| if computes { ty.len() } else { ty.bytes() }).sum();
        if count > c_int::MAX as usize {
            return Err(unsupported!(
                "MPI carries at most {} items at once, not {count}",
                c_int::MAX
            ));
        }
        // SAFETY: the world is locked, and the ranks agree.
        state.guard(|| unsafe { self.call(pattern, dtype, input, output) })
    }
}

fn datatype(api: &Api, dtype: DType) -> Result<Handle> {
    Ok(match dtype {
        DType::F32 => api.ompi_mpi_float,
        DType::I64 => api.ompi_mpi_int64_t,
        DType::I32 => api.ompi_mpi_int32_t,
        DType::U32 => api.ompi_mpi_uint32_t,
        DType::F16 | DType::BF16 | DType::I16 | DType::I8 | DType::U8 | DType::Bool => {
            return Err(unsupported!("{dtype} is not reduced as it is"));
        }
    })
}

fn op(api: &Api, reduction: Reduction) -> Handle {
    match reduction {
        Reduction::Sum => api.ompi_mpi_op_sum,
        Reduction::Product => api.ompi_mpi_op_prod,
        Reduction::Min => api.ompi_mpi_op_min,
        Reduction::Max => api.ompi_mpi_op_max,
    }
}

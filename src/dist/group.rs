//! Making a group, and adding its collectives to graphs.

use std::time::Duration;
use std::{env, fmt};

use super::{Reduction, Rendezvous, later};
use crate::backend::collective::Pattern;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::locator::DeviceType;
use crate::base::tensor::TensorType;
use crate::graph::{Graph, Var};
use crate::node::CompNode;
use crate::ops::collective::{Collective, Engine};

/// Processes that compute together, as one of them sees it. Clones are the same group.
///
/// Its methods add operators to a graph. Those that a sequence's outputs need run once in each run,
/// in the order in which they were added, and each pairs up with the other ranks' next.
///
/// ```
/// use std::time::Duration;
///
/// use compnode::dist::Group;
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let group = Group::mpi_blocking(Duration::from_secs(60))?;
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let rank = graph.input("rank", DType::I32, [1])?;
/// let mut sequence = graph.compile([("ranks", group.all_gather(&rank)?)])?;
///
/// let own = Tensor::from_slice([1], &[group.rank() as i32])?;
/// assert_eq!(sequence.run_blocking([("rank", own)])?["ranks"].shape(), [group.size()]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    engine: Engine,
    size: usize,
    rank: usize,
}

impl Group {
    /// All the processes that `mpirun` started; or without it, this one alone. Its collectives serve
    /// any node, through host memory, and wait for at most `timeout` for a rank to reach them.
    pub async fn mpi(timeout: Duration) -> Result<Self> {
        later(move || Self::mpi_blocking(timeout)).await
    }

    /// Blocks on [`mpi`](Self::mpi).
    pub fn mpi_blocking(timeout: Duration) -> Result<Self> {
        // Started without a launcher, Open MPI would start one, and listen on every address.
        if ["OMPI_COMM_WORLD_SIZE", "PMIX_RANK"].iter().all(|name| env::var_os(name).is_none()) {
            let is_several = |name: &&str| env::var_os(name).is_some_and(|size| size != "1");
            return match ["PMI_SIZE", "SLURM_STEP_NUM_TASKS"].into_iter().find(is_several) {
                Some(name) => Err(unsupported!(
                    "{name} says that there are several processes, but Open MPI did not start them"
                )),
                None => Ok(Self { engine: Engine::Alone, size: 1, rank: 0 }),
            };
        }
        cfg_select! {
            all(feature = "mpi", unix) => {
                let mpi = super::mpi::Mpi::new(timeout)?;
                let [size, rank] = mpi.size_and_rank();
                Ok(Self { engine: Engine::Host(std::sync::Arc::new(mpi)), size, rank })
            }
            _ => {
                _ = timeout;
                Err(unsupported!("running under mpirun needs Unix, and compnode's feature `mpi`"))
            }
        }
    }

    /// Joins the `size` ranks that meet under `key`, each with a CUDA node on a card of its own. The
    /// collectives run in the node's stream, and keep to the timeout of the `rendezvous`.
    pub async fn nccl(
        node: &CompNode,
        rendezvous: &Rendezvous,
        key: &str,
        size: usize,
        rank: usize,
    ) -> Result<Self> {
        let (node, rendezvous, key) = (node.clone(), rendezvous.clone(), key.to_owned());
        later(move || Self::nccl_blocking(&node, &rendezvous, &key, size, rank)).await
    }

    /// Blocks on [`nccl`](Self::nccl).
    pub fn nccl_blocking(
        node: &CompNode,
        rendezvous: &Rendezvous,
        key: &str,
        size: usize,
        rank: usize,
    ) -> Result<Self> {
        node.check_usable()?;
        ensure!(rank < size, "there is no rank {rank} among {size}");
        if node.locator().device_type() != DeviceType::Cuda {
            return Err(unsupported!(
                "NCCL needs a CUDA node, not {}; MPI serves any",
                node.locator()
            ));
        }
        cfg_select! {
            feature = "cuda" => {
                use crate::backend::{collective::Communicator, cuda::Nccl};
                let share = |id: &[u8]| Ok(rendezvous.exchange_blocking(key, size, rank, id)?.remove(0));
                // The exchange refuses a size that does not fit.
                let place = [size as i32, rank as i32];
                let nccl = Nccl::join(node.backend(), place, rendezvous.timeout, share)?;
                let communicator = Communicator::new(nccl, size, rank).into();
                Ok(Self { engine: Engine::Device(communicator, node.clone()), size, rank })
            }
            _ => unreachable!("without CUDA there is no node for {key} at {rendezvous:?}"),
        }
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Which of them this is, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Every rank's `x`, combined element by element.
    #[track_caller]
    pub fn all_reduce(&self, x: &Var, reduction: Reduction) -> Result<Var> {
        self.reduce(Pattern::AllReduce(reduction), x)
    }

    /// This rank's share of the rows of an [all-reduce](Self::all_reduce), which must divide evenly.
    #[track_caller]
    pub fn reduce_scatter(&self, x: &Var, reduction: Reduction) -> Result<Var> {
        self.reduce(Pattern::ReduceScatter(reduction), x)
    }

    /// Every rank's `x`, joined along the first axis in the order of the ranks.
    #[track_caller]
    pub fn all_gather(&self, x: &Var) -> Result<Var> {
        self.apply(Pattern::AllGather, x)
    }

    /// The `x` of the rank `root`. The other ranks' gives only its type.
    #[track_caller]
    pub fn broadcast(&self, x: &Var, root: usize) -> Result<Var> {
        ensure!(root < self.size, "Broadcast: there is no rank {root} among {}", self.size);
        self.apply(Pattern::Broadcast { root }, x)
    }

    /// Sends `x` to a rank, and waits for that to [receive](Self::receive) it.
    ///
    /// Like any operator it runs only if it is needed. So make the result, which is empty, an output
    /// or a [dependency](Graph::add_dependency) of one.
    #[track_caller]
    pub fn send(&self, x: &Var, to: usize) -> Result<Var> {
        self.check_peer("Send", to)?;
        self.apply(Pattern::Send { to }, x)
    }

    /// What a rank [sends](Self::send), which must have this dtype and shape.
    #[track_caller]
    pub fn receive(
        &self,
        graph: &Graph,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        from: usize,
    ) -> Result<Var> {
        self.check_peer("Receive", from)?;
        let received = Some(TensorType::new(dtype, shape.as_ref())?);
        self.add(graph, Pattern::Receive { from }, received, &[])
    }

    fn check_peer(&self, operator: &str, peer: usize) -> Result<()> {
        ensure!(peer < self.size, "{operator}: there is no rank {peer} among {}", self.size);
        ensure!(peer != self.rank, "{operator}: rank {peer} is this one");
        Ok(())
    }

    /// Narrow dtypes are reduced in wider ones: MPI has no `f16`, NCCL no `i16`, and Open MPI's
    /// vector code saturates where it should wrap.
    #[track_caller]
    fn reduce(&self, pattern: Pattern, x: &Var) -> Result<Var> {
        let wide = match x.dtype() {
            DType::F16 | DType::BF16 => DType::F32,
            DType::I16 | DType::I8 | DType::U8 => DType::I32,
            DType::F32 | DType::I64 | DType::I32 | DType::U32 | DType::Bool => {
                return self.apply(pattern, x);
            }
        };
        self.apply(pattern, &x.cast(wide)?)?.cast(x.dtype())
    }

    #[track_caller]
    fn apply(&self, pattern: Pattern, x: &Var) -> Result<Var> {
        self.add(x.graph(), pattern, None, &[x])
    }

    #[track_caller]
    fn add(
        &self,
        graph: &Graph,
        pattern: Pattern,
        received: Option<TensorType>,
        inputs: &[&Var],
    ) -> Result<Var> {
        let (engine, size) = (self.engine.clone(), self.size);
        graph.apply(Collective { engine, size, pattern, received, pack_bytes: 0 }, inputs)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank, self.size)
    }
}

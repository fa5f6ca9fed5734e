//! Packed all-reduces beside single ones, and a large one beside a bare call of MPI.
//!
//! `scripts/bench` runs it as two ranks. It fails if a ratio misses its target.

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
use linux::main;

#[cfg(target_os = "linux")]
mod linux {
    use std::error::Error;
    use std::ffi::{c_int, c_void};
    use std::process::ExitCode;
    use std::time::{Duration, Instant};

    use compnode::dist::{Group, Reduction};
    use compnode::{CompNode, DType, Graph, Sequence, Tensor, Var};

    const SMALL_COUNT: usize = 200;
    const SMALL_LEN: usize = 64;
    const LARGE_LEN: usize = 16 << 20;

    type Handle = *const c_void;
    type AllReduce =
        unsafe extern "C" fn(*const f32, *mut f32, c_int, Handle, Handle, Handle) -> c_int;

    /// Ours and the peer's median in milliseconds, and the median of their ratios, taking turns.
    fn compare(rounds: usize, mut ours: impl FnMut(), mut peer: impl FnMut()) -> [f64; 3] {
        let timed = |work: &mut dyn FnMut()| {
            let start = Instant::now();
            work();
            start.elapsed().as_secs_f64() * 1e3
        };
        let rounds = (0..rounds).map(|_| [timed(&mut ours), timed(&mut peer)]);
        let mut rounds = Vec::from_iter(rounds.map(|[ours, peer]| [ours, peer, ours / peer]));
        [0, 1, 2].map(|column| {
            rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
            rounds[rounds.len() / 2][column]
        })
    }

    fn small(group: &Group, node: &CompNode, pack_max_size: i64) -> compnode::Result<Sequence> {
        let graph = Graph::new(node);
        graph.set_option("allreduce_pack_max_size", pack_max_size)?;
        let x = graph.input("x", DType::F32, [SMALL_COUNT * SMALL_LEN])?;
        let parts = x.split([SMALL_LEN as i64; SMALL_COUNT], 0)?;
        let sums = parts.iter().map(|part| group.all_reduce(part, Reduction::Sum));
        graph.compile([("y", Var::concat(&sums.collect::<Result<Vec<_>, _>>()?, 0)?)])
    }

    pub fn main() -> Result<ExitCode, Box<dyn Error>> {
        let (group, node) = (
            Group::mpi_blocking(Duration::from_secs(60))?,
            CompNode::load_blocking("cpu:default")?,
        );
        assert!(group.size() > 1, "run this under scripts/mpirun");
        let ones = |len: usize| Tensor::from_vec([len], vec![1.0f32; len]);
        let run = |sequence: &mut Sequence, x: Option<&Tensor>| {
            let outputs = sequence.run_blocking(x.map(|x| ("x", x))).unwrap();
            assert_eq!(
                outputs["y"].as_slice::<f32>().unwrap().last(),
                Some(&(group.size() as f32))
            );
        };

        let x = ones(SMALL_COUNT * SMALL_LEN)?;
        let (mut packed, mut single) = (small(&group, &node, 1)?, small(&group, &node, 0)?);
        let packing = compare(1001, || run(&mut packed, Some(&x)), || run(&mut single, Some(&x)));

        // Like a gradient, the operand is on the node already, and the sum stays there.
        let (x, graph) = (ones(LARGE_LEN)?, Graph::new(&node));
        let sum = group.all_reduce(&graph.constant(x.clone())?, Reduction::Sum)?;
        let mut large = graph.compile([("y", sum.slice(0, -1, i64::MAX, 1)?)])?;
        let (from, mut to) = (x.as_slice::<f32>()?, vec![0.0; LARGE_LEN]);
        // SAFETY: the group has opened and initialised Open MPI, and these are its symbols' types.
        let (library, all_reduce, [float, add, world]) = unsafe {
            let library = libloading::Library::new("libmpi.so.40")?;
            let names = ["ompi_mpi_float", "ompi_mpi_op_sum", "ompi_mpi_comm_world"];
            let handles = names.map(|name| *library.get::<Handle>(name).unwrap());
            let all_reduce = *library.get::<AllReduce>("MPI_Allreduce")?;
            (library, all_reduce, handles)
        };
        let bare = || {
            // SAFETY: both have this length, and no run is in progress.
            let status = unsafe {
                all_reduce(from.as_ptr(), to.as_mut_ptr(), LARGE_LEN as c_int, float, add, world)
            };
            assert_eq!((status, to[0]), (0, group.size() as f32));
        };
        let overhead = compare(41, || run(&mut large, None), bare);
        drop(library);

        if group.rank() != 0 {
            return Ok(ExitCode::SUCCESS);
        }
        let rows = [
            ("200 all-reduces of 256 bytes, packed", "The same, singly", packing, 0.5),
            ("An all-reduce of 64 MiB", "`MPI_Allreduce`", overhead, 1.15),
        ];
        println!("| Work | Time | Peer | Its time | Ratio | Target |\n|---|---|---|---|---|---|");
        for (work, peer, [ours, theirs, ratio], target) in rows {
            println!("| {work} | {ours:.3} ms | {peer} | {theirs:.3} ms | {ratio:.2} | {target} |");
        }
        Ok(u8::from(rows.iter().any(|&(.., [_, _, ratio], target)| ratio > target)).into())
    }
}

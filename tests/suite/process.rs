//! What only a whole process shows: its allocations, its threads, forking and exiting.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, OnceCell};
use std::pin::pin;
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use crate::harness::*;

tests!(
    a_cpu_replay_allocates_nothing_per_operator,
    threads_are_started_only_as_named_and_end,
    exit_waits_for_a_thread_that_has_reported_its_work,
);

conformance!(exit_is_clean_with_work_queued, a_forked_child_gets_errors);

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
// What this thread has allocated less what it has freed, and the most that that has been.
thread_local!(static BYTES: Cell<[isize; 2]> = const { Cell::new([0; 2]) });

fn count(bytes: isize) {
    let [live, peak] = BYTES.get();
    BYTES.set([live + bytes, peak.max(live + bytes)]);
}

/// Also gives the bytes that `work` leaves allocated on this thread, and the most that it had.
pub fn bytes_allocated_by<T>(work: impl FnOnce() -> T) -> (T, usize, usize) {
    BYTES.set([0; 2]);
    let result = work();
    let [live, peak] = BYTES.get().map(|bytes| bytes.max(0).cast_unsigned());
    (result, live, peak)
}

/// How many more bytes `work` frees on this thread than it allocates.
pub fn bytes_freed_by(work: impl FnOnce()) -> usize {
    BYTES.set([0; 2]);
    work();
    BYTES.get()[0].min(0).unsigned_abs()
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        count(layout.size().cast_signed());
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        count(layout.size().cast_signed());
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        count(size.cast_signed() - layout.size().cast_signed());
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A sequence that uses every kind of CPU code `layers` times.
fn layered(node: &CompNode, layers: usize) -> Result<(Sequence, [(&'static str, Tensor); 1])> {
    let graph = Graph::new(node);
    let mut x = graph.input("x", DType::F32, [1, 16, 32, 32])?;
    let (filters, ones) =
        (graph.constant(random(&[16, 16, 3, 3], 1))?, graph.constant(vector(&[1.0f32; 16]))?);
    let (picks, same) =
        (graph.constant(vector(&[0, 16]))?, Window::new().with_padding(Padding::SameUpper));
    let saxpy = Kernel::from_wgsl(include_str!("../data/kernels/saxpy.wgsl"))?;
    let saxpy = KernelCall::new(&saxpy, [Size::elements(1).div_ceil(256)]).output_like(1);
    let factor = graph.constant(Tensor::scalar(0.5f32))?;
    for _ in 0..layers {
        x = graph.kernel(&saxpy, [&factor, &x])?.remove(0);
        x = x
            .conv(&filters, None, &same, 1)?
            .batch_norm(&ones, &ones, &ones, &ones, 0.0)?
            .max_pool([2, 2], &same)?;
        x = x
            .matmul(&x.transpose([0, 1, 3, 2])?)?
            .softmax(1)?
            .sqrt()?
            .erf()?
            .sub(&x.mean([1, 3], true)?)?;
        x = Var::concat([&x.slice(3, 2, 32, 1)?, &x.gather(&picks, 3)?], 3)?
            .cast(DType::F16)?
            .cast(DType::F32)?;
    }
    Ok((graph.compile([("y", x)])?, [("x", random(&[1, 16, 32, 32], 2))]))
}

async fn a_cpu_replay_allocates_nothing_per_operator() -> Result<()> {
    for locator in ["cpu:default", "multithread:default:2"] {
        let node = CompNode::load(locator).await?;
        let allocations = |layers| {
            let (mut sequence, inputs) = layered(&node, layers)?;
            sequence.run_blocking(inputs.clone())?;
            let before = ALLOCATIONS.get();
            sequence.run_blocking(inputs).map(|_| ALLOCATIONS.get() - before)
        };
        assert_eq!(allocations(1)?, allocations(8)?);
    }
    Ok(())
}

async fn threads_are_started_only_as_named_and_end() -> Result<()> {
    if !cfg!(target_os = "linux") {
        leave_out("threads are counted on Linux");
        return Ok(());
    }
    if delegated().is_some() {
        return Ok(());
    }
    let count = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let before = count();
    for (locator, started) in
        [("cpu:default", 0), ("cpu0", 1), ("multithread2", 2), ("multithread:default:3", 2)]
    {
        let node = CompNode::load(locator).await?;
        assert_eq!(count(), before, "{locator} started a thread before it had work");
        let (mut sequence, inputs) = layered(&node, 1)?;
        sequence.run(inputs).await?;
        assert_eq!(count(), before + started, "{locator}");

        finalize().await?;
        let ended = (0..1000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            count() == before
        });
        assert!(ended, "the threads of {locator} outlive finalize");
    }
    Ok(())
}

async fn exit_is_clean_with_work_queued(node: CompNode) -> Result<()> {
    struct Farewell;
    impl Dependent for Farewell {
        fn on_finalize(&self) -> Result<()> {
            println!("finalized at exit");
            Ok(())
        }
    }
    static KEPT: OnceLock<(Buffer, Arc<Farewell>)> = OnceLock::new();
    thread_local!(static LOCAL: OnceCell<Buffer> = const { OnceCell::new() });

    if let Some(printed) = delegated() {
        assert!(
            printed.contains("finalized at exit") && printed.contains("the queue was drained"),
            "{printed}"
        );
        return Ok(());
    }
    add_dependent(&KEPT.get_or_init(|| (node.alloc(1 << 20).unwrap(), Arc::new(Farewell))).1);
    LOCAL.with(|local| local.set(node.alloc(1 << 20).unwrap())).unwrap();
    let (mut sequence, inputs) = layered(&node, 2)?;
    for _ in 0..5 {
        sequence.execute(inputs.clone())?;
    }
    node.add_callback(|| println!("the queue was drained"))?;
    std::process::exit(0);
}

/// Such a thread may still have to give a device back, which a driver that is torn down cannot take.
async fn exit_waits_for_a_thread_that_has_reported_its_work() -> Result<()> {
    struct Lingering(Barrier);
    impl Wake for Lingering {
        fn wake(self: Arc<Self>) {
            self.0.wait();
            std::thread::sleep(Duration::from_millis(500));
            println!("the thread is done");
        }
    }

    if let Some(printed) = delegated() {
        assert!(printed.contains("the thread is done"), "{printed}");
        return Ok(());
    }
    let (node, (release, released)) = (CompNode::load("cpu0").await?, mpsc::channel());
    node.add_callback(move || released.recv().unwrap())?;
    let lingering = Arc::new(Lingering(Barrier::new(2)));
    let (mut end, waker) = (pin!(finalize()), Waker::from(lingering.clone()));
    assert!(end.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    release.send(()).unwrap();
    lingering.0.wait();
    end.await?;
    std::process::exit(0);
}

#[cfg(unix)]
async fn a_forked_child_gets_errors(node: CompNode) -> Result<()> {
    if delegated().is_some() {
        return Ok(());
    }
    let (buffer, gate) = (node.alloc(4)?, Gate::before(&node).await?);
    let in_flight = buffer.read(..);
    let (mut sequence, inputs) = layered(&node, 0)?;
    let run = sequence.run(inputs.clone());
    // SAFETY: the child calls only the library under test, and is killed by the alarm if that hangs.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            let refused = [
                in_flight.wait_blocking().is_err(),
                run.wait_blocking().is_err(),
                sequence.run_blocking(inputs).is_err(),
                sequence.wait_blocking().is_err(),
                sequence.recover_blocking().is_err(),
                buffer.write(0, &[1]).is_err(),
                node.sync_blocking().is_err(),
                CompNode::load_blocking("cpu1").is_err(),
                sync_all_blocking().is_err(),
            ];
            drop((buffer, sequence));
            libc::_exit(i32::from(refused.contains(&false)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    gate.open();
    assert_eq!(*in_flight.await?, [0; 4]);
    Ok(())
}

#[cfg(not(unix))]
async fn a_forked_child_gets_errors(_: CompNode) -> Result<()> {
    leave_out("this system does not fork");
    Ok(())
}

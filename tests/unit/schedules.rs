//! Small programs, each run by shuttle under thousands of schedules of the real nodes' threads.
//!
//! Shuttle fails a schedule in which a thread is left waiting, even an idle worker at the end.
//! `scripts/check-schedules` runs them.

use std::sync::Arc;

use shuttle::future::block_on;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

use super::{CompNode, Dependent, EventFlags, Resolution, add_dependent, finalize, registry};
use crate::backend::{
    self, Batch, Command, CompNodeBackend, Executes, Memory, Properties, Recording, sealed,
};
use crate::base::error::{Error, Result};
use crate::base::locator::Locator;
use crate::platform::sync::atomic::Ordering::SeqCst;
use crate::platform::sync::atomic::{AtomicBool, AtomicUsize};
use crate::platform::sync::{Mutex, thread};
use crate::platform::{Patience, Worker};

/// For each of the schedulers.
const SCHEDULES: usize = 1000;

fn explore(program: impl Fn() -> Result<()> + Clone + Send + Sync + 'static) {
    // The registry is the process's, and shuttle's locks serve one exploration at a time.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock().expect("an earlier failure has left the registry in disorder");
    let program = move || program().and_then(|()| block_on(finalize())).unwrap();
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    Runner::new(RandomScheduler::new_from_seed(0, SCHEDULES), config.clone()).run(program.clone());
    // These let one thread run far ahead, and preempt it only a few times.
    for depth in [2, 4] {
        let scheduler = PctScheduler::new_from_seed(0, depth, SCHEDULES);
        Runner::new(scheduler, config.clone()).run(program.clone());
    }
}

/// Runs `work(0)` and `work(1)` side by side.
fn in_two_threads(work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let other = scope.spawn(|| work(1));
        work(0).and(other.join().unwrap())
    })
}

/// The CPU backend, claiming not to run Rust. Its stream pauses for a callback, as a GPU's does.
struct Accelerator(Arc<dyn CompNodeBackend>, Properties);

impl sealed::Sealed for Accelerator {}

impl CompNodeBackend for Accelerator {
    fn properties(&self) -> &Properties {
        &self.1
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.0.allocate(bytes)
    }

    fn memory_status(&self) -> Option<(u64, u64)> {
        None
    }

    fn record(&self, commands: Vec<Command>) -> Result<Recording> {
        self.0.record(commands)
    }

    fn rebind(&self, recording: &Recording, changes: Vec<(usize, Command)>) -> Result<Recording> {
        self.0.rebind(recording, changes)
    }

    fn submit(&self, batch: Batch) {
        self.0.submit(batch);
    }

    fn shut_down(&self) {
        self.0.shut_down();
    }
}

/// A node with a worker, one that works inline, and an [`Accelerator`].
const KINDS: [&str; 3] = ["cpu0", "cpu:default", "cpu7"];

fn load(name: &str) -> Result<CompNode> {
    let locator = Locator::parse(name)?;
    if name != KINDS[2] {
        return block_on(CompNode::load_locator(locator));
    }
    let cpu = block_on(backend::open(locator))?;
    let properties = Properties { executes: Executes::Kernels, ..cpu.properties().clone() };
    let key = Resolution { logical: locator, physical: locator };
    registry::register(key, Arc::new(Accelerator(cpu, properties)))
}

/// Queues a callback that sets the flag.
fn flag_on(node: &CompNode) -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let set = flag.clone();
    node.add_callback(move || set.store(true, SeqCst)).map(|()| flag)
}

#[test]
fn a_worker_runs_each_task_in_order_while_it_retires() {
    for patience in [Patience::None, Patience::Spins(2)] {
        explore(move || {
            let worker = Worker::new("worker".into(), patience);
            in_two_threads(|thread| {
                let (sender, done) = shuttle::sync::mpsc::channel();
                for number in 0..2 {
                    let sender = sender.clone();
                    worker.push(move || sender.send(number).unwrap());
                    if thread == number {
                        worker.retire();
                    }
                }
                assert_eq!([done.recv(), done.recv()], [Ok(0), Ok(1)]);
                Ok(())
            })
        });
    }
}

#[test]
fn a_pool_runs_each_index_once_and_before_the_next_task() {
    explore(|| {
        let node = load("multithread3")?;
        let seen = Arc::new(Mutex::new(Vec::new()));
        for task in 0..2 {
            let seen = seen.clone();
            node.parallel_for(4, move |index, _| seen.lock().push((task, index)))?;
        }
        node.for_each_thread(|_| ())?;
        block_on(node.sync())?;
        let mut seen = seen.lock();
        assert!(seen.is_sorted_by_key(|&(task, _)| task), "{seen:?}");
        seen.sort_unstable();
        assert_eq!(*seen, Vec::from_iter((0..8).map(|it| (it / 4, it % 4))));
        Ok(())
    });
}

#[test]
fn a_queue_keeps_each_threads_order() {
    for kind in KINDS {
        explore(move || {
            let node = load(kind)?;
            in_two_threads(|_| {
                let count = Arc::new(AtomicUsize::new(0));
                for number in 0..2 {
                    let count = count.clone();
                    node.add_callback(move || assert_eq!(count.fetch_add(1, SeqCst), number))?;
                }
                if node.properties().inline {
                    assert_eq!(count.load(SeqCst), 2, "an inline node returned before its work");
                }
                block_on(node.sync())?;
                assert_eq!(count.load(SeqCst), 2);
                Ok(())
            })
        });
    }
}

#[test]
fn an_event_that_two_threads_record_keeps_the_later_place() {
    explore(|| {
        let event = load("cpu0")?.create_event(EventFlags::empty())?;
        let other = thread::spawn({
            let event = event.clone();
            move || event.record()
        });
        let flag = flag_on(event.node())?;
        event.record()?;
        other.join().unwrap()?;
        block_on(event.host_wait())?;
        assert!(flag.load(SeqCst), "the event was reached too early");
        Ok(())
    });
}

#[test]
fn nodes_can_wait_for_each_others_events() {
    for first in 0..KINDS.len() {
        explore(move || {
            let nodes = [load(KINDS[first])?, load(KINDS[(first + 1) % KINDS.len()])?];
            in_two_threads(|thread| {
                let (from, to) = (&nodes[thread], &nodes[1 - thread]);
                let (flag, event) = (flag_on(from)?, from.create_event(EventFlags::empty())?);
                event.record()?;
                event.device_wait_by(to)?;
                to.add_callback(move || assert!(flag.load(SeqCst), "a node overtook an event"))?;
                block_on(to.sync())
            })
        });
    }
}

#[test]
fn a_buffer_is_ordered_between_streams_even_once_it_is_dropped() {
    for kind in KINDS {
        explore(move || {
            let (own, other) = (load("cpu1")?, load(kind)?);
            let (source, copy) = (own.alloc(2)?, other.alloc(4)?);
            source.fill(1, ..)?;
            copy.copy_from(0, &source, ..)?;
            source.fill(2, ..)?;
            copy.copy_from(2, &source, ..)?;
            drop(source);
            // This takes the same memory, as soon as the pool believes that it may.
            own.alloc(2)?.fill(3, ..)?;
            assert_eq!(*block_on(copy.read(..))?, [1, 1, 2, 2]);
            Ok(())
        });
    }
}

#[test]
fn work_is_refused_or_else_every_finalize_waits_for_it() {
    for kind in KINDS {
        explore(move || {
            let (node, ended) = (load(kind)?, Arc::new(AtomicBool::new(false)));
            let (is_late, has_ended) = (Arc::new(AtomicBool::new(false)), ended.clone());
            let late = is_late.clone();
            let user = thread::spawn(move || {
                node.add_callback(move || late.store(has_ended.load(SeqCst), SeqCst))?;
                block_on(node.sync())
            });
            in_two_threads(|_| block_on(finalize()).map(|()| ended.store(true, SeqCst)))?;
            assert!(matches!(user.join().unwrap(), Ok(()) | Err(Error::Finalized(_))));
            assert!(!is_late.load(SeqCst), "a callback ran after finalize");
            Ok(())
        });
    }
}

#[test]
fn no_finalize_closes_a_node_under_the_dependents_of_another() {
    struct User(CompNode, AtomicBool);
    impl Dependent for User {
        fn on_finalize(&self) -> Result<()> {
            self.0.add_callback(|| {}).map(|()| self.1.store(true, SeqCst))
        }
    }
    explore(|| {
        let user = Arc::new(User(load(KINDS[0])?, AtomicBool::new(false)));
        add_dependent(&user);
        in_two_threads(|_| block_on(finalize()))?;
        assert!(user.1.load(SeqCst), "its node was closed");
        Ok(())
    });
}

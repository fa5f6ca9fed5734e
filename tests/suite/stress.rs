//! Sixteen threads use everything at random, and finalize it under each other.
//!
//! A seed fixes what each thread draws, though not how the threads interleave. Every byte that is
//! read must be the model's, and the only error allowed is `Finalized`, after a finalize.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use fastrand::Rng;

use crate::harness::*;

tests!(on_the_cpu, on_the_cpu_wgpu_and_cuda);

const THREADS: usize = 16;
/// What each thread does for one seed.
const STEPS: usize = 150;
/// If no thread ends a step for so long, they hang.
const STALL: Duration = Duration::from_secs(90);

/// Few, so that memory and plans are reused. The last is divided among a node's threads.
const SIZES: [usize; 5] = [1, 7, 256, 4099, 20_000];
/// Each thread's part of a shared buffer. Neighbours share a word.
const LANE: usize = 13;

const CPUS: &[&str] =
    &["cpu:default", "cpu0", "cpux", "cpu0:1", "multithread3", "multithread:default:2"];

async fn on_the_cpu() -> Result<()> {
    if delegated().is_none() {
        seeds(4).for_each(|seed| stress(seed, CPUS));
    }
    Ok(())
}

async fn on_the_cpu_wgpu_and_cuda() -> Result<()> {
    let mut locators = vec!["cpu:default", "cpu0", "multithread3"];
    if gpu().await.is_some() {
        locators.extend(["wgpu0", "wgpu0:1"]);
    }
    if cuda_is_present().await {
        locators.extend(["gpu0", "gpu0:1"]);
        locators.extend((device_count(DeviceType::Cuda).await > 1).then_some("gpu1"));
    }
    if delegated().is_none() {
        for seed in seeds(1) {
            #[cfg(target_os = "linux")]
            if setting!("COMPNODE_SIM_LIBRARIES").is_some() {
                Simulator::of_all().unwrap().delay(Some(seed as u32));
            }
            stress(seed, &locators);
        }
    }
    Ok(())
}

/// So many, unless `COMPNODE_TEST_SEEDS` is a range such as `10..50`.
fn seeds(count: u64) -> Range<u64> {
    let Some(range) = setting!("COMPNODE_TEST_SEEDS") else { return 0..count };
    let (start, end) = range.split_once("..").expect("COMPNODE_TEST_SEEDS is a range");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Runs in a child process, since nothing else ends threads that hang.
fn stress(seed: u64, locators: &[&'static str]) {
    note(&format!("COMPNODE_TEST_SEEDS={seed}..{}", seed + 1));
    let world = Arc::new(World { locators: locators.into(), ..World::default() });
    let threads = Vec::from_iter((0..THREADS).map(|index| {
        let (world, random) = (world.clone(), Rng::with_seed(seed * THREADS as u64 + index as u64));
        thread::spawn(move || User::new(index, world, random).live())
    }));

    let mut progress = (0, Instant::now());
    while !threads.iter().all(|thread| thread.is_finished()) {
        thread::sleep(Duration::from_millis(10));
        let steps = world.steps.load(Relaxed);
        if steps > progress.0 {
            progress = (steps, Instant::now());
        } else if progress.1.elapsed() > STALL {
            let doing =
                world.doing.each_ref().map(|it| ACTIONS.get(it.load(Relaxed)).map(|it| it.0));
            note(&format!("seed {seed} hangs, in {doing:?}"));
            process::abort();
        }
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());

    let [bytes, refusals] = [&world.bytes_checked, &world.refusals].map(|it| it.load(Relaxed));
    let finalizes = world.finalizes_begun.load(SeqCst);
    note(&format!("{bytes} bytes checked, {finalizes} finalizes, {refusals} refusals"));
    assert!(bytes > 0, "seed {seed} checked nothing");
    assert_eq!(*world.fault.lock().unwrap(), None, "seed {seed}");
}

/// What the threads share. The counters of progress are relaxed, so as to hide no race from a
/// sanitizer.
#[derive(Default)]
struct World {
    locators: Vec<&'static str>,
    /// Buffers on their way from one thread to another.
    exchange: Mutex<Vec<Modelled>>,
    commons: Mutex<Option<Arc<Commons>>>,
    finalizes_begun: AtomicU64,
    finalizes_ended: AtomicU64,
    /// The latest to have begun, of those that have ended.
    last_finalize_ended: AtomicU64,
    /// What a callback has found wrong. Its panic could be lost with its node.
    fault: Mutex<Option<&'static str>>,
    doing: [AtomicUsize; THREADS],
    steps: AtomicUsize,
    bytes_checked: AtomicUsize,
    refusals: AtomicUsize,
}

impl World {
    fn expect(&self, holds: bool, fault: &'static str) {
        if !holds {
            *self.fault.lock().unwrap() = Some(fault);
        }
    }
}

/// How many calls of `finalize` had ended before some node was loaded. Only others can close it.
type Era = u64;

/// A buffer, and what it must hold.
struct Modelled {
    buffer: Buffer,
    bytes: Vec<u8>,
    era: Era,
}

/// What all threads use at the same time.
struct Commons {
    lanes: Buffer,
    event: Event,
    sequence: Sequence,
    era: Era,
}

/// Each action's name, its weight, and itself.
type Action = (&'static str, usize, fn(&mut User) -> Result<()>);

const ACTIONS: &[Action] = &[
    ("allocate", 30, |user| user.allocate().map(|buffer| user.buffers.push(buffer))),
    ("write", 40, User::write),
    ("fill", 20, User::fill),
    ("copy", 60, User::copy),
    ("read", 50, User::read),
    ("collect", 20, User::collect),
    ("drop", 30, User::drop_something),
    ("exchange", 30, User::exchange),
    ("share a buffer", 30, User::share_a_buffer),
    ("share an event", 20, User::share_an_event),
    ("order two nodes", 30, User::order_two_nodes),
    ("run", 40, User::run),
    ("sync", 10, |user| user.node()?.sync_blocking()),
    ("sync all", 2, |_| sync_all_blocking()),
    ("coalesce", 4, |user| user.node()?.coalesce_memory_blocking().map(drop)),
    ("finalize", 1, User::finalize),
];

/// Waits for a read or a run, and gives its bytes and the right ones.
type Promise = Box<dyn FnOnce() -> Result<[Vec<u8>; 2]>>;

/// One of the threads.
struct User {
    index: usize,
    world: Arc<World>,
    random: Rng,
    buffers: Vec<Modelled>,
    promises: Vec<Promise>,
    sequence: Option<Sequence>,
    /// That of the oldest thing it holds.
    era: Era,
}

impl User {
    fn new(index: usize, world: Arc<World>, random: Rng) -> Self {
        let (buffers, promises, sequence) = Default::default();
        Self {
            index,
            era: world.finalizes_ended.load(SeqCst),
            world,
            random,
            buffers,
            promises,
            sequence,
        }
    }

    fn live(mut self) {
        let urn = Vec::from_iter((0..ACTIONS.len()).flat_map(|it| vec![it; ACTIONS[it].1]));
        // Apart from the rest, whose draws depend on what the other threads have done.
        let mut choices = self.random.fork();
        for _ in 0..STEPS {
            let action = *choices.choice(&urn).unwrap();
            self.world.doing[self.index].store(action, Relaxed);
            let outcome = ACTIONS[action].2(&mut self);
            if self.is_refusal(ACTIONS[action].0, outcome) {
                self.start_afresh();
            }
            self.world.steps.fetch_add(1, Relaxed);
        }
        self.start_afresh();
        self.world.doing[self.index].store(usize::MAX, Relaxed);
    }

    /// Panics at any error but that of a node that may have been finalized.
    fn is_refusal(&self, action: &str, outcome: Result<()>) -> bool {
        match outcome {
            Ok(()) => false,
            Err(Error::Finalized(_)) if self.world.finalizes_begun.load(SeqCst) > self.era => {
                self.world.refusals.fetch_add(1, Relaxed);
                true
            }
            Err(error) => panic!("{action}: {error:?}"),
        }
    }

    /// Drops what it has, and only then sees that the work in flight is right.
    fn start_afresh(&mut self) {
        (self.buffers, self.sequence) = Default::default();
        while !self.promises.is_empty() {
            let outcome = self.collect();
            self.is_refusal("collect", outcome);
        }
        self.era = self.world.finalizes_ended.load(SeqCst);
    }

    fn node(&mut self) -> Result<CompNode> {
        CompNode::load_blocking(self.random.choice(&self.world.locators).unwrap())
    }

    fn allocate(&mut self) -> Result<Modelled> {
        let (len, era) =
            (self.random.choice(SIZES).unwrap(), self.world.finalizes_ended.load(SeqCst));
        Ok(Modelled { buffer: self.node()?.alloc(len)?, bytes: vec![0; len], era })
    }

    /// One of its buffers, which the caller puts back or drops.
    fn take(&mut self) -> Result<Modelled> {
        match self.buffers.len() {
            0 => self.allocate(),
            count => Ok(self.buffers.swap_remove(self.random.usize(..count))),
        }
    }

    /// All of `0..len` half of the time, since a whole write is ordered differently.
    fn range(&mut self, len: usize) -> Range<usize> {
        let start = self.random.usize(..=len);
        if self.random.bool() { 0..len } else { start..self.random.usize(start..=len) }
    }

    fn write(&mut self) -> Result<()> {
        let mut it = self.take()?;
        let range = self.range(it.bytes.len());
        let bytes = &mut it.bytes[range.clone()];
        self.random.fill(bytes);
        if self.random.u8(..4) == 0 {
            let mut host = it.buffer.node().alloc_host(bytes.len())?;
            host.copy_from_slice(bytes);
            // The memory is used again at once, which only a finished copy allows.
            it.buffer.write_from_blocking(range.start, host)?.fill(0xEE);
        } else {
            it.buffer.write(range.start, bytes)?;
        }
        self.buffers.push(it);
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        let mut it = self.take()?;
        let (range, byte) = (self.range(it.bytes.len()), self.random.u8(..));
        it.buffer.fill(byte, range.clone())?;
        it.bytes[range].fill(byte);
        self.buffers.push(it);
        Ok(())
    }

    fn copy(&mut self) -> Result<()> {
        let mut to = self.take()?;
        let other = if self.random.u8(..8) == 0 { None } else { Some(self.take()?) };
        let from = other.as_ref().unwrap_or(&to);
        let range = self.range(from.bytes.len().min(to.bytes.len()));
        let offset = self.random.usize(..=to.bytes.len() - range.len());
        to.buffer.copy_from(offset, &from.buffer, range.clone())?;
        let copied = from.bytes[range].to_vec();
        to.bytes[offset..][..copied.len()].copy_from_slice(&copied);
        // A source is often dropped in flight.
        self.buffers.extend(other.filter(|_| self.random.bool()).into_iter().chain([to]));
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        let it = self.take()?;
        let range = self.range(it.bytes.len());
        self.expect_in(&it.buffer, range.start, it.bytes[range].to_vec());
        self.buffers.push(it);
        Ok(())
    }

    fn expect_in(&mut self, buffer: &Buffer, offset: usize, expected: Vec<u8>) {
        let read = buffer.read(offset..offset + expected.len());
        self.promises.push(Box::new(|| Ok([read.wait_blocking()?.to_vec(), expected])));
    }

    fn collect(&mut self) -> Result<()> {
        while let Some(promise) = self.promises.pop() {
            let [actual, expected] = promise()?;
            let wrong = actual.iter().zip(&expected).position(|(a, b)| a != b);
            assert_eq!((actual.len(), wrong), (expected.len(), None), "a wrong byte");
            self.world.bytes_checked.fetch_add(actual.len(), Relaxed);
        }
        Ok(())
    }

    fn drop_something(&mut self) -> Result<()> {
        match self.random.u8(..6) {
            0 => drop(self.promises.pop()),
            1 => self.sequence = None,
            _ => drop(self.take()?),
        }
        Ok(())
    }

    fn exchange(&mut self) -> Result<()> {
        let (given, ended) = (self.take()?, self.world.finalizes_ended.load(SeqCst));
        let mut exchange = self.world.exchange.lock().unwrap();
        let taken = exchange.pop().filter(|it| it.era >= ended);
        exchange.push(given);
        self.era = taken.iter().fold(self.era, |era, it| era.min(it.era));
        self.buffers.extend(taken);
        Ok(())
    }

    fn commons(&mut self) -> Result<Arc<Commons>> {
        let era = self.world.finalizes_ended.load(SeqCst);
        let known = self.world.commons.lock().unwrap().clone();
        // Now and then they move to other nodes.
        let commons = match known.filter(|it| it.era >= era && self.random.u8(..32) > 0) {
            Some(commons) => commons,
            None => Arc::new(Commons {
                lanes: self.node()?.alloc(THREADS * LANE)?,
                event: self.node()?.create_event(EventFlags::TIMING)?,
                sequence: self.compile()?,
                era,
            }),
        };
        let _former = self.world.commons.lock().unwrap().replace(commons.clone());
        self.era = self.era.min(commons.era);
        Ok(commons)
    }

    fn share_a_buffer(&mut self) -> Result<()> {
        let (commons, start) = (self.commons()?, self.index * LANE);
        let (bytes, copy) = (pattern(LANE, self.random.u64(..)), self.node()?.alloc(LANE)?);
        commons.lanes.write(start, &bytes)?;
        copy.copy_from(0, &commons.lanes, start..start + LANE)?;
        self.expect_in(&copy, 0, bytes);
        Ok(())
    }

    /// Queues a callback that sets the flag.
    fn flag_on(&self, node: &CompNode) -> Result<Arc<AtomicBool>> {
        let (world, flag) = (self.world.clone(), Arc::new(AtomicBool::new(false)));
        let (set, begun) = (flag.clone(), world.finalizes_begun.load(SeqCst));
        node.add_callback(move || {
            let is_in_time = world.last_finalize_ended.load(SeqCst) <= begun;
            world.expect(is_in_time, "finalize did not wait for a callback");
            set.store(true, Relaxed);
        })?;
        Ok(flag)
    }

    fn share_an_event(&mut self) -> Result<()> {
        let event = self.commons()?.event.clone();
        let flag = self.flag_on(event.node())?;
        event.record()?;
        event.host_wait_blocking()?;
        assert!(flag.load(Relaxed), "an event was reached before the work ahead of it");
        Ok(())
    }

    fn order_two_nodes(&mut self) -> Result<()> {
        let (first, second, world) = (self.node()?, self.node()?, self.world.clone());
        let (flag, event) = (self.flag_on(&first)?, first.create_event(EventFlags::empty())?);
        event.record()?;
        event.device_wait_by(&second)?;
        second.add_callback(move || world.expect(flag.load(Relaxed), "a node overtook an event"))
    }

    /// Triples bytes, on two nodes.
    fn compile(&mut self) -> Result<Sequence> {
        let graph = Graph::new(&self.node()?);
        graph.set_option("async_exec_level", self.random.choice([0, 1, 6]).unwrap())?;
        let x = graph.input("x", DType::U8, ["n"])?;
        let doubled = graph.with_node(&self.node()?, || x.add(&x))?;
        graph.compile([("y", doubled.add(&x)?)])
    }

    fn run(&mut self) -> Result<()> {
        let mut sequence = match self.sequence.take() {
            Some(sequence) => sequence,
            None if self.random.bool() => self.compile()?,
            None => self.commons()?.sequence.instance()?,
        };
        let x = self.take()?;
        let bytes = Vec::from_iter(x.bytes.iter().map(|byte| byte.wrapping_mul(3)));
        let input: Input = match self.random.bool() {
            true => DeviceTensor::new(x.buffer.clone(), DType::U8, [bytes.len()])?.into(),
            false => vector(&x.bytes).into(),
        };
        if self.random.bool() {
            let run = sequence.run([("x", input)]);
            self.promises
                .push(Box::new(|| Ok([run.wait_blocking()?["y"].as_bytes().into(), bytes])));
        } else {
            let buffer = sequence.execute([("x", input)])?["y"].buffer().clone();
            self.expect_in(&buffer, 0, bytes.clone());
            self.buffers.push(Modelled { buffer, bytes, era: self.era });
        }
        self.buffers.push(x);
        self.sequence = Some(sequence);
        Ok(())
    }

    fn finalize(&mut self) -> Result<()> {
        let number = self.world.finalizes_begun.fetch_add(1, SeqCst) + 1;
        finalize_blocking().unwrap();
        self.world.last_finalize_ended.fetch_max(number, SeqCst);
        self.world.finalizes_ended.fetch_add(1, SeqCst);
        Ok(())
    }
}

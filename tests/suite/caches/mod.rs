//! Caches that are fed back on the device. Each result is compared with that of a run on the CPU
//! whose tensors are all on the host, and which therefore copies them.

mod decoder;
mod others;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use decoder::{BATCH, SPELLINGS, Spelling, cache_bytes, inputs, model, model_of, random_cache};

use crate::harness::*;
use crate::protobuf::{message, node};

conformance!(
    a_cache_that_is_fed_back_has_nowhere_to_be_copied,
    a_cache_of_halves_stays_in_place,
    a_cache_outgrows_its_capacity,
    earlier_caches_never_change,
    writing_to_a_cache_changes_no_other,
    a_padded_batch_leaves_its_past_alone,
);
tests!(
    a_cast_of_a_cache_of_halves_is_kept,
    conversations_take_turns_in_flight,
    a_cache_goes_to_any_sequence_and_any_kind_of_run,
    memory_is_flat_and_is_all_returned,
    checks_and_callbacks_see_the_cache,
);

const PRESENT: [&str; 2] = ["present.key", "present.value"];

struct Decoder {
    sequence: Sequence,
    reference: Sequence,
    seed: u64,
}

/// The keys and the values, with what they must hold.
#[derive(Clone)]
struct Cache {
    given: [Input; 2],
    expected: [Tensor; 2],
}

impl Cache {
    fn on_host(tokens: usize) -> Self {
        let expected = random_cache(tokens, 0);
        Self { given: expected.clone().map(Input::from), expected }
    }

    fn len(&self) -> usize {
        self.expected[0].shape()[2]
    }

    fn on_device(&self, index: usize) -> &DeviceTensor {
        let Input::Device(tensor) = &self.given[index] else { panic!("it is on the host") };
        tensor
    }

    async fn assert_intact(&self) -> Result<()> {
        for (index, expected) in self.expected.iter().enumerate() {
            assert!(self.on_device(index).to_host().await? == *expected, "at {}", self.len());
        }
        Ok(())
    }
}

impl Decoder {
    async fn new(node: &CompNode, spelling: Spelling) -> Result<Self> {
        Self::of(Sequence::from_onnx(node, &model(spelling))?, spelling).await
    }

    async fn of(sequence: Sequence, spelling: Spelling) -> Result<Self> {
        let reference = Sequence::from_onnx(&CompNode::load("cpu1:9").await?, &model(spelling))?;
        Ok(Self { sequence, reference, seed: 0 })
    }

    /// Queues `new` tokens that no other step has, and gives `y` and what it must be too.
    async fn queue(
        &mut self,
        past: &Cache,
        new: usize,
        mask: Option<[Input; 2]>,
    ) -> Result<(Cache, DeviceTensor, Tensor)> {
        self.seed += 1;
        let pasts = [past.given.clone(), past.expected.clone().map(Input::from)];
        let [mut given, mut on_host] = pasts.map(|it| inputs(it, past.len(), new, self.seed));
        if let Some(masks) = mask {
            [given[0].1, on_host[0].1] = masks;
        }
        let (outputs, expected) =
            (self.sequence.execute(given)?, self.reference.run(on_host).await?);
        let present = Cache {
            given: PRESENT.map(|name| (&outputs[name]).into()),
            expected: PRESENT.map(|name| expected[name].clone()),
        };
        Ok((present, outputs["y"].clone(), expected["y"].clone()))
    }

    async fn step(&mut self, past: &Cache, new: usize) -> Result<Cache> {
        let (present, y, expected) = self.queue(past, new, None).await?;
        assert_close(&y.to_host().await?, &floats(&expected), 1e-4, present.len());
        Ok(present)
    }

    /// Whether the latest run's arena was too small for the keys of `cache`.
    fn was_in_place(&self, cache: &Cache) -> bool {
        self.sequence.latest_plan().unwrap().arena_bytes < cache_bytes(cache.len())
    }
}

/// Counts the bytes of the device buffers that a node allocates from now on.
struct Allocations(Arc<AtomicUsize>);

impl Allocations {
    fn on(node: &CompNode) -> Self {
        let bytes = Arc::new(AtomicUsize::new(0));
        let counter = bytes.clone();
        node.set_memory_hook(move |event| {
            if (event.action, event.side) == (MemoryAction::Allocated, MemorySide::Device) {
                counter.fetch_add(event.bytes, Relaxed);
            }
        });
        Self(bytes)
    }

    fn take(&self) -> usize {
        self.0.swap(0, Relaxed)
    }
}

/// A copy would be in the arena or in a new buffer, and both are smaller than the keys alone.
async fn a_cache_that_is_fed_back_has_nowhere_to_be_copied(node: CompNode) -> Result<()> {
    for spelling in SPELLINGS {
        let mut decoder = Decoder::new(&node, spelling).await?;
        let shapes = inputs(Cache::on_host(9).given, 9, 1, 0).into_iter().map(|(name, input)| {
            let Input::Host(tensor) = input else { unreachable!() };
            (name, tensor)
        });
        let planned = decoder.sequence.plan(shapes)?.caches;
        if is_npu(&node) {
            assert!(planned.iter().all(|it| it.obstacle.is_some()), "{planned:?}");
            continue;
        }
        assert_eq!(
            Vec::from_iter(planned.iter().map(ToString::to_string)),
            ["past.key to present.key: in place", "past.value to present.value: in place"],
        );

        let mut cache = decoder.step(&Cache::on_host(0), 140).await?;
        let allocations = Allocations::on(&node);
        for _ in 0..5 {
            cache = decoder.step(&cache, 1).await?;
            assert!(decoder.was_in_place(&cache), "{spelling:?}");
            assert!(allocations.take() < cache_bytes(cache.len()), "{spelling:?}");
        }
        // Reading it does not end that.
        cache.assert_intact().await?;
        assert!(allocations.take() >= cache_bytes(cache.len()));
        cache = decoder.step(&cache, 1).await?;
        assert!(allocations.take() < cache_bytes(cache.len()), "{spelling:?}");
    }
    Ok(())
}

/// It is compared with the model in `f32`, on the same numbers.
async fn a_cache_of_halves_stays_in_place(node: CompNode) -> Result<()> {
    const FLOAT16: i64 = 10;
    let cast = |given: &Tensor, dtype| {
        let halves = Vec::from_iter(floats(given).into_iter().map(f16::from_f64));
        match dtype {
            DType::F16 => tensor(given.shape(), &halves),
            _ => tensor(given.shape(), &Vec::from_iter(halves.iter().map(|it| it.to_f32()))),
        }
    };
    let in_dtype = |inputs: Vec<(&'static str, Input)>, dtype| {
        inputs.into_iter().map(move |(name, input)| match input {
            Input::Host(tensor) if name != "mask" => (name, cast(&tensor, dtype).into()),
            other => (name, other),
        })
    };
    for spelling in SPELLINGS {
        let halves = Sequence::from_onnx(&node, &model_of(spelling, FLOAT16))?;
        let Decoder { mut sequence, mut reference, .. } = Decoder::of(halves, spelling).await?;
        let mut cache = Cache::on_host(300);
        for (seed, new) in (0..).zip([1, 1, 1, 20, 1]) {
            let pasts = [cache.given.clone(), cache.expected.clone().map(Input::from)];
            let [given, on_host] = pasts.map(|it| inputs(it, cache.len(), new, seed));
            let outputs = sequence.execute(in_dtype(given, DType::F16))?;
            let expected = reference.run(in_dtype(on_host, DType::F32)).await?;
            assert_close(&outputs["y"].to_host().await?, &floats(&expected["y"]), 1e-3, seed);
            cache = Cache {
                given: PRESENT.map(|name| (&outputs[name]).into()),
                expected: PRESENT.map(|name| cast(&expected[name], DType::F16)),
            };
            let arena = sequence.latest_plan().unwrap().arena_bytes;
            // The plain candidate for attention widens the whole cache.
            let widens =
                is_npu(&node) || setting!("COMPNODE_CANDIDATE").is_some_and(|it| it == "tiles");
            assert!(seed != 2 || widens || arena < cache_bytes(300) / 2, "{spelling:?}: {arena}");
        }
        cache.assert_intact().await?;
    }
    Ok(())
}

async fn a_cast_of_a_cache_of_halves_is_kept() -> Result<()> {
    const FLOAT16: i64 = 10;
    const BFLOAT16: i64 = 16;
    let cpu = CompNode::load("cpu0").await?;
    for spelling in SPELLINGS {
        // Protocol buffers merge a second graph into the first.
        let cast = node("Cast", &["present.key"], "cast").with_int("to", BFLOAT16);
        let more = message().bytes(1, cast).bytes(12, message().bytes(1, "cast"));
        let file = [model_of(spelling, FLOAT16), message().bytes(7, more).0].concat();
        let given = inputs(Cache::on_host(3).given, 3, 1, 0).into_iter().map(|it| match it {
            (name, Input::Host(given)) if name != "mask" => {
                let halves = Vec::from_iter(floats(&given).into_iter().map(f16::from_f64));
                (name, tensor(given.shape(), &halves).into())
            }
            other => other,
        });
        let outputs = Sequence::from_onnx(&cpu, &file)?.run(given).await?;
        assert_eq!(outputs["cast"].dtype(), DType::BF16);
        assert_close(&outputs["cast"], &floats(&outputs["present.key"]), 1e-2, spelling);
    }
    Ok(())
}

async fn a_cache_outgrows_its_capacity(node: CompNode) -> Result<()> {
    for spelling in SPELLINGS {
        let mut decoder = Decoder::new(&node, spelling).await?;
        let mut all = vec![decoder.step(&Cache::on_host(61), 1).await?];
        for new in [1, 1, 1, 1, 70, 1] {
            all.push(decoder.step(all.last().unwrap(), new).await?);
        }
        for cache in &all {
            cache.assert_intact().await?;
        }
    }
    Ok(())
}

async fn earlier_caches_never_change(node: CompNode) -> Result<()> {
    for spelling in SPELLINGS {
        let mut decoder = Decoder::new(&node, spelling).await?;
        let prompt = decoder.step(&Cache::on_host(0), 40).await?;
        let prefix = decoder.step(&prompt, 1).await?;
        let (first, second) = (decoder.step(&prefix, 1).await?, decoder.step(&prefix, 1).await?);
        assert!(first.expected != second.expected);
        let later = [decoder.step(&first, 1).await?, decoder.step(&second, 1).await?];
        let from_older = decoder.step(&prompt, 1).await?;
        for cache in [&prompt, &prefix, &first, &second, &later[0], &later[1], &from_older] {
            cache.assert_intact().await?;
        }

        // Once its continuations are dropped, a prefix is extended where it is again.
        drop((first, later));
        let allocations = Allocations::on(&node);
        let again = decoder.step(&prefix, 1).await?;
        assert!(is_npu(&node) || allocations.take() < cache_bytes(again.len()));
        for cache in [&prompt, &prefix, &again] {
            cache.assert_intact().await?;
        }
    }
    Ok(())
}

async fn writing_to_a_cache_changes_no_other(node: CompNode) -> Result<()> {
    let mut decoder = Decoder::new(&node, Spelling::Concat).await?;
    let prompt = decoder.step(&Cache::on_host(0), 5).await?;
    let mut written = decoder.step(&prompt, 1).await?;
    let longer = decoder.step(&written, 1).await?;

    let (buffer, mut bytes) =
        (written.on_device(0).buffer(), written.expected[0].as_bytes().to_vec());
    assert_eq!(*buffer.read(700..900).await?, bytes[700..900]);
    buffer.fill(0, 700..900)?;
    bytes[700..900].fill(0);
    written.expected[0] = Tensor::from_bytes(DType::F32, written.expected[0].shape(), &bytes)?;
    let continued = decoder.step(&written, 1).await?;
    for cache in [&prompt, &written, &longer, &continued] {
        cache.assert_intact().await?;
    }
    Ok(())
}

/// GroupQueryAttention writes a padded sequence's token within the past, and not after it.
async fn a_padded_batch_leaves_its_past_alone(node: CompNode) -> Result<()> {
    let mut decoder = Decoder::new(&node, Spelling::GroupQueryAttention).await?;
    let prompt = decoder.step(&Cache::on_host(0), 4).await?;
    let padded = tensor(&[BATCH, 5], &[1i64, 1, 1, 1, 1, 1, 1, 1, 0, 0]);
    for given in [Input::from(&padded), DeviceTensor::from_host(&node, &padded)?.into()] {
        let (present, y, expected) =
            decoder.queue(&prompt, 1, Some([given, (&padded).into()])).await?;
        assert_close(&y.to_host().await?, &floats(&expected), 1e-4, "y");
        present.assert_intact().await?;
        prompt.assert_intact().await?;
    }
    Ok(())
}

/// Each draft is dropped, and its place taken, while a run on another stream has yet to read it.
async fn conversations_take_turns_in_flight() -> Result<()> {
    let (node, other) = (CompNode::load("cpu0").await?, CompNode::load("cpu0:1").await?);
    let mut decoder = Decoder::new(&node, Spelling::Attention).await?;
    let mut elsewhere =
        Decoder::of(decoder.sequence.instance_on(&other)?, Spelling::Attention).await?;
    elsewhere.seed = 100;
    let empty = Cache::on_host(0);
    let mut caches = [decoder.step(&empty, 70).await?, decoder.step(&empty, 80).await?];
    #[cfg(not(target_family = "wasm"))]
    let gate = Gate::before(&other).await?;

    let mut results = Vec::new();
    for turn in 0..8 {
        let cache = &mut caches[turn % 2];
        let draft = decoder.queue(cache, 1, None).await?.0;
        let (_, y, expected) = elsewhere.queue(&draft, 1, None).await?;
        results.push((y, expected));
        drop(draft);
        let (present, y, expected) = decoder.queue(cache, 1, None).await?;
        assert!(decoder.was_in_place(&present));
        results.push((y, expected));
        *cache = present;
    }
    #[cfg(not(target_family = "wasm"))]
    gate.open();
    for (index, (y, expected)) in results.iter().enumerate() {
        assert_close(&y.to_host().await?, &floats(expected), 1e-4, index);
    }
    caches[0].assert_intact().await?;
    caches[1].assert_intact().await
}

async fn a_cache_goes_to_any_sequence_and_any_kind_of_run() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let mut decoder = Decoder::new(&node, Spelling::Concat).await?;
    let mut cache = decoder.step(&Cache::on_host(0), 5).await?;
    for other in other_nodes().await? {
        let there = Decoder::new(&other, Spelling::Attention).await?.step(&cache, 1).await?;
        cache = decoder.step(&there, 1).await?;
        cache = decoder.step(&cache, 1).await?;
    }

    let given = || inputs(cache.given.clone(), cache.len(), 1, 0);
    let expected = decoder.sequence.execute(given())?["present.key"].to_host().await?;
    let target = DeviceTensor::from_host(&node, &Tensor::zeros(DType::F32, expected.shape())?)?;
    decoder.sequence.execute_into(given(), [("present.key", &target)])?;
    assert_eq!(target.to_host().await?, expected);
    assert_eq!(decoder.sequence.run(given()).await?["present.key"], expected);
    cache.assert_intact().await
}

async fn memory_is_flat_and_is_all_returned() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let used = || node.memory_status().used;
    let before = used();
    let mut decoder = Decoder::new(&node, Spelling::Attention).await?;
    let (mut cache, mut levels) = (decoder.step(&Cache::on_host(130), 1).await?, Vec::new());
    for _ in 0..40 {
        cache = decoder.step(&cache, 1).await?;
        levels.push(used());
    }
    assert!(levels.iter().all(|&it| it == levels[0]), "{levels:?}");
    drop(cache);
    assert_eq!(levels[0] - used(), 2 * cache_bytes(256) as u64);
    drop(decoder);
    assert_eq!(used(), before);
    Ok(())
}

async fn checks_and_callbacks_see_the_cache() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let options = [
        ("var_sanity_check_first_run", 1),
        ("graph_opt_level", -2),
        ("graph_opt_level", 0),
        ("comp_node_seq_record_level", 0),
        ("force_dynamic_alloc", 1),
        ("enable_sublinear_memory_opt", 1),
    ];
    for ((name, value), spelling) in options.into_iter().flat_map(|it| SPELLINGS.map(|s| (it, s))) {
        let model = Model::from_onnx(&node, &model(spelling))?;
        model.graph().set_option(name, value)?;
        let mut decoder = Decoder::of(model.compile()?, spelling).await?;
        let (sender, seen) = std::sync::mpsc::channel();
        decoder.sequence.on_output("present.key", move |it| Ok(_ = sender.send(it.clone())))?;
        let mut cache = Cache::on_host(0);
        for new in [3, 1, 1] {
            cache = decoder.step(&cache, new).await?;
            assert_eq!(seen.try_recv().ok().as_ref(), Some(&cache.expected[0]), "{name}");
        }
    }
    Ok(())
}

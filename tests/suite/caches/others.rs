//! Caches that are passed on or only read, and appending outside a decoder.

use super::Allocations;
use crate::harness::*;

conformance!(
    a_merged_decoder_passes_on_its_cross_attention_cache,
    what_is_passed_on_does_not_follow_its_input,
    any_operator_reads_a_list_in_place,
    a_failed_step_spoils_only_its_own_cache,
    a_cache_stays_in_place_through_views_nodes_and_stages,
    a_list_is_appended_to_itself,
);
tests!(
    the_plan_says_what_is_copied_and_why,
    a_cache_that_the_model_casts_is_copied,
    a_loop_appends_in_place,
    the_cpu_reads_large_host_tensors_where_they_are,
);

const CROSS: [usize; 4] = [1, 2, 300, 32];

fn attend(queries: &Var, keys: &Var, values: &Var) -> Result<Var> {
    queries.matmul(&keys.transpose([0, 1, 3, 2])?)?.softmax(-1)?.matmul(values)
}

fn heads(graph: &Graph, name: &str, len: &str) -> Result<Var> {
    graph.input(name, DType::F32, dims![1, 2, len, 32])
}

async fn a_merged_decoder_passes_on_its_cross_attention_cache(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (q, past) = (heads(&graph, "q", "new")?, heads(&graph, "past", "frames")?);
    let (encoded, flag) = (heads(&graph, "encoded", "n")?, graph.input("flag", DType::Bool, [1])?);
    let arm = |cache: &Var| Ok(vec![attend(&q, cache, cache)?, cache.clone()]);
    let results = graph.branch(&flag, || arm(&past), || arm(&encoded.neg()?))?;
    let mut sequence = graph.compile(["y", "present"].into_iter().zip(results))?;

    let (q, encoded) = (random(&[1, 2, 1, 32], 1), random(&CROSS, 2));
    let mut step = |past: Input, flag| {
        let others = [("q", &q), ("encoded", &encoded), ("flag", &vector(&[flag]))];
        let inputs = others.into_iter().map(|(name, it)| (name, it.into()));
        let outputs = sequence.execute(inputs.chain([("past", past)]));
        outputs.map(|it| (it, sequence.latest_plan().unwrap().arena_bytes))
    };
    let (first, _) = step(random(&[1, 2, 0, 32], 0).into(), false)?;
    let (y, cache) = (first["y"].to_host().await?, first["present"].to_host().await?);
    let (allocations, mut latest) = (Allocations::on(&node), first.clone());
    for turn in 0..4 {
        // Callers feed back the latest output, or go on giving the first.
        let past = if turn % 2 == 0 { &first } else { &latest };
        let (outputs, arena_bytes) = step((&past["present"]).into(), true)?;
        assert_close(&outputs["y"].to_host().await?, &floats(&y), 1e-5, turn);
        assert_eq!(outputs["present"].to_host().await?, cache);
        let bytes = arena_bytes.max(allocations.take());
        assert!(is_npu(&node) || bytes < cache.as_bytes().len(), "{bytes} bytes in turn {turn}");
        latest = outputs;
    }
    Ok(())
}

async fn the_cpu_reads_large_host_tensors_where_they_are() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (q, past) = (heads(&graph, "q", "new")?, heads(&graph, "past", "length")?);
    let (cross, present) = (heads(&graph, "cross", "frames")?, Var::concat([&past, &q], 2)?);
    let y = attend(&attend(&q, &present, &present)?, &cross, &cross)?;
    let outputs = [("y", y), ("present", present)];
    let (mut sequence, mut copying) = (graph.compile(outputs.clone())?, graph.compile(outputs)?);

    let (q, past) = (random(&[1, 2, 1, 32], 1), random(&[1, 2, 3, 32], 2));
    let all = [3, 4].map(|seed| random(&[1, 2, 5000, 32], seed));
    for cross in [&all[0], &all[0], &all[1], &all[0]] {
        let others = [("q", &q), ("past", &past)].map(|(name, it)| (name, Input::from(it)));
        let with = |cross: Input| others.clone().into_iter().chain([("cross", cross)]);
        let on_device = DeviceTensor::from_host(graph.node(), cross)?;
        let expected = copying.run(with(on_device.into())).await?;
        assert_eq!(sequence.run(with(cross.into())).await?["y"], expected["y"]);
        let arena = |it: &Sequence| it.latest_plan().unwrap().arena_bytes;
        assert!(arena(&sequence) * 4 < arena(&copying));
    }
    Ok(())
}

async fn what_is_passed_on_does_not_follow_its_input(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I32, ["n"])?;
    let mut sequence = graph.compile([("same", x.clone()), ("sum", x.sum([0], false)?)])?;
    let mut all = vec![DeviceTensor::from_host(&node, &vector(&[1, 2, 3]))?];
    for _ in 0..3 {
        let outputs = sequence.execute([("x", all.last().unwrap())])?;
        assert_eq!(outputs["sum"].to_host().await?, Tensor::scalar(6));
        all.push(outputs["same"].clone());
    }
    for written in [0, 2, 1, 3] {
        assert_eq!(all[written].to_host().await?, vector(&[1, 2, 3]));
        all[written].buffer().write(4, &(written as i32).to_le_bytes())?;
    }
    for (index, tensor) in (0..).zip(&all) {
        assert_eq!(tensor.to_host().await?, vector(&[1, index, 3]));
    }
    Ok(())
}

/// Appends an element of a table to `past`, and sums the whole.
fn history(node: &CompNode) -> Result<Sequence> {
    let graph = Graph::new(node);
    let (past, id) = (graph.input("past", DType::I32, ["n"])?, graph.input("id", DType::I32, [1])?);
    let present = Var::concat([&past, &graph.constant(vector(&[10, 20]))?.gather(&id, 0)?], 0)?;
    graph.compile([("sum", present.sum([0], false)?), ("present", present)])
}

fn add(sequence: &mut Sequence, past: &DeviceTensor, id: i32) -> Result<Outputs<DeviceTensor>> {
    sequence.execute([("past", Input::from(past)), ("id", vector(&[id]).into())])
}

async fn any_operator_reads_a_list_in_place(node: CompNode) -> Result<()> {
    let (mut sequence, mut expected) = (history(&node)?, vec![1; 9000]);
    let mut past = DeviceTensor::from_host(&node, &vector(&expected))?;
    for id in [0, 1, 1, 0] {
        let outputs = add(&mut sequence, &past, id)?;
        expected.push(10 + 10 * id);
        assert_eq!(outputs["sum"].to_host().await?, Tensor::scalar(expected.iter().sum::<i32>()));
        assert!(is_npu(&node) || sequence.latest_plan().unwrap().arena_bytes < 9000);
        past = outputs["present"].clone();
    }
    assert_eq!(past.to_host().await?, vector(&expected));
    Ok(())
}

async fn a_failed_step_spoils_only_its_own_cache(node: CompNode) -> Result<()> {
    let mut sequence = history(&node)?;
    let first = DeviceTensor::from_host(&node, &vector(&[1, 2]))?;
    let past = add(&mut sequence, &first, 0)?["present"].clone();
    let failed = add(&mut sequence, &past, 7)?["present"].clone();
    assert_fails!(sequence.wait().await, Execution, "7");
    assert_fails!(failed.to_host().await, Execution, "7");
    assert_fails!(add(&mut sequence, &failed, 0)?["sum"].to_host().await, Execution, "7");
    assert_fails!(sequence.wait().await, Execution, "7");

    let present = add(&mut sequence, &past, 1)?["present"].clone();
    assert_eq!(present.to_host().await?, vector(&[1, 2, 10, 20]));
    assert_eq!(past.to_host().await?, vector(&[1, 2, 10]));
    Ok(())
}

async fn a_cache_stays_in_place_through_views_nodes_and_stages(node: CompNode) -> Result<()> {
    let (other, host) = (CompNode::load("cpu1:5").await?, CompNode::load("cpu1:9").await?);
    let compile = |node: &CompNode, has_stages: bool| {
        let graph = Graph::new(node);
        let (x, past) = (heads(&graph, "x", "new")?, heads(&graph, "past", "length")?);
        let present = Var::concat([&past, &x], 2)?;
        let (queries, cache) = (x.squeeze([0])?, present.squeeze([0])?);
        let y = queries.matmul(&cache.transpose([0, 2, 1])?)?.softmax(-1)?.matmul(&cache)?;
        let mut y = graph.with_node(&other, || y.neg())?.reshape([-1])?;
        if has_stages {
            y = y.compress(&y.less(9.0)?, 0)?;
        }
        graph.compile([("y", y), ("present", present)])
    };
    // A page cannot wait for a stage on its GPU.
    for has_stages in [false, cfg!(not(target_family = "wasm"))] {
        let (mut sequence, mut reference) = (compile(&node, has_stages)?, compile(&host, false)?);
        let mut expected_past = random(&CROSS, 0);
        let mut past = DeviceTensor::from_host(&node, &expected_past)?;
        let allocations = Allocations::on(&node);
        for step in 0..4 {
            let x = random(&[1, 2, 1, 32], step);
            let expected = reference.run([("x", &x), ("past", &expected_past)]).await?;
            let outputs = sequence.execute([("x", Input::from(x)), ("past", past.into())])?;
            assert_close(&outputs["y"].to_host().await?, &floats(&expected["y"]), 1e-4, step);
            let bytes = allocations.take().max(sequence.latest_plan().unwrap().arena_bytes);
            let is_free = bytes < expected_past.as_bytes().len();
            assert!(step == 0 || is_npu(&node) || is_free, "{bytes} bytes in step {step}");
            (past, expected_past) = (outputs["present"].clone(), expected["present"].clone());
        }
        assert_eq!(past.to_host().await?, expected_past);
    }
    Ok(())
}

async fn a_list_is_appended_to_itself(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (a, b) = (graph.input("a", DType::I32, ["m"])?, graph.input("b", DType::I32, ["n"])?);
    let mut sequence = graph.compile([("joined", Var::concat([&a, &b], 0)?), ("b", b)])?;
    let mut list = DeviceTensor::from_host(&node, &vector(&[1, 2]))?;
    for count in [1, 2, 4] {
        let outputs = sequence.execute([("a", &list), ("b", &list)])?;
        assert_eq!(outputs["b"].to_host().await?, vector(&[1, 2].repeat(count)));
        list = outputs["joined"].clone();
    }
    assert_eq!(list.to_host().await?, vector(&[1, 2].repeat(8)));
    Ok(())
}

async fn the_plan_says_what_is_copied_and_why() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    type Reader = fn(&Var, &Var, &Var) -> Result<Var>;
    let cases: [(Reader, &str); 4] = [
        (|x, _, present| attend(x, present, present), ": in place"),
        (|_, _, present| present.neg(), "reads it, and is not attention"),
        (|_, past, _| past.neg(), "the input has another use"),
        (|_, _, present| Ok(present.clone()), "the output is given twice"),
    ];
    for (reader, words) in cases {
        let graph = Graph::new(&node);
        let (x, past) = (heads(&graph, "x", "new")?, heads(&graph, "past", "length")?);
        let present = Var::concat([&past, &x], 2)?;
        let y = reader(&x, &past, &present)?;
        let mut sequence = graph.compile([("present", present), ("y", y)])?;
        let (x, past) = (random(&[1, 2, 1, 32], 1), random(&[1, 2, 5, 32], 2));
        let line = sequence.plan([("x", &x), ("past", &past)])?.caches[0].to_string();
        assert!(line.starts_with("past to present") && line.contains(words), "{line}");

        let expected = sequence.run([("x", &x), ("past", &past)]).await?;
        let past = DeviceTensor::from_host(&node, &past)?;
        for (name, output) in
            sequence.execute([("x", x.into()), ("past", Input::from(past))])?.iter()
        {
            assert_eq!(output.to_host().await?, expected[name], "{line}");
        }
    }
    Ok(())
}

/// Attention must get the new keys as they are, before they are rounded for the cache.
async fn a_cache_that_the_model_casts_is_copied() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let past = graph.input("past", DType::F16, dims![1, 2, "length", 32])?.cast(DType::F32)?;
    let x = heads(&graph, "x", "new")?;
    let present = Var::concat([&past, &x], 2)?;
    let y = attend(&x, &present, &present)?;
    let sequence = graph.compile([("y", y), ("present", present.cast(DType::F16)?)])?;
    let caches = sequence.plan([("x", [1, 2, 1, 32]), ("past", [1, 2, 5, 32])])?.caches;
    assert_eq!(caches[0].obstacle.as_deref(), Some("it is converted to another dtype"));
    Ok(())
}

async fn a_loop_appends_in_place() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let (x, count) = (graph.input("x", DType::I64, ["n"])?, graph.scalar(DType::I64, 50)?);
    let results = graph.repeat(Some(&count), None, &[x], |index, carried| {
        let carried = vec![Var::concat([&carried[0], &index.reshape([1])?], 0)?];
        Ok(Iteration { carried, ..Iteration::default() })
    })?;
    let mut sequence = graph.compile([("y", results[0].clone())])?;
    let (x, allocations) = (vec![7i64; 9000], Allocations::on(&node));
    let outputs = sequence.run([("x", vector(&x))]).await?;
    assert_eq!(outputs["y"], vector(&[x, (0..50).collect()].concat()));
    assert!(allocations.take() < 10 * outputs["y"].as_bytes().len());
    Ok(())
}

//! State: it advances once per run, in place, and can be read, set, reset and saved.

use crate::harness::*;
use crate::protobuf::{Message, message};

conformance!(
    state_advances_once_under_every_option,
    all_reads_see_the_old_values,
    slices_are_written_in_place,
    slices_of_every_width_leave_their_neighbours,
    state_is_read_and_set_in_order,
    each_sequence_has_its_own_state,
    a_failed_run_spoils_the_state,
    state_crosses_nodes,
    state_files_of_version_1_load,
);
tests!(
    misuses_of_state_are_refused,
    state_survives_saving,
    comparing_starts_from_the_initial_state
);

const NO_INPUTS: [(&str, Tensor); 0] = [];
const NO_OUTPUTS: [(&str, Var); 0] = [];

/// Counts its runs in `count`, and writes `x` to `log` at that count. Gives the count before.
fn logger(graph: &Graph) -> Result<[(&'static str, Var); 1]> {
    let count = graph.state("count", Tensor::scalar(0))?;
    let log = graph.state("log", vector(&[-1; 8]))?;
    log.assign_slice(0, &count, &graph.input("x", DType::I32, ["n"])?)?;
    count.assign(&count.add(&graph.constant(Tensor::scalar(1))?)?)?;
    Ok([("before", count)])
}

fn x(values: &[i32]) -> [(&'static str, Tensor); 1] {
    [("x", vector(values))]
}

async fn read(state: Result<DeviceTensor>) -> Result<Vec<i32>> {
    Ok(state?.to_host().await?.as_slice()?.to_vec())
}

async fn state_advances_once_under_every_option(node: CompNode) -> Result<()> {
    let settings = Options::names().flat_map(|name| (-3..=7).map(move |value| (name, value)));
    for ((name, value), is_checked) in settings.flat_map(|it| [(it, 0), (it, 1)]) {
        let (graph, what) = (Graph::new(&node), format!("{name} = {value}, {is_checked}"));
        graph.set_option("var_sanity_check_first_run", is_checked)?;
        // The first has no runs, and the second needs fixed shapes.
        let is_apart =
            ["eager_evaluation", "allocate_static_mem_after_graph_compile"].contains(&name);
        if is_apart || graph.options().get(name)? == value || graph.set_option(name, value).is_err()
        {
            continue;
        }
        let mut sequence = graph.compile(logger(&graph)?)?;
        if name != "fake_next_exec" {
            sequence.fake_next_exec();
        }
        sequence.run(x(&[9])).await?;
        sequence.prepare([[("x", [3])]])?;

        assert_eq!(sequence.run(x(&[10])).await?["before"], Tensor::scalar(0), "{what}");
        drop(sequence.run(x(&[11, 0])));
        sequence.clear_memory()?;
        sequence.execute(x(&[12]))?;
        if name == "force_dynamic_alloc" {
            assert_eq!(read(sequence.state("log")).await?[..4], [10, 11, 12, -1]);
            continue;
        }
        drop(sequence.trace(x(&[13])));
        let mut frozen = sequence.freeze_for([("x", [1])])?;
        drop(frozen.run(x(&[14])));
        assert_eq!(frozen.run(x(&[15])).await?["before"], Tensor::scalar(5), "{what}");
        assert_eq!(read(frozen.state("log")).await?, [10, 11, 12, 13, 14, 15, -1, -1], "{what}");
        assert_eq!(read(sequence.state("count")).await?, [4], "{what}");
        sequence.wait().await?;
    }
    Ok(())
}

async fn all_reads_see_the_old_values(node: CompNode) -> Result<()> {
    // Long enough for the CPU to compute in place.
    let filled = |value: i32| vector(&[value; 2000]);
    let options = ["allocate_static_mem_after_graph_compile", "force_dynamic_alloc", "log_level"];
    for option in options {
        let graph = Graph::new(&node);
        graph.set_option(option, 1)?;
        let names = ["a", "b", "c", "d", "e", "f", "g"];
        let declare = |index: usize| graph.state(names[index], filled(index as i32 + 1)).unwrap();
        let [a, b, c, d, e, f, g] = std::array::from_fn(declare);
        // A swap, a Fibonacci step, two that share a value, and a constant.
        let (sum, twice) = (c.add(&d)?, e.add(&e)?);
        let seven = graph.constant(filled(-7))?;
        for (state, next) in [(&a, &b), (&b, &a), (&c, &d), (&d, &sum), (&e, &twice), (&f, &twice)]
        {
            state.assign(next)?;
        }
        g.assign(&seven)?;
        let mut sequence = graph.compile([("a", a), ("g", g)])?;
        let mut values = [1, 2, 3, 4, 5, 6, 7];
        // Past the runs in which variants are timed.
        for _ in 0..9 {
            let ([a, b, c, d, e, _, g], outputs) = (values, sequence.run(NO_INPUTS).await?);
            assert!(outputs["a"] == filled(a) && outputs["g"] == filled(g), "{option}");
            values = [b, a, d, c + d, 2 * e, 2 * e, -7];
            for (name, value) in names.into_iter().zip(values) {
                assert!(sequence.state(name)?.to_host().await? == filled(value), "{name}");
            }
        }
    }
    Ok(())
}

async fn slices_are_written_in_place(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let cache = graph.state("cache", Tensor::zeros(DType::I32, [2, 10_000, 2])?)?;
    let (at, row) =
        (graph.input("at", DType::I64, [1])?, graph.input("row", DType::I32, [2, 1, 2])?);
    let ends =
        cache.assign_slice(-2, &at, &row)?.gather(&graph.constant(vector(&[0i64, -1]))?, 1)?;
    let mut sequence = graph.compile([("ends", ends)])?;
    let plan = sequence.plan([("at", [1])])?;
    assert_eq!(plan.memory[0].state_bytes, 160_000);
    if !is_npu(&node) {
        assert!(
            plan.commands
                .iter()
                .all(|it| !matches!(it.kind, CommandKind::Copy | CommandKind::Transfer)),
            "{plan:?}"
        );
        assert!(plan.memory[0].arena_bytes < 10_000);
    }
    let write = |at: i64, row| [("at", vector(&[at])), ("row", tensor(&[2, 1, 2], row))];
    sequence.run(write(0, &[1, 2, 3, 4])).await?;
    let log = Log::start();
    let outputs = sequence.run(write(9999, &[5, 6, 7, 8])).await?;
    assert_eq!(outputs["ends"], tensor(&[2, 2, 2], &[1, 2, 5, 6, 3, 4, 7, 8]));
    assert!(!log.take().contains("memory on"), "it planned again");

    // A reader of the old value gets the old value.
    let mut sequence = graph.compile([("old", cache)])?;
    let outputs = sequence.run(write(0, &[1, 2, 3, 4])).await?;
    assert!(outputs["old"].as_bytes().iter().all(|&byte| byte == 0));
    assert_eq!(read(sequence.state("cache")).await?[..3], [1, 2, 0]);
    Ok(())
}

async fn slices_of_every_width_leave_their_neighbours(node: CompNode) -> Result<()> {
    for (dtype, inner) in [(DType::U8, 1), (DType::U8, 6), (DType::I16, 3), (DType::I64, 1)] {
        let row = inner * dtype.size();
        let (mut bytes, new) = (pattern(3 * 7 * row, 1), pattern(3 * 3 * row, 2));
        let data = Tensor::from_bytes(dtype, [3, 7, inner], &bytes)?;
        let values = Tensor::from_bytes(dtype, [3, 3, inner], &new)?;
        let inputs = [&data, &Tensor::scalar(3), &values];
        let result = compute(&node, &inputs, |v| v[0].replace_slice(1, &v[1], &v[2])).await?;
        for (to, from) in bytes.chunks_mut(7 * row).zip(new.chunks(3 * row)) {
            to[3 * row..6 * row].copy_from_slice(from);
        }
        assert_eq!(result.as_bytes(), bytes, "{dtype}");
    }
    for start in [Tensor::scalar(-1), Tensor::scalar(2), Tensor::scalar(1i64 << 32)] {
        let inputs = [&vector(&[1, 2, 3]), &start, &vector(&[4, 5])];
        let result = compute(&node, &inputs, |v| v[0].replace_slice(0, &v[1], &v[2])).await;
        assert_fails!(result, Execution, "a slice of 2 at", "an axis of 3");
    }
    Ok(())
}

async fn state_is_read_and_set_in_order(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    logger(&graph)?;
    let mut sequence = graph.compile(NO_OUTPUTS)?;
    assert!(sequence.state_names().eq(["count", "log"]));
    let elsewhere = DeviceTensor::from_host(&CompNode::load("cpu1").await?, &vector(&[7; 8]))?;
    let gate = Gate::before(&node).await?;
    sequence.execute(x(&[1]))?;
    let first = sequence.state("log");
    sequence.set_state("count", Tensor::scalar(6))?;
    sequence.set_state("log", &elsewhere)?;
    sequence.execute(x(&[2, 3]))?;
    let second = sequence.state("log");
    sequence.reset_state()?;
    sequence.execute(x(&[4]))?;
    gate.open();
    assert_eq!(read(sequence.state("log")).await?[..2], [4, -1]);
    assert_eq!(read(second).await?[5..], [7, 2, 3]);
    assert_eq!(read(first).await?[..2], [1, -1]);
    assert_eq!(read(Ok(elsewhere)).await?, [7; 8]);

    assert_fails!(sequence.state("cont"), Invalid, "\"cont\"", "count, log");
    assert_fails!(sequence.set_state("log", vector(&[1])), Invalid, "i32[8]", "i32[1]");
    sequence.wait().await
}

async fn each_sequence_has_its_own_state(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.set_option("graph_opt_level", -2)?;
    let mut first = graph.compile(logger(&graph)?)?;
    first.run(x(&[1])).await?;
    let mut second = first.instance()?;
    let runs = [second.run(x(&[2, 3])), first.run(x(&[4, 5]))];
    for (run, before) in runs.into_iter().zip([0, 1]) {
        assert_eq!(run.await?["before"], Tensor::scalar(before));
    }
    assert_eq!(read(first.state("log")).await?[..3], [1, 4, 5]);
    assert_eq!(read(second.state("log")).await?[..3], [2, 3, -1]);
    Ok(())
}

async fn a_failed_run_spoils_the_state(node: CompNode) -> Result<()> {
    for is_dynamic in [0, 1] {
        let graph = Graph::new(&node);
        graph.set_option("force_dynamic_alloc", is_dynamic)?;
        graph.state("setting", Tensor::scalar(5))?;
        let mut sequence = graph.compile(logger(&graph)?)?;
        sequence.run(x(&[1])).await?;
        // What is refused has changed nothing.
        assert_fails!(sequence.run(x(&[0; 9])).await, Invalid, "no slice");
        assert_eq!(read(sequence.state("count")).await?, [1]);

        let (bad, behind) = (sequence.run(x(&[0; 8])), sequence.run(x(&[2])));
        assert_fails!(bad.await, Execution, "a slice of 8 at 1");
        assert_fails!(behind.await, Execution, "a slice of 8 at 1");
        assert_fails!(sequence.state("log"), Execution, "\"log\" must be set or reset");
        assert_eq!(read(sequence.state("setting")).await?, [5]);
        sequence.set_state("count", Tensor::scalar(2))?;
        assert_fails!(
            sequence.run(x(&[2])).await,
            Execution,
            "\"log\" must be set",
            "a slice of 8"
        );
        sequence.reset_state()?;
        assert_eq!(sequence.run(x(&[3])).await?["before"], Tensor::scalar(0));
    }
    Ok(())
}

async fn state_crosses_nodes(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        for is_dynamic in [0, 1] {
            let graph = Graph::new(&node);
            graph.set_option("force_dynamic_alloc", is_dynamic)?;
            let mut sequence = graph.compile(graph.with_node(&other, || logger(&graph))?)?;
            (1..4).for_each(|value| drop(sequence.run(x(&[value]))));
            assert_eq!(sequence.run(x(&[4])).await?["before"], Tensor::scalar(3), "{other}");
            assert_eq!(read(sequence.state("log")).await?[..5], [1, 2, 3, 4, -1], "{other}");
        }
    }
    Ok(())
}

async fn misuses_of_state_are_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (state, x) = (graph.state("s", vector(&[1i64, 2]))?, graph.input("x", DType::I64, ["n"])?);
    assert_fails!(graph.compile(NO_OUTPUTS), Invalid, "at least one output");
    assert_fails!(graph.state("x", vector(&[1])), Invalid, "already", "\"x\"");
    assert_fails!(x.assign(&state), Invalid, "only a state");
    assert_fails!(state.assign(&x.cast(DType::F32)?), Invalid, "i64[2]", "f32");
    assert_fails!(state.assign(&graph.constant(vector(&[1i64]))?), Invalid, "i64[2]", "[1]");
    let foreign = Graph::new(graph.node()).constant(vector(&[1i64, 2]))?;
    assert_fails!(state.assign(&foreign), Invalid, "another graph");

    state.assign(&x)?;
    let mut sequence = graph.compile(NO_OUTPUTS)?;
    assert_fails!(sequence.run([("x", vector(&[7i64]))]).await, Invalid, "\"s\"", "[1]");
    sequence.run([("x", vector(&[7i64, 8]))]).await?;
    assert_eq!(sequence.state("s")?.to_host().await?, vector(&[7i64, 8]));
    graph.set_option("eager_evaluation", 1)?;
    assert_fails!(graph.state("t", vector(&[1])), Invalid, "eager");
    Ok(())
}

async fn check_saved_logger(node: &CompNode, model: &[u8]) -> Result<()> {
    let mut sequence = Sequence::from_onnx(node, model)?;
    assert!(sequence.state_names().eq(["count", "log"]) && sequence.output_names().eq(["before"]));
    assert!(sequence.inputs().map(|it| &it.name).eq(["x"]));
    sequence.run(x(&[5])).await?;
    assert_eq!(sequence.run(x(&[6, 7])).await?["before"], Tensor::scalar(1));
    assert_eq!(read(sequence.state("log")).await?[..4], [5, 6, 7, -1]);
    Ok(())
}

async fn state_survives_saving() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let saved = graph.to_onnx(logger(&graph)?)?;
    keep_for_peer("state.onnx", &saved);
    check_saved_logger(&node, &saved).await?;
    check_saved_logger(&node, &Model::from_onnx(&node, &saved)?.to_onnx()?).await?;

    for (key, output) in [("compnode.state:x", "before"), ("compnode.state:log", "absent")] {
        let damaged = Message(saved.clone()).bytes(14, message().bytes(1, key).bytes(2, output));
        assert_fails!(Model::from_onnx(&node, &damaged.0), Invalid, key);
    }
    Ok(())
}

/// The file is never to be written again.
async fn state_files_of_version_1_load(node: CompNode) -> Result<()> {
    check_saved_logger(&node, include_bytes!("../data/version-1/state.onnx")).await
}

async fn comparing_starts_from_the_initial_state() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let comparer = graph.comparer(logger(&graph)?)?;
    let comparison = comparer.run(&CompNode::load("cpu1").await?, x(&[1; 8])).await?;
    assert!(comparison.difference.is_none() && comparison.agreed >= 2);
    Ok(())
}

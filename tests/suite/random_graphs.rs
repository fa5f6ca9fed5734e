//! Seeded random graphs, under random placements and options, against one unoptimised CPU node.

use fastrand::Rng;

use crate::harness::*;

tests!(random_graphs_give_the_plain_result_wherever_and_however_they_run, the_checker_sees_overlap);

const COLUMNS: usize = 6;

/// Each is drawn from these values.
const OPTIONS: [(&str, &[i64]); 10] = [
    ("seq_opt.enable_mem_plan_opt", &[0, 1, 1]),
    ("seq_opt.enable_mem_reuse_alloc", &[0, 1, 1]),
    ("seq_opt.enable_seq_comp_node_opt", &[0, 1]),
    ("graph_opt.jit", &[0, 1, 2]),
    ("graph_opt_level", &[-3, -2, -1, 0, 1, 2, 2, 3]),
    ("comp_node_seq_record_level", &[0, 1, 1, 2]),
    ("force_dynamic_alloc", &[0, 0, 0, 1]),
    ("async_exec_level", &[0, 1, 2, 4, 6]),
    ("var_sanity_check_first_run", &[0, 0, 1]),
    ("no_profiling_on_shape_change", &[0, 1]),
];

fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}

/// Builds the graph of `seed`, whose values are all `f32[rows, COLUMNS]` of modest size. `annotate`
/// wraps the adding of each operator.
fn build(
    graph: &Graph,
    seed: u64,
    rows: Dim,
    mut annotate: impl FnMut(&mut dyn FnMut() -> Result<Var>) -> Result<Var>,
) -> Result<Sequence> {
    let mut draw = Rng::with_seed(seed);
    let input = |name| graph.input(name, DType::F32, [rows.clone(), COLUMNS.into()]);
    let mut values = vec![input("a")?, input("b")?];
    let scalar = |value: f32| graph.constant(Tensor::scalar(value));
    for _ in 0..draw.usize(5..30) {
        // Mostly the latest, for long chains.
        let recent = values.len().saturating_sub(*pick(&mut draw, &[1, 2, 100]));
        let (x, y) = (pick(&mut draw, &values[recent..]), pick(&mut draw, &values));
        let (kind, seed) = (draw.u8(..15), draw.u64(..3));
        let constant = |shape: &[usize]| graph.constant(random(shape, seed));
        let value = annotate(&mut || match kind {
            0 => x.add(y)?.mul(&scalar(0.5)?),
            1 => x.sub(y)?.div(&scalar(2.0)?),
            2 => x.mul(&y.erf()?),
            3 => x.relu(),
            4 => x.mul(x)?.add(&scalar(1.0)?)?.sqrt()?.sub(&scalar(1.0)?),
            5 => x.matmul(&constant(&[COLUMNS, COLUMNS])?)?.erf(),
            6 => x.softmax(-1),
            7 => y.sub(&x.mul(x)?.mean([1], true)?.erf()?),
            8 => x.add(&y.mean([0], true)?)?.erf(),
            9 => x.flatten(0)?.relu()?.reshape_to(&y.shape()?),
            10 => Var::concat([&x.slice(1, 2, 9, 1)?, &y.slice(1, 0, 2, 1)?], 1),
            11 => x.transpose([1, 0])?.erf()?.transpose([1, 0]),
            12 => x.add(&constant(&[COLUMNS])?.relu()?.mul(&constant(&[1])?)?),
            13 => x.mul(&scalar(1.0)?)?.sub(&scalar(0.0)?),
            _ => x.relu()?.mul(&x.relu()?)?.erf(),
        })?;
        values.push(value);
    }
    let some = [0, 1].map(|_| pick(&mut draw, &values).clone());
    graph.compile(["0", "1", "2"].into_iter().zip(some.into_iter().chain(values.pop())))
}

/// Two values that are in the same bytes at the same time, if there are any.
fn overlap(blocks: &[[usize; 4]]) -> Option<[[usize; 4]; 2]> {
    let pairs = blocks.iter().enumerate().flat_map(|(i, a)| blocks[..i].iter().map(|b| [*a, *b]));
    pairs.into_iter().find(|[[start, end, first, last], [start2, end2, first2, last2]]| {
        start.max(start2) < end.min(end2) && first.max(first2) <= last.min(last2)
    })
}

fn check_layout(plan: &PlanReport) {
    for memory in &plan.memory {
        let span = |it: &ArenaBlock| [it.offset, it.offset + it.bytes, it.first, it.last];
        let blocks: Vec<_> = memory.blocks.iter().map(span).collect();
        assert_eq!(overlap(&blocks), None, "on {}", memory.node);
        assert!(blocks.iter().all(|[_, end, ..]| *end <= memory.arena_bytes));
    }
    assert!(plan.memory.iter().any(|memory| !memory.blocks.is_empty()));
}

async fn the_checker_sees_overlap() -> Result<()> {
    assert!(overlap(&[[0, 8, 0, 3], [8, 16, 0, 9], [4, 8, 4, 5]]).is_none());
    assert!(overlap(&[[0, 8, 0, 3], [8, 16, 0, 9], [4, 8, 3, 5]]).is_some());
    assert!(overlap(&[[0, 8, 0, 3], [8, 16, 0, 9], [4, 9, 4, 5]]).is_some());
    Ok(())
}

async fn random_graphs_give_the_plain_result_wherever_and_however_they_run() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    let mut all = other_nodes().await?;
    for node in all.clone().iter().filter(|node| !node.locator().device_type().is_cpu()) {
        all.push(node.change_stream(0).await?);
    }
    all.push(cpu.clone());
    let on_host: Vec<_> = all.iter().filter(|it| it.shares_memory_with(&cpu)).cloned().collect();

    // Devices compile a kernel for each new fusion, which takes far longer than all else.
    let (with_devices, without) = if cfg!(target_family = "wasm") { (6, 40) } else { (24, 400) };
    for seed in 0..with_devices + without {
        let mut draw = Rng::with_seed(!seed);
        let nodes = if seed < with_devices { &all } else { &on_host };
        let nodes = Vec::from_iter((0..draw.usize(1..5)).map(|_| pick(&mut draw, nodes).clone()));
        let (plain, graph) = (Graph::new(&cpu), Graph::new(&nodes[0]));
        for name in
            ["graph_opt_level", "seq_opt.enable_mem_plan_opt", "seq_opt.enable_mem_reuse_alloc"]
        {
            plain.set_option(name, 0)?;
        }
        for (name, values) in OPTIONS {
            graph.set_option(name, *pick(&mut draw, values))?;
        }
        let is_frozen = graph.options().comp_node_seq_record_level == 2;
        if is_frozen {
            graph.set_option("force_dynamic_alloc", 0)?;
            graph.set_option("var_sanity_check_first_run", 0)?;
            graph.set_option("graph_opt_level", graph.options().graph_opt_level.abs().into())?;
        }
        let what = (seed, &nodes, graph.options());

        let mut reference = build(&plain, seed, "rows".into(), |add| add())?;
        let (rows, mut node) = (if is_frozen { 3.into() } else { "rows".into() }, &nodes[0]);
        let mut sequence = build(&graph, seed, rows, |add| {
            if draw.u8(..3) == 0 {
                node = pick(&mut draw, &nodes);
            }
            graph.with_node(node, || graph.with_priority(draw.i32(-1..2), add))
        })?;

        let sizes = if is_frozen { [3; 4] } else { [3, 200, 3, 1] };
        let inputs = |run: usize| {
            [("a", 0), ("b", 9)]
                .map(|(name, it)| (name, random(&[sizes[run], COLUMNS], it + run as u64)))
        };
        for rows in sizes {
            check_layout(&sequence.plan([("a", [rows, COLUMNS]), ("b", [rows, COLUMNS])])?);
        }
        // All are queued before any is awaited, so that runs meet.
        let mut frozen = is_frozen.then(|| sequence.freeze()).transpose()?;
        let runs = [0, 1, 2, 3].map(|run| match &mut frozen {
            Some(frozen) => frozen.run(inputs(run)),
            None => sequence.run(inputs(run)),
        });
        drop((sequence, frozen));
        for (run, outputs) in runs.into_iter().enumerate() {
            let outputs = outputs.await.unwrap_or_else(|error| panic!("{what:?}: {error}"));
            for (name, expected) in reference.run(inputs(run)).await?.iter() {
                let expected = floats(expected);
                // The inputs reach 1, and a result may be what is left of their difference.
                let largest = expected.iter().fold(1e-30, |most: f64, it| most.max(it.abs()));
                assert_close(
                    &outputs[name],
                    &expected,
                    1e-5 / largest.min(1.0),
                    (&what, run, name),
                );
            }
        }
    }
    Ok(())
}

//! What every engine must do, as one rank sees it.

use compnode::dist::{Group, Reduction, Reduction::*};

use super::LONG;
use crate::harness::*;

conformance!(a_process_alone_is_a_group);
tests!(wrong_collectives_are_refused);

pub fn check_all(group: &Group, node: &CompNode) -> Result<()> {
    for settings in [
        ("var_sanity_check_first_run", 0),
        ("force_dynamic_alloc", 1),
        ("var_sanity_check_first_run", 1),
    ] {
        each_pattern(group, node, settings)?;
    }
    each_dtype_and_reduction(group, node)?;
    the_order_is_that_of_building(group, node)?;
    eagerly(group, node)
}

fn floats_of(len: usize, element: impl Fn(usize) -> usize) -> Vec<f32> {
    (0..len).map(|index| element(index) as f32).collect()
}

fn each_pattern(group: &Group, node: &CompNode, (option, value): (&str, i64)) -> Result<()> {
    let (size, rank, graph) = (group.size(), group.rank(), Graph::new(node));
    graph.set_option(option, value)?;
    let x = graph.input("x", DType::F32, dims!["n", 3])?;
    // Work on the node comes before each, and after.
    let doubled = x.add(&x)?;
    let mut outputs = vec![
        ("sum", group.all_reduce(&doubled, Sum)?.neg()?),
        ("share", group.reduce_scatter(&doubled, Sum)?),
        ("all", group.all_gather(&doubled)?),
        ("last", group.broadcast(&doubled, size - 1)?),
    ];
    // Each rank hands its number to the next.
    if rank > 0 {
        outputs.push(("received", group.receive(&graph, DType::I16, [1], rank - 1)?));
    }
    if rank + 1 < size {
        let sent = group.send(&graph.constant(vector(&[rank as i16]))?, rank + 1)?;
        graph.add_dependency(&outputs[0].1, &sent)?;
    }
    let mut sequence = graph.compile(outputs)?;

    for (run, rows) in [1, 1, 1, 0, 5000, 1].into_iter().enumerate() {
        let (shape, len) = ([rows * size, 3], rows * size * 3);
        let own = |rank: usize, index: usize| 100 * rank + index + run + 1;
        let sum = |index: usize| (0..size).map(|rank| 2 * own(rank, index)).sum::<usize>();
        let outputs =
            sequence.run_blocking([("x", tensor(&shape, &floats_of(len, |at| own(rank, at))))])?;

        let negated = Vec::from_iter(floats_of(len, sum).iter().map(|it| -it));
        assert_eq!(outputs["sum"], tensor(&shape, &negated));
        assert_eq!(
            outputs["share"],
            tensor(&[rows, 3], &floats_of(rows * 3, |at| sum(rank * rows * 3 + at)))
        );
        let all = floats_of(len * size, |at| 2 * own(at / len, at % len));
        assert_eq!(outputs["all"], tensor(&[rows * size * size, 3], &all));
        assert_eq!(outputs["last"], tensor(&shape, &floats_of(len, |at| 2 * own(size - 1, at))));
        assert!(rank == 0 || outputs["received"] == vector(&[rank as i16 - 1]));
    }
    Ok(())
}

/// Against the same arithmetic by ordinary operators, which wraps.
fn each_dtype_and_reduction(group: &Group, node: &CompNode) -> Result<()> {
    use DType::*;
    type Combine = fn(&Var, &Var) -> Result<Var>;
    let reductions: [(Reduction, Combine); 4] =
        [(Sum, Var::add), (Product, Var::mul), (Min, Var::minimum), (Max, Var::maximum)];
    for dtype in [F32, F16, BF16, I64, I32, U32, I16, I8, U8] {
        let graph = Graph::new(node);
        let of_rank = |rank: usize| {
            let scale = if dtype.is_float() { 1 } else { 37 };
            let values = (0..67).map(|index| ((index + 3 * rank) % 7) as i32 * scale - 3);
            graph.constant(vector(&Vec::from_iter(values)))?.cast(dtype)
        };
        let mut outputs = Vec::new();
        for (reduction, combine) in reductions {
            let expected =
                (1..group.size()).try_fold(of_rank(0)?, |all, it| combine(&all, &of_rank(it)?))?;
            outputs.push((
                format!("{reduction:?}"),
                group.all_reduce(&of_rank(group.rank())?, reduction)?,
            ));
            outputs.push((format!("expected {reduction:?}"), expected));
        }
        let outputs = graph.compile(outputs)?.run_blocking([] as [(&str, Tensor); 0])?;
        for name in reductions.map(|(reduction, _)| format!("{reduction:?}")) {
            assert_eq!(outputs[&*name], outputs[&*format!("expected {name}")], "{name} of {dtype}");
        }
    }
    Ok(())
}

/// The calls are all alike, so only their results can show a wrong pairing.
fn the_order_is_that_of_building(group: &Group, node: &CompNode) -> Result<()> {
    let (graph, elsewhere) = (Graph::new(node), CompNode::load_blocking("cpu3")?);
    let mut parts = Vec::new();
    for index in 0..6 {
        let x = graph.constant(vector(&[index as f32]))?;
        let priority = if group.rank() == 0 { -index } else { index };
        let part = graph.with_priority(priority, || group.all_reduce(&x, Sum))?;
        if index as usize % 3 == group.rank() {
            part.place_on(&elsewhere)?;
        }
        parts.push(part);
        // No output needs this, and so no other rank has to match it.
        if group.rank() == 0 {
            group.all_gather(&x)?;
        }
    }
    let mut sequence = graph.compile([("y", Var::concat(&parts, 0)?)])?;
    let outputs = sequence.run_blocking([] as [(&str, Tensor); 0])?;
    assert_eq!(outputs["y"], vector(&floats_of(6, |index| index * group.size())));
    Ok(())
}

fn eagerly(group: &Group, node: &CompNode) -> Result<()> {
    let graph = Graph::new(node);
    graph.set_option("eager_evaluation", 1)?;
    let ranks = group.all_gather(&graph.constant(vector(&[group.rank() as f32]))?)?;
    assert_eq!(ranks.value()?.to_host_blocking()?, vector(&floats_of(group.size(), |rank| rank)));
    Ok(())
}

/// Checks the results of eleven all-reduces of 400 kB each, and gives how many calls they take.
pub fn packed_calls(
    group: &Group,
    node: &CompNode,
    [max_size, ignore_first]: [i64; 2],
) -> Result<usize> {
    const LEN: usize = 100_000;
    let (graph, size) = (Graph::new(node), group.size());
    graph.set_option("allreduce_pack_max_size", max_size)?;
    graph.set_option("allreduce_pack_ignore_first", ignore_first)?;
    let mut x = graph.input("x", DType::F32, ["n"])?;
    let mut results = Vec::new();
    for _ in 0..9 {
        x = x.add(&x)?;
        results.push(group.all_reduce(&x, Sum)?.neg()?);
    }
    // One needs an earlier result, and the next is of another kind.
    results.push(group.all_reduce(&results[8], Sum)?);
    results.push(group.all_reduce(&x, Max)?);
    let mut sequence = graph.compile((0..).map(|index: i32| index.to_string()).zip(results))?;

    let x = vector(&floats_of(LEN, |index| index % 100));
    let outputs = sequence.run_blocking([("x", &x)])?;
    let size = size as f32;
    let factors =
        (1..10).map(|power| -size * (1 << power) as f32).chain([-512.0 * size * size, 512.0]);
    for (index, factor) in factors.enumerate() {
        let expected = Vec::from_iter(x.as_slice::<f32>()?.iter().map(|it| it * factor));
        assert!(outputs[&*index.to_string()].as_slice::<f32>()? == expected, "result {index}");
    }
    let plan = sequence.plan([("x", &x)])?;
    Ok(plan.commands.iter().filter(|it| it.label.contains("AllReduce")).count())
}

/// The two options, and the calls that [`packed_calls`] then makes.
pub const PACKINGS: [([i64; 2], usize); 4] =
    [([0, 0], 11), ([64, 0], 3), ([64, 2], 5), ([1, 0], 7)];

async fn a_process_alone_is_a_group(node: CompNode) -> Result<()> {
    let group = Group::mpi(LONG).await?;
    assert_eq!((group.size(), group.rank()), (1, 0));
    each_pattern(&group, &node, ("var_sanity_check_first_run", 0))
}

async fn wrong_collectives_are_refused() -> Result<()> {
    let (group, node) = (Group::mpi(LONG).await?, CompNode::load("cpu0").await?);
    let graph = Graph::new(&node);
    let (flag, x) = (graph.input("flag", DType::Bool, [1])?, graph.constant(Tensor::scalar(1))?);
    assert_fails!(group.all_reduce(&flag, Max), Invalid, "AllReduce", "bool");
    assert_fails!(group.all_gather(&x), Invalid, "AllGather", "a scalar");
    assert_fails!(group.broadcast(&x, 1), Invalid, "no rank 1 among 1");
    assert_fails!(group.send(&x, 0), Invalid, "rank 0 is this one");
    assert_fails!(group.receive(&graph, DType::F32, [1], 7), Invalid, "no rank 7 among 1");

    graph.set_option("graph_opt_level", -2)?;
    assert_fails!(graph.compile([("y", group.all_reduce(&x, Sum)?)]), Unsupported, "must run once");
    Ok(())
}

/// Sums the elements at `i` of a short table, and so fails on a rank whose index is beyond it.
pub fn summing_lookups(group: &Group, node: &CompNode) -> Result<Sequence> {
    let graph = Graph::new(node);
    let found = graph.constant(vector(&[1, 2]))?.gather(&graph.input("i", DType::I64, [1])?, 0)?;
    graph.compile([("y", group.all_reduce(&found, Reduction::Sum)?)])
}

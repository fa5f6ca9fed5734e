//! Traces and comparisons.

use std::time::Duration;

use crate::harness::*;

conformance!(a_trace_is_a_real_run, a_trace_has_one_axis, rounding_is_no_difference);
tests!(a_fault_is_blamed_on_its_operator, every_dtype_is_compared_in_its_own_way);

async fn a_trace_is_a_real_run(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (table, rows) =
        (graph.input("x", DType::F32, [64, 64])?, graph.input("i", DType::I32, [1])?);
    let y = table.matmul(&table)?.gather(&rows, 0)?;
    let mut sequence = graph.compile([("y", y)])?;
    let inputs = |row: i32| [("x", random(&[64, 64], 1)), ("i", vector(&[row]))];

    let trace = sequence.trace(inputs(3)).await?;
    assert_close(&trace.outputs["y"], &floats(&sequence.run(inputs(3)).await?["y"]), 1e-5, "y");
    let (spans, plan) = (trace.spans(), sequence.plan([("i", [1])])?);
    let traced = spans.iter().map(|span| (span.command.kind, &span.command.label));
    assert!(traced.eq(plan.commands.iter().map(|it| (it.kind, &it.label))));
    assert!(spans.windows(2).all(|it| it[0].start + it[0].duration <= it[1].start), "{spans:?}");
    assert_eq!(spans[0].start, Duration::ZERO);
    // A browser's clock may not tick in so short a time.
    assert!(cfg!(target_family = "wasm") || spans.iter().any(|it| it.duration > Duration::ZERO));

    assert!(sequence.trace(inputs(64)).await.unwrap_err().to_string().contains("Gather"));
    assert_eq!(sequence.run_id(), 3);
    Ok(())
}

async fn a_trace_has_one_axis(node: CompNode) -> Result<()> {
    for other in other_nodes().await?.into_iter().filter(|it| !is_npu(it)) {
        let graph = Graph::new(&node);
        let x = graph.input("x", DType::F32, [32, 32])?;
        let there = x.matmul(&x)?;
        let away = graph.with_node(&other, || there.matmul(&there))?;
        let mut sequence = graph.compile([("y", away.matmul(&away)?)])?;
        let spans = sequence.trace([("x", random(&[32, 32], 1))]).await?.spans();

        // Each command needs the one before it. Drivers round their times.
        let in_order = |it: &[TraceSpan]| {
            it[0].start + it[0].duration <= it[1].start + Duration::from_micros(2)
        };
        assert!(spans.windows(2).all(in_order), "{spans:#?}");
        assert!(spans.iter().any(|span| span.command.node == other));
        let has_transfers = spans.iter().any(|span| span.command.kind == CommandKind::Transfer);
        // The host does an NPU's products.
        let first = sequence.steps().next().unwrap().node;
        assert_eq!(has_transfers, !first.shares_memory_with(&other));
    }
    Ok(())
}

/// Sums that cancel to nothing but their rounding, which then grows in a long chain.
async fn rounding_is_no_difference(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, [8, 999])?;
    let noise = x.sub(&x.mean([1], true)?)?.mean([1], true)?;
    let gain = graph.constant(Tensor::scalar(10f32))?;
    let grown = (0..9).try_fold(noise, |it, _| it.mul(&gain))?;
    let comparer = graph.comparer([("y", grown.erf()?.cast(DType::F16)?)])?;
    let reference = CompNode::load("cpu1").await?;
    let found = comparer.run(&reference, [("x", random(&[8, 999], 1))]).await?;
    assert!(found.difference.is_none() && found.agreed >= 14, "{found:?}");
    assert_fails!(comparer.with_tolerance(f64::NAN), Invalid, "tolerance");
    Ok(())
}

/// Compares a copy, amid other operators, whose CPU variant writes `faulty` in place of `right`.
async fn compare_copy<T: Element>(
    gpu: &CompNode,
    right: &[T],
    faulty: &[T],
    tolerance: Option<f64>,
) -> Result<Comparison> {
    let source = "
        @group(0) @binding(0) var<storage> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> y: array<u32>;
        @compute @workgroup_size(1) fn main() {
            for (var i = 0u; i < arrayLength(&y); i++) { y[i] = x[i]; }
        }";
    let (right, faulty) = (tensor(&[right.len() / 2, 2], right), vector(faulty));
    let kernel = Kernel::builder(source).cpu(move |launch| {
        launch.write::<u8>("y")?.copy_from_slice(faulty.as_bytes());
        Ok(())
    });
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let x = graph.input("x", right.dtype(), [right.len() / 2, 2])?;
    let call = KernelCall::new(&kernel.build()?, [1]).output_like(0);
    let y = graph.kernel(&call, [&x.transpose([1, 0])?.transpose([1, 0])?])?.remove(0);
    let comparer = graph.comparer([("y", y.transpose([1, 0])?)])?;
    tolerance
        .into_iter()
        .try_fold(comparer, Comparer::with_tolerance)?
        .run(gpu, [("x", right)])
        .await
}

async fn a_fault_is_blamed_on_its_operator() -> Result<()> {
    let Some(gpu) = gpu().await else { return Ok(()) };
    // A mask's huge values hide nothing.
    let (right, faulty) = ([f32::MIN, 1.0, 2.0, 3.0], [f32::MIN, 1.001, 2.01, 3.00001]);
    let found = compare_copy(&gpu, &right, &faulty, None).await?;
    let Difference { operator, count, index, value, reference_value, .. } =
        found.difference.unwrap();
    assert_eq!((found.agreed, &*operator, count, index), (2, "Kernel", 2, vec![1, 0]));
    assert_eq!((value as f32, reference_value), (2.01, 2.0));

    assert!(compare_copy(&gpu, &right, &faulty, Some(0.01)).await?.difference.is_none());
    assert_eq!(compare_copy(&gpu, &right, &faulty, Some(0.0)).await?.difference.unwrap().count, 3);
    Ok(())
}

async fn every_dtype_is_compared_in_its_own_way() -> Result<()> {
    let Some(gpu) = gpu().await else { return Ok(()) };
    let count = |found: Comparison| found.difference.map_or(0, |it| it.count);
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let right = [nan, inf, 0.0, 1.0];
    assert_eq!(count(compare_copy(&gpu, &right, &[-nan, inf, -0.0, 1.0], None).await?), 0);
    assert_eq!(count(compare_copy(&gpu, &right, &[0.0, -inf, nan, inf], Some(0.9)).await?), 4);

    let [right, near, far] = [1.0, 1.002, 1.02].map(|it| [f16::from_f32(it), f16::ONE]);
    assert_eq!(count(compare_copy(&gpu, &right, &near, None).await?), 0);
    assert_eq!(count(compare_copy(&gpu, &right, &far, None).await?), 1);

    let large = 1i64 << 60;
    assert_eq!(count(compare_copy(&gpu, &[large, 1], &[large + 1, 1], Some(0.9)).await?), 1);
    Ok(())
}

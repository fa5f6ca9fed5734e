//! Dynamic parameters.

use std::ffi::c_void;
use std::sync::atomic::AtomicI32;

use plugin::DynamicParam;

use super::*;

tests!(
    a_parameter_goes_to_the_operator_of_exactly_its_name,
    a_parameter_that_does_not_fit_is_refused,
    sequences_take_turns_each_with_its_own_parameter,
);

conformance!(a_run_has_the_parameter_that_it_was_queued_with);

/// From `x`, the report of each of a chain of operators, under its name.
fn reports(probe: &Probe, graph: &Graph, dim: Dim, names: &[&str]) -> Result<Vec<(String, Var)>> {
    let (mut x, mut reports) = (graph.input("x", DType::I32, [dim])?, Vec::new());
    for name in names {
        let outputs = probe.apply(name, &[x])?;
        x = outputs[0].clone();
        reports.push((name.to_string(), outputs[1].clone()));
    }
    Ok(reports)
}

fn x(len: usize) -> [(&'static str, Tensor); 1] {
    [("x", vector(&vec![0; len]))]
}

fn address(cell: &'static AtomicI32) -> *mut c_void {
    cell.as_ptr().cast()
}

async fn a_run_has_the_parameter_that_it_was_queued_with(node: CompNode) -> Result<()> {
    static READ: AtomicI32 = AtomicI32::new(42);
    static WRITTEN: AtomicI32 = AtomicI32::new(0);
    let Some(probe) = Probe::new() else { return Ok(()) };
    let graph = Graph::new(&node);
    let mut sequence = graph.compile(reports(&probe, &graph, 2.into(), &["long"])?)?;
    // SAFETY: the probe takes each pointer for one to an `i32`.
    let with_tensors = unsafe {
        let param = DynamicParam::new().with_input(DType::I32, &[2], address(&READ));
        param.with_output(DType::I32, &[2], address(&WRITTEN)).with_output(
            DType::I32,
            &[4],
            address(&READ),
        )
    };
    let gate = Gate::before(&node).await?;
    let mut runs = vec![sequence.run(x(2))];
    for param in [
        DynamicParam::new().with_device_id(7),
        with_tensors,
        DynamicParam::new().with_extra_info([1, 2]),
    ] {
        sequence.set_dynamic_param(param)?;
        runs.push(sequence.run(x(2)));
    }
    runs.push(sequence.run(x(2)));
    drop((graph, sequence));
    gate.open();
    let expected = [[1, 0, 0, 0], [2, 7, 0, 0], [3, 0, 0, 42], [4, 0, 3, 0], [5, 0, 3, 0]];
    for (run, expected) in runs.into_iter().zip(expected) {
        assert_eq!(run.await?["long"].as_slice::<i32>()?, expected);
    }
    assert_eq!(WRITTEN.swap(0, SeqCst), 3);
    probe.finish().await
}

async fn a_parameter_goes_to_the_operator_of_exactly_its_name() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let names = ["long:face", "long", "long:face2", "short", "v23"];
    let outputs = reports(&probe, &graph, 1.into(), &names)?;
    let (mut sequence, mut other) = (graph.compile(outputs.clone())?, graph.compile(outputs)?);
    let named = |name| DynamicParam::new().with_name(name);
    for param in [DynamicParam::new().with_device_id(1), named("long:face2").with_device_id(2)] {
        sequence.set_dynamic_param(param)?;
    }
    for (sequence, expected) in [(&mut sequence, [1, 0, 2, 0, 0]), (&mut other, [0; 5])] {
        let outputs = sequence.run(x(1)).await?;
        assert_eq!(names.map(|name| outputs[name].as_slice::<i32>().unwrap()[1]), expected);
    }

    let result = sequence.set_dynamic_param(named("long:fac"));
    assert_fails!(result, Invalid, "no plug-in \"long:fac\"", "\"long:face\"");
    for name in ["short", "v23"] {
        let result = sequence.set_dynamic_param(named(name));
        assert_fails!(result, Invalid, name, "takes no dynamic parameter");
    }
    assert_fails!(sequence.freeze(), Invalid, "\"long:face\"", "has a dynamic parameter");
    drop((graph, sequence, other));
    probe.finish().await
}

async fn a_parameter_that_does_not_fit_is_refused() -> Result<()> {
    static CELL: AtomicI32 = AtomicI32::new(5);
    let Some(probe) = Probe::new() else { return Ok(()) };
    let (node, new, cell) = (CompNode::load("cpu0").await?, DynamicParam::new, address(&CELL));
    let compile = |dim: Dim, level| {
        let graph = Graph::new(&node);
        graph.set_option("comp_node_seq_record_level", level)?;
        graph.compile(reports(&probe, &graph, dim, &["long:x"])?)
    };
    // SAFETY: the probe takes the pointer for one to an `i32`, and is never given the null one.
    let (fitting, misfits) = unsafe {
        let fitting = new().with_input(DType::I32, &[2], cell);
        let misfits = [
            (
                fitting.clone().with_input(DType::I32, &[2], cell),
                "has 2 inputs, and must have 1 or none",
            ),
            (new().with_output(DType::I32, &[2], cell), "has 1 outputs, and must have 2 or none"),
            (new().with_input(DType::I32, &[2], std::ptr::null_mut()), "a null device_ptr"),
            (new().with_input(DType::F32, &[2], cell), "is f32[2], and must be i32[2]"),
            (new().with_input(DType::I32, &[2, 1], cell), "is i32[2, 1], and must be i32[2]"),
            (
                new().with_output(DType::I32, &[2], cell).with_output(DType::I32, &[3], cell),
                "output 1 of",
            ),
        ];
        (fitting, misfits)
    };
    let mut fixed = compile(2.into(), 1)?;
    fixed.set_dynamic_param(fitting.clone())?;
    for (param, words) in misfits {
        assert_fails!(fixed.set_dynamic_param(param), Invalid, "the plug-in \"long:x\"", words);
    }
    assert_eq!(fixed.run(x(2)).await?["long:x"], vector(&[1, 0, 0, 5]));

    // A replay is checked too.
    let mut open = compile("n".into(), 1)?;
    open.set_dynamic_param(fitting.clone())?;
    for _ in 0..2 {
        assert_fails!(open.run(x(3)).await, Invalid, "the plug-in \"long:x\"", "must be i32[3]");
    }
    assert_eq!(open.run(x(2)).await?["long:x"], vector(&[1, 0, 0, 5]));

    assert_fails!(compile(2.into(), 2)?.set_dynamic_param(fitting), Invalid, "record level 2");
    let graph = Graph::new(&node);
    let mut plain = graph.compile([("y", graph.input("x", DType::I32, [1])?)])?;
    assert_fails!(plain.set_dynamic_param(new()), Invalid, "has no plug-in");
    drop((fixed, open));
    probe.finish().await
}

async fn sequences_take_turns_each_with_its_own_parameter() -> Result<()> {
    const RUNS: usize = 200;
    let Some(probe) = Probe::new() else { return Ok(()) };
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let outputs = reports(&probe, &graph, "n".into(), &["long"])?;
    let mut sequences = Vec::new();
    for id in 1..=3 {
        outputs[0].1.place_on(&CompNode::load(&format!("cpu0:{id}")).await?)?;
        let sequence = sequences.push_mut(graph.compile(outputs.clone())?);
        sequence.set_dynamic_param(DynamicParam::new().with_device_id(id))?;
    }
    let mut runs = Vec::new();
    // New shapes have it infer while it is executing elsewhere.
    for len in 0..RUNS {
        runs.extend((1..).zip(&mut sequences).map(|(id, it)| (id, it.run(x(len % 20)))));
    }
    let mut calls = Vec::new();
    for (id, run) in runs {
        let report = run.await?["long"].as_slice::<i32>()?.to_vec();
        assert_eq!(report[1], id);
        calls.push(report[0] as usize);
    }
    calls.sort();
    assert!(calls.into_iter().eq(1..=3 * RUNS));
    drop((graph, outputs, sequences));
    probe.finish().await
}

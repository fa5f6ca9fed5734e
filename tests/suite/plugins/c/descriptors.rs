//! The three layouts of descriptor, sound and faulty.

use super::*;

tests!(
    the_cpu_lends_its_own_memory,
    each_call_has_the_shapes_of_its_run,
    equal_operators_of_one_name_merge,
    a_faulty_descriptor_is_refused_and_released,
    what_the_interface_cannot_hold_is_refused,
    a_descriptor_is_released_after_its_last_user,
);

conformance!(each_layout_runs_within_a_graph_at_each_record_level);

const DTYPES: [DType; 5] = [DType::F32, DType::I32, DType::U8, DType::F16, DType::I16];

fn tensor_of(dtype: DType, shape: [usize; 2], values: impl Iterator<Item = u8>) -> Tensor {
    let values = Vec::from_iter(values);
    match dtype {
        DType::F32 => tensor(&shape, &Vec::from_iter(values.into_iter().map(f32::from))),
        DType::I32 => tensor(&shape, &Vec::from_iter(values.into_iter().map(i32::from))),
        DType::F16 => tensor(&shape, &Vec::from_iter(values.into_iter().map(f16::from))),
        DType::I16 => tensor(&shape, &Vec::from_iter(values.into_iter().map(i16::from))),
        _ => tensor(&shape, &values),
    }
}

async fn each_layout_runs_within_a_graph_at_each_record_level(node: CompNode) -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let cases: [(_, &[_]); 4] =
        [("v23", &[DType::F32; 9]), ("v23", &[DType::I32]), ("short", &DTYPES), ("long", &DTYPES)];
    for ((layout, dtypes), level) in cases.into_iter().flat_map(|it| [0, 1, 2].map(|l| (it, l))) {
        let graph = Graph::new(&node);
        graph.set_option("comp_node_seq_record_level", level)?;
        let double = |x: &Var| x.add(x);
        let input = |(index, &dtype)| double(&graph.input(&format!("{index}"), dtype, [2, 3])?);
        let inputs: Vec<_> = dtypes.iter().enumerate().map(input).collect::<Result<_>>()?;
        let outputs = probe.apply(&format!("{layout}:extra"), &inputs)?;
        let outputs: Vec<_> = outputs.iter().map(double).collect::<Result<_>>()?;
        let mut sequence = graph.compile((0..).map(|index| format!("o{index}")).zip(outputs))?;
        let mut frozen = (level == 2).then(|| sequence.freeze()).transpose()?;

        let values = |run: u8, index: usize| (0..6).map(move |it| it + 7 * run + index as u8);
        let runs = [1, 2, 3].map(|run| {
            let given = dtypes.iter().enumerate();
            let given =
                given.map(|(at, &it)| (at.to_string(), tensor_of(it, [2, 3], values(run, at))));
            (run, if let Some(it) = &mut frozen { it.run(given) } else { sequence.run(given) })
        });
        for (run, outputs) in runs {
            let outputs = Vec::from_iter(outputs.await?.iter().map(|(_, it)| it.clone()));
            let reversed = |(at, &it)| tensor_of(it, [3, 2], values(run, at).rev().map(|x| 4 * x));
            let mut expected = Vec::from_iter(dtypes.iter().enumerate().map(reversed));
            let dtype = if layout == "v23" { dtypes[0] } else { DType::I32 };
            expected.push(tensor_of(dtype, [1, 4], [2 * run, 0, 0, 0].into_iter()).reshape([4])?);
            assert_eq!(outputs, expected, "{layout} at level {level}, run {run}");
        }
    }
    assert_eq!(COUNTS.executed.load(SeqCst), 4 * 3 * 3);
    probe.finish().await
}

async fn the_cpu_lends_its_own_memory() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let (graph, weights) = (Graph::new(&CompNode::load("cpu0").await?), random(&[5000], 1));
    let y = probe.apply("long", &[graph.constant(weights.clone())?])?.remove(0);
    let mut sequence = graph.compile([("y", y)])?;
    sequence.run([] as [(&str, Tensor); 0]).await?;
    assert_eq!(COUNTS.input_address.load(SeqCst), weights.as_bytes().as_ptr().addr());
    drop((graph, sequence));
    probe.finish().await
}

async fn each_call_has_the_shapes_of_its_run() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let y = probe.apply("long", &[graph.input("x", DType::I32, ["n"])?])?.remove(0);
    let mut sequence = graph.compile([("y", y)])?;
    for len in [3, 3, 5, 0, 3, 1, 5] {
        let outputs = sequence.run([("x", vector(&Vec::from_iter(0..len)))]).await?;
        assert_eq!(outputs["y"], vector(&Vec::from_iter((0..len).rev())));
    }
    drop((graph, sequence));
    probe.finish().await
}

async fn equal_operators_of_one_name_merge() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let node = CompNode::load("cpu0").await?;
    for (other, steps) in [
        (("long:a", 1, 1, 0), 1),
        (("long:a", 2, 1, 0), 2),
        (("long:a", 1, 2, 0), 2),
        (("long:a", 1, 1, 1), 2),
        (("long:b", 1, 1, 0), 2),
        (("short:a", 1, 1, 0), 2),
    ] {
        let graph = Graph::new(&node);
        let inputs = [graph.input("x", DType::F32, [1])?, graph.input("z", DType::F32, [1])?];
        let apply = |(name, hash, kind, input): (_, _, _, usize)| -> Result<Var> {
            Ok(graph
                .external(name, probe.blob(Fault::None, hash, kind), [&inputs[input]])?
                .remove(0))
        };
        let sequence = graph.compile([("a", apply(("long:a", 1, 1, 0))?), ("b", apply(other)?)])?;
        assert_eq!(sequence.steps().len(), steps, "{other:?}");
    }
    probe.finish().await
}

async fn a_faulty_descriptor_is_refused_and_released() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let node = CompNode::load("cpu0").await?;
    for (fault, layouts, words) in [
        (Fault::NullDesc, &LAYOUTS[..], "a null descriptor"),
        (Fault::WrongSize, &LAYOUTS[1..], "the size 4, and must have 72 or 80"),
        (Fault::NoRelease, &LAYOUTS, "a null release"),
        (Fault::NoHash, &LAYOUTS, "a null hash"),
        (Fault::NoIsSame, &LAYOUTS, "a null is_same"),
        (Fault::NoExecute, &LAYOUTS, "a null execute"),
        (Fault::NoInferShape, &LAYOUTS, "a null infer_shape"),
        (Fault::NoOutputs, &LAYOUTS, "it has 0 outputs"),
        (Fault::CountlessOutputs, &LAYOUTS, "it has 429496729"),
        (Fault::OtherInputs, &LAYOUTS[..1], "it takes 2 inputs, not 1"),
        (Fault::NineDims, &LAYOUTS, "a shape of 9 dimensions"),
        (Fault::Vast, &LAYOUTS, "f32[33554432, 33554432]: out of memory"),
        (Fault::Unaddressable, &LAYOUTS, "larger than the address space"),
        (Fault::BadDtype, &LAYOUTS[1..], "5, which is not the code of a dtype"),
    ] {
        // A shape is inferred at once if it is fixed, and otherwise by the first run.
        for (layout, dim) in layouts.iter().flat_map(|it| [(it, Dim::from(1)), (it, "n".into())]) {
            let (graph, name) = (Graph::new(&node), format!("{layout}:x"));
            let x = graph.input("x", DType::F32, [dim])?;
            let run = async {
                let y = graph.external(&name, probe.blob(fault, 0, 0), [&x])?.remove(0);
                graph.compile([("y", y)])?.run([("x", vector(&[1f32]))]).await
            };
            let message = run.await.unwrap_err().to_string();
            for words in [&format!("the plug-in {name:?} of "), "libtest.so", words] {
                assert!(message.contains(words), "{fault:?}: {message:?} lacks {words:?}");
            }
        }
    }
    assert_eq!(COUNTS.executed.load(SeqCst), 0);
    probe.finish().await
}

async fn what_the_interface_cannot_hold_is_refused() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let node = CompNode::load("cpu0").await?;
    let apply = |name, fault, dtypes: &[DType], shape: &[usize]| {
        let graph = Graph::new(&node);
        let input = |(index, &it)| graph.input(&format!("{index}"), it, shape.to_vec());
        let inputs: Vec<_> = dtypes.iter().enumerate().map(input).collect::<Result<_>>()?;
        let outputs = graph.external(name, probe.blob(fault, 0, 0), &inputs)?;
        Ok::<_, Error>(Vec::from_iter(outputs.iter().map(Var::dtype)))
    };
    let (sound, bytes) = (Fault::None, &[DType::U8]);
    assert_fails!(apply("v23", sound, bytes, &[1]), Unsupported, "\"v23\"", "0x23", "not u8");
    assert_fails!(apply("long", sound, &[DType::I64], &[1]), Unsupported, "\"long\"", "not i64");
    apply("long", sound, bytes, &[1; 8])?;
    assert_fails!(apply("long", sound, bytes, &[1; 9]), Unsupported, "\"long\"", "9 dimensions");
    assert_fails!(apply("long", sound, bytes, &[1 << 32]), Unsupported, "\"long\"", "32 bits");
    assert_eq!(apply("short", Fault::NoInferDtype, bytes, &[1])?, [DType::U8; 2]);
    for layout in LAYOUTS {
        let mixed = apply(layout, Fault::NoInferDtype, &DTYPES[..2], &[1]);
        assert_fails!(mixed, Invalid, layout, "f32, i32 differ");
    }
    probe.finish().await
}

async fn a_descriptor_is_released_after_its_last_user() -> Result<()> {
    let Some(probe) = Probe::new() else { return Ok(()) };
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let y = probe.apply("long", &[graph.input("x", DType::I32, [2])?])?.remove(0);
    let mut frozen = graph.compile([("y", y)])?.freeze()?;
    let gate = Gate::before(&node).await?;
    let run = frozen.run([("x", vector(&[1, 2]))]);
    drop((graph, frozen));
    assert_eq!(COUNTS.released.load(SeqCst), 0);
    gate.open();
    assert_eq!(run.await?["y"], vector(&[2, 1]));
    assert_eq!(COUNTS.released.load(SeqCst), 1);
    probe.finish().await
}

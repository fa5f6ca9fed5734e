//! How much memory a plan takes, and how large a graph can be.

use crate::harness::*;
use crate::models::cases;
use crate::passes::{at_level, compile_all};

tests!(
    real_models_fit_close_to_their_live_bytes,
    nothing_recurses_on_depth,
    many_inputs_and_outputs_are_found_by_name
);

conformance!(without_reuse_each_value_has_its_own_memory, early_operators_do_not_hoard_memory);

async fn real_models_fit_close_to_their_live_bytes() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let shapes: [&[&[usize]]; 2] = [&[&[1, 16], &[1, 128]], &[&[1, 3, 224, 224]]];
    for (list, shapes) in ["minilm.tsv", "resnet18.tsv"].into_iter().zip(shapes) {
        let Some(cases) = cases(list).await else { return Ok(()) };
        let sequence = Sequence::from_onnx(&node, &fixture(&cases[0].model).await.unwrap())?;
        for &shape in shapes {
            let plan = sequence.plan(sequence.inputs().map(|input| (&input.name, shape)))?;
            let NodeMemory { arena_bytes, peak_live_bytes, .. } = plan.memory[0];
            println!("{list} {shape:?}: {arena_bytes} bytes for a peak of {peak_live_bytes}");
            assert!(peak_live_bytes <= arena_bytes && arena_bytes * 10 <= peak_live_bytes * 11);
        }
    }
    Ok(())
}

const LEN: usize = 1 << 14;
const BYTES: usize = LEN * size_of::<f32>();

async fn without_reuse_each_value_has_its_own_memory(node: CompNode) -> Result<()> {
    for (reuse, values) in [(1, 1..5), (0, 21..22)] {
        let graph = at_level(&node, 2)?;
        graph.set_option("seq_opt.enable_mem_reuse_alloc", reuse)?;
        graph.set_option("seq_opt.enable_mem_plan_opt", 0)?;
        let x = graph.input("x", DType::F32, [LEN])?;
        let mut sequence = compile_all(&[(0..20).try_fold(x.clone(), |sum, _| sum.add(&x))?])?;
        assert_eq!(sequence.run([("x", vector(&[1f32; LEN]))]).await?["0"], vector(&[21f32; LEN]));
        let arena = sequence.latest_plan().unwrap().arena_bytes;
        assert!(values.contains(&(arena / BYTES)), "{arena} bytes");
    }
    Ok(())
}

/// Each of 20 layers needs a value that is ready to be computed from the start.
async fn early_operators_do_not_hoard_memory(node: CompNode) -> Result<()> {
    for (priority, values) in [(0, 1..7), (1, 20..25)] {
        let graph = at_level(&node, 2)?;
        let x = graph.input("x", DType::F32, [LEN])?;
        let (mut sum, mut terms) = (x.clone(), Vec::new());
        for layer in 2..22 {
            terms.push(x.mul(&graph.constant(Tensor::scalar(layer as f32))?)?.relu()?);
            sum = graph.with_priority(priority, || sum.add(terms.last().unwrap()))?;
        }
        let mut sequence = compile_all(&[sum])?;
        assert!(terms.iter().rev().map(|term| sequence.step_of(term)).is_sorted());
        assert_eq!(sequence.run([("x", vector(&[1f32; LEN]))]).await?["0"], vector(&[231f32; LEN]));

        let plan = sequence.plan([("x", [LEN])])?;
        // On an NPU, the values are on the host.
        let bytes: usize = plan.memory.iter().map(|memory| memory.arena_bytes).sum();
        assert!(values.contains(&(bytes / BYTES)), "{:?}", plan.memory);
        let steps = Vec::from_iter(plan.commands.iter().filter_map(|command| command.step));
        assert_eq!(steps.is_sorted(), priority != 0);
    }
    Ok(())
}

/// A frame takes at least 16 bytes, so one for each operator would overflow either stack.
async fn nothing_recurses_on_depth() -> Result<()> {
    const DEPTH: i32 = 80_000;
    let node = CompNode::load("cpu:default").await?;
    let build_run_and_drop = async move {
        let graph = Graph::new(&node);
        graph.set_option("graph_opt_level", -2)?;
        let x = graph.input("x", DType::I32, ["n"])?;
        let mut sum = x.clone();
        for _ in 0..DEPTH {
            let next = sum.add(&x)?;
            graph.add_dependency(&next, &sum)?;
            sum = next;
        }
        assert_eq!(
            compile_all(&[sum])?.run([("x", vector(&[1]))]).await?["0"],
            vector(&[DEPTH + 1])
        );
        Ok(())
    };
    #[cfg(not(target_family = "wasm"))]
    let build_run_and_drop = async {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        thread.spawn(|| pollster::block_on(build_run_and_drop))?.join().unwrap()
    };
    build_run_and_drop.await
}

async fn many_inputs_and_outputs_are_found_by_name() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let double = |index: i32| {
        let x = graph.input(&index.to_string(), DType::I32, [1])?;
        x.add(&x)
    };
    let mut sequence = compile_all(&(0..200).map(double).collect::<Result<Vec<_>>>()?)?;
    let mut outputs =
        sequence.run((0..200).rev().map(|it| (it.to_string(), vector(&[it])))).await?;
    assert_eq!((outputs.get("200"), &outputs["7"]), (None, &vector(&[14])));
    assert_eq!((outputs.take("7"), outputs.get("7")), (Some(vector(&[14])), None));
    assert!((8..200).all(|it| outputs[&*it.to_string()] == vector(&[2 * it])));
    assert_eq!((outputs.take("7"), outputs.len()), (None, 199));
    let left = (0..200).filter(|&it| it != 7).map(|it| it.to_string());
    assert!(outputs.iter().map(|(name, _)| name).eq(left));
    Ok(())
}

//! Vectors in and out, and outputs in the caller's tensors.

#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
pub mod adoption;
#[cfg(not(target_family = "wasm"))]
mod dlpack;

use crate::harness::*;

tests!(
    a_vector_comes_back_as_it_went_in,
    a_shared_or_copied_tensor_gives_a_copy,
    an_input_is_overwritten_only_once_every_node_has_read_it,
);

conformance!(
    results_become_vectors_where_they_lie,
    outputs_go_into_the_callers_tensors,
    an_unfit_target_is_refused_and_untouched,
    a_failed_run_spoils_its_target_until_the_next,
);

fn doubler(node: &CompNode, options: &[(&str, i64)]) -> Result<Sequence> {
    let graph = Graph::new(node);
    options.iter().try_for_each(|&(name, value)| graph.set_option(name, value).map(drop))?;
    let x = graph.input("x", DType::I32, ["n"])?;
    graph.compile([("y", x.add(&x)?), ("x", x)])
}

fn on(node: &CompNode, values: &[i32]) -> Result<DeviceTensor> {
    DeviceTensor::from_host(node, &vector(values))
}

async fn a_vector_comes_back_as_it_went_in() -> Result<()> {
    fn check<T: Element + PartialEq + std::fmt::Debug>(value: T) -> Result<()> {
        for (len, capacity) in [(6, 6), (6, 11), (0, 3), (0, 0)] {
            let mut values = Vec::with_capacity(capacity);
            values.resize(len, value);
            let before = (values.as_ptr(), values.capacity());
            let tensor = Tensor::from_vec([len], values)?.reshape([2, len / 2])?;
            assert_eq!(tensor.as_slice::<T>()?.as_ptr(), before.0);
            let values = tensor.into_vec::<T>()?;
            assert_eq!((values.as_ptr(), values.capacity()), before);
            assert_eq!(values, vec![value; len]);
        }
        Ok(())
    }
    check(1.5f32)?;
    check(f16::ONE)?;
    check(-1i64 << 40)?;
    check(7u8)?;
    check(true)
}

async fn a_shared_or_copied_tensor_gives_a_copy() -> Result<()> {
    let kept = Tensor::from_vec([2], vec![1, 2])?;
    let mut values = kept.clone().into_vec::<i32>()?;
    values[0] = 5;
    assert_eq!((values, &kept), (vec![5, 2], &vector(&[1, 2])));
    assert_eq!(vector(&[3i64, 4]).into_vec::<i64>()?, [3, 4]);
    assert_fails!(kept.into_vec::<f32>(), Invalid, "holds i32");
    assert_fails!(Tensor::from_bytes(DType::Bool, [1], &[2])?.into_vec::<bool>(), Invalid, "bool");
    Ok(())
}

async fn results_become_vectors_where_they_lie(node: CompNode) -> Result<()> {
    let mut sequence = doubler(&node, &[])?;
    for len in [3, 3, 5000, 0] {
        let expected = Vec::from_iter((0..len).map(|it| 2 * it));
        let x = vector(&Vec::from_iter(0..len));
        let from_run = sequence.run([("x", x)]).await?.take("y").unwrap();
        for tensor in [from_run, on(&node, &expected)?.to_host().await?] {
            let address = tensor.as_slice::<i32>()?.as_ptr();
            let mut values = tensor.into_vec::<i32>()?;
            assert_eq!((values.as_ptr(), &values), (address, &expected));
            // The allocator must know the memory as a vector's.
            values.extend(0..10_000);
        }
    }
    Ok(())
}

async fn outputs_go_into_the_callers_tensors(node: CompNode) -> Result<()> {
    for option in [
        ("comp_node_seq_record_level", 1),
        ("comp_node_seq_record_level", 0),
        ("force_dynamic_alloc", 1),
        ("graph_opt_level", -2),
    ] {
        let mut sequence = doubler(&node, &[option])?;
        let (x, y) = (on(&node, &[1, 2, 3])?, on(&node, &[9; 3])?);
        let earlier = y.to_host();
        let outputs = sequence.execute_into([("x", &x)], [("y", &y)])?;
        assert_eq!(earlier.await?, vector(&[9; 3]));
        assert_eq!(outputs["x"].to_host().await?, vector(&[1, 2, 3]));
        assert_eq!(y.to_host().await?, vector(&[2, 4, 6]));
        y.buffer().fill(0, ..)?;
        assert_eq!(outputs["y"].to_host().await?, vector(&[0; 3]), "it is the same buffer");

        for _ in 0..4 {
            sequence.execute_into([("x", &x)], [("y", &x), ("x", &y)])?;
        }
        assert_eq!(x.to_host().await?, vector(&[16, 32, 48]), "{option:?}");
        assert_eq!(y.to_host().await?, vector(&[8, 16, 24]), "{option:?}");
    }

    let mut frozen = doubler(&node, &[])?.freeze_for([("x", [1])])?;
    let (x, y) = (on(&node, &[1])?, on(&node, &[0])?);
    frozen.execute_into([("x", &x)], [("y", &x), ("x", &y)])?;
    frozen.wait().await?;
    let (sender, allocations) = std::sync::mpsc::channel();
    node.set_memory_hook(move |event| _ = sender.send(event));
    frozen.execute_into([("x", vector(&[21]))], [("y", &x), ("x", &y)])?;
    frozen.wait().await?;
    assert_eq!(allocations.try_iter().filter(|it| it.action == MemoryAction::Allocated).count(), 0);
    assert_eq!(x.to_host().await?, vector(&[42]));
    Ok(())
}

async fn an_unfit_target_is_refused_and_untouched(node: CompNode) -> Result<()> {
    let (mut sequence, y) = (doubler(&node, &[])?, on(&node, &[7, 8])?);
    let mut into = |targets: &[(&str, &DeviceTensor)]| {
        sequence.execute_into([("x", vector(&[1, 2]))], targets.iter().copied())
    };
    let floats = DeviceTensor::new(y.buffer().clone(), DType::F32, [2])?;
    assert_fails!(into(&[("z", &y)]), Invalid, "no output \"z\", only y, x");
    assert_fails!(into(&[("y", &y), ("y", &on(&node, &[0, 0])?)]), Invalid, "twice");
    assert_fails!(into(&[("y", &y), ("x", &y)]), Invalid, "\"x\"", "another");
    assert_fails!(into(&[("y", &floats)]), Invalid, "\"y\"", "i32[2]", "f32[2]");
    assert_fails!(into(&[("y", &y), ("x", &on(&node, &[0])?)]), Invalid, "\"x\"", "i32[1]");
    for other in other_nodes().await? {
        let far = on(&other, &[0, 0])?;
        if other.shares_memory_with(&node) {
            into(&[("y", &far)])?;
            assert_eq!(far.to_host().await?, vector(&[2, 4]));
        } else {
            assert_fails!(into(&[("y", &far)]), Invalid, &other.to_string());
        }
    }
    assert_eq!(y.to_host().await?, vector(&[7, 8]));
    sequence.wait().await
}

async fn a_failed_run_spoils_its_target_until_the_next(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I32, [1])?;
    let (mut sequence, y) = (graph.compile([("y", x.div(&x)?)])?, on(&node, &[7])?);
    sequence.execute_into([("x", vector(&[0]))], [("y", &y)])?;
    assert_fails!(y.to_host().await, Execution, "divided by zero");
    assert_fails!(sequence.wait().await, Execution, "divided by zero");
    sequence.execute_into([("x", vector(&[4]))], [("y", &y)])?;
    assert_eq!(y.to_host().await?, vector(&[1]));
    Ok(())
}

async fn an_input_is_overwritten_only_once_every_node_has_read_it() -> Result<()> {
    let own = CompNode::load("cpu0").await?;
    for other in other_nodes().await? {
        for is_other_first in [false, true] {
            let graph = Graph::new(&own);
            let x = graph.input("x", DType::I32, [1])?;
            let mut outputs = [("y", x.add(&x)?), ("z", graph.with_node(&other, || x.mul(&x))?)];
            outputs.rotate_left(is_other_first.into());
            let (mut sequence, x) = (graph.compile(outputs)?, on(&own, &[3])?);
            let outputs = sequence.execute_into([("x", &x)], [("y", &x)])?;
            assert_eq!(outputs["z"].to_host().await?, vector(&[9]), "{other}");
            assert_eq!(x.to_host().await?, vector(&[6]), "{other}");
        }
    }
    Ok(())
}

//! Graphs that run operators as they are added.

use crate::harness::*;

tests!(an_eager_graph_has_no_inputs_and_is_never_compiled, eager_operators_may_be_on_any_node);

conformance!(eager_operators_give_what_compiled_ones_do, eager_values_are_freed_with_their_vars);

fn eager(node: &CompNode) -> Result<Graph> {
    let graph = Graph::new(node);
    graph.set_option("eager_evaluation", 1)?;
    Ok(graph)
}

/// Large enough to be the device's work, with shape arithmetic, a view and a table.
fn network(x: &Var) -> Result<Var> {
    let x = x.pad([0, 2, 0, 1], PadMode::Reflect, None)?;
    let product = x.matmul(&x.transpose([1, 0])?)?.relu()?;
    product.flatten(0)?.softmax(-1)?.reshape_to(&product.shape()?)?.mean([0], false)
}

async fn eager_operators_give_what_compiled_ones_do(node: CompNode) -> Result<()> {
    let (graph, x) = (eager(&node)?, random(&[40, 30], 1));
    let y = network(&graph.constant(x.clone())?)?;
    assert_eq!(y.static_shape(), Some(vec![40]));
    assert!(y.value()?.buffer().node().shares_memory_with(&node));
    let expected = compute(&node, &[&x], |x| network(&x[0])).await?;
    assert_close(&y.value()?.to_host().await?, &floats(&expected), 1e-5, "eager");

    let ones = graph.constant(vector(&[1; 2000]))?;
    let failed = ones.div(&ones.sub(&ones)?)?;
    assert_fails!(node.sync().await, Execution, "Div", "eager.rs");
    assert_fails!(failed.relu()?.value()?.to_host().await, Execution, "divided by zero");
    Ok(())
}

async fn eager_values_are_freed_with_their_vars(node: CompNode) -> Result<()> {
    let graph = eager(&node)?;
    let mut x = graph.constant(random(&[1 << 14], 1))?.relu()?;
    let used = node.memory_status().used;
    for _ in 0..20 {
        x = x.add(&x)?;
    }
    assert!(used >= 4 << 14 && node.memory_status().used == used);
    node.sync().await
}

async fn an_eager_graph_has_no_inputs_and_is_never_compiled() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let (graph, lazy) = (eager(&node)?, Graph::new(&node));
    assert_fails!(graph.input("x", DType::F32, [1]), Invalid, "eager");
    assert_fails!(graph.compile([("y", graph.constant(vector(&[1]))?)]), Invalid, "eager");
    assert_fails!(graph.constant(vector(&[1]))?.relu()?.place_on(&node), Invalid, "already run");
    assert_fails!(lazy.constant(vector(&[1]))?.relu()?.value(), Invalid, "only an eager graph");
    Ok(())
}

async fn eager_operators_may_be_on_any_node() -> Result<()> {
    let graph = eager(&CompNode::load("cpu0").await?)?;
    let (mut x, mut expected) = (graph.constant(vector(&[1; 2000]))?, 1);
    for node in other_nodes().await? {
        (x, expected) = (graph.with_node(&node, || x.add(&x))?, expected * 2);
        assert!(x.value()?.buffer().node().shares_memory_with(&node));
        let small = graph.with_node(&node, || graph.constant(vector(&[1]))?.relu())?;
        assert_eq!(small.value()?.buffer().node(), &node);
    }
    assert_eq!(x.value()?.to_host().await?, vector(&[expected; 2000]));
    Ok(())
}

//! Extern operators, through the Rust trait. `c` has those from libraries.

#[cfg(all(feature = "plugin", target_os = "linux"))]
pub mod c;

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use plugin::{Call, ExternOperator, Placeholder, register_loader, unregister_loader};

use crate::harness::*;
use crate::protobuf::{Message, graph, message, node};

tests!(
    loaders_are_listed_and_selected_by_name,
    a_rewrite_neither_folds_nor_drops_one,
    only_a_run_runs_one,
    a_wrong_answer_names_the_plugin,
    outputs_start_zeroed,
    a_model_names_its_loader,
    a_saved_placeholder_loads_as_the_operator,
);

conformance!(
    one_runs_once_in_each_run,
    one_never_sees_the_data_of_a_failed_run,
    a_placeholder_infers_but_cannot_run,
);

/// Adds the number of its calls so far to its input.
struct Counter(Arc<AtomicI32>);

impl ExternOperator for Counter {
    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].to_vec()])
    }

    fn execute(&mut self, call: Call<'_>) -> Result<()> {
        let calls = self.0.fetch_add(1, SeqCst) + 1;
        let (x, y) = (call.inputs[0].as_slice::<i32>()?, call.outputs[0].as_mut_slice::<i32>()?);
        y.iter_mut().zip(x).for_each(|(y, x)| *y = x + calls);
        Ok(())
    }
}

/// The loader "count", for as long as this lives.
struct Counting(Arc<AtomicI32>);

impl Counting {
    fn new() -> Result<Self> {
        let calls = Arc::new(AtomicI32::new(0));
        let shared = calls.clone();
        register_loader("count", move |_, _| Ok(Counter(shared.clone()))).map(|()| Self(calls))
    }

    /// The calls since the last time of asking.
    fn take(&self) -> i32 {
        self.0.swap(0, SeqCst)
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        unregister_loader("count");
    }
}

fn counted(x: &Var) -> Result<Var> {
    Ok(x.graph().external("count:more", [], [x])?.remove(0))
}

/// A node of `compnode::Extern`.
pub fn extern_node(name: &str, data: &[u8], input: &str, output: &str) -> Message {
    let text = |name: &str, text: &[u8]| message().bytes(1, name).bytes(4, text).int(20, 3);
    let attributes = [text("name", name.as_bytes()), text("data", data)];
    node("Extern", &[input], output).bytes(7, "compnode").each(5, &attributes)
}

/// A model from the floats `x` to `y`.
pub fn model_of(nodes: &[Message]) -> Vec<u8> {
    let opsets = [message().int(2, 17), message().bytes(1, "compnode").int(2, 1)];
    message().int(1, 8).bytes(7, graph(nodes, &["y"])).each(8, &opsets).0
}

async fn one_runs_once_in_each_run(node: CompNode) -> Result<()> {
    let counting = Counting::new()?;
    for option in [
        ("comp_node_seq_record_level", 0),
        ("var_sanity_check_first_run", 0),
        ("var_sanity_check_first_run", 1),
        ("force_dynamic_alloc", 1),
        ("graph_opt_level", 3),
    ] {
        let graph = Graph::new(&node);
        graph.set_option(option.0, option.1)?;
        let x = graph.input("x", DType::I32, ["n"])?;
        let y = counted(&x.add(&x)?)?;
        let mut sequence = graph.compile([("y", y.add(&y)?)])?;
        // They overlap, and one has nothing to compute.
        let runs = [1, 3, 0, 1, 1].map(|len| (len, sequence.run([("x", vector(&vec![10; len]))])));
        for (calls, (len, run)) in (1..).zip(runs) {
            assert_eq!(run.await?["y"], vector(&vec![2 * (20 + calls); len]), "{option:?}");
        }
        assert_eq!(counting.take(), 5, "{option:?}");
    }

    let graph = Graph::new(&node);
    graph.set_option("eager_evaluation", 1)?;
    let y = counted(&counted(&graph.constant(vector(&[10]))?)?)?.value()?;
    assert_eq!((y.to_host().await?, counting.take()), (vector(&[13]), 2));
    Ok(())
}

async fn one_never_sees_the_data_of_a_failed_run(node: CompNode) -> Result<()> {
    let (counting, graph) = (Counting::new()?, Graph::new(&node));
    let x = graph.input("x", DType::I32, [1])?;
    let mut sequence = graph.compile([("y", counted(&x.div(&x)?)?)])?;
    let [bad, good] = [0, 4].map(|x| sequence.run([("x", vector(&[x]))]));
    assert_fails!(bad.await, Execution, "divided by zero");
    assert_eq!((&good.await?["y"], counting.take()), (&vector(&[2]), 1));

    let undefined = graph.compile([("y", x.div(&x)?)])?.execute([("x", vector(&[0]))])?;
    let run = graph.compile([("y", counted(&x)?)])?.run([("x", &undefined["y"])]);
    assert_fails!(run.await, Execution, "divided by zero");
    assert_eq!(counting.take(), 0);
    Ok(())
}

async fn a_rewrite_neither_folds_nor_drops_one() -> Result<()> {
    let (counting, node) = (Counting::new()?, CompNode::load("cpu0").await?);
    for level in 0..=3 {
        let graph = Graph::new(&node);
        graph.set_option("graph_opt_level", level)?;
        let ten = graph.constant(vector(&[10]))?;
        let _needless = counted(&ten)?;
        let outputs = [("y", counted(&ten)?), ("shape", counted(&ten)?.shape()?)];
        let mut sequence = graph.compile(outputs)?;
        for _ in 0..3 {
            sequence.run([] as [(&str, Tensor); 0]).await?;
        }
        assert_eq!(counting.take(), 2 * 3, "at level {level}");
    }
    Ok(())
}

async fn only_a_run_runs_one() -> Result<()> {
    let (counting, node) = (Counting::new()?, CompNode::load("cpu0").await?);
    let graph = Graph::new(&node);
    let (x, given) = (graph.input("x", DType::I32, [1])?, [("x", vector(&[10]))]);
    let y = counted(&x)?;
    let shaped =
        graph.compile([("y", x.reshape_to(&y)?)]).and_then(|it| it.plan([("x", &given[0].1)]));
    assert_eq!(shaped?.later_stages, 1);
    graph.set_option("allocate_static_mem_after_graph_compile", 1)?;
    // A fused chain after it makes the comparer walk the graph a second time.
    let outputs = [("y", y.add(&y)?.mul(&y)?)];
    let mut sequence = graph.compile(outputs.clone())?;
    sequence.plan([("x", [1])])?;
    let mut frozen = sequence.freeze()?;
    sequence.fake_next_exec();
    sequence.run(given.clone()).await?;
    assert_eq!(counting.take(), 0);

    assert_eq!(frozen.run(given.clone()).await?["y"], vector(&[2 * 11 * 11]));
    sequence.trace(given.clone()).await?;
    assert_eq!(counting.take(), 2);
    let comparer = graph.comparer(outputs.clone())?;
    let comparison = comparer.run(&CompNode::load("cpu1").await?, given).await?;
    assert!(comparison.difference.is_none());
    assert_eq!((comparison.agreed, counting.take()), (3, 1));

    graph.set_option("graph_opt_level", -2)?;
    assert_fails!(graph.compile(outputs), Unsupported, "Extern \"count:more\"", "must run once");
    Ok(())
}

async fn loaders_are_listed_and_selected_by_name() -> Result<()> {
    let (counting, graph) = (Counting::new()?, Graph::new(&CompNode::load("cpu0").await?));
    let listed = plugin::loaders();
    assert!(listed.iter().any(|it| it.name == "count" && it.library.is_none()), "{listed:?}");
    for (name, words) in [("count", "already"), ("", "empty"), ("a:b", "colon")] {
        assert_fails!(register_loader(name, |_, _| Ok(Counter(Arc::default()))), Invalid, words);
    }
    let x = graph.input("x", DType::I32, [1])?;
    assert_fails!(graph.external("counter:x", [], [&x]), Invalid, "loader \"counter\"", "count");
    assert_fails!(graph.external(":count", [], [&x]), Invalid, "\":count\" must start with");
    assert_fails!(graph.external("count", [], []), Invalid, "at least one input");

    let y = counted(&x)?;
    drop(counting);
    assert!(!unregister_loader("count"));
    assert_fails!(counted(&x), Invalid, "\"count:more\" needs the loader \"count\"");
    let mut sequence = graph.compile([("y", y)])?;
    assert!(sequence.steps().all(|step| step.label.starts_with("Extern \"count:more\"")));
    assert_eq!(sequence.run([("x", vector(&[1]))]).await?["y"], vector(&[2]));
    Ok(())
}

/// Goes wrong as its blob says, and otherwise does nothing.
struct Faulty(Vec<u8>);

impl ExternOperator for Faulty {
    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(inputs.repeat(if self.0 == b"dtypes" { 2 } else { 1 }))
    }

    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].to_vec(); if self.0 == b"shapes" { 0 } else { 1 }])
    }

    fn execute(&mut self, call: Call<'_>) -> Result<()> {
        match &self.0[..] {
            b"panic" => panic!("it is broken"),
            b"misread" => call.inputs[0].as_slice::<u8>().map(drop),
            _ => Ok(()),
        }
    }
}

async fn with_faulty(blob: &str, build: impl FnOnce(&Var) -> Result<Var>) -> Result<Tensor> {
    register_loader("faulty", |data, _| Ok(Faulty(data.into())))?;
    let apply = |x: &[Var]| Ok(x[0].graph().external("faulty", blob, [&build(&x[0])?])?.remove(0));
    let result = compute(&CompNode::load("cpu0").await?, &[&vector(&[7; 64])], apply).await;
    unregister_loader("faulty");
    result
}

async fn a_wrong_answer_names_the_plugin() -> Result<()> {
    let run = async |blob| with_faulty(blob, |x| Ok(x.clone())).await;
    assert_fails!(run("dtypes").await, Invalid, "plug-in \"faulty\"", "2 dtypes for 1");
    assert_fails!(run("shapes").await, Invalid, "plug-in \"faulty\"", "0 shapes for 1");
    assert_fails!(run("misread").await, Invalid, "plug-in \"faulty\"", "holds i32, not u8");
    // In a browser, a panic cannot be caught.
    #[cfg(not(target_family = "wasm"))]
    assert_fails!(run("panic").await, Execution, "plug-in \"faulty\"", "it is broken");
    Ok(())
}

async fn outputs_start_zeroed() -> Result<()> {
    // The output takes the memory of the input, which is dead by then.
    let result = with_faulty("", |x| x.slice(0, -1, i64::MIN, -1)).await?;
    assert_eq!(result, vector(&[0; 64]));
    Ok(())
}

async fn a_placeholder_infers_but_cannot_run(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I32, [2])?;
    let placeholder = Placeholder::new("npu:face", [1, 2]);
    assert_fails!(graph.placeholder(&placeholder, [&x]), Invalid, "\"npu:face\"", "0 outputs");
    let placeholder = placeholder.output(None, [3, 4]).output(DType::U8, [5]);
    let (a, b) = (graph.placeholder(&placeholder, [&x])?, graph.placeholder(&placeholder, [&x])?);
    let types = Vec::from_iter(a.iter().map(|it| (it.dtype(), it.static_shape().unwrap())));
    assert_eq!(types, [(DType::I32, vec![3, 4]), (DType::U8, vec![5])]);

    let mut sequence = graph.compile([("a", a[0].clone()), ("b", b[0].clone())])?;
    assert_eq!(sequence.steps().len(), 2);
    let run = sequence.run([("x", vector(&[1, 2]))]);
    assert_fails!(run.await, Unsupported, "the placeholder \"npu:face\"", "cannot run");
    Ok(())
}

async fn a_model_names_its_loader() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let operator = extern_node("blob:x", &[0, 0xff, 7], "x", "y");
    let model = model_of(std::slice::from_ref(&operator));
    assert_fails!(Sequence::from_onnx(&node, &model), Invalid, "needs the loader \"blob\"");
    register_loader("blob", |data, inputs| {
        assert_eq!((inputs, data), (1, &[0, 0xff, 7][..]));
        Ok(Faulty(Vec::new()))
    })?;
    let loaded = Sequence::from_onnx(&node, &model);
    let with_more = Sequence::from_onnx(&node, &model_of(&[operator.bytes(2, "z")]));
    unregister_loader("blob");
    assert_eq!(loaded?.run([("x", vector(&[1f32]))]).await?["y"], vector(&[0f32]));
    assert_fails!(with_more, Invalid, "\"blob:x\" has 1 outputs, not 2");
    Ok(())
}

async fn a_saved_placeholder_loads_as_the_operator() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I32, ["n"])?;
    // What it says of its output is not what the operator will.
    let placeholder = Placeholder::new("count:more", []).output(DType::U8, [9]);
    let saved = graph.to_onnx([("y", graph.placeholder(&placeholder, [&x])?.remove(0))])?;

    let _counting = Counting::new()?;
    let saved_again = Model::from_onnx(&node, &saved)?.to_onnx()?;
    for (calls, model) in [(1, saved), (2, saved_again)] {
        let outputs = Sequence::from_onnx(&node, &model)?.run([("x", vector(&[10, 20]))]).await?;
        assert_eq!(outputs["y"], vector(&[10 + calls, 20 + calls]));
    }
    Ok(())
}

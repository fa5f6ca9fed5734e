//! Saving graphs as ONNX. `onnx_nodes.rs` saves each operator; `check_saved.py` asks the peers.

use crate::harness::*;
use crate::models::{cases, check};
use crate::protobuf::{Message, graph, message, model, node};

conformance!(kernels_survive_saving, kernel_files_of_version_1_load);
tests!(
    any_value_can_be_an_output,
    names_that_onnx_forbids_are_refused,
    older_meanings_are_kept,
    dependencies_are_kept,
    extern_files_of_version_1_load,
    minilm_survives_saving,
);

async fn cpu_graph() -> Result<Graph> {
    Ok(Graph::new(&CompNode::load("cpu:default").await?))
}

/// From `x`, of any length: `scaled`, in its shape; `counts`, in a shape computed from it; and
/// `first`, from a launch of a fixed size.
fn kernels(graph: &Graph) -> Result<[(&'static str, Var); 3]> {
    let source = "override factor: f32;
        @id(7) override step = 1u;
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(0) @binding(2) var<storage, read_write> counts: array<u32>;
        @compute @workgroup_size(2) fn scale(@builtin(global_invocation_id) id: vec3u) {
            if id.x < arrayLength(&x) { y[id.x] = x[id.x] * factor; counts[id.x] = id.x * step; }
        }
        @compute @workgroup_size(1) fn first() { y[0] = x[0] + factor; }";
    let builder = Kernel::builder(source).constant("factor", -0.25);
    let scale = builder.clone().entry("scale").constant("step", 3).build()?;
    let n = || Size::dim(0, -1);
    // Each pair of parentheses matters.
    let longer = (n() + 1) * 3 - (n() * 2 - (Size::from(9) / (Size::from(2) * 2) - 1)) - 3;
    let call = KernelCall::new(&scale, [Size::elements(0).div_ceil(2)]);
    let x = graph.input("x", DType::F32, ["n"])?;
    let both = graph.kernel(&call.output_like(0).output(DType::U32, [1.into(), longer]), [&x])?;
    let call = KernelCall::new(&builder.entry("first").build()?, [1]);
    let first = graph.kernel(&call.output(DType::F32, [0; 0]), [&both[0].relu()?])?;
    Ok([("scaled", both[0].clone()), ("counts", both[1].clone()), ("first", first[0].clone())])
}

async fn check_kernels(node: &CompNode, model: &[u8]) -> Result<()> {
    let x = vector(&[-4.0f32, 8.0, 2.0]);
    let outputs = Sequence::from_onnx(node, model)?.run([("x", x)]).await?;
    assert_eq!(outputs["scaled"], vector(&[1.0f32, -2.0, -0.5]));
    assert_eq!(outputs["counts"], tensor(&[1, 4], &[0u32, 3, 6, 0]));
    assert_eq!(outputs["first"], Tensor::scalar(0.75f32));
    Ok(())
}

async fn kernels_survive_saving(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let saved = graph.to_onnx(kernels(&graph)?)?;
    keep_for_peer("kernels.onnx", &saved);
    assert_eq!(Model::from_onnx(&node, &saved)?.to_onnx()?, saved);
    check_kernels(&node, &saved).await
}

/// The file is never to be written again.
async fn kernel_files_of_version_1_load(node: CompNode) -> Result<()> {
    check_kernels(&node, include_bytes!("../data/version-1/kernels.onnx")).await
}

/// Gives its input, and its blob's bytes as integers.
struct Blob(Vec<i32>);

impl plugin::ExternOperator for Blob {
    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].to_vec(), vec![self.0.len()]])
    }

    fn output_count(&self) -> usize {
        2
    }

    fn execute(&mut self, call: plugin::Call<'_>) -> Result<()> {
        call.outputs[0].as_mut_slice::<i32>()?.copy_from_slice(call.inputs[0].as_slice()?);
        call.outputs[1].as_mut_slice()?.copy_from_slice(&self.0);
        Ok(())
    }
}

/// Nor is this one. Before its extern operator is a kernel with every attribute at its default.
async fn extern_files_of_version_1_load() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    plugin::register_loader("bytes", |data, _| {
        Ok(Blob(data.iter().map(|&it| it.into()).collect()))
    })?;
    let original = include_bytes!("../data/version-1/extern.onnx");
    let saved = Model::from_onnx(&cpu, original).and_then(|it| it.to_onnx());
    let sequences = saved.and_then(|saved| {
        keep_for_peer("extern.onnx", &saved);
        Ok([Sequence::from_onnx(&cpu, original)?, Sequence::from_onnx(&cpu, &saved)?])
    });
    plugin::unregister_loader("bytes");
    for mut sequence in sequences? {
        let outputs = sequence.run([("x", vector(&[1, 2, 3]))]).await?;
        assert_eq!([&outputs["y"], &outputs["z"]], [&vector(&[2, 4, 6]), &vector(&[0, 255, 128])]);
    }
    Ok(())
}

async fn any_value_can_be_an_output() -> Result<()> {
    let graph = cpu_graph().await?;
    // The names are those that saving would give other values.
    let x = graph.input("v7", DType::F16, [Dim::from("n"), Dim::Any, 1.into()])?;
    graph.input("unused", DType::Bool, [1])?;
    let sizes = graph.constant(vector(&[-1i32]))?;
    let y = x.softmax(1)?.reshape_to(&sizes)?;
    let outputs = [("v7", &x), ("copy", &x), ("v8", &y), ("twin", &y), ("sizes", &sizes)];
    let outputs = outputs.map(|(name, var)| (name, var.clone()));
    let saved = graph.to_onnx(outputs.clone())?;
    keep_for_peer("outputs.onnx", &saved);

    let mut sequences = [graph.compile(outputs)?, Sequence::from_onnx(graph.node(), &saved)?];
    assert!(sequences[0].inputs().eq(sequences[1].inputs()));
    let x = tensor(&[1, 2, 1], &[f16::ONE, f16::ZERO]);
    let [expected, actual] =
        sequences.each_mut().map(|it| it.run([("v7", &x), ("unused", &vector(&[true]))]));
    assert!(actual.await?.iter().eq(expected.await?.iter()));
    Ok(())
}

async fn names_that_onnx_forbids_are_refused() -> Result<()> {
    let graph = cpu_graph().await?;
    let y = graph.input("x", DType::F32, [1])?.relu()?;
    assert_fails!(graph.to_onnx([("x", y.clone())]), Invalid, "\"x\"", "name of an input");
    assert_fails!(graph.to_onnx([("", y)]), Invalid, "empty name");
    Ok(())
}

async fn older_meanings_are_kept() -> Result<()> {
    let (cpu, x) = (CompNode::load("cpu:default").await?, random(&[2, 3, 4], 1));
    let nodes = [
        node("Softmax", &["x"], "rows"),
        node("Slice", &["rows"], "y").with_ints("starts", &[1]).with_ints("ends", &[2]),
    ];
    let original = Model::from_onnx(&cpu, &model(9, graph(&nodes, &["y"])))?;
    let loaded = Model::from_onnx(&cpu, &original.to_onnx()?)?;
    assert_eq!(loaded.value("rows")?.dtype(), DType::F32);
    let [expected, actual] =
        [original.compile()?, loaded.compile()?].map(|mut it| it.run([("x", &x)]));
    assert_eq!(actual.await?["y"], expected.await?["y"]);
    Ok(())
}

async fn dependencies_are_kept() -> Result<()> {
    let graph = cpu_graph().await?;
    let x = graph.input("x", DType::I32, [1])?;
    let (y, checked) = (x.add(&x)?, x.div(&x)?);
    graph.add_dependency(&y, &checked)?;
    graph.add_dependency(&x, &checked)?;
    let saved = graph.to_onnx([("y", y)])?;
    keep_for_peer("dependencies.onnx", &saved);
    let mut sequence = Sequence::from_onnx(graph.node(), &saved)?;
    assert_eq!(sequence.run([("x", vector(&[2i32]))]).await?["y"], vector(&[4i32]));
    assert_fails!(sequence.run([("x", vector(&[0i32]))]).await, Execution, "zero");

    let with_key = |key| Message(saved.clone()).bytes(14, message().bytes(1, key)).0;
    Sequence::from_onnx(graph.node(), &with_key("author"))?;
    let later = with_key("compnode.later");
    assert_fails!(Sequence::from_onnx(graph.node(), &later), Unsupported, "compnode.later");
    Ok(())
}

async fn minilm_survives_saving() -> Result<()> {
    let Some(cases) = cases("minilm.tsv").await else { return Ok(()) };
    let cpu = CompNode::load("cpu:default").await?;
    let original = Model::from_onnx(&cpu, &fixture("minilm.onnx").await.unwrap())?;
    // As a graph, so that the rank of its output must be worked out.
    let name = "last_hidden_state";
    let saved = original.graph().to_onnx([(name, original.value(name)?)])?;
    keep_for_peer("minilm.onnx", &saved);
    let mut sequences = [original.compile()?, Sequence::from_onnx(&cpu, &saved)?];
    let expected = check(&mut sequences[0], &cases[0], 1e-4).await?;
    assert_eq!(check(&mut sequences[1], &cases[0], 1e-4).await?[name], expected[name]);
    Ok(())
}

#[cfg(not(target_family = "wasm"))]
mod files {
    use std::fs;
    use std::io::Read;
    use std::path::Path;

    use super::*;

    tests!(a_file_is_replaced_whole_or_left_alone, one_file_holds_two_gigabytes);

    fn count(folder: &Path) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    async fn a_file_is_replaced_whole_or_left_alone() -> Result<()> {
        let (graph, folder) = (cpu_graph().await?, tempfile::tempdir()?);
        let y = graph.input("x", DType::F32, [1])?.relu()?;
        let (path, outputs) = (folder.path().join("model.onnx"), [("y", y.clone())]);
        fs::write(&path, "former")?;
        let (mut reader, permissions) =
            (fs::File::open(&path)?, fs::metadata(&path)?.permissions());

        assert_fails!(graph.save_onnx(&path, [("x", y)]), Invalid);
        assert_eq!(fs::read(&path)?, b"former");
        assert_fails!(graph.save_onnx(folder.path(), outputs.clone()), Invalid, "not a file");
        assert_fails!(graph.save_onnx(folder.path().join("a/b"), outputs.clone()), Io, "a/b");

        graph.save_onnx(&path, outputs.clone())?;
        assert_eq!((fs::read(&path)?, count(folder.path())), (graph.to_onnx(outputs)?, 1));
        let mut former = String::new();
        reader.read_to_string(&mut former)?;
        assert_eq!(former, "former", "it was written in place");

        let copy = folder.path().join("copy.onnx");
        Model::from_onnx_file(graph.node(), &path)?.save_onnx(&copy)?;
        assert_eq!(fs::read(&copy)?, fs::read(&path)?);
        assert_eq!(fs::metadata(&copy)?.permissions(), permissions);
        Ok(())
    }

    /// The last of 2 GB of zeros, plus some weights that come after them.
    async fn large() -> Result<Var> {
        let graph = cpu_graph().await?;
        let zeros = graph.constant(Tensor::zeros(DType::F32, [(1 << 29) + 1])?)?;
        let last = zeros.gather(&graph.input("index", DType::I64, [1])?, 0)?;
        last.add(&graph.constant(random(&[300], 1))?)?.reshape([3, -1])
    }

    async fn one_file_holds_two_gigabytes() -> Result<()> {
        let y = large().await?;
        assert_fails!(y.graph().to_onnx([("y", y.clone())]), Unsupported, "save_onnx");
        Ok(())
    }

    #[test]
    #[ignore = "writes 2 GB; `scripts/test --full` runs it"]
    fn larger_models_are_saved_in_two_files() {
        run_alone(from_scratch(async {
            let (y, folder) = (large().await?, tempfile::tempdir()?);
            let path = folder.path().join("large.onnx");
            y.graph().save_onnx(&path, [("y", y.clone())])?;
            assert!(count(folder.path()) == 2 && fs::metadata(&path)?.len() < 1000);
            let mut sequence = Sequence::from_onnx_file(y.graph().node(), &path)?;
            let outputs = sequence.run([("index", vector(&[-1i64]))]).await?;
            assert_eq!(outputs["y"], random(&[3, 100], 1));
            Ok(())
        }));
    }
}

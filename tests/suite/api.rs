//! What the public types promise beyond their methods, and that the manual's samples are tested.

use std::fmt::Debug;
use std::{env, fs};

use crate::harness::*;

tests!(
    handles_and_futures_cross_threads,
    names_parse_as_they_print,
    flags_combine_and_print,
    every_sample_in_rust_is_a_doc_test,
);

/// Holds if it compiles.
async fn handles_and_futures_cross_threads() -> Result<()> {
    macro_rules! each {
        ($check:ident: $($type:ty),* $(,)?) => { $($check::<$type>();)* };
    }
    fn shared<T: Send + Sync + Debug + 'static>() {}
    fn cloned<T: Send + Sync + Debug + Clone + 'static>() {}
    async fn sent<T>(future: impl Future<Output = T> + Send) -> T {
        future.await
    }

    each!(cloned: CompNode, Buffer, DeviceTensor, Tensor, Event, Graph, Var, Origin, Options);
    each!(cloned: Kernel, KernelBuilder, KernelCall, Argument, Input, PlanInput, Error);
    each!(cloned: Outputs, Outputs<DeviceTensor>, ErrorReporter, PlanReport, Comparison, Devices);
    each!(shared: Sequence, FrozenSequence, Model, OnnxFile, Comparer, Trace);
    each!(shared: HostBuffer, EventPool, Pending<Outputs>, dlpack::Export);
    #[cfg(feature = "plugin")]
    each!(cloned: plugin::DynamicParam, plugin::Placeholder);
    #[cfg(feature = "dist")]
    each!(shared: dist::Group, dist::Rendezvous, dist::Server);

    let node = sent(CompNode::load("cpu0")).await?;
    let graph = Graph::new(&sent(node.change_stream(1)).await?);
    let x = graph.input("x", DType::U8, [1])?;
    let (outputs, inputs) = ([("y", x.add(&x)?)], [("x", vector(&[4u8]))]);
    sent(graph.comparer(outputs.clone())?.run(&node, inputs.clone())).await?;
    let mut sequence = graph.compile(outputs)?;
    assert_eq!(sent(sequence.run(inputs)).await?["y"], vector(&[8u8]));
    sent(sequence.room()).await?;
    sent(sequence.wait()).await?;
    sent(sequence.recover()).await?;
    sent(node.coalesce_memory()).await?;
    sent(devices()).await;
    sent(device_count(DeviceType::Cpu)).await;
    sent(resolve("auto")).await?;
    sent(DeviceList::parse("0:CPU-1")).await?;
    _ = sent(enable_peer_access(DeviceType::Cpu)).await;
    sent(sync_all()).await?;
    sent(finalize()).await
}

async fn names_parse_as_they_print() -> Result<()> {
    for name in ["f32", "f16", "bf16", "i64", "i32", "u32", "i16", "i8", "u8", "bool"] {
        assert_eq!(name.parse::<DType>()?.to_string(), name);
    }
    for name in ["xpu", "gpu", "cpu", "multithread", "rocm", "cambricon", "atlas", "wgpu"] {
        assert_eq!(name.parse::<DeviceType>()?.to_string(), name);
    }
    assert_fails!("f64".parse::<DType>(), Invalid, "\"f64\"", "f32, f16");
    assert_fails!("cpu0".parse::<DeviceType>(), Invalid, "\"cpu0\"");
    Ok(())
}

async fn flags_combine_and_print() -> Result<()> {
    let both = NodeFlags::CAN_RECORD | NodeFlags::COPY_STREAM;
    assert!(both.contains(NodeFlags::COPY_STREAM) && both.contains(NodeFlags::empty()));
    assert!(!NodeFlags::COPY_STREAM.contains(both));
    assert_eq!(format!("{both:?} {}", both.bits()), "NodeFlags(CAN_RECORD | COPY_STREAM) 9");
    Ok(())
}

async fn every_sample_in_rust_is_a_doc_test() -> Result<()> {
    let root = fs::read_to_string(crate_path("src/lib.rs"))?;
    for (name, page) in manual()? {
        for (attributes, _) in samples(&page, "rust") {
            assert!(root.contains(&format!("include_str!(\"../{name}\")")), "lib.rs lacks {name}");
            assert!(!attributes.split(',').any(|it| it == "ignore"), "{name} ignores a sample");
        }
    }
    Ok(())
}

/// The path and the text of each page. `scripts/check-release` points this at a former manual.
pub fn manual() -> Result<Vec<(String, String)>> {
    let root = env::var_os("COMPNODE_TEST_MANUAL").map_or_else(|| crate_path(""), Into::into);
    let mut names = vec!["README.md".to_owned()];
    for entry in fs::read_dir(root.join("docs"))? {
        names.push(format!("docs/{}", entry?.file_name().display()));
    }
    let pages = names.into_iter().filter(|name| name.ends_with(".md"));
    pages.map(|name| Ok((name.clone(), fs::read_to_string(root.join(&name))?))).collect()
}

/// What follows the language's name, and the code, for each of a page's samples in it.
pub fn samples<'a>(page: &'a str, language: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.split_once('\n'))
}

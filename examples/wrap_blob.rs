//! Wraps a vendor's compiled network as an ONNX model of one extern operator. Only whoever runs the
//! model needs the vendor's plug-in.
//!
//! ```sh
//! cargo run --example wrap_blob -- npu:face face.bin face.onnx 1x3x112x112 1x512
//! ```

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
fn main() -> std::process::ExitCode {
    let outcome = wrap(&Vec::from_iter(std::env::args().skip(1)));
    u8::from(outcome.inspect_err(|error| eprintln!("error: {error}")).is_err()).into()
}

/// Saves a model with the f32 input `x`, and the outputs `o0`, `o1` and so on.
#[cfg(not(target_family = "wasm"))]
pub fn wrap(arguments: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    use compnode::plugin::Placeholder;
    use compnode::{CompNode, DType, Graph};

    let [name, blob, model, input, outputs @ ..] = arguments else {
        return Err("usage: wrap_blob NAME BLOB MODEL INPUT_SHAPE OUTPUT_SHAPE...".into());
    };
    let shape = |text: &str| {
        let sizes: Result<Vec<usize>, _> = text.split('x').map(str::parse).collect();
        sizes.map_err(|_| format!("{text:?} is not a shape like 1x3x224x224"))
    };

    let data = std::fs::read(blob).map_err(|error| format!("{blob}: {error}"))?;
    let mut placeholder = Placeholder::new(name, data);
    for output in outputs {
        placeholder = placeholder.output(DType::F32, shape(output)?);
    }
    let graph = Graph::new(&CompNode::load_blocking("cpu:default")?);
    let x = graph.input("x", DType::F32, shape(input)?)?;
    let names = (0..).map(|index| format!("o{index}"));
    Ok(graph.save_onnx(model, names.zip(graph.placeholder(&placeholder, [&x])?))?)
}

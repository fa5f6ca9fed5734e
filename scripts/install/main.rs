//! The program of a crate that depends on compnode, for scripts/check-install.

use compnode::{CompNode, DType, Graph, Result, Tensor};

fn main() -> Result<()> {
    let node = CompNode::load_blocking("auto")?;
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, [2, 2])?;
    let w = graph.constant(Tensor::from_slice([2, 1], &[1.0f32, -1.0])?)?;
    let mut sequence = graph.compile([("y", x.matmul(&w)?.relu()?)])?;
    let x = Tensor::from_slice([2, 2], &[5.0f32, 2.0, 1.0, 4.0])?;
    println!("{:?}", sequence.run_blocking([("x", &x)])?["y"].as_slice::<f32>()?);

    #[cfg(feature = "onnx")]
    {
        let mut sequence = compnode::Sequence::from_onnx_file(&node, "digits.onnx")?;
        let file = std::fs::read("digits-images.npy")?;
        let images = Tensor::from_bytes(DType::F32, [10, 8, 8], &file[file.len() - 2560..])?;
        let outputs = sequence.run_blocking([("images", &images)])?;
        std::fs::write("probabilities", outputs["probabilities"].as_bytes())?;
    }
    Ok(())
}

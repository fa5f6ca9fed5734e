//! From a blob to a model, and through a plug-in to a model again.

#[path = "../../../../examples/wrap_blob.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod wrap_blob;

use super::*;

tests!(a_wrapped_blob_runs_and_saves_again);

async fn a_wrapped_blob_runs_and_saves_again() -> Result<()> {
    let Some(library) = Built::new("scale.c", &[]) else { return Ok(()) };
    let (folder, node) = (tempdir()?, CompNode::load("cpu0").await?);
    let [blob, path] =
        ["blob", "model.onnx"].map(|it| folder.path().join(it).display().to_string());
    // These bytes are not text.
    fs::write(&blob, (-1.5f32).to_le_bytes())?;
    wrap_blob::wrap(&["scale:x", &blob, &path, "1x2", "1x2"].map(String::from)).unwrap();

    library.load(None)?;
    let model = Model::from_onnx_file(&node, &path)?;
    assert_eq!(model.to_onnx()?, fs::read(&path)?);
    let outputs = model.compile()?.run([("x", tensor(&[1, 2], &[2f32, -4.0]))]).await?;
    assert_eq!(outputs["o0"], tensor(&[1, 2], &[-3f32, 6.0]));
    Ok(())
}

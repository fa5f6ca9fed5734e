//! Users' kernels.

mod aborting;
mod checks;
mod expressions;
mod graphs;
mod language;
mod mistakes;
mod pitfalls;
mod programs;
mod subgroups;

use bytemuck::Pod;

use crate::harness::*;

/// The text of a file in `tests/data/kernels`.
macro_rules! source {
    ($name:literal) => {
        include_str!(concat!("../../data/kernels/", $name, ".wgsl"))
    };
}
use source;

fn upload<T: Pod>(node: &CompNode, values: &[T]) -> Result<Buffer> {
    let buffer = node.alloc(size_of_val(values))?;
    buffer.write(0, bytemuck::cast_slice(values)).map(|()| buffer)
}

async fn download<T: Pod>(buffer: &Buffer) -> Result<Vec<T>> {
    Ok(bytemuck::cast_slice(&buffer.read(..).await?).to_vec())
}

/// Launches a kernel whose buffer `out` starts as `out`, and gives what it then holds.
async fn launch<T: Pod>(
    node: &CompNode,
    kernel: &Kernel,
    workgroups: &[usize],
    inputs: &[(&str, Argument)],
    out: &[T],
) -> Result<Vec<T>> {
    let out = upload(node, out)?;
    node.launch(kernel, workgroups, inputs.iter().cloned().chain([("out", (&out).into())]))?;
    download(&out).await
}

fn words<T: Pod>(len: usize, seed: u64) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&pattern(len * size_of::<T>(), seed))
}

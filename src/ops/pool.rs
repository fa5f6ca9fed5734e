//! Max pooling.

use super::lowering::{Launch, words};
use super::window::{Extent, Geometry};
use super::{Identity, Lowering, Operand, Operator, Spelling, Window, all_floats};
use crate::backend::cpu::Args;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Template, wgsl};
use crate::simd::vectorised;

/// NaNs are passed over, as padding is.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct MaxPool {
    pub kernel: Vec<usize>,
    pub window: Window,
}

impl Operator for MaxPool {
    fn name(&self) -> &'static str {
        "MaxPool"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.window.spell_for_pool(node.sizes("kernel_shape", &self.kernel));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let shape = inputs[0].shape();
        Ok(vec![self.window.place(shape, &self.kernel)?.output_shape(shape[0], shape[1])])
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let geometry = self.window.place(cx.inputs[0].shape(), &self.kernel)?;
        if cx.on_cpu() {
            cx.host(1, move |args| max_pool(args, &geometry));
        } else {
            let template = Template::new(self.name(), DType::F32)
                .input("a", DType::F32)
                .with_faults()
                .include(wgsl!("lib/window"))
                .include(wgsl!("max_pool"));
            cx.map(Launch::new(template, 1, geometry.append_to(words([cx.output().len()]))));
        }
        Ok(())
    }
}

fn max_pool(args: &mut Args<'_>, geometry: &Geometry) -> Result<()> {
    let from = args.input::<f32>(0);
    let [depth, height, width] = &geometry.axes;
    let weight = depth.kernel.saturating_mul(height.kernel).saturating_mul(width.kernel);
    args.threads.split_weighted(args.output::<f32>(0), width.output, weight, |start, out| {
        vectorised(
            #[inline(always)]
            || {
                for (row, to) in (start / width.output..).zip(out.chunks_exact_mut(width.output)) {
                    let (slab, y) = (row / height.output, row % height.output);
                    let (plane, z) = (slab / depth.output, slab % depth.output);
                    to.fill(f32::NEG_INFINITY);
                    for z in depth.taps(z) {
                        for y in height.taps(y) {
                            let row = (plane * depth.input + z) * height.input + y;
                            pool_row(to, &from[row * width.input..][..width.input], width);
                        }
                    }
                }
            },
        );
    });
    Ok(())
}

/// Raises each of `to` to the largest element of `from` under its window.
#[inline(always)]
fn pool_row(to: &mut [f32], from: &[f32], axis: &Extent) {
    let raise = |(to, &x): (&mut f32, &f32)| *to = if x > *to { x } else { *to };
    for tap in 0..axis.kernel {
        let reached = axis.outputs_reached(tap);
        if reached.is_empty() {
            continue;
        }
        let from = &from[reached.start * axis.stride + tap * axis.dilation - axis.before..];
        let to = &mut to[reached];
        // The common strides are spelt out so that they vectorise.
        match axis.stride {
            1 => to.iter_mut().zip(from).for_each(raise),
            2 => {
                let (last, rest) = to.split_last_mut().expect("some output is reached");
                rest.iter_mut().zip(from.as_chunks().0).for_each(|(to, [x, _])| raise((to, x)));
                raise((last, &from[2 * rest.len()]));
            }
            stride => to.iter_mut().zip(from.iter().step_by(stride)).for_each(raise),
        }
    }
}

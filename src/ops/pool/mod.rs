//! Max and average pooling.

mod pixels;
mod rows;

use rows::Rows;

use super::lowering::{Launch, words};
use super::window::Geometry;
use super::{
    ChannelsLast, Identity, Lowering, Operand, Operator, Precision, Slot, Spelling, Window,
    all_floats,
};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::limits::MAX_WINDOW_EXCESS;
use crate::kernel::{Template, wgsl};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    pub kind: Pooling,
    pub kernel: Vec<usize>,
    pub window: Window,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pooling {
    /// NaNs are passed over, as padding is.
    Max,
    /// A second output has the offset in the input of each window's first maximum, or -1.
    MaxWithIndices {
        /// Whether the offset counts the spatial axes in reverse order.
        column_major: bool,
    },
    Average {
        /// Whether padding counts as zeros.
        counts_padding: bool,
    },
}

impl Operator for Pool {
    fn name(&self) -> &'static str {
        match self.kind {
            Pooling::Average { .. } => "AveragePool",
            _ => "MaxPool",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.window.spell_for_pool(node.sizes("kernel_shape", &self.kernel));
        match self.kind {
            Pooling::Max => node,
            Pooling::MaxWithIndices { column_major } => node.flag("storage_order", column_major),
            Pooling::Average { counts_padding } => node.flag("count_include_pad", counts_padding),
        };
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let mut dtypes = all_floats(inputs)?;
        dtypes.extend(self.has_indices().then_some(DType::I64));
        Ok(dtypes)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let shape = inputs[0].shape();
        let shape = self.geometry(shape)?.output_shape(shape[0], shape[1]);
        Ok(vec![shape; 1 + usize::from(self.has_indices())])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        (!self.has_indices()).then_some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let geometry = self.geometry(cx.inputs[0].shape())?;
        let (shader, setting) = match self.kind {
            Pooling::Average { counts_padding } => {
                (wgsl!("spatial/average_pool"), Some(counts_padding))
            }
            _ => (wgsl!("spatial/max_pool"), None),
        };
        if cx.on_cpu() {
            let rows = Rows::new(geometry, setting)?;
            cx.host(1, move |args| rows.run(args));
        } else {
            let mut launch = launch(cx, &geometry, DType::F32, shader, setting == Some(true));
            if setting.is_some() {
                launch.template = launch.template.library(wgsl!("elementwise/rounded"));
            }
            launch.params.push(0);
            launch.params.extend(geometry.axes.iter().rev().map(|axis| axis.after as u32));
            cx.map(launch);
        }

        if let Pooling::MaxWithIndices { column_major } = self.kind {
            let (inputs, output) = (vec![Slot::Input(0), Slot::Output(0)], Slot::Output(1));
            if cx.on_cpu() {
                cx.host_on(inputs, output, move |args| find_maxima(args, &geometry, column_major));
            } else {
                let launch =
                    launch(cx, &geometry, DType::I64, wgsl!("spatial/max_indices"), column_major);
                let template = launch.template.input("maxima", DType::F32);
                cx.map(Launch { template, inputs, output, ..launch });
            }
        }
        Ok(())
    }
}

impl Pool {
    /// ONNX's text does not say whether what overhangs the padding counts as padding. All agree
    /// that it does not, except in a dilated window: there ONNX's tests and ONNX Runtime differ.
    fn geometry(&self, shape: &[usize]) -> Result<Geometry> {
        let geometry = self.window.place(shape, &self.kernel)?;
        if geometry.axes.iter().any(|it| it.kernel > it.input + MAX_WINDOW_EXCESS) {
            return Err(unsupported!(
                "the window {:?} is over {MAX_WINDOW_EXCESS} longer than an axis of {shape:?}",
                self.kernel
            ));
        }
        if self.kind == (Pooling::Average { counts_padding: true })
            && geometry.axes.iter().any(|it| it.dilation > 1)
            && geometry.axes.iter().any(|it| it.padded() > it.before + it.input + it.after)
        {
            return Err(unsupported!(
                "a dilated average that counts its padding cannot overhang it"
            ));
        }
        Ok(geometry)
    }

    fn has_indices(&self) -> bool {
        matches!(self.kind, Pooling::MaxWithIndices { .. })
    }
}

fn launch(
    cx: &Lowering<'_>,
    geometry: &Geometry,
    output: DType,
    shader: &str,
    flag: bool,
) -> Launch {
    let template = Template::new(cx.name, output).input("a", DType::F32).with_faults();
    let template = template.include(wgsl!("lib/window")).include(shader);
    Launch::new(template, 1, geometry.append_to(words([cx.output().len(), flag.into()])))
}

fn find_maxima(args: &mut Args<'_>, geometry: &Geometry, column_major: bool) -> Result<()> {
    let (from, maxima) = (args.input::<f32>(0), args.input::<f32>(1));
    let [depth, height, width] = &geometry.axes;
    let find = |plane: usize, [z, y, x]: [usize; 3], maximum: f32| {
        let origin = plane * geometry.volume(|axis| axis.input);
        for z in depth.taps(z) {
            for y in height.taps(y) {
                let row = origin + (z * height.input + y) * width.input;
                match width.taps(x).find(|x| from[row + x] == maximum) {
                    Some(x) if column_major => {
                        return (origin + (x * height.input + y) * depth.input + z) as i64;
                    }
                    Some(x) => return (row + x) as i64,
                    None => {}
                }
            }
        }
        -1
    };
    let (len, weight) = (width.output, geometry.taps());
    args.threads.split_weighted(args.output::<i64>(0), len, weight, |start, out| {
        for (row, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
            let [plane, z, y] = geometry.output_row(row);
            (0..).zip(to).for_each(|(x, to)| *to = find(plane, [z, y, x], maxima[row * len + x]));
        }
    });
    Ok(())
}

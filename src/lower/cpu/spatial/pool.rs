//! Pooling in the usual layout, and finding where the maxima are.

use std::hint::select_unpredictable;

use super::pool_rows::PoolRows;
use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::lower::table::Lazy;
use crate::ops::{Geometry, Pool, Pooling};

pub(crate) fn pool(operator: &Pool, cx: &mut Lowering<'_>) -> Result<()> {
    let (geometry, kind) = (operator.geometry(cx.inputs[0].shape())?, operator.kind);
    let average =
        if let Pooling::Average { counts_padding } = kind { Some(counts_padding) } else { None };
    let rows = Lazy::new(move || PoolRows::new(geometry, average));
    cx.host(1, move |args| rows.get()?.run(args));
    if let Pooling::MaxWithIndices { column_major } = kind {
        let inputs = vec![Slot::Input(0), Slot::Output(0)];
        cx.host_on(inputs, Slot::Output(1), move |args| find_maxima(args, &geometry, column_major));
    }
    Ok(())
}

fn find_maxima(args: &mut Args<'_>, geometry: &Geometry, column_major: bool) -> Result<()> {
    let (from, maxima) = (args.input::<f32>(0), args.input::<f32>(1));
    let [depth, height, width] = &geometry.axes;
    let (len, volume) = (width.output, geometry.volume(|axis| axis.input));
    args.threads.split_weighted(args.output::<i64>(0), len, geometry.taps(), |start, out| {
        for (row, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
            let ([plane, z, y], maxima) = (geometry.output_row(row), &maxima[row * len..][..len]);
            to.fill(-1);
            for (z, y) in depth.taps(z).flat_map(|z| height.taps(y).map(move |y| (z, y))) {
                let line = plane * volume + (z * height.input + y) * width.input;
                let (origin, step) = match column_major {
                    true => (plane * volume + y * depth.input + z, height.input * depth.input),
                    false => (line, 1),
                };
                // Which tap wins cannot be predicted, so every one is tried, without a branch.
                for tap in 0..width.kernel {
                    for output in width.outputs_reached(tap) {
                        let x = width.position(output, tap);
                        let is_first = (to[output] < 0) & (from[line + x] == maxima[output]);
                        let found = (origin + x * step) as i64;
                        to[output] = select_unpredictable(is_first, found, to[output]);
                    }
                }
            }
        }
    });
    Ok(())
}

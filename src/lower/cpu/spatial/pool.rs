//! Pooling in the usual layout, and finding where the maxima are.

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

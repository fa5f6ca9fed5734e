//! Sorting and selecting.

pub(crate) mod sorting;
pub(crate) mod suppression;

use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::strides;
use crate::ops::NonZero;

pub(crate) fn non_zero(_: &NonZero, cx: &mut Lowering<'_>) -> Result<()> {
    let (shape, found) = (cx.inputs[0].shape(), cx.output().shape()[1]);
    let axes = Vec::from_iter(shape.iter().copied().zip(strides(shape)));
    cx.host_on(vec![Slot::Input(1)], Slot::Output(0), move |args| {
        let (running, to) = (args.input::<i64>(0), args.output::<i64>(0));
        let mut nth = 0;
        for (offset, &so_far) in running.iter().enumerate() {
            if so_far as usize > nth {
                for (axis, &(len, stride)) in axes.iter().enumerate() {
                    to[axis * found + nth] = (offset / stride as usize % len) as i64;
                }
                nth += 1;
            }
        }
        Ok(())
    });
    Ok(())
}

/// An integer that sorts as `x` does, with both zeros alike and every NaN above infinity.
fn rank(x: f32) -> i64 {
    let size = i64::from(x.abs().to_bits());
    match x.is_nan() {
        true => i64::MAX,
        false if x < 0.0 => -size,
        false => size,
    }
}

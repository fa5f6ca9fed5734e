//! Rotary embeddings on the CPU, in one pass.

use crate::base::error::Result;
use crate::lower::common::rotary::rotated_rows;
use crate::lower::context::{Lowering, Slot};
use crate::ops::Rotary;
use crate::platform::simd::vectorised;

pub(crate) fn rotary(_: &Rotary, cx: &mut Lowering<'_>) -> Result<()> {
    for (tensor, ty) in cx.outputs.iter().enumerate().filter(|(_, ty)| ty.len() > 0) {
        let (rows, len) = (rotated_rows(cx, tensor), ty.shape()[ty.rank() - 1]);
        let inputs = [0, 1, 2 + tensor].map(Slot::Input).into();
        cx.host_on(inputs, Slot::Output(tensor), move |args| {
            let [cosines, sines, from] = [0, 1, 2].map(|it| args.input::<f32>(it));
            args.threads.split(args.output::<f32>(0), len, |start, out| {
                for (row, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
                    let [own, angles] = rows.offsets(row).map(|it| it as usize * len);
                    turn(&from[own..][..len], [cosines, sines].map(|it| &it[angles..][..len]), to);
                }
            });
            Ok(())
        });
    }
    Ok(())
}

#[inline(always)]
fn turn(x: &[f32], [cosines, sines]: [&[f32]; 2], to: &mut [f32]) {
    let half = x.len() / 2;
    vectorised(
        #[inline(always)]
        || {
            for (own, partners, sign) in [(0, half, -1.0), (half, 0, 1.0)] {
                let pairs = x[own..].iter().zip(&x[partners..]);
                let angles = cosines[own..].iter().zip(&sines[own..]);
                for ((to, (x, partner)), (cos, sin)) in
                    to[own..][..half].iter_mut().zip(pairs).zip(angles)
                {
                    *to = x * cos + sign * partner * sin;
                }
            }
        },
    );
}

//! Evenly spaced numbers.

use crate::base::error::Result;
use crate::lower::common::fold::through_wide_output;
use crate::lower::context::Lowering;
use crate::ops::{Bounds, Range};

pub(crate) fn range(_: &Range, cx: &mut Lowering<'_>) -> Result<()> {
    let bounds = Bounds::of(cx.inputs)?;
    through_wide_output(cx, &|cx, to| {
        cx.host_on(Vec::new(), to, move |args| {
            match bounds {
                Bounds::Floats([start, _, step]) => {
                    let at = |index| (f64::from(start) + index as f64 * f64::from(step)) as f32;
                    args.output(0).iter_mut().enumerate().for_each(|(index, to)| *to = at(index));
                }
                Bounds::Integers([start, _, step]) => {
                    let at = |index| start.wrapping_add(step.wrapping_mul(index));
                    (0..).zip(args.output(0)).for_each(|(index, to)| *to = at(index));
                }
            }
            Ok(())
        });
        Ok(())
    })
}

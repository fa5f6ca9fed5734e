//! Non-maximum suppression.

use super::rank;
use crate::base::error::{Result, ensure};
use crate::lower::context::{Lowering, Slot};
use crate::ops::Suppression;
use crate::platform::simd::vectorised;

/// The lowest and the highest coordinate on each axis.
#[derive(Clone, Copy)]
struct Bounds([[f32; 2]; 2]);

impl Bounds {
    fn new([a, b, c, d]: [f32; 4], is_centred: bool) -> Self {
        Self([[a, c], [b, d]].map(|[x, y]| match is_centred {
            true => [x - y / 2.0, x + y / 2.0],
            false => [x.min(y), x.max(y)],
        }))
    }

    #[inline(always)]
    fn area(self) -> f32 {
        let [[top, bottom], [left, right]] = self.0;
        (bottom - top).max(0.0) * (right - left).max(0.0)
    }
}

/// The boxes that have been kept, as a list for each bound and one of areas, so that a candidate is
/// compared with a vector of them at a time.
#[derive(Default)]
struct Kept([Vec<f32>; 5]);

impl Kept {
    fn len(&self) -> usize {
        self.0[0].len()
    }

    fn push(&mut self, bounds: Bounds) {
        let numbers = bounds.0.as_flattened().iter().copied().chain([bounds.area()]);
        self.0.iter_mut().zip(numbers).for_each(|(list, number)| list.push(number));
    }

    /// Whether a box's intersection over union with any is more than `most`.
    fn suppresses(&self, bounds: Bounds, most: f32) -> bool {
        const PIECE: usize = 64;
        let (Bounds([[top, bottom], [left, right]]), area) = (bounds, bounds.area());
        (0..self.len()).step_by(PIECE).any(|start| {
            let len = PIECE.min(self.len() - start);
            let [tops, bottoms, lefts, rights, areas] =
                self.0.each_ref().map(|it| &it[start..][..len]);
            vectorised(
                #[inline(always)]
                || {
                    (0..len).fold(false, |any, at| {
                        let down = [tops[at].max(top), bottoms[at].min(bottom)];
                        let across = [lefts[at].max(left), rights[at].min(right)];
                        let shared = Bounds([down, across]).area();
                        any | (shared / (areas[at] + area - shared) > most) & (shared > 0.0)
                    })
                },
            )
        })
    }
}

pub(crate) fn suppression(&operator: &Suppression, cx: &mut Lowering<'_>) -> Result<()> {
    let [batch, classes, count] = [0, 1, 2].map(|axis| cx.inputs[1].shape()[axis]);
    let limit = cx.output().shape()[0] / (batch * classes);
    let has_min_score = cx.inputs.len() > 4;
    let inputs = [0, 1].into_iter().chain(3..cx.inputs.len()).map(Slot::Input).collect();
    cx.host_on(inputs, Slot::Output(0), move |args| {
        let (boxes, scores) = (args.input::<[f32; 4]>(0), args.input::<f32>(1));
        let max_overlap = args.input::<f32>(2)[0];
        ensure!((0.0..=1.0).contains(&max_overlap), "the overlap {max_overlap} is not from 0 to 1");
        let min_score = has_min_score.then(|| args.input::<f32>(3)[0]);
        let mut rows = args.output::<[i64; 3]>(0).iter_mut();

        let (mut candidates, mut kept) = (Vec::new(), Kept::default());
        for (group, scores) in scores.chunks(count).enumerate() {
            let (image, class) = (group / classes, group % classes);
            let passes = |&(_, &score): &(i64, &f32)| min_score.is_none_or(|min| score > min);
            candidates.extend((0..).zip(scores).filter(passes).map(|(at, &it)| [!rank(it), at]));
            candidates.sort_unstable();
            kept.0.iter_mut().for_each(Vec::clear);
            for [_, at] in candidates.drain(..) {
                let bounds = Bounds::new(boxes[image * count + at as usize], operator.is_centred);
                if kept.len() < limit && !kept.suppresses(bounds, max_overlap) {
                    kept.push(bounds);
                    *rows.next().expect("each class has room") = [image as i64, class as i64, at];
                }
            }
        }
        rows.for_each(|row| *row = [-1; 3]);
        Ok(())
    });
    Ok(())
}

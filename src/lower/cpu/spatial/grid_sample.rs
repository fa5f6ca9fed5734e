//! Sampling on a grid. A point's taps are worked out once, for all of its image's channels.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::Lowering;
use crate::ops::{GridSample, Interpolation, Outside};

/// An offset in a plane, and its weight.
type Tap = (usize, f32);

/// One that falls on a zero. It is beyond any plane.
const NOWHERE: Tap = (usize::MAX, 0.0);

/// The taps that are taken from one plane before going on to the next.
const BLOCK: usize = 1024;

pub(crate) fn grid_sample(&operator: &GridSample, cx: &mut Lowering<'_>) -> Result<()> {
    let (shape, points) =
        (cx.inputs[0].shape().to_vec(), cx.output().shape()[2..].iter().product());
    cx.host(2, move |args| sample(args, &operator, &shape, points));
    Ok(())
}

fn sample(
    args: &mut Args<'_>,
    operator: &GridSample,
    shape: &[usize],
    points: usize,
) -> Result<()> {
    let (data, grid) = (args.input::<f32>(0), args.input::<f32>(1));
    let (channels, sides) = (shape[1], &shape[2..]);
    let plane_len = sides.iter().product::<usize>();
    let taps = operator.taps().pow(sides.len() as u32);
    args.threads.split_weighted(args.output::<f32>(0), points, 16, |start, mut rest| {
        let (mut plane, mut room) = (start / points, [NOWHERE; BLOCK]);
        while !rest.is_empty() {
            let count = (channels - plane % channels).min(rest.len() / points);
            let out = rest.split_off_mut(..count * points).expect("there are so many");
            let grid = &grid[plane / channels * points * sides.len()..][..points * sides.len()];
            for first in (0..points).step_by(BLOCK / taps) {
                let block = grid[first * sides.len()..].chunks(sides.len());
                for (taps, point) in room.chunks_mut(taps).zip(block) {
                    list_taps(operator, point, sides, taps);
                }
                for (out, from) in
                    out.chunks_mut(points).zip(data[plane * plane_len..].chunks(plane_len))
                {
                    add_taps(&mut out[first..], from, &room, taps);
                }
            }
            plane += count;
        }
    });
    Ok(())
}

#[cfg_attr(for_size, optimize(speed), inline(never))]
fn add_taps(out: &mut [f32], plane: &[f32], taps: &[Tap], per_point: usize) {
    let term = |&(offset, weight): &Tap| plane.get(offset).map_or(0.0, |x| x * weight);
    // Linear interpolation in two axes is by far the most common, and gains from being unrolled.
    if per_point == 4 {
        for (sum, [a, b, c, d]) in out.iter_mut().zip(taps.as_chunks().0) {
            *sum = term(a) + term(b) + term(c) + term(d);
        }
        return;
    }
    for (sum, taps) in out.iter_mut().zip(taps.chunks(per_point)) {
        *sum = taps.iter().map(term).sum();
    }
}

fn list_taps(operator: &GridSample, point: &[f32], sides: &[usize], taps: &mut [Tap]) {
    taps[0] = (0, 1.0);
    let (mut count, len) = (1, operator.taps());
    for (&coordinate, &side) in point.iter().rev().zip(sides) {
        let (first, factors) = neighbours(operator, coordinate, side as f32);
        // Each tap so far becomes several. From the end, none is overwritten before it is read.
        for earlier in (0..count).rev() {
            let (offset, weight) = taps[earlier];
            for ((tap, position), factor) in
                taps[earlier * len..][..len].iter_mut().zip(first..).zip(factors)
            {
                let index = within(operator, position, side as i32).filter(|_| offset != NOWHERE.0);
                *tap = index
                    .map_or(NOWHERE, |index| (offset * side + index as usize, weight * factor));
            }
        }
        count *= len;
    }
}

/// The first position that a coordinate draws on, and the weights from there on.
fn neighbours(operator: &GridSample, coordinate: f32, side: f32) -> (i32, [f32; 4]) {
    const FARTHEST: f32 = GridSample::FARTHEST as f32;
    let at = match operator.aligns_corners {
        true => (coordinate + 1.0) * 0.5 * (side - 1.0),
        false => ((coordinate + 1.0) * side - 1.0) * 0.5,
    };
    let at = if at.is_nan() { -FARTHEST } else { at.clamp(-FARTHEST, FARTHEST) };
    let (floor, t) = (at.floor() as i32, at - at.floor());
    // Keys's kernel with a slope of -0.75, within one element of its centre and beyond that.
    let near = |x: f32| (1.25 * x - 2.25) * x * x + 1.0;
    let far = |x: f32| ((-0.75 * x + 3.75) * x - 6.0) * x + 3.0;
    match operator.interpolation {
        Interpolation::Nearest => (at.round_ties_even() as i32, [1.0; 4]),
        Interpolation::Linear => (floor, [1.0 - t, t, 0.0, 0.0]),
        Interpolation::Cubic => (floor - 1, [far(t + 1.0), near(t), near(1.0 - t), far(2.0 - t)]),
    }
}

/// The element that stands at a position, unless that is a zero.
fn within(operator: &GridSample, position: i32, side: i32) -> Option<i32> {
    match operator.outside {
        _ if (0..side).contains(&position) => Some(position),
        Outside::Zeros => None,
        Outside::Border => Some(position.clamp(0, side - 1)),
        Outside::Reflection => {
            // A mirror at an element's outer edge shows that element again.
            let repeated = i32::from(!operator.aligns_corners);
            let period = (2 * (side - 1 + repeated)).max(1);
            let phase = position.rem_euclid(period);
            Some(phase.min(period - repeated - phase))
        }
    }
}

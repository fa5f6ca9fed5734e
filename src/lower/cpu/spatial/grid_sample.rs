//! Sampling on a grid. A point's taps are worked out once, for all of its image's channels.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::Lowering;
use crate::ops::{GridSample, Interpolation, Outside};

/// An offset in a plane, and its weight.
type Tap = (usize, f32);

/// Four along each of three axes.
const MOST_TAPS: usize = 64;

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
    args.threads.split_weighted(args.output::<f32>(0), points, 16, |start, mut rest| {
        let (mut plane, mut room) = (start / points, [(0, 0.0); MOST_TAPS]);
        while !rest.is_empty() {
            let count = (channels - plane % channels).min(rest.len() / points);
            let out = rest.split_off_mut(..count * points).expect("there are so many");
            let grid = grid[plane / channels * points * sides.len()..].chunks(sides.len());
            for (index, point) in grid.take(points).enumerate() {
                let taps = taps_at(operator, point, sides, &mut room);
                for channel in 0..count {
                    let from = &data[(plane + channel) * plane_len..];
                    let add = |sum, &(offset, weight): &Tap| sum + from[offset] * weight;
                    out[channel * points + index] = taps.iter().fold(0.0, add);
                }
            }
            plane += count;
        }
    });
    Ok(())
}

/// Leaves out those that fall on zeros.
fn taps_at<'a>(
    operator: &GridSample,
    point: &[f32],
    sides: &[usize],
    room: &'a mut [Tap; MOST_TAPS],
) -> &'a [Tap] {
    room[0] = (0, 1.0);
    let mut count = 1;
    for (&coordinate, &side) in point.iter().rev().zip(sides) {
        let (first, weights) = neighbours(operator, coordinate, side as f32);
        let (mut along, mut len) = ([(0, 0.0); 4], 0);
        for (position, &weight) in (first..).zip(&weights[..operator.taps()]) {
            if let Some(index) = within(operator, position, side as i32) {
                (along[len], len) = ((index as usize, weight), len + 1);
            }
        }
        // Each tap so far becomes several. From the end, none is overwritten before it is read.
        for earlier in (0..count).rev() {
            let (offset, weight) = room[earlier];
            for (tap, &(index, factor)) in room[earlier * len..].iter_mut().zip(&along[..len]) {
                *tap = (offset * side + index, weight * factor);
            }
        }
        count *= len;
    }
    &room[..count]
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

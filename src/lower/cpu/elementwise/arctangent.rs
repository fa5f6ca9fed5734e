//! The inverse trigonometric functions, with no calls so that their loops vectorise.
//! `elementwise/arctangent.wgsl` does the same on a GPU.

use std::f32::consts::{FRAC_PI_4, PI, SQRT_2};

#[inline(always)]
pub(super) fn arctangent(x: f32) -> f32 {
    angle_of(1.0, x.abs()).copysign(x)
}

#[inline(always)]
pub(super) fn arcsine(x: f32) -> f32 {
    angle_of(other_side(x), x.abs()).copysign(x)
}

#[inline(always)]
pub(super) fn arccosine(x: f32) -> f32 {
    let acute = angle_of(x.abs(), other_side(x));
    if x < 0.0 { PI - acute } else { acute }
}

/// The other side of a right triangle whose hypotenuse is 1. The factors keep it accurate near 1.
#[inline(always)]
fn other_side(side: f32) -> f32 {
    ((1.0 - side) * (1.0 + side)).sqrt()
}

/// The angle of a point in the first quadrant.
#[inline(always)]
fn angle_of(x: f32, y: f32) -> f32 {
    // Turned back by none, one or two eighths of a turn, it is within π/8 of the x axis.
    let turned = if y > (SQRT_2 - 1.0) * x { (1.0, x + y, y - x) } else { (0.0, x, y) };
    let (eighths, x, y) = if y > (SQRT_2 + 1.0) * x { (2.0, y, -x) } else { turned };
    let slope = y / x;
    let square = slope * slope;
    let mut series = 1.0 / 15.0;
    for power in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = 1.0 / power - square * series;
    }
    eighths * FRAC_PI_4 + slope * series
}

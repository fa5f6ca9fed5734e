// WGSL's inverse trigonometric functions promise only three or four digits.

const PI = 3.14159265358979;

// The angle of a finite point that is in the first quadrant, and is not the origin.
fn angle_of(x: f32, y: f32) -> f32 {
    // Turned back by none, one or two eighths of a turn, it is within π/8 of the x axis.
    let eighths = u32(y > 0.41421356 * x) + u32(y > 2.41421356 * x);
    let turned = select(select(vec2(x, y), vec2(x + y, y - x), eighths == 1u), vec2(y, -x), eighths == 2u);
    let slope = turned.y / turned.x;
    let square = slope * slope;
    let tail = 1.0 / 9.0 - square * (1.0 / 11.0 - square * (1.0 / 13.0 - square * (1.0 / 15.0)));
    let series = slope * (1.0 - square * (1.0 / 3.0 - square * (0.2 - square * (1.0 / 7.0 - square * tail))));
    return f32(eighths) * (PI / 4.0) + series;
}

fn arctangent(x: f32) -> f32 {
    return select(signed_as(angle_of(1.0, min(abs(x), 1e10)), x), x, is_nan(x));
}

// The other side of a right triangle whose hypotenuse is 1. The factors keep it accurate near 1.
fn other_side(size: f32) -> f32 {
    return sqrt((1.0 - size) * (1.0 + size));
}

fn arcsine(x: f32) -> f32 {
    if is_nan(x) || abs(x) > 1.0 {
        return from_bits(NAN_BITS);
    }
    return signed_as(angle_of(other_side(abs(x)), abs(x)), x);
}

fn arccosine(x: f32) -> f32 {
    if is_nan(x) || abs(x) > 1.0 {
        return from_bits(NAN_BITS);
    }
    let acute = angle_of(abs(x), other_side(abs(x)));
    return select(acute, PI - acute, x < 0.0);
}

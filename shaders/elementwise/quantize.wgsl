// A quotient that has the same nearest integer as the exact one.
fn quotient_to_round(x: f32, y: f32) -> f32 {
    let rough = x / y;
    if abs(rough - floor(rough) - 0.5) > abs(rough) * 0x1p-20f {
        return rough;
    }
    return divide(x, y);
}

fn quantized(quotient: f32, zero: i32, lowest: i32, highest: i32) -> i32 {
    let nearest = select(i32(round(clamp(quotient, -1e6, 1e6))), 0, is_nan(quotient));
    return clamp(nearest + zero, lowest, highest);
}

fn scale_of_range(lowest: f32, highest: f32) -> f32 {
    let range = max(highest, 0.0) - min(lowest, 0.0);
    return select(select(divide(range, 255.0), 1.0, range == 0.0), highest, is_nan(highest));
}

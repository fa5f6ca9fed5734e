// An integer that sorts as `x` does, even where `x` is infinite or subnormal.
fn rank(x: f32) -> i32 {
    let size = i32(magnitude_bits(x));
    return select(size, -size, bitcast<u32>(x) >= SIGN_BIT);
}

// -1, 0 or 1, as `x` is below, at or above `y`.
fn i64_order(x: vec2<u32>, y: vec2<u32>) -> i32 {
    let pair = select(vec2(x.y, y.y) ^ vec2(SIGN_BIT), vec2(x.x, y.x), x.y == y.y);
    return i32(pair.x > pair.y) - i32(pair.x < pair.y);
}

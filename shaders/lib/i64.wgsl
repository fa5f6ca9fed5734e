// 64-bit integers as two words, the low one first.

fn i64_is_negative(x: vec2<u32>) -> bool {
    return x.y >= SIGN_BIT;
}

fn i64_negate(x: vec2<u32>) -> vec2<u32> {
    return vec2(~x.x + 1u, ~x.y + u32(x.x == 0u));
}

fn i64_magnitude(x: vec2<u32>) -> vec2<u32> {
    return select(x, i64_negate(x), i64_is_negative(x));
}

fn i64_from_i32(x: i32) -> vec2<u32> {
    return bitcast<vec2<u32>>(vec2(x, x >> 31u));
}

// Truncates and saturates; NaN is 0.
fn i64_from_f32(x: f32) -> vec2<u32> {
    if is_nan(x) {
        return vec2(0u);
    }
    if magnitude_bits(x) >= (190u << 23u) {
        return select(vec2(~0u, ~SIGN_BIT), vec2(0u, SIGN_BIT), bitcast<u32>(x) >= SIGN_BIT);
    }
    // Both steps are exact: they only part the bits of the significand.
    let high = floor(abs(x) * 0x1p-32f);
    let magnitude = vec2(u32(abs(x) - high * 0x1p32f), u32(high));
    return select(magnitude, i64_negate(magnitude), x < 0.0);
}

fn i64_to_f32(x: vec2<u32>) -> f32 {
    let magnitude = i64_magnitude(x);
    var value = f32(magnitude.x);
    if magnitude.y != 0u {
        // The top 32 bits, with a sticky bit for the rest, round as all 64 would.
        let spare = countLeadingZeros(magnitude.y);
        let top = (magnitude.y << spare) | ((magnitude.x >> 1u) >> (31u - spare));
        let sticky = u32((magnitude.x << spare) != 0u);
        value = f32(top | sticky) * from_bits((127u + 32u - spare) << 23u);
    }
    return select(value, -value, i64_is_negative(x));
}

// The leading 24 bits, of which the last is set if any after it is. A narrower float is
// rounded from this as it would be from `x`.
fn i64_rounded_to_odd(x: vec2<u32>) -> f32 {
    let nearest = bitcast<u32>(i64_to_f32(x));
    let size = i64_magnitude(x);
    let back = i64_magnitude(i64_from_f32(from_bits(nearest | SIGN_BIT)));
    let is_above = back.y > size.y || (back.y == size.y && back.x > size.x);
    return from_bits((nearest - u32(is_above)) | u32(any(back != size)));
}

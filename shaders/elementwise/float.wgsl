// As C's `pow`. WGSL's is defined only for a positive, finite base.
fn f32_pow(x: f32, y: f32) -> f32 {
    const ONE_BITS = 0x3f800000u;
    if magnitude_bits(y) == 0u || bitcast<u32>(x) == ONE_BITS {
        return 1.0;
    }
    if is_nan(x) || is_nan(y) {
        return from_bits(NAN_BITS);
    }

    let size = magnitude_bits(x);
    let is_extreme = size == 0u || size == INFINITY_BITS || magnitude_bits(y) == INFINITY_BITS;
    let is_whole = trunc(y) == y;
    var result = 1.0;
    if is_extreme {
        let grows = (size > ONE_BITS) == (y > 0.0);
        result = select(from_bits(select(0u, INFINITY_BITS, grows)), 1.0, size == ONE_BITS);
    } else if is_whole && abs(y) <= 64.0 {
        // Squaring is exact where the result is, which `exp2(y * log2(x))` is not.
        var base = select(abs(x), divide(1.0, abs(x)), y < 0.0);
        for (var bits = u32(abs(y)); bits != 0u; bits >>= 1u) {
            result = select(result, result * base, (bits & 1u) == 1u);
            base *= base;
        }
    } else if x < 0.0 && !is_whole {
        return from_bits(NAN_BITS);
    } else if y == 0.5 {
        result = square_root(x);
    } else {
        result = pow(abs(x), y);
    }
    let is_odd = is_whole && abs(y) < 0x1p24f && (u32(abs(y)) & 1u) == 1u;
    return from_bits(bitcast<u32>(result) | select(0u, bitcast<u32>(x) & SIGN_BIT, is_odd));
}

// As C's `fmod`, which is exact. WGSL's `%` rounds a quotient.
fn f32_rem(x: f32, y: f32) -> f32 {
    let sizes = vec2(magnitude_bits(x), magnitude_bits(y));
    if sizes.x >= INFINITY_BITS || sizes.y > INFINITY_BITS || sizes.y == 0u {
        return from_bits(NAN_BITS);
    }
    if sizes.x < sizes.y {
        return x;
    }
    let exponents = max(sizes >> vec2(23u), vec2(1u));
    let digits = sizes - ((exponents - 1u) << vec2(23u));
    var rest = digits.x % digits.y;
    for (var left = exponents.x - exponents.y; left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % digits.y;
    }
    let size = f32(rest) * 0x1p-23f * from_bits(exponents.y << 23u);
    return signed_as(size, x);
}

fn f32_mod(x: f32, y: f32) -> f32 {
    let rest = f32_rem(x, y);
    if magnitude_bits(rest) == 0u {
        return from_bits(bitcast<u32>(y) & SIGN_BIT);
    }
    return select(rest, rest + y, (bitcast<u32>(rest) ^ bitcast<u32>(y)) >= SIGN_BIT);
}

// Division and square roots that are correctly rounded, as on a CPU. WGSL's may be off by a few
// units in the last place, which is enough for `floor(21.0 / 7.0)` to be 2. So the driver's result is
// only an estimate, and is corrected by its remainder, which is exact in integers.

const LEADING_BIT = 0x800000u;

// The 24 significant bits of a normal float.
fn significand(x: f32) -> u32 {
    return bitcast<u32>(x) % LEADING_BIT + LEADING_BIT;
}

// The integer nearest to `a × 2^23 / b`, from an estimate that is within 64 of it. Only the low
// word of each product is needed, since their difference is small.
fn nearest_quotient(a: u32, b: u32, estimate: u32) -> u32 {
    let step = round(f32(bitcast<i32>((a << 23u) - estimate * b)) / f32(b));
    let closer = estimate + bitcast<u32>(i32(step));
    let twice_rest = 2 * bitcast<i32>((a << 23u) - closer * b);
    return closer + u32(twice_rest > i32(b)) - u32(twice_rest < -i32(b));
}

// The integer nearest to the root of `a × 2^23`, from an estimate that is within 32 of it.
fn nearest_root(a: u32, estimate: u32) -> u32 {
    let step = round(f32(bitcast<i32>((a << 23u) - estimate * estimate)) / f32(2u * estimate));
    let closer = estimate + bitcast<u32>(i32(step));
    let rest = bitcast<i32>((a << 23u) - closer * closer);
    return closer + u32(rest > i32(closer)) - u32(rest <= -i32(closer));
}

fn divide(x: f32, y: f32) -> f32 {
    let exponents = vec2(magnitude_bits(x), magnitude_bits(y)) / LEADING_BIT;
    let shift = u32(significand(x) < significand(y));
    let exponent = exponents.x + 127u - exponents.y - shift;
    let a = significand(x) << shift;
    let b = significand(y);
    let digits = nearest_quotient(a, b, u32(f32(a) / f32(b) * 0x1p23f));
    let sign = (bitcast<u32>(x) ^ bitcast<u32>(y)) & SIGN_BIT;
    // Zeros, subnormals, infinities and NaNs are left to the driver.
    let is_normal = all(vec3(exponents, exponent) - 1u < vec3(254u));
    return select(x / y, from_bits(sign | ((exponent - 1u) * LEADING_BIT + digits)), is_normal);
}

fn square_root(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    if bits > SIGN_BIT {
        return from_bits(NAN_BITS);
    }
    if magnitude_bits(x) == 0u || bits >= INFINITY_BITS {
        return x;
    }
    // A subnormal counts units of 2^-149.
    let is_subnormal = bits < LEADING_BIT;
    let normal = select(x, f32(bits), is_subnormal);
    let doubled_exponent = bitcast<u32>(normal) / LEADING_BIT + 127u - select(0u, 149u, is_subnormal);
    let a = significand(normal) << (doubled_exponent % 2u);
    let digits = nearest_root(a, u32(sqrt(f32(a) * 0x1p23f)));
    return from_bits((doubled_exponent / 2u - 1u) * LEADING_BIT + digits);
}

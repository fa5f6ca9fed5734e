// WGSL defines these by formulas that cancel near zero and overflow early. They build on
// `exponential.wgsl`.

const LN_2 = 0.69314718;

// `exp(x) / 2`, which stays finite a little longer than `exp(x)` does.
fn half_exponential(x: f32) -> f32 {
    return select(0.5, 1.0, x > 88.0) * exponential(select(x, x - LN_2, x > 88.0));
}

fn hyperbolic_sine(x: f32) -> f32 {
    if abs(x) < 1.0 {
        let excess = expm1(abs(x));
        return signed_as(0.5 * (excess + excess / (excess + 1.0)), x);
    }
    let half = half_exponential(abs(x));
    return signed_as(half - 0.25 / half, x);
}

fn hyperbolic_cosine(x: f32) -> f32 {
    let half = half_exponential(abs(x));
    return half + 0.25 / half;
}

fn inverse_sinh(x: f32) -> f32 {
    let size = abs(x);
    if size > 1e4 {
        return signed_as(logarithm(size) + LN_2, x);
    }
    return signed_as(log1p(size + size * size / (1.0 + sqrt(1.0 + size * size))), x);
}

fn inverse_cosh(x: f32) -> f32 {
    if is_nan(x) || x < 1.0 {
        return from_bits(NAN_BITS);
    }
    if x > 1e4 {
        return logarithm(x) + LN_2;
    }
    let excess = x - 1.0;
    return log1p(excess + sqrt(excess * (x + 1.0)));
}

fn inverse_tanh(x: f32) -> f32 {
    let size = abs(x);
    if is_nan(x) || size >= 1.0 {
        return signed_as(from_bits(select(NAN_BITS, INFINITY_BITS, !is_nan(x) && size == 1.0)), x);
    }
    return signed_as(0.5 * log1p(2.0 * size / (1.0 - size)), x);
}

// WGSL leaves `exp` undefined where it overflows, and `log` coarse near 1; and drivers' `tanh`
// divides one infinity by another.

fn exponential(x: f32) -> f32 {
    let result = select(exp(clamp(x, -104.0, 88.72283)), from_bits(INFINITY_BITS), x > 88.72283);
    return select(select(result, 0.0, x <= -104.0), x, is_nan(x));
}

// `log((1 + s) / (1 - s))`, for `abs(s) < 0.2`.
fn log_of_ratio(s: f32) -> f32 {
    let square = s * s;
    return s * (2.0 + square * (2.0 / 3.0 + square * (0.4 + square * (2.0 / 7.0 + square * (2.0 / 9.0)))));
}

fn logarithm(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    if magnitude_bits(x) == 0u {
        return from_bits(INFINITY_BITS | SIGN_BIT);
    }
    if bits >= INFINITY_BITS {
        return select(from_bits(NAN_BITS), x, bits == INFINITY_BITS);
    }
    if bits < (1u << 23u) {
        // A subnormal counts units of 2^-149.
        return log(f32(bits)) - 103.27893;
    }
    return select(log(x), log_of_ratio((x - 1.0) / (x + 1.0)), x > 0.7 && x < 1.4);
}

// `exp(x) - 1`, by its Taylor series where the subtraction would cancel.
fn expm1(x: f32) -> f32 {
    let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail))));
    return select(exponential(x) - 1.0, series, abs(x) < 0.5);
}

// `log(1 + x)`, without the rounding of that sum where it would matter.
fn log1p(x: f32) -> f32 {
    if is_nan(x) || abs(x) < 1e-8 {
        return x;
    }
    return select(logarithm(1.0 + x), log_of_ratio(x / (2.0 + x)), x > -0.3 && x < 0.45);
}

fn sigmoid(x: f32) -> f32 {
    let small = exponential(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn softplus(x: f32) -> f32 {
    let small = exponential(-abs(x));
    let excess = select(log(1.0 + small), log_of_ratio(small / (2.0 + small)), small < 0.4);
    return select(max(x, 0.0) + excess, x, is_nan(x));
}

fn hyperbolic_tangent(x: f32) -> f32 {
    if is_nan(x) || abs(x) < 0.25 {
        let square = x * x;
        return x * (1.0 - square * (1.0 / 3.0 - square * (2.0 / 15.0 - square * (17.0 / 315.0 - square * (62.0 / 2835.0)))));
    }
    let small = exp(-2.0 * min(abs(x), 10.0));
    return sign(x) * select((1.0 - small) / (1.0 + small), 1.0, abs(x) > 9.1);
}

const LOWEST = -0x1.fffffep127f;

// `exp(x - largest)`, without asking the driver for the exponential of an infinity.
fn weight_of(x: f32, largest: f32) -> f32 {
    let bits = bitcast<u32>(x);
    if is_nan(x) || bits == INFINITY_BITS {
        return from_bits(NAN_BITS);
    }
    let vanishes = bits == (INFINITY_BITS | SIGN_BIT) || x * 0.5 - largest * 0.5 < -52.0;
    // A driver's exponential may fall just short of 1, which would part classes that are tied.
    let gap = x - largest;
    return select(select(exp(gap), 1.0 + gap, gap > -0x1p-12f), 0.0, vanishes);
}

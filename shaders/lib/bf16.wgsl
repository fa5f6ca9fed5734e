// A bf16 is the upper half of an f32.

fn bf16_to_f32(bits: u32) -> f32 {
    return from_bits(bits << 16u);
}

// Ties go to even. A NaN is made quiet, or one with only low bits set would become infinite.
fn f32_to_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | NAN_BITS, is_nan(x)) >> 16u;
}

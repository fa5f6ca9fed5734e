// WGSL's `sin`, `cos` and `tan` promise three digits, and none beyond π.

// An angle of 0.5 or more, less its whole turns, in units of 2^-32 turns. Only 64 bits of 1/2π bear
// on that: earlier ones give whole turns, and later ones too little.
fn turns(size: u32) -> u32 {
    var inverse = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau);
    let first = (size >> 23u) - 118u;
    let pair = vec2(inverse[first / 32u], inverse[first / 32u + 1u]);
    let next = vec2(pair.y, inverse[first / 32u + 2u]);
    let window = (pair << vec2(first % 32u)) | ((next >> vec2(1u)) >> vec2(31u - first % 32u));
    let digits = (size & 0x7fffffu) | 0x800000u;
    let carried = (digits >> 16u) * (window.y & 0xffffu) / 0x10000u + (digits & 0xffffu) * (window.y >> 16u) / 0x10000u;
    return digits * window.x + (digits >> 16u) * (window.y >> 16u) + carried;
}

const RADIANS_PER_UNIT = 6.283185307179586 / 0x1p32;

// The sine and the cosine of an angle within π/4 of zero.
fn sine_and_cosine(angle: f32) -> vec2<f32> {
    let square = angle * angle;
    let odd = angle * (1.0 - square * (1.0 / 6.0 - square * (1.0 / 120.0 - square * (1.0 / 5040.0 - square * (1.0 / 362880.0)))));
    let even = 1.0 - square * (0.5 - square * (1.0 / 24.0 - square * (1.0 / 720.0 - square * (1.0 / 40320.0))));
    return vec2(odd, even);
}

// The sine of the float with these bits, plus some quarter turns.
fn sine(bits: u32, quarters: u32) -> f32 {
    let size = bits & ~SIGN_BIT;
    if size >= INFINITY_BITS {
        return from_bits(NAN_BITS);
    }
    var angle = from_bits(size);
    var quadrant = 0u;
    if angle > 0.75 {
        let phase = turns(size);
        quadrant = (phase + (1u << 29u)) >> 30u;
        angle = f32(bitcast<i32>(phase - (quadrant << 30u))) * RADIANS_PER_UNIT;
    }
    quadrant += quarters;
    let both = sine_and_cosine(angle);
    return from_bits(bitcast<u32>(select(both.x, both.y, quadrant % 2u == 1u)) ^ ((bits ^ (quadrant << 30u)) & SIGN_BIT));
}

fn tangent(x: f32) -> f32 {
    let size = magnitude_bits(x);
    if size >= INFINITY_BITS {
        return from_bits(NAN_BITS);
    }
    var angle = from_bits(size);
    var quadrant = 0u;
    if angle > 0.75 {
        let phase = turns(size);
        quadrant = (phase + (1u << 29u)) >> 30u;
        // Near a pole, little is left of the phase. Its next 28 bits are in that of 2^28 times the angle.
        let fine = f32(bitcast<i32>(turns(size + (28u << 23u)) - (phase << 28u))) * 0x1p-28f;
        angle = (f32(bitcast<i32>(phase - (quadrant << 30u))) + fine) * RADIANS_PER_UNIT;
    }
    let both = sine_and_cosine(angle);
    let ratio = select(both.x / both.y, -both.y / both.x, quadrant % 2u == 1u);
    return from_bits(bitcast<u32>(ratio) ^ (bitcast<u32>(x) & SIGN_BIT));
}

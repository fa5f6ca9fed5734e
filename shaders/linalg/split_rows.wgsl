// Makes rows of `f32` fit for a product in 16 bits, with almost nothing lost. Each is scaled by a power of
// two, which brings its largest finite term just over 2^TOP, and is then the sum of two parts.
//
// The output has every row's upper part, then every lower part, and then each row's scale.

struct Params {
    rows: u32,
    // Of terms, in a row.
    pairs: u32,
    lanes: u32,
}

fn exponent_of(x: f32) -> u32 {
    let exponent = magnitude_bits(x) >> 23u;
    return select(exponent, 0u, exponent == 255u);
}

fn parts_of(x: f32) -> vec2<u32> {
    let upper = f32_to_HALF(x);
    return vec2(upper, select(0u, f32_to_HALF(x - HALF_to_f32(upper)), magnitude_bits(x) < INFINITY_BITS));
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let row = group_index(at);
    if row >= params.rows {
        return;
    }
    let start = row * params.pairs;
    var largest = 30u;
    for (var i = local; i < params.pairs; i += WORKGROUP_SIZE) {
        let pair = a[start + i];
        largest = max(largest, max(exponent_of(pair.x), exponent_of(pair.y)));
    }
    let scaling = u32(combine(f32(largest), local, true)) - TOP;

    let part_len = params.rows * params.pairs;
    for (var i = local; i < params.pairs; i += WORKGROUP_SIZE) {
        let pair = a[start + i] * from_bits((254u - scaling) << 23u);
        let words = parts_of(pair.x) | (parts_of(pair.y) << vec2(16u));
        out[start + i] = words.x;
        out[part_len + start + i] = words.y;
    }
    if local == 0u {
        out[2u * part_len + row] = scaling << 23u;
    }
    check_loops_ran(params.pairs);
}

fn i64_add(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    let low = x.x + y.x;
    return vec2(low, x.y + y.y + u32(low < x.x));
}

fn i64_sub(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    return i64_add(x, i64_negate(y));
}

fn i64_mul(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    // The high word of the low words' product, from their 16-bit halves.
    let p = vec2(x.x & 0xffffu, x.x >> 16u);
    let q = vec2(y.x & 0xffffu, y.x >> 16u);
    let first = p.y * q.x + ((p.x * q.x) >> 16u);
    let second = p.x * q.y + (first & 0xffffu);
    let carried = p.y * q.y + (first >> 16u) + (second >> 16u);
    return vec2(x.x * y.x, carried + x.x * y.y + x.y * y.x);
}

fn i64_doubled(x: vec2<u32>) -> vec2<u32> {
    return i64_add(x, x);
}

fn i64_div(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    // Long division: the dividend's bits leave at the top as the quotient's enter at the bottom.
    let divisor = i64_magnitude(y);
    var bits = i64_magnitude(x);
    var remainder = vec2(0u);
    for (var i = 0u; i < 64u; i++) {
        remainder = i64_doubled(remainder) | vec2(bits.y >> 31u, 0u);
        bits = i64_doubled(bits);
        if remainder.y > divisor.y || (remainder.y == divisor.y && remainder.x >= divisor.x) {
            remainder = i64_sub(remainder, divisor);
            bits.x |= 1u;
        }
    }
    return select(bits, i64_negate(bits), i64_is_negative(x) != i64_is_negative(y));
}

fn i64_pow(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    const ONE = vec2(1u, 0u);
    if i64_is_negative(y) && any(i64_magnitude(x) != ONE) {
        return vec2(0u);
    }
    var result = ONE;
    var base = x;
    for (var bits = y; (bits.x | bits.y) != 0u; bits = vec2((bits.x >> 1u) | (bits.y << 31u), bits.y >> 1u)) {
        result = select(result, i64_mul(result, base), (bits.x & 1u) == 1u);
        base = i64_mul(base, base);
    }
    return result;
}

fn i64_rem(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    return i64_sub(x, i64_mul(i64_div(x, y), y));
}

fn i64_mod(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    let rest = i64_rem(x, y);
    return select(rest, i64_add(rest, y), (rest.x | rest.y) != 0u && i64_is_negative(rest ^ y));
}

// The square root of `x` as unsigned, rounded down.
fn i64_root(x: vec2<u32>) -> vec2<u32> {
    var root = vec2(0u);
    for (var bit = SIGN_BIT; bit != 0u; bit >>= 1u) {
        let trial = root | vec2(bit, 0u);
        let square = i64_mul(trial, trial);
        root = select(root, trial, select(square.y < x.y, square.x <= x.x, square.y == x.y));
    }
    return root;
}

fn i64_shift_left(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    let bits = y.x % 32u;
    let moved = vec2(x.x << bits, (x.y << bits) | ((x.x >> 1u) >> (31u - bits)));
    return select(select(moved, vec2(0u, moved.x), y.x >= 32u), vec2(0u), y.x >= 64u || y.y != 0u);
}

fn i64_shift_right(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    let bits = y.x % 32u;
    let fill = select(0u, ~0u, i64_is_negative(x));
    let moved = (x >> vec2(bits)) | ((vec2(x.y, fill) << vec2(1u)) << vec2(31u - bits));
    return select(select(moved, vec2(moved.y, fill), y.x >= 32u), vec2(fill), y.x >= 64u || y.y != 0u);
}

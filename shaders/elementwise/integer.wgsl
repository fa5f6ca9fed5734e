// For `i32` and `u32`.
fn Num_pow(x: Num, y: Num) -> Num {
    if y < Num(0) && abs(x) != Num(1) {
        return Num(0);
    }
    var result = Num(1);
    var base = x;
    for (var bits = bitcast<u32>(y); bits != 0u; bits >>= 1u) {
        result = select(result, result * base, (bits & 1u) == 1u);
        base *= base;
    }
    return result;
}

// Vulkan leaves `%` undefined for negative operands.
fn Num_rem(x: Num, y: Num) -> Num {
    return x - x / y * y;
}

fn Num_mod(x: Num, y: Num) -> Num {
    let rest = Num_rem(x, y);
    return select(rest, rest + y, rest != Num(0) && (rest ^ y) < Num(0));
}

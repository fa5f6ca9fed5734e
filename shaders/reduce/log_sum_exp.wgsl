// For `cumulative.wgsl`: the logarithm of a sum of exponentials, without overflow.
alias Total = f32;

fn merge(x: Total, y: Total) -> Total {
    if is_nan(x) || is_nan(y) {
        return from_bits(NAN_BITS);
    }
    let larger = select(x, y, rank(x) < rank(y));
    if max(magnitude_bits(x), magnitude_bits(y)) == INFINITY_BITS {
        return larger;
    }
    return larger + log1p(exponential(-abs(x - y)));
}

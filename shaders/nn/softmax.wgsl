const LOWEST = -0x1.fffffep127f;

// `exp(x - largest)`, without asking the driver for the exponential of an infinity.
fn term(x: f32, largest: f32) -> f32 {
    let bits = bitcast<u32>(x);
    if is_nan(x) || bits == INFINITY_BITS {
        return from_bits(NAN_BITS);
    }
    let vanishes = bits == (INFINITY_BITS | SIGN_BIT) || x * 0.5 - largest * 0.5 < -52.0;
    // A driver's exponential may fall just short of 1, which would part classes that are tied.
    let gap = x - largest;
    let exponential = select(exp(gap), 1.0 + gap, gap > -0x1p-12f);
    // For a logarithm the largest terms, which are 1, are counted apart. The sum of the others then
    // keeps the digits of a small loss.
    return select(exponential, 0.0, vanishes || (IS_LOG && x == largest));
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let row = row_of(at, local);
    var largest = LOWEST;
    for (var i = row.lane; i < row.len; i += params.lanes) {
        largest = max(largest, element(offset_in(row, i)));
    }
    largest = combine(largest, local, true);

    var sum = sum_terms(row, local, largest);
    var log_sum = 0.0;
    if IS_LOG {
        var ones = 0.0;
        for (var i = row.lane; i < row.len; i += params.lanes) {
            ones += f32(element(offset_in(row, i)) == largest);
        }
        ones = combine(ones, local, false);
        log_sum = log1p(max(ones - 1.0, 0.0) + sum);
        sum += ones;
    }
    let is_undefined = sum == 0.0 || is_nan(sum);
    let undefined_bits = select(NAN_BITS, 0u, select(ZEROES_MASKED, ZEROES_NAN, is_nan(sum)));
    for (var i = row.lane; i < row.len; i += params.lanes) {
        let offset = offset_in(row, i);
        let x = element(offset);
        out[offset] = select(select(term(x, largest) / sum, x - largest - log_sum, IS_LOG), from_bits(undefined_bits), is_undefined);
    }
    check_loops_ran(params.len);
}

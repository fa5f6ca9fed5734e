// For a logarithm the largest terms, which are 1, are counted apart. The sum of the others then keeps
// the digits of a small loss.
fn term(x: f32, largest: f32) -> f32 {
    return select(weight_of(x, largest), 0.0, IS_LOG && x == largest && magnitude_bits(x) < INFINITY_BITS);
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

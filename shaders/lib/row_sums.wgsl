// Sums and maxima of floats that every invocation of a row needs; see `rows.wgsl`.

var<workgroup> partial: array<f32, WORKGROUP_SIZE>;

// The sum, or the largest, of the values that a row's invocations hold.
fn combine(value: f32, local: u32, largest: bool) -> f32 {
    let lane = local % params.lanes;
    workgroupBarrier();
    partial[local] = value;
    for (var half = params.lanes / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half {
            let pair = vec2(partial[local], partial[local + half]);
            partial[local] = select(pair.x + pair.y, max(pair.x, pair.y), largest);
        }
    }
    workgroupBarrier();
    return partial[local - lane];
}

// The sum over a row of the including shader's `term(x, argument)`. Adding in blocks keeps a long
// sum accurate.
fn sum_terms(row: Row, local: u32, argument: f32) -> f32 {
    var total = 0.0;
    var block = 0.0;
    var count = 0u;
    for (var i = row.lane; i < row.len; i += params.lanes) {
        block += term(element(offset_in(row, i)), argument);
        count++;
        if count % 256u == 0u {
            total += block;
            block = 0.0;
        }
    }
    return combine(total + block, local, false);
}

// Rows less their mean if `IS_CENTRED`, over their deviation, through `weighted(x, position)`.

var<private> is_squared = false;

fn term(x: f32, mean: f32) -> f32 {
    return select(x, (x - mean) * (x - mean), is_squared);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let row = row_of(at, local);
    var mean = 0.0;
    if IS_CENTRED {
        mean = sum_terms(row, local, 0.0) / f32(params.len);
    }
    is_squared = true;
    let variance = sum_terms(row, local, mean) / f32(params.len);
    let deviation = sqrt(variance + from_bits(params.epsilon));
    for (var i = row.lane; i < row.len; i += params.lanes) {
        let offset = offset_in(row, i);
        out[offset] = weighted((element(offset) - mean) / deviation, i);
    }
    check_loops_ran(params.len);
}

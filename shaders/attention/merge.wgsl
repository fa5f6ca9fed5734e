// Adds up the splits' shares of each element of the result.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    let column = index % params.width;
    let row = index / params.width % params.rows;
    let group = index / params.width / params.rows;
    if group >= params.groups {
        return;
    }
    var largest = LOWEST;
    for (var split = 0u; split < params.splits; split++) {
        largest = max(largest, shares[share_of(group, row, split) + params.width]);
    }
    var sums = vec2(0.0);
    for (var split = 0u; split < params.splits; split++) {
        let share = share_of(group, row, split);
        let shrink = weight_of(shares[share + params.width], largest);
        sums += shrink * vec2(shares[share + column], shares[share + params.width + 1u]);
    }
    let rows = rows_from(group, row);
    out[rows.in_result.x + dot(vec2(rows.query.x, column), params.result_strides)] = normalised(sums.x, sums.y);
}

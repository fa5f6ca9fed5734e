// Combines each row into one result, by `empty`, `lift`, `merge`, `merge_lanes` and `finish` of a `Total`.
// A row is one of the `pieces` of a line of `whole` elements.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    var row = row_of(at, local);
    let piece = row.index / params.inner;
    let skipped = piece % params.pieces * params.len;
    row.start = (piece / params.pieces * params.whole + skipped) * params.inner + row.index % params.inner;
    row.len = min(row.len, params.whole - skipped);

    // Adding in blocks keeps a long sum accurate.
    var total = empty();
    var block = empty();
    var count = 0u;
    for (var i = row.lane; i < row.len; i += params.lanes) {
        block = merge(block, lift(element(offset_in(row, i)), i));
        count++;
        if count % 256u == 0u {
            total = merge(total, block);
            block = empty();
        }
    }
    total = merge_lanes(merge(total, block), local);
    if row.lane == 0u && row.index < params.rows {
        out[row.index] = finish(total);
    }
    check_loops_ran(params.len);
}

// Running totals, by `empty` and `merge` of a `Total`. Each invocation totals a stretch of its row,
// and then goes over it again from the total of the stretches before.

var<workgroup> totals: array<Total, WORKGROUP_SIZE>;

fn offset_at(row: Row, step: u32) -> u32 {
    return offset_in(row, select(step, row.len - 1u - step, params.reverses != 0u));
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let row = row_of(at, local);
    let stretch = (params.len + params.lanes - 1u) / params.lanes;
    let first = row.lane * stretch;
    let end = min(first + stretch, row.len);
    var within = empty();
    for (var step = first; step < end; step++) {
        within = merge(within, element(offset_at(row, step)));
    }
    totals[local] = within;
    workgroupBarrier();

    var before = empty();
    for (var other = local - row.lane; other < local; other++) {
        before = merge(before, totals[other]);
    }
    within = empty();
    for (var step = first; step < end; step++) {
        let offset = offset_at(row, step);
        let next = merge(within, element(offset));
        out[offset] = merge(before, select(next, within, params.leaves_out != 0u));
        within = next;
    }
    check_loops_ran(params.len);
}

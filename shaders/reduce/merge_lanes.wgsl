var<workgroup> totals: array<Total, WORKGROUP_SIZE>;

// The first of `params.lanes` neighbouring invocations gets all of their totals, merged.
fn merge_lanes(total: Total, local: u32) -> Total {
    totals[local] = total;
    for (var half = params.lanes / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if local % params.lanes < half {
            totals[local] = merge(totals[local], totals[local + half]);
        }
    }
    return totals[local];
}

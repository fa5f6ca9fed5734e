var<workgroup> partial: array<f32, WORKGROUP_SIZE>;

// The sum, or the largest, of the values that `params.lanes` neighbouring invocations hold. That is a
// power of two, and each of them gets the result.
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

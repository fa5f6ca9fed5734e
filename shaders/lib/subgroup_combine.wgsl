var<workgroup> partial: array<f32, WORKGROUP_SIZE>;

fn combined(x: f32, y: f32, largest: bool) -> f32 {
    return select(x + y, max(x, y), largest);
}

// As in `tree_combine.wgsl`, but by shuffles as far as a subgroup of any size reaches. Every
// invocation takes part in each shuffle and each barrier, as a browser insists.
fn combine(value: f32, local: u32, largest: bool) -> f32 {
    let size = subgroupAdd(1u);
    var result = value;
    for (var gap = 1u; gap < params.lanes; gap *= 2u) {
        let other = subgroupShuffle(result, (local ^ gap) & (size - 1u));
        result = select(result, combined(result, other, largest), gap < size);
    }
    workgroupBarrier();
    partial[local] = result;
    workgroupBarrier();
    let first = local - local % params.lanes;
    result = partial[first];
    for (var lane = size; lane < params.lanes; lane += size) {
        result = combined(result, partial[first + lane], largest);
    }
    return result;
}

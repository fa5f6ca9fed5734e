// For kernels over the middle axis of `[outer, len, inner]`. Each of the `outer × inner` rows is
// shared by `lanes` neighbouring invocations: a power of two. The parameters are `rows`, `len`,
// `inner` and `lanes`, and the data is `element(offset)`.

struct Row {
    index: u32,
    // The offset of its first element.
    start: u32,
    // 0 for the rows past the end, whose invocations must still reach every barrier.
    len: u32,
    lane: u32,
}

fn row_of(at: Invocation, local: u32) -> Row {
    let index = group_index(at) * (WORKGROUP_SIZE / params.lanes) + local / params.lanes;
    let start = index / params.inner * params.len * params.inner + index % params.inner;
    return Row(index, start, select(0u, params.len, index < params.rows), local % params.lanes);
}

fn offset_in(row: Row, position: u32) -> u32 {
    return row.start + position * params.inner;
}

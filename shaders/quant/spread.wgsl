// Repeats each of `[_, blocks, inner]` for a `block` of `[_, len, inner]`.
struct Params {
    count: u32,
    len: u32,
    inner: u32,
    block: u32,
    blocks: u32,
}

fn element(i: u32) -> Out {
    let row = i / params.inner;
    let block = row / params.len * params.blocks + row % params.len / params.block;
    return load_values(block * params.inner + i % params.inner);
}

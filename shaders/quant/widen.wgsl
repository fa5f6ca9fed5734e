// Copies a part of a matrix of narrow weights into a dense one of f32.
struct Params {
    count: u32,
    first: u32,
    // Of a row of the part, and of the whole.
    len: u32,
    stride: u32,
}

fn element(i: u32) -> f32 {
    return load_weights(params.first + i / params.len * params.stride + i % params.len);
}

// The operands of `tiles.wgsl`, for a convolution: filters by the patches of one image and group.
struct Params {
    batches: u32,
    rows: u32,
    columns: u32,
    depth: u32,
    groups: u32,
    // Of the input, per group.
    channels: u32,
    window: Window,
    EPILOGUE_PARAMS
}

fn first_filter(batch: u32) -> u32 {
    return batch % params.groups * params.rows;
}

// The first filter, the first input plane and the first result.
fn origins(batch: u32) -> vec3<u32> {
    return vec3(first_filter(batch), batch * params.channels, batch * params.rows * params.columns);
}

fn left(origin: u32, row: u32, k: u32) -> f32 {
    return load_filters((origin + row) * params.depth + k);
}

fn right(origin: u32, k: u32, column: u32) -> f32 {
    let tap = unravel(k, params.window.kernel);
    let position = tap_position(unravel(column, params.window.output).xyz, tap.xyz);
    if !is_inside(position) {
        return 0.0;
    }
    return data[input_offset(origin + tap.w, position)];
}

fn store(batch: u32, origin: u32, row: u32, column: u32, sum: f32) {
    put(origin + row * params.columns + column, sum + load_bias(first_filter(batch) + row));
}

// The operands of `tiles.wgsl`, for strided matrices.
struct Params {
    batches: u32,
    rows: u32,
    columns: u32,
    depth: u32,
    // Per row and per depth.
    left_strides: vec2<u32>,
    // Per depth and per column.
    right_strides: vec2<u32>,
    // Per row and per column.
    result_strides: vec2<u32>,
    // Innermost first, each as the two operands' strides, its length and the result's stride.
    batch_axes: array<vec4<u32>, BATCH_AXES>,
    EPILOGUE_PARAMS
}

fn origins(batch: u32) -> vec3<u32> {
    var rest = batch;
    var offsets = vec3(0u);
    for (var i = 0u; i < BATCH_AXES; i++) {
        let axis = params.batch_axes[i];
        offsets += rest % axis.z * axis.xyw;
        rest /= axis.z;
    }
    return offsets;
}

fn left(origin: u32, row: u32, k: u32) -> f32 {
    return a[origin + dot(vec2(row, k), params.left_strides)];
}

fn right(origin: u32, k: u32, column: u32) -> f32 {
    return load_b(origin + dot(vec2(k, column), params.right_strides));
}

fn store(batch: u32, origin: u32, row: u32, column: u32, sum: f32) {
    put(origin + dot(vec2(row, column), params.result_strides), sum);
}

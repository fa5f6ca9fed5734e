// A few rows times weights that have each depth's columns side by side. An invocation has one chunk of
// columns, and `params.lanes` of them take turns at its depths.

struct Params {
    rows: u32,
    columns: u32,
    depth: u32,
    lanes: u32,
    EPILOGUE_PARAMS
}

var<workgroup> partial: array<vec4<f32>, WORKGROUP_SIZE>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let chunks = WORKGROUP_SIZE / params.lanes;
    let bands = (params.rows + ROWS - 1u) / ROWS;
    let first_row = group_index(at) % bands * ROWS;
    let first_chunk = group_index(at) / bands * chunks;
    let column = (first_chunk + local % chunks) * 4u * QUADS;

    var sums = array<vec4<f32>, ROWS * QUADS>();
    let depth = select(0u, params.depth, column < params.columns);
    for (var k = local / chunks; k < depth; k += params.lanes) {
        var chunk = chunk_of_b(k * params.columns + column);
        for (var row = 0u; row < ROWS; row++) {
            let x = vec4(a[min(first_row + row, params.rows - 1u) * params.depth + k]);
            for (var quad = 0u; quad < QUADS; quad++) {
                sums[row * QUADS + quad] = fma(x, chunk[quad], sums[row * QUADS + quad]);
            }
        }
    }

    // A copy, so that indexing it does not take the sums out of their registers.
    var finished = sums;
    for (var i = 0u; i < ROWS * QUADS; i++) {
        partial[local] = finished[i];
        workgroupBarrier();
        let place = vec2(first_row + i / QUADS, ((first_chunk + local / 4u) * QUADS + i % QUADS) * 4u + local % 4u);
        if local < 4u * chunks && place.x < params.rows && place.y < params.columns {
            var sum = 0.0;
            for (var lane = 0u; lane < params.lanes; lane++) {
                sum += partial[lane * chunks + local / 4u][local % 4u];
            }
            put(place.x * params.columns + place.y, sum);
        }
        workgroupBarrier();
    }
    check_loops_ran(params.depth);
}

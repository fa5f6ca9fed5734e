// A few rows times weights that have each column's terms side by side. `params.lanes` neighbouring
// invocations share a column, and take turns at its chunks.

struct Params {
    rows: u32,
    columns: u32,
    depth: u32,
    lanes: u32,
    EPILOGUE_PARAMS
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    // Workgroups that read the same weights are neighbours, so that those are in the cache.
    let bands = (params.rows + ROWS - 1u) / ROWS;
    let first_row = group_index(at) % bands * ROWS;
    let column = group_index(at) / bands * (WORKGROUP_SIZE / params.lanes) + local / params.lanes;
    let lane = local % params.lanes;

    var sums = array<vec4<f32>, ROWS>();
    let depth = select(0u, params.depth, column < params.columns);
    for (var k = lane * 4u * QUADS; k < depth; k += params.lanes * 4u * QUADS) {
        var chunk = chunk_of_b(column * params.depth + k);
        for (var row = 0u; row < ROWS; row++) {
            let first = (min(first_row + row, params.rows - 1u) * params.depth + k) / 4u;
            for (var quad = 0u; quad < QUADS; quad++) {
                sums[row] = fma(a[first + quad], chunk[quad], sums[row]);
            }
        }
    }

    for (var row = 0u; row < ROWS; row++) {
        let sum = combine((sums[row].x + sums[row].y) + (sums[row].z + sums[row].w), local, false);
        if lane == row % params.lanes && column < params.columns && first_row + row < params.rows {
            put((first_row + row) * params.columns + column, sum);
        }
    }
    check_loops_ran(params.depth);
}

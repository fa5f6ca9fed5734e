// A batch of integer products. A workgroup computes 64 by 64 results, and each invocation 4 by 4 of
// them, from slices of the operands that are staged with their zero points taken off.
struct Params {
    batches: u32,
    rows: u32,
    columns: u32,
    depth: u32,
    // The strides of the zero points, per matrix and per row or column.
    a_zeros: vec2<u32>,
    b_zeros: vec2<u32>,
    // To the numbers of a result's two matrices.
    walk: Walk,
}

// Indexed by depth, then by group of four rows or columns.
var<workgroup> left: array<array<vec4<i32>, 16>, 16>;
var<workgroup> right: array<array<vec4<i32>, 16>, 16>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let tiles = (vec2(params.rows, params.columns) + 63u) / 64u;
    let tile = group_index(at);
    let batch = tile / (tiles.x * tiles.y);
    if batch >= params.batches {
        return;
    }
    let matrices = walk(batch);
    let major = local / 16u;
    let minor = local % 16u;
    let row = tile / tiles.y % tiles.x * 64u + 4u * major;
    let column = tile % tiles.y * 64u + 4u * minor;

    // Past the last row or column, these repeat it; such results are never stored.
    let rows = min(row + vec4(0u, 1u, 2u, 3u), vec4(params.rows - 1u));
    let columns = min(column + vec4(0u, 1u, 2u, 3u), vec4(params.columns - 1u));
    let a_zeros = quad_of_a_zero(matrices.x * params.a_zeros.x + rows * params.a_zeros.y);
    let b_zeros = quad_of_b_zero(matrices.y * params.b_zeros.x + columns * params.b_zeros.y);
    let a_starts = (matrices.x * params.rows + rows) * params.depth;
    let b_starts = matrices.y * params.depth * params.columns + columns;

    var sums = array<vec4<i32>, 4>();
    for (var start = 0u; start < params.depth; start += 16u) {
        let k = min(start + vec2(minor, major), vec2(params.depth - 1u));
        left[minor][major] = (quad_of_a(a_starts + k.x) - a_zeros) * i32(k.x == start + minor);
        right[major][minor] = quad_of_b(b_starts + k.y * params.columns) - b_zeros;
        workgroupBarrier();
        for (var i = 0u; i < 16u; i++) {
            let x = left[i][major];
            let y = right[i][minor];
            sums = array(sums[0] + x.x * y, sums[1] + x.y * y, sums[2] + x.z * y, sums[3] + x.w * y);
        }
        workgroupBarrier();
    }

    store_quad(batch, row, column, sums[0]);
    store_quad(batch, row + 1u, column, sums[1]);
    store_quad(batch, row + 2u, column, sums[2]);
    store_quad(batch, row + 3u, column, sums[3]);
    check_loops_ran(params.depth);
}

fn store_quad(batch: u32, row: u32, first: u32, sums: vec4<i32>) {
    for (var i = 0u; i < 4u; i++) {
        if row < params.rows && first + i < params.columns {
            out[(batch * params.rows + row) * params.columns + first + i] = sums[i];
        }
    }
}

// A batch of matrix products. A workgroup computes `TILE_ROWS` by 64 results, and each invocation
// 4 by 4 of them in registers, from slices of the operands staged in workgroup memory.
//
// The including shader has `batches`, `rows`, `columns` and `depth` in its parameters, and defines:
//   origins(batch) -> vec2<u32>            where the batch's two operands start
//   left(origin, row, k) -> f32
//   right(origin, k, column) -> f32
//   finish(batch, row, sum) -> f32
// `epilogue(index, value)` is generated.

const TILE_DEPTH = 16u;
const ROW_QUADS = TILE_ROWS / 4u;
const COLUMN_QUADS = 16u;
const INVOCATIONS = ROW_QUADS * COLUMN_QUADS;

// Indexed by depth, then by group of four rows or columns.
var<workgroup> left_slice: array<array<vec4<f32>, ROW_QUADS>, TILE_DEPTH>;
var<workgroup> right_slice: array<array<vec4<f32>, COLUMN_QUADS>, TILE_DEPTH>;

// Past the last row or column, these repeat it; such results are never stored.
fn left_quad(origin: u32, first: u32, k: u32) -> vec4<f32> {
    if k >= params.depth {
        return vec4(0.0);
    }
    let row = min(first + vec4(0u, 1u, 2u, 3u), vec4(params.rows - 1u));
    return vec4(left(origin, row.x, k), left(origin, row.y, k), left(origin, row.z, k), left(origin, row.w, k));
}

fn right_quad(origin: u32, k: u32, first: u32) -> vec4<f32> {
    if k >= params.depth {
        return vec4(0.0);
    }
    let at = min(first + vec4(0u, 1u, 2u, 3u), vec4(params.columns - 1u));
    return vec4(right(origin, k, at.x), right(origin, k, at.y), right(origin, k, at.z), right(origin, k, at.w));
}

fn store_quad(batch: u32, row: u32, first: u32, sums: vec4<f32>) {
    for (var i = 0u; i < 4u; i++) {
        if row < params.rows && first + i < params.columns {
            let index = (batch * params.rows + row) * params.columns + first + i;
            out[index] = epilogue(index, finish(batch, row, sums[i]));
        }
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let across = (params.columns + 63u) / 64u;
    let down = (params.rows + TILE_ROWS - 1u) / TILE_ROWS;
    let tile = group_index(at);
    let batch = tile / (across * down);
    if batch >= params.batches {
        return;
    }
    let top = tile / across % down * TILE_ROWS;
    let origin = origins(batch);
    let major = local / COLUMN_QUADS;
    let minor = local % COLUMN_QUADS;
    let column = tile % across * 64u + 4u * minor;

    // One vector for each of the invocation's rows.
    var sums = mat4x4<f32>();
    for (var start = 0u; start < params.depth; start += TILE_DEPTH) {
        left_slice[minor][major] = left_quad(origin.x, top + 4u * major, start + minor);
        for (var k = major; k < TILE_DEPTH; k += ROW_QUADS) {
            right_slice[k][minor] = right_quad(origin.y, start + k, column);
        }
        workgroupBarrier();
        for (var k = 0u; k < TILE_DEPTH; k++) {
            let x = left_slice[k][major];
            let y = right_slice[k][minor];
            sums += mat4x4(x.x * y, x.y * y, x.z * y, x.w * y);
        }
        workgroupBarrier();
    }

    let row = top + 4u * major;
    store_quad(batch, row, column, sums[0]);
    store_quad(batch, row + 1u, column, sums[1]);
    store_quad(batch, row + 2u, column, sums[2]);
    store_quad(batch, row + 3u, column, sums[3]);
    check_loops_ran(params.depth);
}

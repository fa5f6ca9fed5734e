// A batch of integer products. A workgroup computes 64 by 64 results, and each invocation 4 by 4 of
// them, from slices of the operands that are staged as words of four signed bytes along the depth.
//
// The zero points are allowed for at the end: `Σ(a - p)(b - q) = Σab - pΣb - qΣ(a - p)`.
// The including shader defines `dot_of(spread(word), spread(word))`.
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

// Indexed by word, then by group of four rows or columns.
var<workgroup> left: array<array<vec4<u32>, 16>, 16>;
var<workgroup> right: array<array<vec4<u32>, 16>, 16>;

fn first_bytes(words: vec4<u32>) -> vec4<i32> {
    return bitcast<vec4<i32>>(words << vec4(24u)) >> vec4(24u);
}

// The products of one word with each of four.
fn dots(word: u32, words: vec4<u32>) -> vec4<i32> {
    let x = spread(word);
    return vec4(dot_of(x, spread(words.x)), dot_of(x, spread(words.y)), dot_of(x, spread(words.z)), dot_of(x, spread(words.w)));
}

// Keeps those of the four bytes from the depth `k` on that there are.
fn within_depth(k: u32) -> vec4<u32> {
    return vec4(0xffffffffu >> (8u * (4u - min(params.depth - k, 4u))));
}

// The words of four columns, from those of four depths.
fn transposed(words: vec4<u32>) -> vec4<u32> {
    let at = vec4(0u, 8u, 16u, 24u);
    let byte = vec4(0xffu);
    return ((vec4(words.x) >> at) & byte) | (((vec4(words.y) >> at) & byte) << vec4(8u))
        | (((vec4(words.z) >> at) & byte) << vec4(16u)) | ((vec4(words.w) >> at) << vec4(24u));
}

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

    // Past the last row or column, these repeat it. Such results are never stored.
    let rows = min(row + vec4(0u, 1u, 2u, 3u), vec4(params.rows - 1u));
    let columns = min(column + vec4(0u, 1u, 2u, 3u), vec4(params.columns - 1u));
    let a_starts = (matrices.x * params.rows + rows) * params.depth;
    let b_start = matrices.y * params.depth * params.columns + columns.x;

    var sums = array<vec4<i32>, 4>();
    // Of what this invocation has staged.
    var row_sums = vec4(0);
    var column_sums = vec4(0);
    for (var start = 0u; start < params.depth; start += 64u) {
        let k = start + 4u * vec2(minor, major);
        var x = vec4(0u);
        var y = vec4(0u);
        if k.x < params.depth {
            x = words_of_a(a_starts + k.x) & within_depth(k.x);
        }
        if k.y < params.depth {
            let depths = min(k.y + vec4(0u, 1u, 2u, 3u), vec4(params.depth - 1u));
            y = transposed(words_of_b(b_start + depths * params.columns)) & within_depth(k.y);
        }
        row_sums += dots(0x01010101u, x);
        column_sums += dots(0x01010101u, y);
        left[minor][major] = x;
        right[major][minor] = y;
        workgroupBarrier();
        for (var i = 0u; i < min(16u, (params.depth - start + 3u) / 4u); i++) {
            x = left[i][major];
            y = right[i][minor];
            sums = array(sums[0] + dots(x.x, y), sums[1] + dots(x.y, y), sums[2] + dots(x.z, y), sums[3] + dots(x.w, y));
        }
        workgroupBarrier();
    }

    left[minor][major] = bitcast<vec4<u32>>(row_sums);
    right[major][minor] = bitcast<vec4<u32>>(column_sums);
    workgroupBarrier();
    let p = first_bytes(words_of_a_zero(matrices.x * params.a_zeros.x + rows * params.a_zeros.y));
    let q = first_bytes(words_of_b_zero(matrices.y * params.b_zeros.x + columns * params.b_zeros.y));
    row_sums = -p * i32(params.depth);
    column_sums = vec4(0);
    for (var i = 0u; i < 16u; i++) {
        row_sums += bitcast<vec4<i32>>(left[i][major]);
        column_sums += bitcast<vec4<i32>>(right[i][minor]);
    }

    store_quad(batch, row, column, sums[0] - p.x * column_sums - row_sums.x * q);
    store_quad(batch, row + 1u, column, sums[1] - p.y * column_sums - row_sums.y * q);
    store_quad(batch, row + 2u, column, sums[2] - p.z * column_sums - row_sums.z * q);
    store_quad(batch, row + 3u, column, sums[3] - p.w * column_sums - row_sums.w * q);
    check_loops_ran(params.depth);
}

fn store_quad(batch: u32, row: u32, first: u32, sums: vec4<i32>) {
    for (var i = 0u; i < 4u; i++) {
        if row < params.rows && first + i < params.columns {
            out[(batch * params.rows + row) * params.columns + first + i] = sums[i];
        }
    }
}

// A matmul on tensor cores, for weights whose values are exactly `f16`.
//
// The rows are `f32`, and lose almost nothing: each is scaled by a power of two into the range of `f16`,
// and then multiplied as two parts, its upper 11 bits and the rest.
//
// A workgroup stages slices of both operands for a tile of the result. A subgroup computes a block of
// that, of `SPAN` by `SPAN` cooperative matrices that are `EDGE` wide. Those cannot be in an array, so
// the statements for each are generated.

struct Params {
    rows: u32,
    columns: u32,
    depth: u32,
    unused: u32,
    EPILOGUE_PARAMS
}

const ROWS = 64u;
const COLUMNS = 128u;
const SLICE = 32u;
// The padding puts the rows of a matrix in different banks.
const LEFT_PITCH = SLICE + 8u;
const RIGHT_PITCH = COLUMNS + 8u;
const BLOCK = SPAN * EDGE;
const BLOCKS = ROWS * COLUMNS / (BLOCK * BLOCK);

var<workgroup> left_slice: array<f16, 2u * ROWS * LEFT_PITCH>;
var<workgroup> right_slice: array<f16, SLICE * RIGHT_PITCH>;
// One matrix of each block, on its way out.
var<workgroup> finished: array<f32, BLOCKS * EDGE * EDGE>;
// Four invocations each find the largest in a part of a row.
var<workgroup> exponents: array<vec4<u32>, ROWS>;

fn row_start(row: u32) -> u32 {
    return min(row, params.rows - 1u) * (params.depth / 4u);
}

// Biased, and of finite terms only.
fn largest_exponent(row: u32, lane: u32) -> u32 {
    var largest = vec4(0u);
    for (var quad = lane; quad < params.depth / 4u; quad += 4u) {
        let exponent = (bitcast<vec4<u32>>(a[row_start(row) + quad]) >> vec4(23u)) & vec4(255u);
        largest = max(largest, select(exponent, vec4(0u), exponent == vec4(255u)));
    }
    return max(max(largest.x, largest.y), max(largest.z, largest.w));
}

// A row of the tile is divided by the power of two that has this biased exponent, which brings its
// largest term under 2^15.
fn scaling_of(row: u32) -> u32 {
    let all = exponents[row];
    return max(max(max(all.x, all.y), max(all.z, all.w)), 30u) - 14u;
}

fn stage_left(first_row: u32, start: u32, local: u32) {
    for (var i = local; i < ROWS * SLICE / 4u; i += WORKGROUP_SIZE) {
        let row = i / (SLICE / 4u);
        let k = i % (SLICE / 4u) * 4u;
        var x = vec4(0.0);
        if start + k < params.depth {
            x = a[row_start(first_row + row) + (start + k) / 4u] * from_bits((254u - scaling_of(row)) << 23u);
        }
        let bits = bitcast<vec4<u32>>(x);
        let is_finite = (bits & vec4(INFINITY_BITS)) != vec4(INFINITY_BITS);
        let upper = select(x, bitcast<vec4<f32>>(bits & vec4(0xffffe000u)), is_finite);
        let lower = select(vec4(0.0), x - upper, is_finite);
        for (var j = 0u; j < 4u; j++) {
            left_slice[row * LEFT_PITCH + k + j] = f16(upper[j]);
            left_slice[(ROWS + row) * LEFT_PITCH + k + j] = f16(lower[j]);
        }
    }
}

fn stage_right(first_column: u32, start: u32, local: u32) {
    const LINE = select(COLUMNS, SLICE, RIGHT_RUNS_DEEP);
    for (var i = local * 4u * QUADS; i < SLICE * COLUMNS; i += WORKGROUP_SIZE * 4u * QUADS) {
        // The depth and the column.
        let within = select(vec2(i / LINE, i % LINE), vec2(i % LINE, i / LINE), RIGHT_RUNS_DEEP);
        let at = within + vec2(start, first_column);
        var chunk = array<vec4<f32>, QUADS>();
        if at.x < params.depth && at.y < params.columns {
            chunk = chunk_of_b(select(at.x * params.columns + at.y, at.y * params.depth + at.x, RIGHT_RUNS_DEEP));
        }
        for (var quad = 0u; quad < QUADS; quad++) {
            for (var j = 0u; j < 4u; j++) {
                let further = (4u * quad + j) * select(1u, RIGHT_PITCH, RIGHT_RUNS_DEEP);
                right_slice[within.x * RIGHT_PITCH + within.y + further] = f16(chunk[quad][j]);
            }
        }
    }
}

fn corner_of(block: u32) -> vec2<u32> {
    return vec2(block / (COLUMNS / BLOCK), block % (COLUMNS / BLOCK)) * BLOCK;
}

// Stores the finished matrices of some blocks, each of which is at `place` in its block.
fn flush(tile: vec2<u32>, blocks: vec2<u32>, place: vec2<u32>, local: u32) {
    workgroupBarrier();
    for (var i = blocks.x * EDGE * EDGE + local; i < blocks.y * EDGE * EDGE; i += WORKGROUP_SIZE) {
        let within = corner_of(i / (EDGE * EDGE)) + place * EDGE + vec2(i / EDGE, i) % EDGE;
        let at = tile + within;
        if at.x < params.rows && at.y < params.columns {
            put(at.x * params.columns + at.y, finished[i] * from_bits(scaling_of(within.x) << 23u));
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    at: Invocation,
    @builtin(local_invocation_index) local: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    let down = (params.rows + ROWS - 1u) / ROWS;
    let tile = vec2(group_index(at) % down * ROWS, group_index(at) / down * COLUMNS);
    exponents[local / 4u][local % 4u] = largest_exponent(tile.x + local / 4u, local % 4u);
    workgroupBarrier();

    // Large subgroups are too few to take all the blocks at once. Spare ones repeat the last.
    for (var first = 0u; first < BLOCKS; first += subgroups) {
        let blocks = vec2(first, min(first + subgroups, BLOCKS));
        let block = min(first + subgroup, BLOCKS - 1u);
        let corner = corner_of(block);
        DECLARE_SUMS
        for (var start = 0u; start < params.depth; start += SLICE) {
            stage_left(tile.x, start, local);
            stage_right(tile.y, start, local);
            workgroupBarrier();
            for (var k = 0u; k < SLICE; k += EDGE) {
                let in_left = corner.x * LEFT_PITCH + k;
                let in_right = k * RIGHT_PITCH + corner.y;
                ADD_PRODUCTS
            }
            workgroupBarrier();
        }
        STORE_SUMS
    }
    check_loops_ran(params.depth);
}

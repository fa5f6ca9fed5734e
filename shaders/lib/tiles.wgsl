// A batch of matrix products. A workgroup computes one square tile of results, from slices of the
// operands that it stages in workgroup memory while the next ones are on their way.
//
// Its invocations stand in squares of `SIDE` by `SIDE`, and each keeps 4 by 4 sums in registers, or
// 8 by 8 if `IS_WIDE`. Where there are several squares, they divide the depth between them: so a
// small product still has many invocations, and few trips to memory one after another.
//
// The including shader has `batches`, `rows`, `columns` and `depth` in its parameters, and defines:
//   origins(batch) -> vec3<u32>            where the batch's two operands and its result start
//   left(origin, row, k) -> f32
//   right(origin, k, column) -> f32
//   store(batch, origin, row, column, sum)  through the generated `epilogue(index, value)`
//   LEFT_RUNS_DEEP, RIGHT_RUNS_DEEP        whether neighbours in memory differ in `k`

const SQUARE = SIDE * SIDE;
const SQUARES = WORKGROUP_SIZE / SQUARE;
// A quad is four rows or columns, each `QUADS` from the last, so that neighbouring invocations load
// and store neighbouring elements.
const QUADS = select(SIDE, 2u * SIDE, IS_WIDE);
const EDGE = 4u * QUADS;
const SLICE_LEN = 2u * WORKGROUP_SIZE;
const SLICE_DEPTH = SLICE_LEN / QUADS;

// The left slice and the right one; and at the end, the sums.
var<workgroup> staged: array<vec4<f32>, 2u * SLICE_LEN>;

// Shuffled, so that one quad at several depths is in several banks.
fn place(k: u32, quad: u32) -> u32 {
    return k * QUADS + (quad ^ (k % min(QUADS, 8u)));
}

// The depth and the quad of a slice's `i`th load.
fn assigned(i: u32, runs_deep: bool) -> vec2<u32> {
    return select(vec2(i / QUADS, i % QUADS), vec2(i % SLICE_DEPTH, i / SLICE_DEPTH), runs_deep);
}

// Past the last row or column, it is repeated; such results are never stored.
fn lines(first: u32, count: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u) * QUADS, vec4(count - 1u));
}

fn left_quad(origin: u32, first: vec2<u32>, i: u32) -> vec4<f32> {
    let at = first + assigned(i, LEFT_RUNS_DEEP);
    if at.x >= params.depth {
        return vec4(0.0);
    }
    let row = lines(at.y, params.rows);
    return vec4(left(origin, row.x, at.x), left(origin, row.y, at.x), left(origin, row.z, at.x), left(origin, row.w, at.x));
}

fn right_quad(origin: u32, first: vec2<u32>, i: u32) -> vec4<f32> {
    let at = first + assigned(i, RIGHT_RUNS_DEEP);
    if at.x >= params.depth {
        return vec4(0.0);
    }
    let column = lines(at.y, params.columns);
    return vec4(right(origin, at.x, column.x), right(origin, at.x, column.y), right(origin, at.x, column.z), right(origin, at.x, column.w));
}

struct Tile {
    batch: u32,
    origins: vec3<u32>,
    // Its first row and column.
    corner: vec2<u32>,
}

// An invocation's share of the two slices that start at a depth.
fn fetch(tile: Tile, start: u32, local: u32) -> mat4x4<f32> {
    let rows = vec2(start, tile.corner.x);
    let columns = vec2(start, tile.corner.y);
    return mat4x4(
        left_quad(tile.origins.x, rows, local),
        left_quad(tile.origins.x, rows, local + WORKGROUP_SIZE),
        right_quad(tile.origins.y, columns, local),
        right_quad(tile.origins.y, columns, local + WORKGROUP_SIZE),
    );
}

fn stage(first: u32, i: u32, runs_deep: bool, quad: vec4<f32>) {
    let at = assigned(i, runs_deep);
    staged[first + place(at.x, at.y)] = quad;
}

// Sums have a vector for each row.
fn with_products(sums: mat4x4<f32>, x: vec4<f32>, y: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(sums[0] + x.x * y, sums[1] + x.y * y, sums[2] + x.z * y, sums[3] + x.w * y);
}

// Adds up the squares' sums for the quads from `first` on, and stores them.
fn flush(tile: Tile, first: vec2<u32>, sums: mat4x4<f32>, local: u32) {
    staged[local] = sums[0];
    staged[local + WORKGROUP_SIZE] = sums[1];
    staged[local + 2u * WORKGROUP_SIZE] = sums[2];
    staged[local + 3u * WORKGROUP_SIZE] = sums[3];
    workgroupBarrier();
    for (var i = local; i < 16u * SQUARE; i += WORKGROUP_SIZE) {
        let within = vec2(i / (4u * SIDE), i % (4u * SIDE));
        let owner = within % SIDE;
        let lane = within / SIDE;
        let at = tile.corner + first + owner + lane * QUADS;
        if at.x < params.rows && at.y < params.columns {
            var sum = 0.0;
            for (var square = 0u; square < SQUARES; square++) {
                sum += staged[lane.x * WORKGROUP_SIZE + square * SQUARE + owner.x * SIDE + owner.y][lane.y];
            }
            store(tile.batch, tile.origins.z, at.x, at.y, sum);
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let across = (params.columns + EDGE - 1u) / EDGE;
    let down = (params.rows + EDGE - 1u) / EDGE;
    let index = group_index(at);
    let batch = index / (across * down);
    if batch >= params.batches {
        return;
    }
    let tile = Tile(batch, origins(batch), vec2(index / across % down, index % across) * EDGE);
    let square = local / SQUARE;
    let quads = vec2(local / SIDE % SIDE, local % SIDE);

    var sums = array<mat4x4<f32>, 4>();
    var fetched = fetch(tile, 0u, local);
    for (var start = 0u; start < params.depth; start += SLICE_DEPTH) {
        stage(0u, local, LEFT_RUNS_DEEP, fetched[0]);
        stage(0u, local + WORKGROUP_SIZE, LEFT_RUNS_DEEP, fetched[1]);
        stage(SLICE_LEN, local, RIGHT_RUNS_DEEP, fetched[2]);
        stage(SLICE_LEN, local + WORKGROUP_SIZE, RIGHT_RUNS_DEEP, fetched[3]);
        workgroupBarrier();
        fetched = fetch(tile, start + SLICE_DEPTH, local);
        for (var step = 0u; step < SLICE_DEPTH; step += SQUARES) {
            let k = step + square;
            let x = staged[place(k, quads.x)];
            let y = staged[SLICE_LEN + place(k, quads.y)];
            sums[0] = with_products(sums[0], x, y);
            if IS_WIDE {
                let lower = staged[place(k, quads.x + SIDE)];
                let further = staged[SLICE_LEN + place(k, quads.y + SIDE)];
                sums[1] = with_products(sums[1], x, further);
                sums[2] = with_products(sums[2], lower, y);
                sums[3] = with_products(sums[3], lower, further);
            }
        }
        workgroupBarrier();
    }

    flush(tile, vec2(0u), sums[0], local);
    if IS_WIDE {
        flush(tile, vec2(0u, SIDE), sums[1], local);
        flush(tile, vec2(SIDE, 0u), sums[2], local);
        flush(tile, vec2(SIDE), sums[3], local);
    }
    check_loops_ran(params.depth);
}

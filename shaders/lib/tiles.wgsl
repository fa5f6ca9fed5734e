// A batch of matrix products. A workgroup computes one tile of results, from slices of the operands
// that it stages in workgroup memory while the next ones are on their way.
//
// Its invocations stand in teams of `DOWN` by `ACROSS`, and each keeps 4 by 4 sums in registers, or
// 8 by 8 if `IS_WIDE`. Where there are several teams, they divide the depth between them: so a
// small product still has many invocations, and few trips to memory one after another.
//
// The including shader has `batches`, `rows`, `columns` and `depth` in its parameters, and defines:
//   origins(batch) -> vec3<u32>            where the batch's two operands and its result start
//   left(origin, row, k) -> f32
//   right(origin, k, column) -> f32
//   store(batch, origin, row, column, sum)  through the generated `put(index, value)`
//   LEFT_RUNS_DEEP, RIGHT_RUNS_DEEP        whether neighbours in memory differ in `k`

const TEAM = DOWN * ACROSS;
const TEAMS = WORKGROUP_SIZE / TEAM;
// A quad is four rows or columns, each a quarter of the tile from the last, so that neighbouring
// invocations load and store neighbouring elements.
const ROW_QUADS = select(DOWN, 2u * DOWN, IS_WIDE);
const COLUMN_QUADS = select(ACROSS, 2u * ACROSS, IS_WIDE);
// Each invocation loads one quad of the right slice. The left one may have fewer.
const SLICE_DEPTH = WORKGROUP_SIZE / COLUMN_QUADS;

// The left slice and the right one; and at the end, the sums. It is kept small, since WebGPU clears
// it for each workgroup, which on SwiftShader costs more than a small product does.
var<workgroup> staged: array<vec4<f32>, 2u * WORKGROUP_SIZE>;

// Shuffled, so that one quad at several depths is in several banks.
fn place(k: u32, quad: u32, quads: u32) -> u32 {
    return k * quads + (quad ^ (k & (quads - 1u) & 7u));
}

// The depth and the quad that an invocation loads of a slice.
fn assigned(local: u32, quads: u32, runs_deep: bool) -> vec2<u32> {
    let across = vec2(local / quads, local % quads);
    return select(across, vec2(local % SLICE_DEPTH, local / SLICE_DEPTH), runs_deep);
}

// Past the last row or column, it is repeated; such results are never stored.
fn lines(first: u32, quads: u32, count: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u) * quads, vec4(count - 1u));
}

// These take the depth, and the first row or column.
fn left_quad(origin: u32, at: vec2<u32>) -> vec4<f32> {
    if at.x >= params.depth {
        return vec4(0.0);
    }
    let row = lines(at.y, ROW_QUADS, params.rows);
    return vec4(left(origin, row.x, at.x), left(origin, row.y, at.x), left(origin, row.z, at.x), left(origin, row.w, at.x));
}

fn right_quad(origin: u32, at: vec2<u32>) -> vec4<f32> {
    if at.x >= params.depth {
        return vec4(0.0);
    }
    let column = lines(at.y, COLUMN_QUADS, params.columns);
    return vec4(right(origin, at.x, column.x), right(origin, at.x, column.y), right(origin, at.x, column.z), right(origin, at.x, column.w));
}

struct Tile {
    batch: u32,
    origins: vec3<u32>,
    // Its first row and column.
    corner: vec2<u32>,
}

// Sums have a vector for each row. This adds up the teams' and stores them, two of each invocation's vectors at a time.
fn flush(tile: Tile, sums: array<mat4x4<f32>, 4>, local: u32) {
    // A copy, so that indexing it does not take the sums out of their registers.
    var finished = sums;
    for (var pair = 0u; pair < select(2u, 8u, IS_WIDE); pair++) {
        let quarter = pair / 2u;
        let upper = pair % 2u * 2u;
        staged[local] = finished[quarter][upper];
        staged[local + WORKGROUP_SIZE] = finished[quarter][upper + 1u];
        workgroupBarrier();
        let first = tile.corner + vec2(quarter / 2u, quarter % 2u) * vec2(DOWN, ACROSS);
        for (var i = local; i < 8u * TEAM; i += WORKGROUP_SIZE) {
            let within = vec2(i / (4u * ACROSS), i % (4u * ACROSS));
            let owner = within % vec2(DOWN, ACROSS);
            let lane = within / vec2(DOWN, ACROSS);
            let at = first + owner + (lane + vec2(upper, 0u)) * vec2(ROW_QUADS, COLUMN_QUADS);
            if at.x < params.rows && at.y < params.columns {
                var sum = 0.0;
                for (var team = 0u; team < TEAMS; team++) {
                    sum += staged[lane.x * WORKGROUP_SIZE + team * TEAM + owner.x * ACROSS + owner.y][lane.y];
                }
                store(tile.batch, tile.origins.z, at.x, at.y, sum);
            }
        }
        workgroupBarrier();
    }
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let edges = 4u * vec2(ROW_QUADS, COLUMN_QUADS);
    let tiles = (vec2(params.rows, params.columns) + edges - 1u) / edges;
    let index = group_index(at);
    let batch = index / (tiles.x * tiles.y);
    if batch >= params.batches {
        return;
    }
    let tile = Tile(batch, origins(batch), vec2(index / tiles.y, index) % tiles * edges);
    let team = local / TEAM;
    let quads = vec2(local / ACROSS % DOWN, local % ACROSS);

    let of_left = assigned(local, ROW_QUADS, LEFT_RUNS_DEEP);
    let of_right = assigned(local, COLUMN_QUADS, RIGHT_RUNS_DEEP);
    let loads_left = local < SLICE_DEPTH * ROW_QUADS;

    // Each pass multiplies the slices that the one before it fetched.
    var sums = array<mat4x4<f32>, 4>();
    var fetched = mat2x4<f32>();
    for (var start = 0u; ; start += SLICE_DEPTH) {
        if loads_left {
            fetched[0] = left_quad(tile.origins.x, of_left + vec2(start, tile.corner.x));
        }
        fetched[1] = right_quad(tile.origins.y, of_right + vec2(start, tile.corner.y));
        if start > 0u {
            for (var step = 0u; step < SLICE_DEPTH; step += TEAMS) {
                let k = step + team;
                let x = staged[place(k, quads.x, ROW_QUADS)];
                let y = staged[WORKGROUP_SIZE + place(k, quads.y, COLUMN_QUADS)];
                sums[0] = with_products(sums[0], x, y);
                if IS_WIDE {
                    let lower = staged[place(k, quads.x + DOWN, ROW_QUADS)];
                    let further = staged[WORKGROUP_SIZE + place(k, quads.y + ACROSS, COLUMN_QUADS)];
                    sums[1] = with_products(sums[1], x, further);
                    sums[2] = with_products(sums[2], lower, y);
                    sums[3] = with_products(sums[3], lower, further);
                }
            }
        }
        workgroupBarrier();
        if start >= params.depth {
            break;
        }
        if loads_left {
            staged[place(of_left.x, of_left.y, ROW_QUADS)] = fetched[0];
        }
        staged[WORKGROUP_SIZE + place(of_right.x, of_right.y, COLUMN_QUADS)] = fetched[1];
        workgroupBarrier();
    }

    flush(tile, sums, local);
    check_loops_ran(params.depth);
}

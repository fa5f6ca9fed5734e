// Flash attention: the scores of a block of keys are weighed and used up before the next block's are
// computed, and the sums so far shrink whenever a larger score turns up.
//
// A team of invocations has four rows. Each of its lanes scores four keys of a block, and then sums
// four columns of the values for each of `STEPS`. Where a group has few rows, `SHARERS` teams have the
// same ones and take turns at the blocks.
//
// The including shader defines `quad_of_queries`, `quad_of_keys` and `quad_of_values`, each of
// `(start, first, stride, len)`, and `masked(scores, rows, key)`.

const LANES = 16u;
const TEAMS = 8u;
const BLOCK = 4u * LANES;

// A vector has an element for each of a team's rows.
var<workgroup> weights: array<vec4<f32>, TEAMS * BLOCK>;
var<workgroup> posted: array<vec4<f32>, TEAMS * LANES>;

fn weights_of(x: vec4<f32>, largest: vec4<f32>) -> vec4<f32> {
    return vec4(weight_of(x.x, largest.x), weight_of(x.y, largest.y), weight_of(x.z, largest.z), weight_of(x.w, largest.w));
}

fn finite_or(x: vec4<f32>, other: f32) -> vec4<f32> {
    return select(vec4(other), x, (bitcast<vec4<u32>>(x) & vec4(~SIGN_BIT)) < vec4(INFINITY_BITS));
}

fn shrunk(sums: mat4x4<f32>, by: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(sums[0] * by.x, sums[1] * by.y, sums[2] * by.z, sums[3] * by.w);
}

fn query_quad(start: u32, first: u32) -> vec4<f32> {
    return quad_of_queries(start, first, params.query_strides.y, params.depth);
}

fn key_quad(start: u32, first: u32) -> vec4<f32> {
    return quad_of_keys(start, first, params.key_strides.y, params.depth);
}

// A vector for each of four keys.
fn scores_of(rows: Rows, key: vec4<u32>) -> mat4x4<f32> {
    let q = rows.in_queries + rows.query * params.query_strides.x;
    let k = rows.in_keys + key * params.key_strides.x;
    var sums = mat4x4<f32>();
    for (var i = 0u; i < params.depth; i += 4u) {
        let x = transpose(mat4x4(key_quad(k.x, i), key_quad(k.y, i), key_quad(k.z, i), key_quad(k.w, i)));
        let y = transpose(mat4x4(query_quad(q.x, i), query_quad(q.y, i), query_quad(q.z, i), query_quad(q.w, i)));
        sums = with_products(with_products(sums, x[0], y[0]), x[1], y[1]);
        sums = with_products(with_products(sums, x[2], y[2]), x[3], y[3]);
    }
    sums *= params.scale;
    return mat4x4(masked(sums[0], rows, key.x), masked(sums[1], rows, key.y), masked(sums[2], rows, key.z), masked(sums[3], rows, key.w));
}

@compute @workgroup_size(TEAMS * LANES)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    const TILE = 4u * TEAMS / SHARERS;
    let tiles = (params.rows + TILE - 1u) / TILE;
    let index = group_index(at);
    let group = index / params.splits / tiles;
    if group >= params.groups {
        return;
    }
    let split = index % params.splits;
    let team = local / LANES;
    let lane = local % LANES;
    let sharer = team % SHARERS;
    let first_row = index / params.splits % tiles * TILE + team / SHARERS * 4u;
    let rows = rows_from(group, first_row);

    // The weights add up to less than 1, or their products with the values could overflow.
    let headroom = from_bits((126u - firstLeadingBit(params.keys)) << 23u);
    var largest = vec4(LOWEST);
    // Of this lane's own weights.
    var total = vec4(0.0);
    var sums = array<mat4x4<f32>, STEPS>();
    let end = min(params.keys, (split + 1u) * params.stretch);
    for (var start = split * params.stretch; start < end; start += SHARERS * BLOCK) {
        let first = min(start + sharer * BLOCK, end);
        let count = select(0u, min(end - first, BLOCK), first_row < params.rows);
        var scores = mat4x4<f32>();
        if lane < count {
            scores = scores_of(rows, first + min(lane + vec4(0u, 1u, 2u, 3u) * LANES, vec4(count - 1u)));
        }
        let most = max(max(finite_or(scores[0], LOWEST), finite_or(scores[1], LOWEST)), max(finite_or(scores[2], LOWEST), finite_or(scores[3], LOWEST)));
        posted[local] = select(vec4(LOWEST), most, lane < count);
        workgroupBarrier();

        let former = largest;
        for (var other = 0u; other < LANES; other++) {
            largest = max(largest, posted[team * LANES + other]);
        }
        let shrink = weights_of(former, largest);
        total *= shrink;
        for (var i = 0u; i < 4u; i++) {
            let key = i * LANES + lane;
            if key < count {
                let weight = weights_of(scores[i], largest) * headroom;
                total += weight;
                weights[team * BLOCK + key] = finite_or(weight, 0.0);
            }
        }
        workgroupBarrier();

        for (var step = 0u; step < STEPS; step++) {
            let column = 4u * (step * LANES + lane);
            if column < params.width {
                var sum = shrunk(sums[step], shrink);
                for (var key = 0u; key < count; key++) {
                    let start = rows.in_values + (first + key) * params.value_strides.x;
                    sum = with_products(sum, weights[team * BLOCK + key], quad_of_values(start, column, params.value_strides.y, params.width));
                }
                sums[step] = sum;
            }
        }
    }

    // The sharers agree on the largest score, and then add up what they have.
    let leader = team - sharer;
    let own = largest;
    if SHARERS > 1u {
        posted[local] = own;
        workgroupBarrier();
        for (var other = 0u; other < SHARERS; other++) {
            largest = max(largest, posted[(leader + other) * LANES]);
        }
        workgroupBarrier();
    }
    let shrink = weights_of(own, largest);
    posted[local] = total * shrink;
    workgroupBarrier();
    total = vec4(0.0);
    for (var other = 0u; other < SHARERS * LANES; other++) {
        total += posted[leader * LANES + other];
    }

    for (var step = 0u; step < STEPS; step++) {
        let sum = shrunk(sums[step], shrink);
        for (var row = 0u; row < 4u; row++) {
            weights[team * BLOCK + row * LANES + lane] = sum[row];
        }
        workgroupBarrier();
        for (var row = sharer; row < 4u && first_row + row < params.rows; row += SHARERS) {
            var whole = vec4(0.0);
            for (var other = 0u; other < SHARERS; other++) {
                whole += weights[(leader + other) * BLOCK + row * LANES + lane];
            }
            let share = share_of(group, first_row + row, split);
            let result = rows.in_result[row] + rows.query[row] * params.result_strides.x;
            let first = 4u * (step * LANES + lane);
            for (var i = 0u; i < 4u && first + i < params.width; i++) {
                if IS_SPLIT {
                    out[share + first + i] = whole[i];
                } else {
                    out[result + (first + i) * params.result_strides.y] = normalised(whole[i], total[row]);
                }
            }
            if IS_SPLIT && first == 0u {
                out[share + params.width] = largest[row];
                out[share + params.width + 1u] = total[row];
            }
        }
        workgroupBarrier();
    }
    check_loops_ran(params.keys);
}

// What the kernels of flash attention share. A *group* is the heads that have the same keys and values,
// and its *rows* are all the queries of all those heads.

struct Axis {
    // The strides of the queries, the keys, the values and the result.
    operands: vec4<u32>,
    masks: vec3<u32>,
    len: u32,
}

struct Params {
    groups: u32,
    rows: u32,
    queries: u32,
    keys: u32,
    // The lengths of a query and of a value.
    depth: u32,
    width: u32,
    // The workgroups among which the keys are split, and how many keys each has.
    splits: u32,
    stretch: u32,
    scale: f32,
    softcap: f32,
    // Each from one query, key or value to the next, and then along it.
    query_strides: vec2<u32>,
    key_strides: vec2<u32>,
    value_strides: vec2<u32>,
    result_strides: vec2<u32>,
    // From query to query, and from key to key. For a causal mask, the first is its last diagonal.
    strides0: vec2<u32>,
    strides1: vec2<u32>,
    strides2: vec2<u32>,
    // The heads, innermost axis first.
    axes: array<Axis, 4>,
}

// Four rows of one group.
struct Rows {
    query: vec4<u32>,
    // Where their heads start in each operand.
    in_queries: vec4<u32>,
    in_keys: u32,
    in_values: u32,
    in_result: vec4<u32>,
    in_mask0: vec4<u32>,
    in_mask1: vec4<u32>,
    in_mask2: vec4<u32>,
}

// Past the last row, it is repeated.
fn rows_from(group: u32, first: u32) -> Rows {
    let row = group * params.rows + min(first + vec4(0u, 1u, 2u, 3u), vec4(params.rows - 1u));
    var rest = row / params.queries;
    var rows = Rows();
    rows.query = row % params.queries;
    for (var i = 0u; i < 4u; i++) {
        let axis = params.axes[i];
        let at = rest % axis.len;
        rest /= axis.len;
        rows.in_queries += at * axis.operands.x;
        rows.in_keys += at.x * axis.operands.y;
        rows.in_values += at.x * axis.operands.z;
        rows.in_result += at * axis.operands.w;
        rows.in_mask0 += at * axis.masks.x;
        rows.in_mask1 += at * axis.masks.y;
        rows.in_mask2 += at * axis.masks.z;
    }
    return rows;
}

// Where one split keeps its share of a row: the weighted sum of its values, its largest score, and the
// sum of its weights.
fn share_of(group: u32, row: u32, split: u32) -> u32 {
    return ((group * params.rows + row) * params.splits + split) * (params.width + 2u);
}

// A weight that is NaN has been left out of `sum`, though not out of `total`.
fn normalised(sum: f32, total: f32) -> f32 {
    if total != 0.0 && !is_nan(total) {
        return sum / total;
    }
    // Nothing times an infinite value is still NaN.
    let is_zero = select(ZEROES_MASKED, ZEROES_NAN, is_nan(total)) && magnitude_bits(sum) < INFINITY_BITS;
    return from_bits(select(NAN_BITS, 0u, is_zero));
}

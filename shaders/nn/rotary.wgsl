// Rotary embeddings of one tensor or two. An invocation turns one pair of elements.

struct Params {
    // The pairs in each result.
    counts: vec2<u32>,
    half: u32,
    // For each tensor, the axes of its rows, innermost first: its stride, the angles', and the length.
    axes: array<vec4<u32>, 6>,
}

// Where a pair's first element is: in the tensor, among the angles, and in the result.
fn places(pair: u32, tensor: u32) -> vec3<u32> {
    var rest = pair / params.half;
    var rows = vec3(0u, 0u, rest);
    for (var i = 0u; i < 3u; i++) {
        let axis = params.axes[3u * tensor + i];
        rows += vec3(rest % axis.z * axis.xy, 0u);
        rest /= axis.z;
    }
    return 2u * params.half * rows + pair % params.half;
}

fn turned(pair: vec2<f32>, at: u32) -> vec2<f32> {
    let further = at + params.half;
    return pair * vec2(cosines[at], cosines[further]) + vec2(-pair.y, pair.x) * vec2(sines[at], sines[further]);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    TURN_EACH
}

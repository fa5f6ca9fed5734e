// As `map.wgsl`, for 16 bytes of the output per invocation. `fetch(index)` loads those of each input that
// is as long, for `element` to use.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    let first = 4u * index;
    if first >= params.count {
        return;
    }
    fetch(index);
    var quad = vec4<Out>();
    if first + 3u < params.count {
        quad.w = element(first + 3u);
    } else {
        // What lies past the end stays as it is.
        quad = out[index];
    }
    if first + 2u < params.count {
        quad.z = element(first + 2u);
    }
    if first + 1u < params.count {
        quad.y = element(first + 1u);
    }
    quad.x = element(first);
    out[index] = quad;
}

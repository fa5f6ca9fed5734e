// A convolution in groups too small for `tiles.wgsl`, such as a depthwise one. An invocation computes
// four outputs, one above another: they share each weight, and neighbours still read neighbours.
struct Params {
    count: u32,
    filters: u32,
    // Per group: the filters, and the channels of the input.
    rows: u32,
    channels: u32,
    window: Window,
    EPILOGUE_PARAMS
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    if index >= params.count {
        return;
    }
    let window = params.window;
    let place = unravel(index, vec3(window.output.x, (window.output.y + 3u) / 4u, window.output.z));
    let pixel = place.xyz * vec3(1u, 4u, 1u);
    let own = place.w % params.filters;
    let below = vec4(0u, 1u, 2u, 3u) * window.stride.y;

    var sums = vec4(0.0);
    var weight = own * params.channels * volume(window.kernel);
    for (var channel = 0u; channel < params.channels; channel++) {
        let plane = place.w / params.rows * params.channels + channel;
        for (var z = 0u; z < window.kernel.z; z++) {
            for (var y = 0u; y < window.kernel.y; y++) {
                for (var x = 0u; x < window.kernel.x; x++) {
                    let top = tap_position(pixel, vec3(x, y, z));
                    let taps = vec4(tap(plane, top, below.x), tap(plane, top, below.y), tap(plane, top, below.z), tap(plane, top, below.w));
                    sums = fma(vec4(load_filters(weight)), taps, sums);
                    weight++;
                }
            }
        }
    }

    let first = ((place.w * window.output.z + pixel.z) * window.output.y + pixel.y) * window.output.x + pixel.x;
    for (var i = 0u; i < 4u; i++) {
        if pixel.y + i < window.output.y {
            put(first + i * window.output.x, sums[i] + load_bias(own));
        }
    }
    check_loops_ran(params.count);
}

fn tap(plane: u32, top: vec3<u32>, below: u32) -> f32 {
    let position = top + vec3(0u, below, 0u);
    if !is_inside(position) {
        return 0.0;
    }
    return data[input_offset(plane, position)];
}

// Adds up a transposed convolution's patches: a plane for each of the output's planes and each tap.
// The window is that of the convolution, so its input is this output.
struct Params {
    count: u32,
    channels: u32,
    window: Window,
}

fn element(i: u32) -> f32 {
    let window = params.window;
    let at = unravel(i, window.input);
    let padded = at.xyz + window.before;
    // Only these pixels have a window that spans the position.
    let reach = (window.kernel - 1u) * window.dilation;
    let first = (max(padded, reach) - reach + window.stride - 1u) / window.stride;
    let end = min(padded / window.stride + 1u, window.output);

    var sum = load_bias(at.w % params.channels);
    for (var z = first.z; z < end.z; z++) {
        for (var y = first.y; y < end.y; y++) {
            for (var x = first.x; x < end.x; x++) {
                let offset = padded - vec3(x, y, z) * window.stride;
                let tap = offset / window.dilation;
                if all(tap * window.dilation == offset) {
                    let plane = ravel(at.w, tap, window.kernel);
                    sum += patches[ravel(plane, vec3(x, y, z), window.output)];
                }
            }
        }
    }
    check_loops_ran(params.count);
    return sum;
}

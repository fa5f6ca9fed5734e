// Where in `a` each window's maximum first is.
struct Params {
    count: u32,
    reverses_axes: u32,
    window: Window,
}

fn element(i: u32) -> Out {
    let pixel = unravel(i, params.window.output);
    for (var tap = 0u; tap < volume(params.window.kernel); tap++) {
        let position = tap_position(pixel.xyz, unravel(tap, params.window.kernel).xyz);
        if is_inside(position) {
            let offset = input_offset(pixel.w, position);
            if !is_nan(a[offset]) && a[offset] == maxima[i] {
                let reversed = ravel(pixel.w, position.zyx, params.window.input.zyx);
                return vec2(select(offset, reversed, params.reverses_axes != 0u), 0u);
            }
        }
    }
    check_loops_ran(params.count);
    return vec2(~0u);
}

struct Params {
    count: u32,
    window: Window,
}

fn element(i: u32) -> f32 {
    let pixel = unravel(i, params.window.output);
    var largest = from_bits(INFINITY_BITS | SIGN_BIT);
    for (var tap = 0u; tap < volume(params.window.kernel); tap++) {
        let position = tap_position(pixel.xyz, unravel(tap, params.window.kernel).xyz);
        if is_inside(position) {
            let x = a[input_offset(pixel.w, position)];
            largest = select(largest, x, x > largest);
        }
    }
    check_loops_ran(params.count);
    return largest;
}

struct Params {
    count: u32,
    counts_padding: u32,
    window: Window,
    after: vec3<u32>,
}

fn element(i: u32) -> f32 {
    let pixel = unravel(i, params.window.output);
    let padded = params.window.before + params.window.input + params.after;
    var sum = 0.0;
    var count = 0u;
    for (var tap = 0u; tap < volume(params.window.kernel); tap++) {
        let position = tap_position(pixel.xyz, unravel(tap, params.window.kernel).xyz);
        if is_inside(position) {
            sum += a[input_offset(pixel.w, position)];
            count++;
        } else if params.counts_padding != 0u && all(position + params.window.before < padded) {
            count++;
        }
    }
    check_loops_ran(params.count);
    return select(divide(sum, f32(count)), from_bits(NAN_BITS), count == 0u);
}

// Copies out a convolution's patches, as a matrix for each image: a row per channel and tap, and a
// column per pixel. It covers some pixels of some images.
struct Params {
    count: u32,
    first_plane: u32,
    first_pixel: u32,
    pixels: u32,
    window: Window,
}

fn element(index: u32) -> f32 {
    let pixel = unravel(params.first_pixel + index % params.pixels, params.window.output);
    let tap = unravel(index / params.pixels, params.window.kernel);
    let position = tap_position(pixel.xyz, tap.xyz);
    if !is_inside(position) {
        return 0.0;
    }
    return data[input_offset(params.first_plane + tap.w, position)];
}

// Sets each plane of a convolution's output to its filter's bias, for the products to be added to.
struct Params {
    count: u32,
    pixels: u32,
    filters: u32,
}

fn element(index: u32) -> f32 {
    return bias[index / params.pixels % params.filters];
}

// Pairs each update's slot, or `NOWHERE`, with the update's own number.
struct Params {
    count: u32,
    site: u32,
    lens: array<vec4<u32>, 2>,
}

fn element(update: u32) -> Out {
    return vec2(locate(update, true), update);
}

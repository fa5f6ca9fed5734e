// The walk gives an offset into the data, and a tuple whose position adds to it in steps of `inner`.
struct Params {
    count: u32,
    inner: u32,
    period: u32,
    site: u32,
    lens: array<vec4<u32>, 2>,
    walk: Walk,
}

fn element(i: u32) -> Out {
    let at = walk(i);
    let position = locate(at.y, false);
    if position == NOWHERE {
        // One fault for each bad tuple, not for each element that it picks.
        _ = locate(at.y, at.x % params.period == 0u);
        return Out(0);
    }
    return load_data(at.x + position * params.inner);
}

// `running` counts the elements so far that are not zero, so the nth is where it first exceeds n.
struct Params {
    count: u32,
    found: u32,
    len: u32,
    rank: u32,
    sizes: array<vec4<u32>, 3>,
}

fn size_of(axis: u32) -> u32 {
    return params.sizes[axis / 4u][axis % 4u];
}

fn element(i: u32) -> Out {
    let nth = i % params.found;
    var low = 0u;
    var high = params.len;
    while low < high {
        let middle = low + (high - low) / 2u;
        if load_running(middle).x > nth {
            high = middle;
        } else {
            low = middle + 1u;
        }
    }
    let axis = i / params.found;
    for (var later = axis + 1u; later < params.rank; later++) {
        low /= size_of(later);
    }
    return vec2(low % size_of(axis), 0u);
}

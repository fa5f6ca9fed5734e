struct Params {
    count: u32,
    start: u32,
    walk: Walk,
}

fn element(i: u32) -> Out {
    return load_a(params.start + walk(i).x);
}

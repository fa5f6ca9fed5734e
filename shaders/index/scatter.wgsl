// Combines each element with its updates, from the lists of `gpu/scatter_lists.rs`.
struct Params {
    count: u32,
    slots: u32,
    inner: u32,
}

fn element(i: u32) -> Out {
    var value = load_data(i);
    for (var link = lists[i / params.inner]; link != 0u; link = lists[params.slots + link - 1u]) {
        value = combine(value, load_updates((link - 1u) * params.inner + i % params.inner));
    }
    check_loops_ran(params.count);
    return value;
}

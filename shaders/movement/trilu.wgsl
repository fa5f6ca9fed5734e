struct Params {
    count: u32,
    rows: u32,
    columns: u32,
    // The column at which the first row's right-hand part starts.
    edge: i32,
    keeps_right: u32,
}

fn element(i: u32) -> Out {
    let is_right = i32(i % params.columns) - i32(i / params.columns % params.rows) >= params.edge;
    return select(Out(0), load_a(i), is_right == (params.keeps_right != 0u));
}

// Each row of the output is a row of `a`, of `b`, of `c` and of `d`, with these widths.
struct Params {
    count: u32,
    a: u32,
    b: u32,
    c: u32,
    d: u32,
}

fn element(i: u32) -> Out {
    let width = params.a + params.b + params.c + params.d;
    let row = i / width;
    var column = i % width;
    if column < params.a {
        return load_a(row * params.a + column);
    }
    column -= params.a;
    if column < params.b {
        return load_b(row * params.b + column);
    }
    column -= params.b;
    if column < params.c {
        return load_c(row * params.c + column);
    }
    return load_d(row * params.d + column - params.c);
}

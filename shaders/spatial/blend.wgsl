// From `[outer, input, inner]` to `[outer, output, inner]`, by a weighted sum of `taps` neighbours.
struct Params {
    count: u32,
    input: u32,
    output: u32,
    inner: u32,
    taps: u32,
}

fn element(i: u32) -> f32 {
    let row = i / params.inner;
    let at = row % params.output;
    let first = (row / params.output * params.input + starts[at]) * params.inner + i % params.inner;
    var sum = 0.0;
    for (var tap = 0u; tap < params.taps; tap++) {
        sum += a[first + tap * params.inner] * weights[at * params.taps + tap];
    }
    check_loops_ran(params.count);
    return sum;
}

// Evenly spaced numbers. The including code defines `at(i)` from the words of the start and the step.

struct Params {
    count: u32,
    start_low: u32,
    start_high: u32,
    step_low: u32,
    step_high: u32,
}

fn element(i: u32) -> Out {
    return at(i, vec2(params.start_low, params.start_high), vec2(params.step_low, params.step_high));
}

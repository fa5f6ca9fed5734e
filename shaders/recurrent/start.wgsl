// Each pass's record starts as its initial states, followed by zeros.
struct Params {
    count: u32,
    steps: u32,
    batch: u32,
    hidden: u32,
    record: u32,
    site: u32,
}

fn element(i: u32) -> f32 {
    let number = i / params.record;
    let at = i % params.record;
    let steps = load_lengths(number % params.batch);
    if steps > params.steps && at == 0u && number < params.batch {
        raise(params.site, vec4(steps, 0u, 0u, 0u));
    }
    if steps == 0u || at >= 2u * params.hidden {
        return 0.0;
    }
    let unit = number * params.hidden + at % params.hidden;
    return select(load_cell(unit), load_hidden(unit), at < params.hidden);
}

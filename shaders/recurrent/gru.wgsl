// The cell of a GRU; see `pass.wgsl`. In place of a cell state it keeps what the reset gate lets
// through: of the hidden state, or for `linear_before_reset` of that state's share of the candidate.

fn open_gates(now: Step, unit: u32) {
    let recurrent = from_state(now, now.hidden, unit);
    let sums = from_input(now, unit) + recurrent;
    let reset = activate_f(clipped(sums.y), now.direction);
    out[now.gates + unit] = activate_f(clipped(sums.x), now.direction);
    out[now.cell + unit] = reset * select(out[now.hidden + unit], recurrent.z, params.variant != 0u);
}

fn next_hidden(now: Step, unit: u32) -> f32 {
    var recurrent = out[now.cell + unit];
    if params.variant == 0u {
        recurrent = from_state(now, now.cell, unit).z;
    }
    let candidate = activate_g(clipped(from_input(now, unit).z + recurrent), now.direction);
    let kept = out[now.gates + unit];
    return kept * out[now.hidden + unit] + (1.0 - kept) * candidate;
}

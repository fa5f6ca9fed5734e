// The cell of a plain RNN; see `pass.wgsl`.

fn open_gates(now: Step, unit: u32) {
    out[now.gates + unit] = (from_input(now, unit) + from_state(now, now.hidden, unit)).x;
}

fn next_hidden(now: Step, unit: u32) -> f32 {
    return activate_f(clipped(out[now.gates + unit]), now.direction);
}

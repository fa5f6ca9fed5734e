// The cell of an LSTM; see `pass.wgsl`.

fn open_gate(now: Step, unit: u32, gate: u32, sum: f32, cell_state: f32) -> f32 {
    let peephole = load_peepholes((3u * now.direction + gate) * params.hidden + unit);
    return activate_f(clipped(sum + select(peephole * cell_state, 0.0, peephole == 0.0)), now.direction);
}

fn open_gates(now: Step, unit: u32) {
    let sums = from_input(now, unit) + from_state(now, now.hidden, unit);
    let before = out[now.cell + unit];
    let input = open_gate(now, unit, 0u, sums.x, before);
    let kept = select(open_gate(now, unit, 2u, sums.z, before), 1.0 - input, params.variant != 0u);
    let after = kept * before + input * activate_g(clipped(sums.w), now.direction);
    out[now.cell + unit] = after;
    out[now.gates + unit] = open_gate(now, unit, 1u, sums.y, after);
}

fn next_hidden(now: Step, unit: u32) -> f32 {
    return out[now.gates + unit] * activate_h(out[now.cell + unit], now.direction);
}

// The `Butterflies` of `common/fourier.rs`, a sum for each invocation. The factors are the twiddles.
struct Params {
    count: u32,
    spacing: u32,
    radix: u32,
    done: u32,
    run: u32,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    if index >= params.count {
        return;
    }
    let frequency = index / params.run;
    let first = frequency % params.done * params.radix * params.run + index % params.run;
    let period = params.done * params.radix;
    var sum = sample_at(first, 2u);
    var turn = 0u;
    for (var term = 1u; term < params.radix; term++) {
        turn += frequency;
        turn -= select(period, 0u, turn < period);
        sum += times(sample_at(first + term * params.run, 2u), factor_at(turn * params.spacing, 2u));
    }
    out[2u * index] = sum.x;
    out[2u * index + 1u] = sum.y;
}

// Puts each run of `width` words of `a` at `start` in a run of `out`. Those are `pitch` words apart.
struct Params {
    count: u32,
    width: u32,
    start: u32,
    pitch: u32,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let word = group_index(at) * WORKGROUP_SIZE + local;
    if word < params.count {
        out[word / params.width * params.pitch + params.start + word % params.width] = a[word];
    }
}

// Sets the bytes of `out` from `start` to `end` to `source(0)`, `source(1)` and so on, and leaves
// the other bytes of their words as they are.
struct Params {
    start: u32,
    end: u32,
    source: u32,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    let first = max(4u * index, params.start);
    let end = min(4u * index + 4u, params.end);
    if first < end {
        var word = out[index];
        for (var byte = first; byte < end; byte++) {
            word = insertBits(word, source(byte - params.start), byte % 4u * 8u, 8u);
        }
        out[index] = word;
    }
}

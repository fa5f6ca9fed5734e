// Moves one piece of `values`, of 1, 2 or 4 bytes, to its place in `out`. Sizes count pieces.
struct Params {
    count: u32,
    per_word: u32,
    row: u32,
    rows: u32,
    len: u32,
    per_start: u32,
    start_words: u32,
    site: u32,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let piece = group_index(at) * WORKGROUP_SIZE + local;
    if piece >= params.count {
        return;
    }
    let slice = params.rows * params.row;
    let block = piece / slice;
    let first_word = block / params.per_start * params.start_words;
    let start = starts[first_word];
    var high = select(0u, ~0u, start >= SIGN_BIT);
    if params.start_words == 2u {
        high = starts[first_word + 1u];
    }
    if high != 0u || start > params.len - params.rows {
        raise(params.site, vec4(start, high, 0u, 0u));
        return;
    }

    let place = (block * params.len + start) * params.row + piece % slice;
    if params.per_word == 1u {
        atomicStore(&out[place], values[piece]);
        return;
    }
    // Other invocations are changing the rest of the word.
    let bits = 32u / params.per_word;
    let mask = (1u << bits) - 1u;
    let value = (values[piece / params.per_word] >> (piece % params.per_word * bits)) & mask;
    let shift = place % params.per_word * bits;
    atomicAnd(&out[place / params.per_word], ~(mask << shift));
    atomicOr(&out[place / params.per_word], value << shift);
}

// For `fold.wgsl`: an element and its position, as three words of which the greatest wins, from `z`
// down. The masks `smallest` and `first` turn the two orders round.
alias Total = vec3<u32>;

fn place(value: vec2<u32>, is_beyond: bool, position: u32) -> Total {
    let key = value ^ vec2(0u, SIGN_BIT) ^ vec2(params.smallest);
    return vec3(position ^ params.first, select(key, vec2(~0u), is_beyond));
}

fn empty() -> Total {
    return vec3(0u);
}

fn merge(a: Total, b: Total) -> Total {
    return select(b, a, select(select(a.x > b.x, a.y > b.y, a.y != b.y), a.z > b.z, a.z != b.z));
}

fn finish(best: Total) -> Out {
    return vec2(best.x ^ params.first, 0u);
}

// Tuples of `TUPLE` indices, into axes whose lengths are in `params.lens`.

const NOWHERE = ~0u;

// The row-major position that a tuple names, or `NOWHERE`, with a fault if it `reports`.
fn locate(tuple: u32, reports: bool) -> u32 {
    var position = 0u;
    for (var i = 0u; i != TUPLE; i++) {
        let given = wide_index(tuple * TUPLE + i);
        let len = params.lens[i / 4u][i % 4u];
        let is_negative = given.y == ~0u && given.x >= SIGN_BIT;
        let index = select(given.x, given.x + len, is_negative);
        if index >= len || (given.y != 0u && !is_negative) {
            if reports {
                raise(params.site, vec4(given, len, 0u));
            }
            return NOWHERE;
        }
        position = position * len + index;
    }
    return position;
}

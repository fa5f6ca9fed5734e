// Random numbers from Threefry-2x32-20, as the CPU makes them. `run` is the run counter.

struct Params {
    count: u32,
    key_mask: u32,
    key_word: u32,
    is_normal: u32,
}

fn threefry(key: vec2<u32>, counter: vec2<u32>) -> vec2<u32> {
    var keys = vec3(key, key.x ^ key.y ^ 0x1bd11bdau);
    var words = counter + key;
    for (var group = 1u; group < 6u; group++) {
        let rotations = select(vec4(17u, 29u, 16u, 24u), vec4(13u, 15u, 26u, 6u), group % 2u == 1u);
        for (var i = 0u; i < 4u; i++) {
            words.x += words.y;
            words.y = ((words.y << rotations[i]) | (words.y >> (32u - rotations[i]))) ^ words.x;
        }
        keys = keys.yzx;
        words += keys.xy + vec2(0u, group);
    }
    return words;
}

fn element(i: u32) -> Out {
    let entropy = vec2(load_run(0u), load_run(1u)) & vec2(params.key_mask);
    let key = threefry(entropy ^ vec2(params.key_word, 0u), vec2(load_run(2u), load_run(3u)));
    let pair = vec2<f32>(threefry(key, vec2(i, 0u)) >> vec2(8u)) * 0x1p-24f;
    if params.is_normal == 0u {
        return pair.x;
    }
    // The Box-Muller transform.
    return sqrt(-2.0 * logarithm(1.0 - pair.x)) * sine(bitcast<u32>(pair.y * 6.2831855), 1u);
}

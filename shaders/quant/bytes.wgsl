// The four bytes from `at` on, made signed. Those past the end are anything.
fn word_of_NAME(at: u32) -> u32 {
    let shift = at % 4u * 8u;
    var word = NAME[at / 4u] >> shift;
    if shift > 0u {
        word |= NAME[min(at / 4u + 1u, arrayLength(&NAME) - 1u)] << (32u - shift);
    }
    return word ^ FLIP_NAME;
}

fn words_of_NAME(at: vec4<u32>) -> vec4<u32> {
    return vec4(word_of_NAME(at.x), word_of_NAME(at.y), word_of_NAME(at.z), word_of_NAME(at.w));
}

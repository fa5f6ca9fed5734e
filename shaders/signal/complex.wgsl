// Complex numbers, from the bindings `samples` and `factors`. One with a single part is real.

fn sample_at(index: u32, parts: u32) -> vec2<f32> {
    return vec2(samples[index * parts], select(0.0, samples[(index + 1u) * parts - 1u], parts == 2u));
}

fn factor_at(index: u32, parts: u32) -> vec2<f32> {
    return vec2(factors[index * parts], select(0.0, factors[(index + 1u) * parts - 1u], parts == 2u));
}

fn times(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    return vec2(a.x * b.x - a.y * b.y, a.y * b.x + a.x * b.y);
}

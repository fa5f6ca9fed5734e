// A `Transfer` of `common/fourier.rs`, a number for each invocation.
struct Params {
    count: u32,
    len: u32,
    stride: u32,
    period: u32,
    sample_parts: u32,
    // 0 if there are no factors.
    factor_parts: u32,
    out_parts: u32,
    scale: f32,
    walk: Walk,
}

fn value(offset: u32, position: u32) -> vec2<f32> {
    if position < params.len {
        let x = sample_at(offset, params.sample_parts);
        if params.factor_parts == 0u {
            return x;
        }
        return times(x, factor_at(position, params.factor_parts));
    }
    if position < params.period && params.period - position < params.len {
        let x = sample_at(offset - (2u * position - params.period) * params.stride, params.sample_parts);
        return vec2(x.x, -x.y);
    }
    return vec2(0.0);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    if index >= params.count {
        return;
    }
    let source = walk(index);
    let result = value(source.x, source.y) * params.scale;
    out[index * params.out_parts] = result.x;
    if params.out_parts == 2u {
        out[2u * index + 1u] = result.y;
    }
}

// Pools one bin of one channel of a region. Pairs are across, then down.
struct Params {
    count: u32,
    channels: u32,
    samples: u32,
    site: u32,
    lens: array<vec4<u32>, 2>,
    sides: vec2<u32>,
    bins: vec2<u32>,
    scale: f32,
    is_half_pixel: u32,
    takes_max: u32,
}

// Beyond it, an f32 cannot count.
const MOST_SAMPLES = 0x1p24f;

// Exactly, since the quotient may be rounded up to the number of samples.
fn quotients(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    return vec2(divide(a.x, b.x), divide(a.y, b.y));
}

fn corner(region: u32, which: u32) -> vec2<f32> {
    let at = 4u * region + 2u * which;
    return vec2(regions[at], regions[at + 1u]) * params.scale - 0.5 * f32(params.is_half_pixel);
}

// The four weighted pixels around a position.
fn terms_at(plane: u32, position: vec2<f32>) -> vec4<f32> {
    let last = params.sides - 1u;
    let at = clamp(position, vec2(0.0), vec2<f32>(last));
    let low = min(vec2<u32>(at), last);
    let high = min(low + 1u, last);
    let t = at - vec2<f32>(low);
    let rows = (plane * params.sides.y + vec2(low.y, high.y)) * params.sides.x;
    let pixels = vec4(data[rows.x + low.x], data[rows.x + high.x], data[rows.y + low.x], data[rows.y + high.x]);
    return pixels * (vec4(1.0 - t.y, 1.0 - t.y, t.y, t.y) * vec4(1.0 - t.x, t.x, 1.0 - t.x, t.x));
}

fn element(i: u32) -> f32 {
    let bins = params.bins.x * params.bins.y;
    let region = i / bins / params.channels;
    let image = locate(region, i % (bins * params.channels) == 0u);
    if image == NOWHERE {
        return 0.0;
    }
    let plane = image * params.channels + i / bins % params.channels;
    let origin = corner(region, 0u);
    let size = corner(region, 1u) - origin;
    let bin_size = quotients(select(max(size, vec2(1.0)), size, params.is_half_pixel != 0u), vec2<f32>(params.bins));
    let start = origin + vec2<f32>(vec2(i % params.bins.x, i % bins / params.bins.x)) * bin_size;
    let sides = vec2<f32>(params.sides);

    var counts = vec2(f32(params.samples));
    var first = vec2(0u);
    var end = vec2(params.samples);
    if params.samples == 0u {
        if !all(bin_size > vec2(0.0)) || !all(bin_size <= vec2(MOST_SAMPLES)) {
            return 0.0;
        }
        // Only these may lie in the image. A region far larger than that so takes no longer.
        counts = ceil(bin_size);
        first = vec2<u32>(clamp((-1.0 - start) * counts / bin_size - 2.0, vec2(0.0), counts));
        end = vec2<u32>(clamp((sides - start) * counts / bin_size + 2.0, vec2(0.0), counts));
    }

    var sum = 0.0;
    var largest = from_bits(INFINITY_BITS | SIGN_BIT);
    var inside = 0.0;
    for (var y = first.y; y < end.y; y++) {
        for (var x = first.x; x < end.x; x++) {
            let position = start + quotients((vec2(f32(x), f32(y)) + 0.5) * bin_size, counts);
            if all(position >= vec2(-1.0)) && all(position <= sides) {
                let terms = terms_at(plane, position);
                sum += terms.x + terms.y + terms.z + terms.w;
                largest = max(largest, max(max(terms.x, terms.y), max(terms.z, terms.w)));
                inside += 1.0;
            }
        }
    }
    check_loops_ran(params.count);
    // A sample outside the image is zero.
    let count = counts.x * counts.y;
    return select(sum / count, select(max(largest, 0.0), largest, inside == count), params.takes_max != 0u);
}

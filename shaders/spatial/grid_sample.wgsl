struct Params {
    count: u32,
    points: u32,
    channels: u32,
    axes: u32,
    // Innermost first, as a point's coordinates are.
    sides: vec3<u32>,
    // Along each axis: 1 for the nearest element, 2 for linear and 4 for cubic interpolation.
    taps: u32,
    outside: u32,
    aligns_corners: u32,
    farthest: f32,
}

const ZEROS = 0u;
const BORDER = 1u;

// Along one axis. An index of -1 stands for a zero.
struct Taps {
    count: u32,
    indices: vec4<i32>,
    weights: vec4<f32>,
}

// The elements that stand at some positions.
fn within(positions: vec4<i32>, side: i32) -> vec4<i32> {
    let clamped = clamp(positions, vec4(0), vec4(side - 1));
    if params.outside == ZEROS {
        return select(vec4(-1), positions, clamped == positions);
    }
    if params.outside == BORDER {
        return clamped;
    }
    // A mirror at an element's outer edge shows that element again.
    let repeated = 1 - i32(params.aligns_corners);
    let period = max(2 * (side - 1 + repeated), 1);
    let phases = select(positions, -positions - repeated, positions < vec4(0)) % period;
    return min(phases, period - repeated - phases);
}

fn taps_along(point: u32, axis: u32, side: u32) -> Taps {
    if axis >= params.axes {
        return Taps(1u, vec4(0), vec4(1.0));
    }
    let coordinate = grid[point * params.axes + axis];
    let shifted = coordinate + 1.0;
    let exact = select((shifted * f32(side) - 1.0) * 0.5, shifted * 0.5 * f32(side - 1u), params.aligns_corners != 0u);
    let at = select(clamp(exact, -params.farthest, params.farthest), -params.farthest, is_nan(exact));
    let t = at - floor(at);
    var first = floor(at);
    var weights = vec4(1.0 - t, t, 0.0, 0.0);
    if params.taps == 1u {
        first = round(at);
        weights = vec4(1.0);
    } else if params.taps == 4u {
        // Keys's kernel with a slope of -0.75, within one element of its centre and beyond that.
        let x = vec4(t + 1.0, t, 1.0 - t, 2.0 - t);
        let inner = (1.25 * x - 2.25) * x * x + 1.0;
        let outer = ((-0.75 * x + 3.75) * x - 6.0) * x + 3.0;
        weights = vec4(outer.x, inner.y, inner.z, outer.w);
    }
    let positions = i32(first) - i32(params.taps / 4u) + vec4(0, 1, 2, 3);
    return Taps(params.taps, within(positions, i32(side)), weights);
}

fn element(i: u32) -> f32 {
    let plane = i / params.points;
    let point = plane / params.channels * params.points + i % params.points;
    let sides = params.sides;
    let across = taps_along(point, 0u, sides.x);
    let down = taps_along(point, 1u, sides.y);
    let deep = taps_along(point, 2u, sides.z);
    var sum = 0.0;
    for (var z = 0u; z < deep.count; z++) {
        for (var y = 0u; y < down.count; y++) {
            for (var x = 0u; x < across.count; x++) {
                let indices = vec3(across.indices[x], down.indices[y], deep.indices[z]);
                if all(indices >= vec3(0)) {
                    let at = vec3<u32>(indices);
                    let weight = deep.weights[z] * down.weights[y] * across.weights[x];
                    sum += data[((plane * sides.z + at.z) * sides.y + at.y) * sides.x + at.x] * weight;
                }
            }
        }
    }
    return sum;
}

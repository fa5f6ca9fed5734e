@compute @workgroup_size(256)
fn saxpy(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&output) {
        output[id.x] = params.factor * input[id.x] + output[id.x];
    }
}

@compute @workgroup_size(16, 16)
fn stencil_inside(@builtin(global_invocation_id) id: vec3u) {
    let w = params.width;
    if id.x == 0 || id.y == 0 || id.x >= w - 1 || id.y >= params.height - 1 {
        return;
    }
    let i = id.y * w + id.x;
    let around = input[i - 1] + input[i + 1] + input[i - w] + input[i + w];
    output[i] = params.factor * around - input[i];
}

fn clamped(p: vec2i) -> f32 {
    let size = vec2i(vec2(params.width, params.height));
    let inside = clamp(p, vec2(0), size - 1);
    return input[inside.y * size.x + inside.x];
}

@compute @workgroup_size(16, 16)
fn stencil_clamped(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= params.width || id.y >= params.height {
        return;
    }
    let p = vec2i(id.xy);
    let around = clamped(p - vec2(1, 0)) + clamped(p + vec2(1, 0))
        + clamped(p - vec2(0, 1)) + clamped(p + vec2(0, 1));
    output[id.y * params.width + id.x] = params.factor * around - clamped(p);
}

const TILE = 16u;
var<workgroup> left: array<array<f32, TILE>, TILE>;
var<workgroup> right: array<array<f32, TILE>, TILE>;

// The square of the input, as a matrix.
@compute @workgroup_size(TILE, TILE)
fn matmul(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) at: vec3u) {
    let n = params.width;
    var sum = 0.0;
    for (var start = 0u; start < n; start += TILE) {
        left[at.y][at.x] = input[id.y * n + start + at.x];
        right[at.y][at.x] = input[(start + at.y) * n + id.x];
        workgroupBarrier();
        for (var k = 0u; k < TILE; k++) {
            sum += left[at.y][k] * right[k][at.x];
        }
        workgroupBarrier();
    }
    output[id.y * n + id.x] = sum;
}

@compute @workgroup_size(8, 8)
fn mandelbrot(@builtin(global_invocation_id) id: vec3u) {
    let c = vec2f(id.xy) * (3.0 / f32(params.width)) - vec2(2.0, 1.5);
    var z = vec2f();
    var passes = 0u;
    while passes < 256 && dot(z, z) <= 4 {
        z = vec2(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
        passes++;
    }
    output[id.y * params.width + id.x] = f32(passes);
}

fn body(i: u32) -> vec4f {
    return vec4(input[4 * i], input[4 * i + 1], input[4 * i + 2], input[4 * i + 3]);
}

// A body is its position and its mass. The output has their velocities.
@compute @workgroup_size(64)
fn nbody(@builtin(global_invocation_id) id: vec3u) {
    let count = arrayLength(&input) / 4;
    if id.x >= count {
        return;
    }
    let own = body(id.x);
    var pull = vec3f();
    for (var i = 0u; i < count; i++) {
        let other = body(i);
        let offset = other.xyz - own.xyz;
        let nearness = inverseSqrt(dot(offset, offset) + 0.1);
        pull += offset * (other.w * nearness * nearness * nearness);
    }
    for (var axis = 0u; axis < 3; axis++) {
        output[4 * id.x + axis] += params.factor * pull[axis];
    }
}

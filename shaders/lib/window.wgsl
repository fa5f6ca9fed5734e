// A sliding window over three spatial axes, innermost first.
struct Window {
    input: vec3<u32>,
    output: vec3<u32>,
    kernel: vec3<u32>,
    stride: vec3<u32>,
    dilation: vec3<u32>,
    before: vec3<u32>,
}

fn volume(size: vec3<u32>) -> u32 {
    return size.x * size.y * size.z;
}

// A row-major index as a position within `size`, and in `w` the number of whole volumes before it.
fn unravel(index: u32, size: vec3<u32>) -> vec4<u32> {
    let row = index / size.x;
    let slab = row / size.y;
    return vec4(index % size.x, row % size.y, slab % size.z, slab / size.z);
}

// Where a tap of the window at `pixel` falls. Before the input it wraps, and so is outside too.
fn tap_position(pixel: vec3<u32>, tap: vec3<u32>) -> vec3<u32> {
    return pixel * params.window.stride + tap * params.window.dilation - params.window.before;
}

fn is_inside(position: vec3<u32>) -> bool {
    return all(position < params.window.input);
}

fn ravel(plane: u32, position: vec3<u32>, size: vec3<u32>) -> u32 {
    return ((plane * size.z + position.z) * size.y + position.y) * size.x + position.x;
}

fn input_offset(plane: u32, position: vec3<u32>) -> u32 {
    return ravel(plane, position, params.window.input);
}

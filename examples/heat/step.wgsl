// One explicit step of diffusion on a square plate, whose surroundings are at zero.

override SIDE: i32;

@group(0) @binding(0) var<storage, read> before: array<f32>;
@group(0) @binding(1) var<storage, read> conductivity: array<f32>;
@group(0) @binding(2) var<storage, read> heating: array<f32>;
@group(0) @binding(3) var<storage, read_write> after: array<f32>;

// What flows into `cell` from the one at (x, y). The poorer conductor sets the rate.
fn inflow(cell: i32, x: i32, y: i32) -> f32 {
    if x < 0 || y < 0 || x >= SIDE || y >= SIDE {
        return -conductivity[cell] * before[cell];
    }
    let other = y * SIDE + x;
    return min(conductivity[cell], conductivity[other]) * (before[other] - before[cell]);
}

@compute @workgroup_size(32, 4)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let x = i32(id.x);
    let y = i32(id.y);
    if x < SIDE && y < SIDE {
        let cell = y * SIDE + x;
        let across = inflow(cell, x - 1, y) + inflow(cell, x + 1, y);
        let down = inflow(cell, x, y - 1) + inflow(cell, x, y + 1);
        after[cell] = before[cell] + (across + down + heating[cell]);
    }
}

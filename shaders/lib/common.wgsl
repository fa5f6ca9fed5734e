// Included in every built-in kernel.

const WORKGROUP_SIZE = 256u;

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}

// Workgroups are numbered in one line, folded to fit the limit per axis.
fn group_index(at: Invocation) -> u32 {
    return at.group.y * at.groups.x + at.group.x;
}

// WGSL has no literals for these, and lets a compiler assume that no float is one of them; so they
// are made, and tested for, by their bits.
const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;
const SIGN_BIT = 0x80000000u;

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN_BIT;
}

// `size`, which is not negative, with the sign of `x`.
fn signed_as(size: f32, x: f32) -> f32 {
    return from_bits(bitcast<u32>(size) | (bitcast<u32>(x) & SIGN_BIT));
}

fn is_nan(x: f32) -> bool {
    return magnitude_bits(x) > INFINITY_BITS;
}

// `x < 0.0`, in a form that no compiler turns into a `max` that drops a NaN.
fn is_negative(x: f32) -> bool {
    return bitcast<u32>(x) - (SIGN_BIT + 1u) < INFINITY_BITS;
}

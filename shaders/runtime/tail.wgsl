// Merges the last one to three bytes of a transfer into their word; see `backend/wgpu/tail.rs`.
// The number of workgroups is the number of bytes, so that the kernel needs no parameters.
struct Words {
    destination: u32,
    source: u32,
}

@group(0) @binding(0) var<storage, read_write> words: Words;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) bytes: vec3u) {
    if id.x == 0u {
        words.destination = insertBits(words.destination, words.source, 0u, 8u * bytes.x);
    }
}

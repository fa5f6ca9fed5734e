// The last dispatch of every compute pass on wgpu; see `backend/wgpu/report.rs`.
@group(0) @binding(0) var<storage, read_write> tally: u32;

@compute @workgroup_size(1)
fn main() {
    tally += 1u;
}

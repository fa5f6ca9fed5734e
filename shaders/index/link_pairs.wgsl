// From sorted pairs of a slot and an update to the lists of `gpu/scatter_lists.rs`.
struct Params {
    count: u32,
    slots: u32,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    if index >= params.count || pairs[index].x >= params.slots {
        return;
    }
    let own = pairs[index];
    let previous = pairs[max(index, 1u) - 1u];
    let is_first = index == 0u || previous.x != own.x;
    out[select(params.slots + previous.y, own.x, is_first)] = own.y + 1u;
}

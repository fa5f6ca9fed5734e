// Links the updates of each slot as they come, into the lists of `gpu/scatter_lists.rs`.
struct Params {
    count: u32,
    slots: u32,
    last_only: u32,
    site: u32,
    lens: array<vec4<u32>, 2>,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let update = group_index(at) * WORKGROUP_SIZE + local;
    if update >= params.count {
        return;
    }
    let slot = locate(update, true);
    if slot == NOWHERE {
        return;
    }
    if params.last_only != 0u {
        atomicMax(&out[slot], update + 1u);
    } else {
        atomicStore(&out[params.slots + update], atomicExchange(&out[slot], update + 1u));
    }
}

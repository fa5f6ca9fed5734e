// The entry point of a user's kernel whose launch is folded; see `kernel/large_grid.rs`.
@compute @workgroup_size(SIZE)
fn compnode_folded(
    @builtin(workgroup_id) at: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) compnode_index: u32,
    SUBGROUP_INPUTS
) {
    let line = compnode_index / compnode_size.x;
    let compnode_local =
        vec3(compnode_index % compnode_size.x, line % compnode_size.y, line / compnode_size.y);
    let number = at.y * grid.x + at.x;
    let row = number / compnode_groups.x;
    let compnode_group = vec3(number % compnode_groups.x, row % compnode_groups.y, row / compnode_groups.y);
    if compnode_group.z < compnode_groups.z {
        compnode_body(ARGUMENTS);
    }
}

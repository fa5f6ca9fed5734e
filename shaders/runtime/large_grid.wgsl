// The entry point of a user's kernel whose launch is folded; see `kernel/fold.rs`.
@compute @workgroup_size(compnode_size.x, compnode_size.y, compnode_size.z)
fn compnode_folded(
    @builtin(workgroup_id) at: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_id) compnode_local: vec3<u32>,
    @builtin(local_invocation_index) compnode_index: u32,
) {
    let number = at.y * grid.x + at.x;
    let row = number / compnode_groups.x;
    let compnode_group = vec3(number % compnode_groups.x, row % compnode_groups.y, row / compnode_groups.y);
    if compnode_group.z < compnode_groups.z {
        compnode_body(ARGUMENTS);
    }
}

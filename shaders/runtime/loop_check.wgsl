// What `check_loops_ran` in `lib/faults.wgsl` does, for a user's kernel, under names that keep clear
// of the user's own; see `kernel/loop_check.rs`.

// The count at the head of the device's fault record. The record starts out zeroed, and the site 0
// stands for a loop that was cut short.
@group(0) @binding(BINDING) var<storage, read_write> compnode_faults: atomic<u32>;

fn compnode_check_loops_ran() {
    // The compiler must not know the number of passes, or it would unroll the loop.
    let passes = 2u + (atomicLoad(&compnode_faults) & 1u);
    var done = 0u;
    while done < passes {
        done++;
    }
    if done < passes {
        atomicAdd(&compnode_faults, 1u);
    }
}

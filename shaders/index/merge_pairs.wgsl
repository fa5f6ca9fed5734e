// Merges sorted runs of distinct pairs into longer ones. A pair's place is the number of those
// before it, which a binary search finds in each run.
struct Params {
    count: u32,
    run: u32,
    merged: u32,
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let index = group_index(at) * WORKGROUP_SIZE + local;
    if index >= params.count {
        return;
    }
    let own = pairs[index];
    let first = index - index % params.merged;
    let end = min(first + params.merged, params.count);
    var place = first;
    for (var start = first; start < end; start += params.run) {
        var low = start;
        var high = min(start + params.run, end);
        while low < high {
            let middle = low + (high - low) / 2u;
            let other = pairs[middle];
            if other.x < own.x || (other.x == own.x && other.y < own.y) {
                low = middle + 1u;
            } else {
                high = middle;
            }
        }
        place += low - start;
    }
    out[place] = own;
}

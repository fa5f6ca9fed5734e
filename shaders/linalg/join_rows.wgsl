// Adds the products of each row's two parts, and undoes the scaling of `split_rows.wgsl`.

struct Params {
    count: u32,
    columns: u32,
    // Where the scales are, among the `parts`.
    scales: u32,
    unused: u32,
    EPILOGUE_PARAMS
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let i = group_index(at) * WORKGROUP_SIZE + local;
    if i < params.count {
        // An infinite weight makes NaN of a lower part that is zero, or that has the other sign.
        let upper = sums[i];
        let sum = select(upper, upper + sums[params.count + i], magnitude_bits(upper) < INFINITY_BITS);
        put(i, sum * parts[params.scales + i / params.columns]);
    }
}

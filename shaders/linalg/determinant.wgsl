// Gaussian elimination with partial pivoting, on a copy of each matrix in `out`, whose first element
// then becomes the determinant. A `Row` is a whole matrix, and its lanes share out the columns.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let matrix = row_of(at, local);
    for (var i = matrix.lane; i < matrix.len; i += params.lanes) {
        out[matrix.start + i] = element(matrix.start + i);
    }
    let side = params.side;
    var product = 1.0;
    for (var step = 0u; step < side; step++) {
        storageBarrier();
        // Every lane reads this step's column, so none writes it, not even to swap its rows.
        let corner = matrix.start + step * (side + 1u);
        let left = select(0u, side - step, matrix.len > 0u);
        var best = 0u;
        for (var i = 1u; i < left; i++) {
            // As bits, a NaN is the largest, and so reaches the product.
            best = select(best, i, magnitude_bits(out[corner + i * side]) > magnitude_bits(out[corner + best * side]));
        }
        var pivot = 0.0;
        if left > 0u {
            pivot = out[corner + best * side];
        }
        product *= select(-pivot, pivot, best == 0u);
        for (var column = 1u + matrix.lane; column < left && pivot != 0.0; column += params.lanes) {
            let above = out[corner + best * side + column];
            out[corner + best * side + column] = out[corner + column];
            for (var i = 1u; i < left; i++) {
                let factor = divide(out[corner + select(i, 0u, i == best) * side], pivot);
                out[corner + i * side + column] -= factor * above;
            }
        }
    }
    storageBarrier();
    if matrix.lane == 0u && matrix.len > 0u {
        out[matrix.start] = product;
    }
    check_loops_ran(params.len);
}

// The sum over a row of the including shader's `term(x, argument)`. Adding in blocks keeps a long
// sum accurate.
fn sum_terms(row: Row, local: u32, argument: f32) -> f32 {
    var total = 0.0;
    var block = 0.0;
    var count = 0u;
    for (var i = row.lane; i < row.len; i += params.lanes) {
        block += term(element(offset_in(row, i)), argument);
        count++;
        if count % 256u == 0u {
            total += block;
            block = 0.0;
        }
    }
    return combine(total + block, local, false);
}

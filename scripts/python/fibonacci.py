"""Writes the tiny decoder in `assets/`, whose next token is the sum of the last two."""

from pathlib import Path

import onnx

ASSETS = Path(__file__).parents[2] / "assets"

# One head of attention. The key at position j is (j, j²) and the query at i is (16i - 8, -8), so a
# score is a constant less 8(j - i + ½)². Nearly all the weight falls on i - 1 and i, in halves.
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
fibonacci (
    int64[batch, new] input_ids,
    int64[batch, total] attention_mask,
    int64[batch, new] position_ids,
    float[batch, 1, past, 2] "past_key_values.0.key",
    float[batch, 1, past, 2] "past_key_values.0.value"
) => (
    float[batch, new, 1000] logits,
    float[batch, 1, total, 2] "present.0.key",
    float[batch, 1, total, 2] "present.0.value"
) <
    int64[2] head_axes = {1, 3}, int64[2] mask_axes = {1, 2}, int64[1] heads = {1},
    float[2] slope = {16, 0}, float[2] offset = {8, 8}, float[2] ones = {1, 1},
    float[2, 1] both = {1, 1}, float zero = {0}, float one = {1}, float far = {1e9},
    float vocabulary = {1000}
> {
    token_rows = Cast<to = 1>(input_ids)
    tokens = Unsqueeze(token_rows, head_axes)
    position_rows = Cast<to = 1>(position_ids)
    positions = Unsqueeze(position_rows, head_axes)

    squares = Mul(positions, positions)
    keys = Concat<axis = 3>(positions, squares)
    values = Mul(tokens, ones)
    sloped = Mul(positions, slope)
    queries = Sub(sloped, offset)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", keys)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", values)

    mask_rows = Cast<to = 1>(attention_mask)
    mask = Unsqueeze(mask_rows, mask_axes)
    hidden = Sub(mask, one)
    bias = Mul(hidden, far)
    columns = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(queries, columns)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    means = MatMul(weights, "present.0.value")

    merged = Squeeze(means, heads)
    sums = MatMul(merged, both)
    whole = Round(sums)
    next = Mod<fmod = 1>(whole, vocabulary)
    candidates = Range(zero, vocabulary, one)
    errors = Sub(candidates, next)
    distances = Abs(errors)
    logits = Neg(distances)
}
"""

if __name__ == "__main__":
    model = onnx.parser.parse_model(MODEL)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, ASSETS / "fibonacci.onnx")

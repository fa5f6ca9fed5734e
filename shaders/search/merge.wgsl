// One pass of a merge sort along an axis of `len`, which gives the first `taken` of each line. The
// positions so far are sorted within runs of `width`. Each invocation finds its own element of two
// merged runs, by a binary search for how many before it come from the first.
struct Params {
    count: u32,
    taken: u32,
    len: u32,
    inner: u32,
    width: u32,
    descends: u32,
}

fn sorted_at(line: u32, at: u32) -> u32 {
    return position(at, line + at * params.inner);
}

// Whether an element of the first run comes before one of the second. It does if they are equal.
fn precedes(line: u32, first: u32, second: u32) -> bool {
    let x = key(line + sorted_at(line, first) * params.inner);
    let y = key(line + sorted_at(line, second) * params.inner);
    return i64_order(x, y) != select(1, -1, params.descends != 0u);
}

fn element(i: u32) -> Out {
    let row = i / params.inner;
    let line = row / params.taken * params.len * params.inner + i % params.inner;
    let before = row % params.taken % (2u * params.width);
    let first = row % params.taken - before;
    let second = min(first + params.width, params.len);
    let end = min(second + params.width, params.len);

    var low = before - min(before, end - second);
    var high = min(before, second - first);
    while low < high {
        let middle = low + (high - low) / 2u;
        if precedes(line, first + middle, second + before - 1u - middle) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let a = first + low;
    let b = second + before - low;
    let takes_first = b == end || (a < second && precedes(line, a, b));
    return vec2(sorted_at(line, select(b, a, takes_first)), 0u);
}

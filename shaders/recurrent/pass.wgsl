// A workgroup makes some steps of one pass, with the state in its record; see `common/recurrent.rs`.
// A step has two halves, which the cell defines for each unit of the hidden state: `open_gates` reads
// that state and writes only to the rest of the record, and `next_hidden` gives the new state.
struct Params {
    first: u32,
    end: u32,
    steps: u32,
    directions: u32,
    batch: u32,
    hidden: u32,
    record: u32,
    first_reversed: u32,
    // The cell's own setting.
    variant: u32,
    clip: f32,
}

// Where one step finds what it needs.
struct Step {
    direction: u32,
    // In `projected`.
    input: u32,
    // In `out`.
    hidden: u32,
    cell: u32,
    gates: u32,
}

// Where a unit is in each gate. A cell with fewer than four has its last again.
fn columns(unit: u32) -> vec4<u32> {
    return min(vec4(0u, 1u, 2u, 3u), vec4(GATES - 1u)) * params.hidden + unit;
}

fn biases_at(at: vec4<u32>) -> vec4<f32> {
    return vec4(load_biases(at.x), load_biases(at.y), load_biases(at.z), load_biases(at.w));
}

// The input's share of a unit's gates.
fn from_input(now: Step, unit: u32) -> vec4<f32> {
    let at = now.input + columns(unit);
    let biases = biases_at(2u * now.direction * GATES * params.hidden + columns(unit));
    return vec4(projected[at.x], projected[at.y], projected[at.z], projected[at.w]) + biases;
}

fn one_term(state: u32, first_row: vec4<u32>, k: u32) -> vec4<f32> {
    let at = first_row + k * GATES * params.hidden;
    return out[state + k] * vec4(weights[at.x], weights[at.y], weights[at.z], weights[at.w]);
}

fn four_terms(state: u32, first_row: vec4<u32>, k: u32) -> vec4<f32> {
    return one_term(state, first_row, k) + one_term(state, first_row, k + 1u)
        + one_term(state, first_row, k + 2u) + one_term(state, first_row, k + 3u);
}

// The share of the state that is at `state` in `out`. The loop is unrolled by hand, since a software
// adapter counts its passes.
fn from_state(now: Step, state: u32, unit: u32) -> vec4<f32> {
    let width = GATES * params.hidden;
    let first_row = now.direction * params.hidden * width + columns(unit);
    var sums = biases_at((2u * now.direction + 1u) * width + columns(unit));
    var k = 0u;
    for (; k + 16u <= params.hidden; k += 16u) {
        sums += four_terms(state, first_row, k) + four_terms(state, first_row, k + 4u)
            + four_terms(state, first_row, k + 8u) + four_terms(state, first_row, k + 12u);
    }
    for (; k < params.hidden; k++) {
        sums += one_term(state, first_row, k);
    }
    return sums;
}

fn clipped(x: f32) -> f32 {
    return select(x, sign(x) * params.clip, abs(x) > params.clip);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
    let number = group_index(at);
    let direction = number / params.batch;
    if direction >= params.directions {
        return;
    }
    let row = number % params.batch;
    let steps = min(load_lengths(row), params.steps);
    let record = number * params.record;
    let history = record + (2u + GATES) * params.hidden;
    for (var done = params.first; done < min(params.end, steps); done++) {
        let time = select(done, steps - 1u - done, direction >= params.first_reversed);
        let input = ((time * params.batch + row) * params.directions + direction) * GATES * params.hidden;
        let now = Step(direction, input, record, record + params.hidden, record + 2u * params.hidden);
        for (var unit = local; unit < params.hidden; unit += WORKGROUP_SIZE) {
            open_gates(now, unit);
        }
        storageBarrier();
        for (var unit = local; unit < params.hidden; unit += WORKGROUP_SIZE) {
            let next = next_hidden(now, unit);
            out[record + unit] = next;
            out[history + time * params.hidden + unit] = next;
        }
        storageBarrier();
    }
    check_loops_ran(params.steps);
}

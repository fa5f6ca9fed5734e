//! Recurrent layers. The threads share the passes out, or the gates' products if there is one pass.

mod batch;
mod cells;
mod product;

use std::ops::Range;

use batch::{Batch, Panels};
use cells::{Cell, Record, update};
use product::Product;

use crate::backend::cpu::{Args, Threads};
use crate::base::error::Result;
use crate::lower::common::recurrent::Recurrence;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Recurrent, RecurrentCell, RecurrentInput};
use crate::platform::simd::{self, LINE};

pub(crate) fn recurrent(operator: &Recurrent, cx: &mut Lowering<'_>) -> Result<()> {
    Recurrence::lower(cx, &|sizes, cx| {
        let inputs = [sizes.projected].into_iter().chain((1..cx.inputs.len()).map(Slot::Input));
        let (mut inputs, operator) = (Vec::from_iter(inputs), operator.clone());
        let batch = Batch::new(&operator, &sizes).inspect(|it| inputs[2] = it.pack(cx));
        cx.host_on(inputs, sizes.records, move |args| run(args, &operator, &sizes, batch.as_ref()));
    })
}

fn run(
    args: &mut Args<'_>,
    operator: &Recurrent,
    sizes: &Recurrence,
    batched: Option<&Batch>,
) -> Result<()> {
    use RecurrentInput::{Biases, InitialCell, InitialHidden, Lengths, Peepholes};
    let &Recurrence { steps, batch, hidden, gates, .. } = sizes;
    let lengths = operator.input(Lengths).map(|it| args.input::<i32>(it));
    let is_bad = |&&length: &&i32| !usize::try_from(length).is_ok_and(|it| it <= steps);
    if let Some(&length) = lengths.into_iter().flatten().find(is_bad) {
        return Err(sizes.bad_length(length));
    }
    let [biases, peepholes, initial_hidden, initial_cell] =
        [Biases, Peepholes, InitialHidden, InitialCell]
            .map(|which| operator.input(which).map(|it| args.input::<f32>(it)));
    let (projected, weights, threads) = (args.input(0), args.input::<f32>(2), args.threads);
    let panels = batched.map(|it| it.panels(weights)).transpose()?;

    let len = sizes.record_len();
    let share = len * sizes.passes().div_ceil(threads.count());
    threads.split_weighted(args.output::<f32>(0), share, gates, |start, mut records| {
        let mut pass = start / len;
        while !records.is_empty() {
            let (direction, first_row) = (pass / batch, pass % batch);
            let count = (batch - first_row).min(records.len() / len);
            let own = |all, len| part(all, direction, len);
            let passes = Passes {
                cell: Cell {
                    operator,
                    direction,
                    peepholes: peepholes.map(|it| own(it, 3 * hidden)),
                },
                sizes,
                first_row,
                projected,
                weights: own(weights, hidden * gates),
                panels,
                biases: biases.map(|it| own(it, 2 * gates)),
                lengths,
                initial: [initial_hidden, initial_cell].map(|it| Some(own(it?, batch * hidden))),
                threads,
            };
            passes.run(records.split_off_mut(..count * len).expect("there are so many"));
            pass += count;
        }
    });
    Ok(())
}

fn part(all: &[f32], index: usize, len: usize) -> &[f32] {
    &all[index * len..][..len]
}

/// Neighbouring passes in one direction. They step together, so that they share reading the weights.
struct Passes<'a> {
    cell: Cell<'a>,
    sizes: &'a Recurrence,
    /// The first one's place in the batch.
    first_row: usize,
    projected: &'a [f32],
    weights: &'a [f32],
    /// If there are any, the weights are these.
    panels: Option<Panels<'a>>,
    biases: Option<&'a [f32]>,
    lengths: Option<&'a [i32]>,
    initial: [Option<&'a [f32]>; 2],
    threads: &'a Threads,
}

impl Passes<'_> {
    fn run(&self, records: &mut [f32]) {
        let mut longest = 0;
        for (row, record) in
            (self.first_row..).zip(records.chunks_exact_mut(self.sizes.record_len()))
        {
            let (hidden, length) = (self.sizes.hidden, self.length(row));
            let (states, rest) = record.split_at_mut(2 * hidden);
            for (state, initial) in states.chunks_exact_mut(hidden).zip(self.initial) {
                match initial.filter(|_| length > 0) {
                    Some(initial) => state.copy_from_slice(part(initial, row, hidden)),
                    None => state.fill(0.0),
                }
            }
            rest[self.sizes.gates + length * hidden..].fill(0.0);
            longest = longest.max(length);
        }
        (0..longest).for_each(|step| self.step(records, step));
    }

    fn step(&self, records: &mut [f32], step: usize) {
        let &Recurrence { directions, batch, hidden, gates, .. } = self.sizes;
        let projected = |row: usize, time: usize| {
            part(self.projected, (time * batch + row) * directions + self.cell.direction, gates)
        };
        let biases = self.biases.map(|it| it.split_at(gates));
        // A GRU's candidate gets the input's share only after the reset gate has been applied.
        let (early, resets_first) = match self.cell.operator.cell {
            RecurrentCell::Gru { linear_before_reset } => (2 * hidden, !linear_before_reset),
            _ => (gates, false),
        };
        let add_input = |sums: &mut [f32], row, time, columns: Range<usize>| {
            update(sums, &projected(row, time)[columns.clone()], |sum, x| sum + x);
            biases.inspect(|it| update(sums, &it.0[columns], |sum, x| sum + x));
        };

        self.each(records, step, &|record, row, time| {
            match biases {
                Some((_, recurrent)) => record.gates.copy_from_slice(recurrent),
                None => record.gates.fill(0.0),
            }
            add_input(&mut record.gates[..early], row, time, 0..early);
        });
        match self.panels {
            Some(panels) => panels.add_products(records, self.sizes, self.cell.direction),
            None => {
                self.multiply(records, step, false, 0..if resets_first { early } else { gates })
            }
        }
        if early < gates {
            self.each(records, step, &|record, _, _| self.cell.reset(record, resets_first));
        }
        if resets_first {
            self.multiply(records, step, true, early..gates);
        }
        self.each(records, step, &|mut record, row, time| {
            add_input(&mut record.gates[early..], row, time, early..gates);
            self.cell.advance(&mut record);
            record.history[time * hidden..][..hidden].copy_from_slice(record.hidden);
        });
    }

    /// Adds the hidden state, or the cell state, times some columns of the weights to those gates.
    fn multiply(&self, records: &mut [f32], step: usize, takes_cell: bool, columns: Range<usize>) {
        /// The products in a step that pay for waking other threads.
        const WORTH_SHARING: usize = 1 << 17;
        let &Recurrence { hidden, gates: stride, .. } = self.sizes;
        let is_shared = self.sizes.passes() == 1 && hidden * columns.len() >= WORTH_SHARING;
        self.each(records, step, &|record, _, _| {
            let state = if takes_cell { &*record.cell } else { &*record.hidden };
            let add = |start: usize, sums: &mut [f32]| {
                let weights = &self.weights[columns.start + start..];
                simd::run(Product { sums, state, weights, stride, is_upward: step % 2 == 1 });
            };
            let sums = &mut record.gates[columns.clone()];
            if is_shared {
                let share = sums.len().div_ceil(self.threads.count()).next_multiple_of(LINE);
                self.threads.split_weighted(sums, share, hidden, add);
            } else {
                add(0, sums);
            }
        });
    }

    /// Calls `visit(record, row, time)` for each pass that has not ended before `step`.
    fn each(&self, records: &mut [f32], step: usize, visit: &dyn Fn(Record<'_>, usize, usize)) {
        let is_reversed = self.cell.direction >= self.cell.operator.direction.first_reversed();
        for (row, record) in (self.first_row..).zip(records.chunks_mut(self.sizes.record_len())) {
            if let Some(from_end) = self.length(row).checked_sub(step + 1) {
                visit(
                    Record::new(record, self.sizes),
                    row,
                    if is_reversed { from_end } else { step },
                );
            }
        }
    }

    fn length(&self, row: usize) -> usize {
        self.lengths.map_or(self.sizes.steps, |it| it[row] as usize)
    }
}

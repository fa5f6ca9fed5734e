//! The states of a batch times the recurrent weights, by the matmul's own tiles.

use std::ptr::null;

use crate::base::error::Result;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::common::recurrent::Recurrence;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::linalg::tile::{ROWS, Tiles, panel_width};
use crate::lower::table::{Lazy, table};
use crate::ops::{Recurrent, RecurrentCell};
use crate::platform::simd::lanes;

/// The passes that go over a panel while it is in the cache.
const BLOCK: usize = 8 * ROWS;

pub(super) struct Batch {
    stack: MatrixStack,
    /// Where each element of a state is, in bytes.
    depth: Lazy<Vec<usize>>,
}

impl Batch {
    /// None unless a step is one product of whole vectors, and packing the weights in each run pays.
    pub fn new(operator: &Recurrent, sizes: &Recurrence) -> Option<Self> {
        let &Recurrence { steps, directions, batch, hidden, gates, .. } = sizes;
        let is_twofold = operator.cell == RecurrentCell::Gru { linear_before_reset: false };
        let suits = batch > 2 && steps * batch >= 16 && gates % lanes() == 0 && !is_twofold;
        suits.then(|| Self {
            stack: MatrixStack {
                matrices: directions,
                depth: hidden,
                columns: gates,
                transposed: false,
            },
            depth: Lazy::new(move || table(hidden, |it| it * size_of::<f32>())),
        })
    }

    pub fn pack(&self, cx: &mut Lowering<'_>) -> Slot {
        self.stack.of_input(cx, 2)
    }

    pub fn panels<'a>(&'a self, packed: &'a [f32]) -> Result<Panels<'a>> {
        Ok(Panels { stack: self.stack, depth: self.depth.get()?, packed })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Panels<'a> {
    stack: MatrixStack,
    depth: &'a [usize],
    packed: &'a [f32],
}

impl Panels<'_> {
    /// Adds each record's hidden state times the weights to its gates. A pass that has ended no
    /// longer reads those.
    pub fn add_products(&self, records: &mut [f32], sizes: &Recurrence, direction: usize) {
        let len = sizes.record_len();
        let starts: [usize; BLOCK] = std::array::from_fn(|it| it.wrapping_mul(len));
        for records in records.chunks_mut(len.saturating_mul(BLOCK)) {
            let (rows, states) = (&starts[..records.len() / len], records.as_mut_ptr());
            for first in (0..sizes.gates).step_by(panel_width()) {
                let gates = states.wrapping_add(2 * sizes.hidden + first);
                let panel = self.packed[self.stack.panel(direction, first)].as_ptr_range();
                let tiles = Tiles {
                    left: states,
                    rows,
                    depth: self.depth,
                    right: panel.start,
                    earlier: null(),
                    target: &Destination { residual: gates, ..Destination::plain(gates, rows) },
                    upcoming: panel.end.cast(),
                    readable: &[],
                };
                // SAFETY: each row is a record, which starts with a state as long as the panel is
                // deep. Its gates follow the two states, and are a whole number of vectors.
                unsafe { tiles.run(self.stack.width_from(first) / lanes()) };
            }
        }
    }
}

//! What the implementations of recurrent layers share.
//!
//! One matmul applies the input weights to all steps at once. What is left is a *pass* over each
//! sequence in each direction, and no pass depends on another. Each works in a *record* of its own:
//! the hidden state, the cell state, room for the gates, and then every step's hidden state. The
//! outputs are copied out of the records.

use super::matmul::{MatrixStack, Stack};
use super::movement::View;
use crate::base::dtype::DType;
use crate::base::error::{Error, Result};
use crate::base::tensor::TensorType;
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::ops::MatMul;

const PROJECTION: MatMul = MatMul::Gemm { transposed: [false, true] };

/// Input weights of this shape, as the matmul's right operand.
pub(crate) fn input_matrix(shape: &[usize]) -> Option<MatrixStack> {
    let &[directions, gates, width] = shape else { return None };
    Some(MatrixStack::of_right(&Stack::new(&PROJECTION, 1, &[directions * gates, width])?))
}

#[derive(Clone, Copy)]
pub(crate) struct Recurrence {
    pub steps: usize,
    pub directions: usize,
    pub batch: usize,
    pub hidden: usize,
    /// The length of all of a cell's gates together.
    pub gates: usize,
    /// The data times the input weights, as `[steps, batch, directions, gates]`.
    pub projected: Slot,
    /// Those of the first direction come first.
    pub records: Slot,
}

impl Recurrence {
    /// Emits the matmul, then the `passes` that fill the records, then the copies.
    pub fn lower(cx: &mut Lowering<'_>, passes: &dyn Fn(Self, &mut Lowering<'_>)) -> Result<()> {
        let (&[steps, batch, width], &[directions, hidden, gates]) =
            (cx.inputs[0].shape(), cx.inputs[2].shape())
        else {
            unreachable!("the shapes are checked");
        };
        let typed = |shape: &[usize]| TensorType::new(DType::F32, shape);
        let ty = typed(&[steps, batch, directions * gates])?;
        let weights = Operand {
            ty: typed(&[directions * gates, width])?,
            value: None,
            ..cx.inputs[1].clone()
        };
        let (factors, projected) = ([cx.inputs[0].clone(), weights], cx.scratch(ty.bytes()));
        if steps > 0 {
            cx.redirected(&factors, &[], (projected, &ty), &|cx| cx.lower(&PROJECTION))?;
        }

        let rows = steps.saturating_add(2 + gates / hidden);
        let records = cx.scratch(typed(&[directions, batch, rows, hidden])?.bytes());
        let recurrence = Self { steps, directions, batch, hidden, gates, projected, records };
        passes(recurrence, cx);
        recurrence.copy_out(cx);
        Ok(())
    }

    pub fn passes(&self) -> usize {
        self.directions * self.batch
    }

    /// Where in a record the first step's hidden state is.
    pub fn history(&self) -> usize {
        2 * self.hidden + self.gates
    }

    pub fn record_len(&self) -> usize {
        self.history() + self.steps * self.hidden
    }

    pub fn bad_length(&self, length: i32) -> Error {
        Error::Execution(format!(
            "a sequence's length must be from 0 to {}, not {length}",
            self.steps
        ))
    }

    fn copy_out(&self, cx: &mut Lowering<'_>) {
        let parts = [(self.history(), self.steps), (0, 1), (self.hidden, 1)];
        for (output, (start, steps)) in (0..cx.outputs.len()).zip(parts).filter(|it| it.1.1 > 0) {
            let axes = [(steps, self.hidden), (self.passes(), self.record_len()), (self.hidden, 1)];
            let axes = axes.map(|(len, stride)| (len, [stride as isize])).into();
            let view = View { start: start as isize, axes };
            cx.target().copy_view(cx, view, DType::F32, self.records, Slot::Output(output));
        }
    }
}

//! Matrix products, with NumPy's rules for vectors and for stacks of matrices.

use super::gemm::{Packing, Product, dispatch_product, multiply_rows};
use super::walk::{Walk, broadcast};
use super::{
    Epilogue, Identity, Lowering, Operand, Operator, Precision, Role, Slot, Spelling,
    TakesEpilogue, all_floats,
};
use crate::backend::{Gemm, Op};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::base::tensor::TensorType;

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum MatMul {
    Stacked,
    /// The core of ONNX's Gemm: one matrix on the right, and either side may be stored transposed.
    /// A third input is the term that will be added, which must not widen the result.
    Gemm {
        transposed: [bool; 2],
    },
}

/// An operand as a stack of matrices.
struct Stack<'a> {
    batch: &'a [usize],
    /// The length along which products are summed, and its stride.
    depth: (usize, usize),
    /// The axis that survives in the result, which a vector lacks.
    kept: Option<(usize, usize)>,
}

impl Stack<'_> {
    fn kept(&self) -> (usize, usize) {
        self.kept.unwrap_or((1, 0))
    }

    fn matrix_len(&self) -> usize {
        self.depth.0 * self.kept().0
    }
}

impl MatMul {
    fn stack<'a>(&self, operand: usize, shape: &'a [usize]) -> Option<Stack<'a>> {
        let transposed = matches!(self, Self::Gemm { transposed } if transposed[operand]);
        match *shape {
            _ if matches!(self, Self::Gemm { .. }) && operand == 1 && shape.len() != 2 => None,
            [] => None,
            [len] => Some(Stack { batch: &[], depth: (len, 1), kept: None }),
            [.., rows, columns] => {
                let (outer, inner) = ((rows, columns), (columns, 1));
                let (depth, kept) =
                    if (operand == 0) != transposed { (inner, outer) } else { (outer, inner) };
                Some(Stack { batch: &shape[..shape.len() - 2], depth, kept: Some(kept) })
            }
        }
    }

    fn stacks<'a>(&self, inputs: &'a [Operand]) -> Result<(Stack<'a>, Stack<'a>)> {
        let (a, b) = (inputs[0].shape(), inputs[1].shape());
        let stacks = self.stack(0, a).zip(self.stack(1, b)).filter(|(a, b)| a.depth.0 == b.depth.0);
        stacks.ok_or_else(|| invalid!("cannot multiply {a:?} by {b:?}"))
    }
}

impl Operator for MatMul {
    fn name(&self) -> &'static str {
        match self {
            Self::Stacked => "MatMul",
            Self::Gemm { .. } => "Gemm",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if let Self::Gemm { transposed: [a, b] } = *self {
            // The term is added by the operator that follows.
            node.flag("transA", a).flag("transB", b).float("beta", 0.0);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (a, b) = self.stacks(inputs)?;
        let mut shape = broadcast(a.batch, b.batch)?;
        shape.extend([a.kept, b.kept].into_iter().flatten().map(|(len, _)| len));
        if let Some(term) = inputs.get(2).map(Operand::shape) {
            ensure!(
                broadcast(&shape, term)? == shape,
                "a term of {term:?} cannot be added to {shape:?}"
            );
        }
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input < 2 { Role::Data } else { Role::ShapeOnly }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn packing(&self, input: usize, ty: &TensorType) -> Option<Packing> {
        self.stack(1, ty.shape()).filter(|_| input == 1).map(|b| packing(&b))
    }

    fn takes_epilogue(&self) -> Option<&dyn TakesEpilogue> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.lower_with(&Epilogue::NONE, cx)
    }
}

impl TakesEpilogue for MatMul {
    fn lower_with(&self, epilogue: &Epilogue, cx: &mut Lowering<'_>) -> Result<()> {
        let (a, b) = self.stacks(cx.inputs)?;
        let ((mut rows, mut row_stride), (depth, depth_stride)) = (a.kept(), a.depth);
        let mut batches = Walk::broadcasting(&broadcast(a.batch, b.batch)?, [a.batch, b.batch]);
        if b.batch.iter().all(|&len| len == 1) && depth_stride == 1 {
            // Every matrix meets the same right operand, so they are one tall matrix.
            (rows, row_stride, batches) = (rows * batches.len(), depth, Walk::new([]));
        }

        if cx.on_cpu() {
            // Packing for one row would cost more than the product.
            if rows == 1 && depth > 0 && b.kept().0 > 1 && cx.inputs[1].packed.is_none() {
                multiply_rows(cx, batches.scaled([a.matrix_len(), 1]), packing(&b), epilogue);
                return Ok(());
            }
            let product = Product::new(
                batches.scaled([a.matrix_len(), 1]),
                Walk::new([(rows, [row_stride as isize])]),
                &Walk::new([(depth, [depth_stride as isize])]),
                packing(&b),
            )?;
            let inputs = vec![Slot::Input(0), packing(&b).of_input(cx, 1)?];
            product.emit_with(cx, inputs, None, epilogue);
            return Ok(());
        }

        let (count, (columns, column_stride)) = (batches.len(), b.kept());
        let batches = batches.scaled([a.matrix_len(), b.matrix_len()]);
        // A BLAS steps through a stack by one stride.
        if cx.device.has_gemm && batches.is_flat() && depth > 0 {
            let [left, right] = batches.inner_strides().map(isize::unsigned_abs);
            cx.push(Op::Gemm(Gemm {
                label: cx.label.clone(),
                inputs: [Slot::Input(0), Slot::Input(1)],
                output: Slot::Output(0),
                sizes: [count, rows, columns, depth],
                transposed: [depth_stride > 1, column_stride > 1],
                batch_strides: [left, right, rows * columns],
                output_start: 0,
                output_row_stride: columns,
                accumulates: false,
            }));
            epilogue.apply(cx);
            return Ok(());
        }

        let batch = if count == 1 { Vec::new() } else { broadcast(a.batch, b.batch)? };
        let operands = if count == 1 { [&[][..]; 3] } else { [a.batch, b.batch, &batch] };
        let sizes = [a.matrix_len(), b.matrix_len(), rows * columns];
        let stacks = [
            (Slot::Input(0), [row_stride, depth_stride]),
            (Slot::Input(1), [b.depth.1, column_stride]),
            (Slot::Output(0), [columns, 1]),
        ];
        let batches = Walk::broadcasting(&batch, operands).scaled(sizes);
        dispatch_product(cx, &batches, [rows, columns, depth], stacks, epilogue);
        Ok(())
    }
}

fn packing(b: &Stack<'_>) -> Packing {
    let (columns, column_stride) = b.kept();
    Packing {
        matrices: b.batch.iter().product(),
        depth: b.depth.0,
        columns,
        transposed: column_stride > 1,
    }
}

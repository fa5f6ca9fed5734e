//! Operators that copy a strided view of their input: Transpose and Slice.

use super::view::View;
use super::{
    Identity, Lowering, Operand, Operator, Role, Spelling, data_and_integers, distinct_axes,
};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Transpose {
    /// The input's axis for each of the output's. Reversed if absent.
    pub permutation: Option<Vec<i64>>,
}

impl Transpose {
    fn view(&self, inputs: &[Operand]) -> Result<View> {
        let mut view = View::whole(inputs[0].shape());
        match &self.permutation {
            None => view.axes.reverse(),
            Some(order) => {
                let rank = view.axes.len();
                ensure!(order.len() == rank, "{order:?} is not an order of {rank} axes");
                view.axes =
                    distinct_axes(order, rank)?.into_iter().map(|it| view.axes[it]).collect();
            }
        }
        Ok(view)
    }
}

impl Operator for Transpose {
    fn name(&self) -> &'static str {
        "Transpose"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if let Some(permutation) = &self.permutation {
            node.ints("perm", permutation);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(inputs.to_vec())
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        self.view(inputs).map(View::shapes)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.view(cx.inputs).map(|view| view.lower(cx))
    }
}

/// Takes the data, the starts, the ends, the axes if `has_axes`, and optionally the steps.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub has_axes: bool,
}

impl Slice {
    fn view(&self, inputs: &[Operand]) -> Result<View> {
        let (starts, ends) = (inputs[1].integers()?, inputs[2].integers()?);
        let count = starts.len();
        let axes = if self.has_axes { inputs[3].integers()? } else { (0..count as i64).collect() };
        let steps = inputs.get(3 + usize::from(self.has_axes));
        let steps = steps.map_or_else(|| Ok(vec![1; count]), Operand::integers)?;
        ensure!(
            [ends.len(), axes.len(), steps.len()] == [count; 3],
            "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in number"
        );

        let mut view = View::whole(inputs[0].shape());
        for (index, axis) in distinct_axes(&axes, view.axes.len())?.into_iter().enumerate() {
            let (len, [stride]) = view.axes[axis];
            let (first, taken) = select(len as i64, starts[index], ends[index], steps[index])?;
            view.start += first as isize * stride;
            // A step that is taken is within the axis; any other may be too large to multiply.
            let step = if taken > 1 { steps[index] as isize } else { 1 };
            view.axes[axis] = (taken as usize, [stride * step]);
        }
        Ok(view)
    }
}

/// The first index that a slice takes from an axis of `len`, and how many it takes.
fn select(len: i64, start: i64, end: i64, step: i64) -> Result<(i64, u64)> {
    ensure!(step != 0, "a slice's step cannot be 0");
    if len == 0 {
        return Ok((0, 0));
    }
    let [start, end] = [start, end].map(|bound| if bound < 0 { bound + len } else { bound });
    let (first, distance) = if step > 0 {
        (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len))
    } else {
        (start.clamp(0, len - 1), start.clamp(0, len - 1) - end.clamp(-1, len - 1))
    };
    Ok((first, (distance.max(0) as u64).div_ceil(step.unsigned_abs())))
}

impl Operator for Slice {
    fn name(&self) -> &'static str {
        "Slice"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if !self.has_axes {
            node.omit(3);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        self.view(inputs).map(View::shapes)
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.view(cx.inputs).map(|view| view.lower(cx))
    }
}

//! Operators that read or change a shape, and move no data.

use super::{
    Identity, Lowering, Operand, Operator, Role, Spelling, around, axis, data_and_integers,
    distinct_axes,
};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::base::limits::MAX_RANK;
use crate::base::tensor::Tensor;
use crate::platform::sort_by_key;

/// The sizes of a range of axes, as `i64`s. The bounds may count from the end, and are clamped.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub start: i64,
    pub end: i64,
}

impl Shape {
    fn select<'a>(&self, shape: &'a [usize]) -> &'a [usize] {
        let rank = shape.len() as i64;
        let [start, end] = [self.start, self.end]
            .map(|bound| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize);
        &shape[start..end.max(start)]
    }
}

impl Operator for Shape {
    fn name(&self) -> &'static str {
        "Shape"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("start", self.start).int("end", self.end);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::I64])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![vec![self.select(inputs[0].shape()).len()]])
    }

    fn role(&self, _: usize) -> Role {
        Role::ShapeOnly
    }

    fn is_free(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let sizes = self.select(cx.inputs[0].shape()).iter().map(|&len| len as i64).collect();
        cx.literal(Tensor::from_vec(cx.output().shape(), sizes)?);
        Ok(())
    }
}

/// The number of elements, as an `i64`.
pub(crate) struct Count;

impl Operator for Count {
    fn name(&self) -> &'static str {
        "Size"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::I64])
    }

    fn shapes(&self, _: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![Vec::new()])
    }

    fn role(&self, _: usize) -> Role {
        Role::ShapeOnly
    }

    fn is_free(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        cx.literal(Tensor::scalar(cx.inputs[0].ty.len() as i64));
        Ok(())
    }
}

/// Implements an operator that gives its first input a new shape, from `new_shape` and from
/// parameters in its other inputs.
macro_rules! view_operator {
    ($name:ident $(, $attribute:ident = $value:expr)*) => {
        impl Operator for $name {
            fn name(&self) -> &'static str {
                stringify!($name)
            }

            fn spell(&self, _node: &mut Spelling) -> Result<()> {
                $(_node.int(stringify!($attribute), ($value as fn(&Self) -> i64)(self));)*
                Ok(())
            }

            fn identity(&self) -> Option<&dyn Identity> {
                Some(self)
            }

            fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
                data_and_integers(inputs)
            }

            fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
                Ok(vec![self.new_shape(inputs[0].shape(), &inputs[1..])?])
            }

            fn role(&self, input: usize) -> Role {
                if input == 0 { Role::Data } else { Role::Parameter }
            }

            fn is_free(&self) -> bool {
                true
            }

            fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
                cx.view();
                Ok(())
            }
        }
    };
}

/// Takes the new sizes. One may be -1, for whatever is left.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Reshape {
    /// Whether 0 stands for the input's size on that axis.
    pub zero_copies: bool,
}

view_operator!(Reshape, allowzero = |it| (!it.zero_copies).into());

impl Reshape {
    fn new_shape(&self, from: &[usize], parameters: &[Operand]) -> Result<Vec<usize>> {
        let sizes = parameters[0].integers()?;
        let mismatch = || invalid!("cannot reshape {from:?} to {sizes:?}");
        let mut inferred = None;
        let mut shape = Vec::new();
        for (axis, &size) in sizes.iter().enumerate() {
            let len = match size {
                -1 if inferred.replace(axis).is_none() => Some(1),
                0 if self.zero_copies => from.get(axis).copied(),
                _ => usize::try_from(size).ok(),
            };
            shape.push(len.ok_or_else(mismatch)?);
        }
        let total: usize = from.iter().product();
        let given = shape.iter().try_fold(1usize, |product, &len| product.checked_mul(len));
        match (inferred, given) {
            (None, Some(given)) if given == total => {}
            (Some(axis), Some(given @ 1..)) if total.is_multiple_of(given) => {
                shape[axis] = total / given
            }
            _ => return Err(mismatch()),
        }
        Ok(shape)
    }
}

/// Makes a matrix of the axes before `axis` and the rest.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Flatten {
    pub axis: i64,
}

view_operator!(Flatten, axis = |it| it.axis);

impl Flatten {
    fn new_shape(&self, from: &[usize], _: &[Operand]) -> Result<Vec<usize>> {
        let rank = from.len();
        let split = if self.axis == rank as i64 { rank } else { axis(self.axis, rank)? };
        let [rows, _, columns] = around(from, split..split);
        Ok(vec![rows, columns])
    }
}

/// Takes the axes of the result that are to have size 1.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Unsqueeze;

view_operator!(Unsqueeze);

impl Unsqueeze {
    fn new_shape(&self, from: &[usize], parameters: &[Operand]) -> Result<Vec<usize>> {
        let axes = parameters[0].integers()?;
        ensure!(axes.len() <= MAX_RANK, "{} new axes are too many", axes.len());
        let mut axes = distinct_axes(&axes, from.len() + axes.len())?;
        sort_by_key(&mut axes, |&axis| axis);
        let mut shape = from.to_vec();
        axes.into_iter().for_each(|axis| shape.insert(axis, 1));
        Ok(shape)
    }
}

/// Takes the axes of size 1 to remove, or else removes all.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Squeeze;

view_operator!(Squeeze);

impl Squeeze {
    fn new_shape(&self, from: &[usize], parameters: &[Operand]) -> Result<Vec<usize>> {
        let axes = match parameters.first() {
            Some(axes) => distinct_axes(&axes.integers()?, from.len())?,
            None => (0..from.len()).filter(|&axis| from[axis] == 1).collect(),
        };
        ensure!(
            axes.iter().all(|&axis| from[axis] == 1),
            "the axes {axes:?} of {from:?} are not all of size 1"
        );
        Ok((0..from.len()).filter(|axis| !axes.contains(axis)).map(|axis| from[axis]).collect())
    }
}

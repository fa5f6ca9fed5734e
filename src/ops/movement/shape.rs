//! Operators that read or change a shape, and move no data.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::base::limits::MAX_RANK;
use crate::ir::{Assumptions, Expr, Identity, Kind, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{axis, data_and_integers, distinct_axes};
use crate::platform::sort_by_key;

/// The sizes of a range of axes, as `i64`s. The bounds may count from the end, and are clamped.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub start: i64,
    pub end: i64,
}

impl Shape {
    pub fn select<'a, T>(&self, shape: &'a [T]) -> &'a [T] {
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

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![vec![self.select(&inputs[0].shape).len().into()]])
    }

    fn role(&self, _: usize) -> Role {
        Role::ShapeOnly
    }

    fn kind(&self) -> Kind {
        Kind::Free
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

    fn shapes(&self, _: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![Vec::new()])
    }

    fn role(&self, _: usize) -> Role {
        Role::ShapeOnly
    }

    fn kind(&self) -> Kind {
        Kind::Free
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

            fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
                Ok(vec![self.new_shape(&inputs[0].shape, &inputs[1..], assume)?])
            }

            fn role(&self, input: usize) -> Role {
                if input == 0 { Role::Data } else { Role::Parameter }
            }

            fn kind(&self) -> Kind {
                Kind::Free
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
    fn new_shape(
        &self,
        from: &[Expr],
        parameters: &[TensorInfo],
        assume: &Assumptions,
    ) -> Result<Vec<Expr>> {
        let sizes = parameters[0].list()?;
        let mismatch = || invalid!("cannot reshape {from:?} to {sizes:?}");
        let (mut shape, mut inferred) = (Vec::new(), None);
        for (axis, &size) in sizes.iter().enumerate() {
            let least = if self.zero_copies && from.get(axis) != Some(&size) {
                Expr::ONE
            } else {
                Expr::ZERO
            };
            let len = match size {
                Expr::Number(-1) if inferred.replace(axis).is_none() => Some(Expr::ONE),
                Expr::ZERO if self.zero_copies => from.get(axis).copied(),
                _ => assume.at_most(least, size).then_some(size),
            };
            shape.push(len.ok_or_else(mismatch)?);
        }
        let (total, given): (Expr, Expr) = (from.iter().product(), shape.iter().product());
        match inferred {
            None if assume.equal(given, total) => {}
            Some(axis) if assume.positive(given) => {
                shape[axis] = assume.quotient(total, given).ok_or_else(mismatch)?;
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
    fn new_shape(&self, from: &[Expr], _: &[TensorInfo], _: &Assumptions) -> Result<Vec<Expr>> {
        let rank = from.len();
        let split = if self.axis == rank as i64 { rank } else { axis(self.axis, rank)? };
        Ok(vec![from[..split].iter().product(), from[split..].iter().product()])
    }
}

/// Takes the axes of the result that are to have size 1.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Unsqueeze;

view_operator!(Unsqueeze);

impl Unsqueeze {
    fn new_shape(
        &self,
        from: &[Expr],
        parameters: &[TensorInfo],
        _: &Assumptions,
    ) -> Result<Vec<Expr>> {
        let count = parameters[0].list()?.len();
        ensure!(count <= MAX_RANK, "{count} new axes are too many");
        let Some(axes) = parameters[0].integers()? else {
            return Ok(vec![Expr::Unknown; from.len() + count]);
        };
        let mut axes = distinct_axes(&axes, from.len() + count)?;
        sort_by_key(&mut axes, |&axis| axis);
        let mut shape = from.to_vec();
        axes.into_iter().for_each(|axis| shape.insert(axis, Expr::ONE));
        Ok(shape)
    }
}

/// Takes the axes of size 1 to remove, or else removes all.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Squeeze;

view_operator!(Squeeze);

impl Squeeze {
    fn new_shape(
        &self,
        from: &[Expr],
        parameters: &[TensorInfo],
        assume: &Assumptions,
    ) -> Result<Vec<Expr>> {
        let Some(given) = parameters.first() else {
            let stays = |len: &&Expr| {
                Expr::equals(**len, Expr::ONE).map_or_else(|| assume.the_rest(), |it| !it)
            };
            return Ok(from.iter().filter(stays).copied().collect());
        };
        let Some(axes) = given.integers()? else {
            return Ok(vec![Expr::Unknown; from.len().saturating_sub(given.list()?.len())]);
        };
        let axes = distinct_axes(&axes, from.len())?;
        ensure!(
            axes.iter().all(|&axis| assume.equal(from[axis], Expr::ONE)),
            "the axes {axes:?} of {from:?} are not all of size 1"
        );
        Ok((0..from.len()).filter(|axis| !axes.contains(axis)).map(|axis| from[axis]).collect())
    }
}

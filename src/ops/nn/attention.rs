//! Scaled dot-product attention.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{
    Assumptions, Identity, Operator, Precision, Role, Shapes, TensorInfo, compared_by,
};
use crate::ops::{MatMul, Transpose, all_floats, broadcast};

/// `softmax(masked(queries · keys × scale)) · values`, where the products and the masks broadcast
/// as MatMul and Add do. It takes the queries, the keys and the values, and then one input for each
/// mask. If any mask is [bounded](Mask::Bounded), a last input has each key's position, as `i32`.
/// The keys and the values may be of `f16`, if they are a cache.
#[derive(Clone)]
pub(crate) struct Attention {
    /// The order in which the axes of the queries, the keys and the values are taken.
    pub orders: [Option<Transpose>; 3],
    /// For each of the three that is a cache in place, the axis along which it has
    /// [spare capacity](crate::ir::capacity_along). Only planning sets these.
    pub grows: [Option<usize>; 3],
    /// For grouped-query attention: how many neighbouring heads share each head of the keys and of
    /// the values. The heads are then the second of four axes, once those are in order.
    pub group: usize,
    pub scale: f32,
    /// If there is one, each scaled score becomes this times its `tanh`, before it is masked.
    pub softcap: Option<f32>,
    /// Applied in this order.
    pub masks: Vec<Mask>,
    pub guard: Guard,
    /// The order in which the result's axes are stored.
    pub result_order: Option<Transpose>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Mask {
    /// Its input is added to the scores.
    Added,
    /// Its input is of `bool`, and picks the second effect where it is true.
    Flags([Effect; 2]),
    /// Its input is one integer. The second effect applies where a key's position less its query's is
    /// at most that plus `offset`.
    Causal { effects: [Effect; 2], offset: i64 },
    /// Its input is of `i32`, with at most one number for each query. The second effect applies where
    /// a key's position is less than that. Unlike a causal mask's diagonal, the bounds are data, so
    /// each sequence of a batch can have a length of its own.
    Bounded([Effect; 2]),
}

impl Mask {
    pub fn effects(self) -> Option<[Effect; 2]> {
        match self {
            Self::Added => None,
            Self::Flags(effects) | Self::Causal { effects, .. } | Self::Bounded(effects) => {
                Some(effects)
            }
        }
    }
}

/// Which of the rows that the softmax would make NaN weigh nothing instead.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Guard {
    None,
    /// Those whose scores are all `-inf`, as in ONNX's Attention.
    Masked,
    /// All of them, as in what PyTorch exports.
    Nan,
}

/// What a mask does to a score.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Add(f32),
    Set(f32),
}

impl Attention {
    pub const MAX_MASKS: usize = 3;
    /// Of any operand. Grouping and a kernel's parameters need room beside the axes.
    pub const MAX_RANK: usize = 6;
}

/// Whatever stands for some axes, in an order that may be their own.
pub(crate) fn in_order<T: Copy>(order: &Option<Transpose>, axes: Vec<T>) -> Result<Vec<T>> {
    match order {
        Some(order) => order.permute(&axes),
        None => Ok(axes),
    }
}

compared_by!(Attention, |it| {
    let factors = (it.scale.to_bits(), it.softcap.map(f32::to_bits));
    (&it.orders, it.grows, it.group, factors, &it.masks, it.guard, &it.result_order)
});
compared_by!(Effect, |it| match *it {
    Effect::Add(number) => (true, number.to_bits()),
    Effect::Set(number) => (false, number.to_bits()),
});

impl Operator for Attention {
    fn name(&self) -> &'static str {
        "Attention"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(&inputs[..1])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let operand = |index: usize| -> Result<_> {
            let mut shape = in_order(&self.orders[index], inputs[index].shape.clone())?;
            if index > 0 && self.group > 1 {
                shape[1] = shape[1] * self.group.into();
            }
            Ok(shape)
        };
        let product = |left, right| {
            let factors = [left, right].map(|shape| TensorInfo::new(DType::F32, shape));
            MatMul::Stacked.shapes(&factors, assume).map(|mut shapes| shapes.remove(0))
        };
        let mut scores = product(operand(0)?, operand(1)?)?;
        for input in (3..inputs.len()).filter(|&it| self.role(it) == Role::Data) {
            scores = broadcast(&scores, &inputs[input].shape, assume)?;
        }
        Ok(vec![in_order(&self.result_order, product(scores, operand(2)?)?)?])
    }

    fn role(&self, input: usize) -> Role {
        match input.checked_sub(3).and_then(|it| self.masks.get(it)) {
            Some(Mask::Causal { .. }) => Role::Parameter,
            _ => Role::Data,
        }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}

//! Elementwise operators, alone and fused.
//!
//! Each gives only its arithmetic, as a loop for the CPU and as an expression for a GPU. The rest
//! is done for a [`Chain`] of them, and an operator by itself is a chain of one; so fusing cannot
//! change a result.

use super::chain::Chain;
use crate::backend::Op;
use crate::base::error::{Error, Result};
use crate::base::tensor::TensorType;
use crate::ir::{Operand, Operator};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::elementwise::loops::CpuArithmetic;
use crate::lower::gpu::elementwise::shader::GpuArithmetic;
use crate::lower::walk::joint_shape;
use crate::ops::{
    Binary, BitCast, Bitwise, Cast, Comparison, Fused, Linear, Logic, Member, Narrow, Unary,
    Weighting,
};

/// The most operands of one operator.
pub(crate) const MAX_OPERANDS: usize = 3;

/// An elementwise operator's arithmetic, for every kind of device.
pub(crate) trait Elementwise: CpuArithmetic + GpuArithmetic {}

impl<T: CpuArithmetic + GpuArithmetic> Elementwise for T {}

/// That of an operator whose kind is elementwise.
pub(crate) fn arithmetic_of(operator: &dyn Operator) -> &dyn Elementwise {
    fn of<T: Operator + Elementwise>(operator: &dyn Operator) -> Option<&dyn Elementwise> {
        Some(operator.downcast::<T>()?)
    }
    let weighting: fn(&dyn Operator) -> Option<&dyn Elementwise> =
        |it| Some(&it.downcast::<Weighting>()?.0);
    let all = [
        of::<Binary>,
        of::<Unary>,
        of::<Cast>,
        of::<Comparison>,
        of::<Logic>,
        of::<Bitwise>,
        of::<Linear>,
        weighting,
    ];
    all.iter().find_map(|of| of(operator)).expect("every elementwise operator is listed")
}

pub(crate) fn alone(operator: &dyn Operator, cx: &mut Lowering<'_>) -> Result<()> {
    let mut chain = Chain::over(cx.inputs);
    chain.push(arithmetic_of(operator), (0..cx.inputs.len()).collect(), cx.output().clone(), None);
    chain.lower(cx);
    Ok(())
}

pub(crate) fn keeps_dtype(cast: &Cast, cx: &Lowering<'_>) -> bool {
    cx.inputs[0].ty.dtype() == cast.0
}

pub(crate) fn narrow(&Narrow(dtype): &Narrow, cx: &mut Lowering<'_>) -> Result<()> {
    cx.lower(&Cast(dtype))
}

/// A view would let a chain overwrite memory that it also reads as another dtype.
pub(crate) fn bit_cast(_: &BitCast, cx: &mut Lowering<'_>) -> Result<()> {
    cx.push(Op::Copy { from: Slot::Input(0), to: Slot::Output(0) });
    Ok(())
}

pub(crate) fn fused(fused: &Fused, cx: &mut Lowering<'_>) -> Result<()> {
    let mut chain = Chain::over(&cx.inputs[..fused.sources]);
    for member in &fused.members {
        if let Some(reduce) = member.operator.downcast() {
            return super::reduce::reduce_chain(reduce, chain, cx.inputs.get(fused.sources), cx);
        }
        let ty = result_type(member, |value| &chain.values[value].ty)?;
        chain.push_member(member, member.operands.clone(), ty);
    }
    chain.lower(cx);
    Ok(())
}

/// The type of an elementwise member's result, for operands that are known to broadcast.
pub(crate) fn result_type<'a>(
    member: &Member,
    type_of: impl Fn(usize) -> &'a TensorType,
) -> Result<TensorType> {
    let mut types = member.operands.iter().map(|&value| type_of(value));
    let covers = |it: &&TensorType| types.clone().all(|other| it.shape().ends_with(other.shape()));
    match types.clone().find(covers) {
        Some(ty) if ty.dtype() == member.dtype => Ok(ty.clone()),
        _ => {
            let first = types.next().expect("there is an operand").shape().to_vec();
            TensorType::new(
                member.dtype,
                &types.fold(first, |shape, it| joint_shape(&shape, it.shape())),
            )
        }
    }
}

pub(crate) fn is_two(operand: &Operand) -> bool {
    matches!(operand.value.as_ref().map(|it| it.as_slice::<f32>()), Some(Ok([2.0])))
}

pub(crate) fn division_by_zero() -> Error {
    Error::Execution("an integer was divided by zero".into())
}

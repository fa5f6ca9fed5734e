//! Computing an operator at once, on the calling thread.

use std::sync::Arc;

use super::context::{Application, Commands, Lowered, Scratch, Slot};
use crate::backend::{Region, cpu};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Operator, Tuning};
use crate::ops::Cast;

/// Every input that the operator reads must have a value.
pub(crate) fn evaluate(
    operator: &dyn Operator,
    label: &Arc<str>,
    inputs: &[Operand],
    outputs: &[TensorType],
) -> Result<Vec<Tensor>> {
    let input = |index: usize| inputs[index].memory().expect("the input is known");
    let (device, tuning) = (&cpu::properties(), &Tuning::default());
    let application =
        Application { operator, label, device, tuning, inputs, outputs, spare: &[], choices: &[] };
    let Commands { list, scratch, .. } = match application.lower().map_err(|it| it.within(label))? {
        Lowered::View => return Ok(vec![Tensor::new(outputs[0].clone(), input(0).clone())]),
        Lowered::Literal(value) => return Ok(vec![value]),
        Lowered::Commands(commands) => commands,
    };
    let provide = |memory| match memory {
        Scratch::Blank(bytes) | Scratch::Quadratic(bytes) => cpu::allocate(bytes),
        Scratch::Table(_, table) => Ok(table.get()?.memory().clone()),
    };
    let blank = outputs.iter().map(|ty| Scratch::Blank(ty.bytes()));
    let memory = blank.chain(scratch).map(provide).collect::<Result<Vec<_>>>();
    let memory = memory.map_err(|error| error.within(label))?;
    let region = |slot: &Slot| match *slot {
        Slot::Input(index) => Region::host(input(index)),
        Slot::Output(index) => Region::host(&memory[index]),
        Slot::Scratch(index) => Region::host(&memory[outputs.len() + index]),
    };
    cpu::execute_here(list.iter().map(|command| command.map(region)).collect())?;
    Ok(outputs.iter().zip(memory).map(|(ty, data)| Tensor::new(ty.clone(), data)).collect())
}

/// Whether results of these types are best computed on the host, where their inputs are known there.
pub(crate) fn are_small(types: &[TensorType]) -> bool {
    types.iter().all(|ty| ty.len() <= 1024)
}

/// A tensor in another dtype, as by Cast.
pub(crate) fn converted(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let (input, ty) = (Operand::known(tensor.clone()), TensorType::new(dtype, tensor.shape())?);
    Ok(evaluate(&Cast(dtype), &"Cast".into(), &[input], &[ty])?.remove(0))
}

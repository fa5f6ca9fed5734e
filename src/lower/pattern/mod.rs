//! Operators that together spell something known, and have a quicker way than one by one.
//!
//! A pattern is recognised before ranks and sizes are known. So it keeps its members: they give
//! its shape and its errors, and they are what runs when the shapes turn out not to suit.

mod attention;
mod normalisation;

pub(crate) use attention::{Attention, Factor};
pub(crate) use normalisation::Normalisation;

use super::context::{Lowering, Slot};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{
    Assumptions, Operand, Operator, Precision, Role, Shapes, TensorInfo, exprs, infer,
};
use crate::ops::Member;

/// Its values are numbered: the inputs, and then each member's result.
pub(crate) struct Pattern {
    /// One for each input.
    pub roles: Vec<Role>,
    /// Each after those that it reads, with all of its inputs as operands.
    pub members: Vec<Member>,
    pub shortcut: Box<dyn Shortcut>,
}

/// The quicker way. It names the pattern's values by their numbers.
pub(crate) trait Shortcut: Send + Sync {
    fn name(&self) -> &'static str;

    /// Emits the commands; or none, and `None`, if the values do not suit.
    fn lower(&self, values: &[Operand], cx: &mut Lowering<'_>) -> Option<()>;
}

impl Pattern {
    fn values(&self, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let mut values = inputs.to_vec();
        for member in &self.members {
            let types = infer(&*member.operator, &operands(member, &values));
            values.push(Operand::unknown(types.map_err(|it| it.within(&member.label))?.remove(0)));
        }
        Ok(values)
    }
}

fn operands(member: &Member, values: &[Operand]) -> Vec<Operand> {
    member.operands.iter().map(|&value| values[value].clone()).collect()
}

impl Operator for Pattern {
    fn name(&self) -> &'static str {
        self.shortcut.name()
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::F32])
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        let operand = |it: &TensorInfo| Operand {
            value: it.constant().cloned(),
            ..Operand::unknown(it.fixed_type().expect("patterns are planned for numbers"))
        };
        let values = self.values(&Vec::from_iter(inputs.iter().map(operand)))?;
        Ok(Vec::from_iter(values.last().map(|it| exprs(it.shape()))))
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn role(&self, input: usize) -> Role {
        self.roles[input]
    }
}

/// The one element of a value that is known.
fn scalar(value: &Operand) -> Option<f32> {
    match value.value.as_ref()?.as_slice() {
        Ok(&[element]) => Some(element),
        _ => None,
    }
}

pub(crate) fn lower_pattern(this: &Pattern, cx: &mut Lowering<'_>) -> Result<()> {
    let values = this.values(cx.inputs)?;
    if values.iter().all(|it| it.ty.len() > 0) && this.shortcut.lower(&values, cx).is_some() {
        return Ok(());
    }
    let mut slots = Vec::from_iter((0..cx.inputs.len()).map(Slot::Input));
    for member in &this.members {
        let ty = &values[slots.len()].ty;
        let is_last = slots.len() + 1 == values.len();
        let to = if is_last { Slot::Output(0) } else { cx.scratch(ty.bytes()) };
        let from = Vec::from_iter(member.operands.iter().map(|&value| slots[value]));
        if ty.len() > 0 {
            cx.redirected(&operands(member, &values), &from, (to, ty), &|cx| {
                cx.lower(&*member.operator)
            })?;
        }
        slots.push(to);
    }
    Ok(())
}

//! Finding the steps that have the same commands whatever the sizes.
//!
//! A model repeats one layer many times, with other weights. So a binding works out the commands of
//! the first layer, and the others reuse them.

use std::collections::HashMap;
use std::sync::Arc;

use super::VaryingStep;
use crate::backend::Op;
use crate::base::tensor::TensorType;
use crate::ir::{EntryId, Format, Operand, Operator, Role, SiteId, Typed};

/// What an implementation is shown of an input: the elements only of a parameter or a scalar.
pub(super) fn shown(operand: &Operand, role: Role) -> Operand {
    let is_shown = role == Role::Parameter || operand.ty.len() == 1;
    Operand { value: operand.value.clone().filter(|_| is_shown), ..operand.clone() }
}

/// For each step, the first that has the same commands. That is often itself.
pub(super) fn first_twins(steps: &[VaryingStep]) -> Vec<usize> {
    let mut firsts = HashMap::new();
    let first = |(index, step)| match Likeness::of(step) {
        Some(likeness) => *firsts.entry(likeness).or_insert(index),
        None => index,
    };
    steps.iter().enumerate().map(first).collect()
}

/// All that a step's commands depend on, but for its label.
#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    operator: &'a Arc<dyn Operator>,
    site: SiteId,
    operands: Vec<Seen<'a>>,
    /// For each input that may be overwritten, the first that shares its memory.
    spare: Vec<Option<usize>>,
    choices: &'a [usize],
}

#[derive(PartialEq, Eq, Hash)]
enum Seen<'a> {
    Varying(EntryId),
    Fixed { ty: &'a TensorType, elements: Option<&'a [u8]>, packing: Option<Option<Format>> },
}

impl<'a> Likeness<'a> {
    /// None if the commands cannot serve another step: a fault's message names this one.
    fn of(step: &'a VaryingStep) -> Option<Self> {
        let (list, choices) =
            step.commands.as_ref().map_or((&[][..], &[][..]), |it| (&it.list, &it.choices));
        let may_fault = |it: &Op<_>| matches!(it, Op::Dispatch(it) if it.fault.is_some());
        if !step.operator.is_foldable() || list.iter().any(may_fault) {
            return None;
        }
        let seen = |typed: &'a Typed| match typed {
            Typed::Varying(entry) => Seen::Varying(*entry),
            Typed::Fixed(Operand { ty, value, packed }) => Seen::Fixed {
                ty,
                elements: value.as_ref().map(|it| it.as_bytes()),
                packing: packed.as_ref().map(|it| it.format),
            },
        };
        let first = |root: &Option<usize>| root.and(step.spare.iter().position(|it| it == root));
        Some(Self {
            operator: &step.operator,
            site: step.site,
            operands: step.inputs.iter().chain(&step.outputs).map(seen).collect(),
            spare: step.spare.iter().map(first).collect(),
            choices,
        })
    }
}

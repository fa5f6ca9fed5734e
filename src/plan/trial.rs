//! The operators of a plan for which the autotuner has yet to choose a candidate.

use std::any::Any;
use std::sync::Arc;

use crate::base::tensor::TensorType;
use crate::ir::{Node, Operand, Operator, SiteId};
use crate::lower::{Choice, Contest};
use crate::ops::{InParts, WithEpilogue};

/// One operator with its types, which can be run by itself on made-up data.
pub(crate) struct Trial {
    pub contest: Contest,
    /// The candidate that the plan has.
    pub used: &'static str,
    pub operator: Arc<dyn Operator>,
    pub label: Arc<str>,
    pub site: SiteId,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<TensorType>,
}

impl Trial {
    /// None for an operator of which the candidate is only a part, such as a recurrent layer.
    pub(super) fn new(
        node: &Node,
        choice: &Choice,
        inputs: &[Operand],
        outputs: &[TensorType],
    ) -> Option<Self> {
        let operator = &node.operator;
        let is_whole = choice.operator == (&**operator as &dyn Any).type_id()
            || operator.is::<WithEpilogue>()
            || operator.is::<InParts>();
        Some(Self {
            contest: choice.contest.clone().filter(|_| is_whole)?,
            used: choice.name,
            operator: operator.clone(),
            label: node.label.clone(),
            site: node.site,
            inputs: inputs.into(),
            outputs: outputs.into(),
        })
    }
}

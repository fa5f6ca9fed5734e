//! Choosing among a GPU's rival candidates: by what the autotuner has measured, or else by rule.

use std::any::TypeId;
use std::fmt::Write;

use super::candidate::{Candidate, Rival};
use super::context::Lowering;
use super::verdicts;
use crate::ir::Operator;

/// What was chosen for an operator.
#[derive(Clone)]
pub(crate) struct Choice {
    /// The type of operator that the rivals compute.
    pub operator: TypeId,
    pub name: &'static str,
    /// Present if the autotuner has yet to decide.
    pub contest: Option<Contest>,
}

/// Some candidates that suit one problem.
#[derive(Clone)]
pub(crate) struct Contest {
    /// Names the device and the problem, with its sizes rounded up to powers of two.
    pub key: String,
    /// The last is the plain one, with which the others must agree.
    pub rivals: Vec<&'static str>,
}

/// The index in `table` of the rival to use.
pub(super) fn choose(
    table: &[Candidate],
    operator: &dyn Operator,
    cx: &Lowering<'_>,
) -> (usize, Choice) {
    let suited = table.iter().enumerate().filter(|(_, it)| it.applies(operator, cx));
    let rivals: Vec<(usize, &Rival)> =
        suited.filter_map(|(at, it)| Some((at, it.rival.as_ref()?))).collect();
    let named = |name: &str| rivals.iter().find(|it| it.1.name == name);
    let decided = |&(index, rival): &(usize, &Rival), contest| {
        (index, Choice { operator: table[index].operator, name: rival.name, contest })
    };
    if let Some(forced) = cx.tuning.forced().and_then(named) {
        return decided(forced, None);
    }
    let usual = rivals.iter().find(|it| (it.1.is_usual)(operator, cx)).or(rivals.last());
    let usual = usual.expect("one of them applies");
    if rivals.len() == 1 || !cx.tuning.measures(cx.device) {
        return decided(usual, None);
    }
    let rivals = Vec::from_iter(rivals.iter().map(|it| it.1.name));
    let key = key(operator, &rivals, cx);
    match verdicts::winner(&key).as_deref().and_then(named) {
        Some(winner) => decided(winner, None),
        None => decided(usual, Some(Contest { key, rivals })),
    }
}

fn key(operator: &dyn Operator, rivals: &[&str], cx: &Lowering<'_>) -> String {
    let mut key =
        format!("{}: {} by {}", cx.device.profile.identity, operator.name(), rivals.join("/"));
    for input in cx.inputs {
        let sizes = Vec::from_iter(input.shape().iter().map(|len| len.next_power_of_two()));
        _ = match input.format() {
            Some(it) => write!(
                key,
                ", {:?}{}{sizes:?}",
                it.encoding,
                if it.is_transposed { "'" } else { "" }
            ),
            None => write!(key, ", {}{sizes:?}", input.ty.dtype()),
        };
    }
    _ = write!(
        key,
        " to {} with {}",
        cx.output().len().next_power_of_two(),
        cx.epilogue.members.len().min(1)
    );
    key.replace(char::is_control, " ")
}

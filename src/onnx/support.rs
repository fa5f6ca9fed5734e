//! Which operators can be imported, and the refusal of a model that needs others.

use std::collections::BTreeSet;

use super::inline::Operation;
use super::operators::{Importer, MICROSOFT, OPERATORS};
use super::proto::{self, canonical};
use super::{control, kernel, order, plugin};
use crate::base::error::{Result, invalid, listed, unsupported};

/// Before it, operators broadcast by another rule.
const OLDEST_OPSET: i64 = 7;
pub(super) const NEWEST_OPSET: i64 = 29;

#[derive(Clone, Copy)]
pub(super) enum Import {
    Plain(Importer),
    WithSubgraphs(control::Importer),
}

pub(super) fn is_built_in(node: &proto::Node) -> bool {
    built_in(node).is_some()
}

/// The importer of a node's operator, whatever its opset.
fn built_in(node: &proto::Node) -> Option<Import> {
    let is_standard = canonical(&node.domain).is_empty();
    match control::OPERATORS.iter().find(|row| is_standard && row.0 == node.op_type) {
        Some(row) => Some(Import::WithSubgraphs(row.1)),
        None => plain(node).map(Import::Plain),
    }
}

fn plain(node: &proto::Node) -> Option<Importer> {
    match (canonical(&node.domain), &*node.op_type) {
        ("", op_type) => OPERATORS.iter().find(|row| row.0 == op_type).map(|row| row.1),
        ("com.microsoft", op_type) => {
            let is_named = |name: &str| name.strip_prefix("com.microsoft::") == Some(op_type);
            MICROSOFT.iter().find(|row| is_named(row.0)).map(|row| row.1)
        }
        ("compnode", "Kernel") => Some(kernel::import),
        ("compnode", "Extern") => Some(plugin::import),
        _ => None,
    }
}

/// An operation's importer, and its opset.
pub(super) fn importer(operation: &Operation) -> Result<(Import, i64)> {
    let (importer, opset) = look_up(operation)?;
    let missing = || unsupported!("{} is not supported", describe(&operation.node, opset));
    Ok((importer.ok_or_else(missing)?, opset))
}

/// Fails with every operator that the values `wanted` need and that has no importer.
pub(super) fn check<'a>(operations: &'a [Operation], mut wanted: Vec<&'a str>) -> Result<()> {
    let (producers, mut is_needed) = (order::producers(operations), vec![false; operations.len()]);
    let mut missing = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        let Some(&index) = producers.get(name).filter(|&&index| !is_needed[index]) else {
            continue;
        };
        is_needed[index] = true;
        for operation in operations[index].with_nested() {
            if let (None, opset) = look_up(operation)? {
                missing.insert(describe(&operation.node, opset));
            }
        }
        wanted.extend(operations[index].reads().map(String::as_str));
    }
    match missing.is_empty() {
        true => Ok(()),
        false => Err(unsupported!("the model uses unsupported operators: {}", listed(missing))),
    }
}

fn look_up(Operation { node, opset, .. }: &Operation) -> Result<(Option<Import>, i64)> {
    let domain = canonical(&node.domain);
    let opset =
        opset.ok_or_else(|| invalid!("the model has no opset for the domain {domain:?}"))?;
    // Not has never changed, so a file of it alone has the first opset.
    if domain.is_empty() && opset < OLDEST_OPSET && node.op_type != "Not" {
        return Err(unsupported!(
            "the model has opset {opset}; the oldest supported is {OLDEST_OPSET}"
        ));
    }
    Ok((built_in(node).filter(|_| domain.is_empty() || opset == 1), opset))
}

fn describe(node: &proto::Node, opset: i64) -> String {
    match canonical(&node.domain) {
        "" => format!("{} (opset {opset})", node.op_type),
        domain => format!("{domain}::{} (opset {opset})", node.op_type),
    }
}

//! Importers of If, Loop and Scan, which unlike the others add their subgraphs' nodes too.

use std::cell::RefCell;

use super::node::{Node, required};
use super::scope::Scope;
use super::subgraph::Subgraph;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::{Iteration, Var};
use crate::ops::Reshape;

pub(super) type Importer = fn(&mut Node<'_>, &mut Scope<'_>, Vec<Subgraph>) -> Result<Vec<Var>>;

pub(super) const OPERATORS: &[(&str, Importer)] =
    &[("If", branch), ("Loop", repeat), ("Scan", scan)];

fn branch(n: &mut Node<'_>, scope: &mut Scope<'_>, subgraphs: Vec<Subgraph>) -> Result<Vec<Var>> {
    let [if_true, if_false] = named(subgraphs, ["then_branch", "else_branch"])?;
    let scope = RefCell::new(scope);
    let arm = |subgraph| scope.borrow_mut().add_subgraph(subgraph, &[]);
    n.graph.branch(&n.input(0)?, || arm(if_true), || arm(if_false))
}

fn repeat(n: &mut Node<'_>, scope: &mut Scope<'_>, subgraphs: Vec<Subgraph>) -> Result<Vec<Var>> {
    let [body] = named(subgraphs, ["body"])?;
    let (limit, condition) = (n.optional_input(0), n.optional_input(1));
    let initial = (2..n.inputs.len()).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    let declared = scope.declared_dims(body.outputs.get(1 + initial.len()..).unwrap_or_default());
    // Every iteration that starts has a condition that holds.
    let holds = n.graph.constant(Tensor::scalar(true))?;
    let expected = scope.declared_dims(body.inputs.get(..2).unwrap_or_default());
    // As in ONNX Runtime, a body that declares them so gets its index and its condition as lists.
    let as_declared = |input: usize, x: &Var| match expected.get(input) {
        Some(Some(dims)) if dims.len() == 1 => x.reshape([1]),
        _ => Ok(x.clone()),
    };
    let (limit, condition) = (limit.as_ref(), condition.as_ref());
    n.graph.repeat_declared(limit, condition, &initial, &declared, |index, carried| {
        let own = [as_declared(0, index)?, as_declared(1, &holds)?];
        let mut results = scope.add_subgraph(body, &[&own, carried].concat())?;
        ensure!(!results.is_empty(), "the body gives no condition");
        let condition = Some(results.remove(0));
        Ok(Iteration { condition, ..divided(results, carried.len())? })
    })
}

fn scan(n: &mut Node<'_>, scope: &mut Scope<'_>, subgraphs: Vec<Subgraph>) -> Result<Vec<Var>> {
    if n.opset < 9 {
        return Err(unsupported!("the Scan of opset 8, with a batch axis, is not supported"));
    }
    let [body] = named(subgraphs, ["body"])?;
    let (mut initial, count) =
        (n.all_inputs()?, required(n.size("num_scan_inputs")?, "num_scan_inputs")?);
    let states = initial.len().checked_sub(count);
    let states = states.ok_or_else(|| invalid!("it has fewer than {count} inputs"))?;
    let mut sequences = initial.split_off(states);
    for (sequence, (axis, is_reversed)) in sequences.iter_mut().zip(orders(n, "input", count)?) {
        *sequence = reversed_if(is_reversed, exchanged(sequence, axis, axis)?)?;
    }
    let declared = scope.declared_dims(body.outputs.get(states..).unwrap_or_default());
    let mut results =
        n.graph.scan_declared(&initial, &sequences, &declared, |carried, slices| {
            divided(scope.add_subgraph(body, &[carried, slices].concat())?, states)
        })?;
    let stacks = &mut results[states..];
    let orders = orders(n, "output", stacks.len())?;
    for (stack, (axis, is_reversed)) in stacks.iter_mut().zip(orders) {
        *stack = exchanged(&reversed_if(is_reversed, stack.clone())?, 1, axis)?;
    }
    Ok(results)
}

/// The axis of each of a Scan's inputs or outputs, and whether it goes backwards.
fn orders(n: &mut Node<'_>, side: &str, count: usize) -> Result<Vec<(i64, bool)>> {
    let mut list = |what| {
        let name = format!("scan_{side}_{what}");
        let list = n.ints(&name)?.unwrap_or(vec![0; count]);
        ensure!(list.len() == count, "{name} has {} entries, not {count}", list.len());
        Result::Ok(list)
    };
    let (axes, directions) = (list("axes")?, list("directions")?);
    Ok(axes.into_iter().zip(directions.into_iter().map(|it| it != 0)).collect())
}

/// Exchanges the axes before `middle` with those from there through `last`. It goes by way of three
/// axes, since the rank may not be known yet.
fn exchanged(x: &Var, middle: i64, last: i64) -> Result<Var> {
    if last == 0 {
        return Ok(x.clone());
    }
    // Only to fail if there is no such axis.
    let x = x.slice(last, 0, i64::MAX, 1)?;
    let (shape, end) = (x.shape()?, if last == -1 { i64::MAX } else { last.saturating_add(1) });
    let [first, second, rest] =
        [(0, middle), (middle, end), (end, i64::MAX)].map(|(from, to)| shape.slice(0, from, to, 1));
    let (first, second, rest) = (first?, second?, rest?);
    let reshaped = |x: &Var, sizes: [&Var; 3]| {
        x.graph().apply(Reshape { zero_copies: false }, &[x, &Var::concat(sizes, 0)?])
    };
    let size = |sizes: &Var| sizes.product([0], true);
    let blocks = reshaped(&x, [&size(&first)?, &size(&second)?, &size(&rest)?])?;
    reshaped(&blocks.transpose([1, 0, 2])?, [&second, &first, &rest])
}

fn reversed_if(is_reversed: bool, x: Var) -> Result<Var> {
    if is_reversed { x.slice(0, -1, i64::MIN, -1) } else { Ok(x) }
}

/// A body's results, of which the first are carried.
fn divided(mut carried: Vec<Var>, count: usize) -> Result<Iteration> {
    ensure!(carried.len() >= count, "the body gives {} values, but carries {count}", carried.len());
    let stacked = carried.split_off(count);
    Ok(Iteration { carried, stacked, condition: None })
}

/// The subgraphs of these attributes, which must be all that there are.
fn named<const N: usize>(mut all: Vec<Subgraph>, names: [&str; N]) -> Result<[Subgraph; N]> {
    let mut taken = Vec::new();
    for name in names {
        taken
            .push(all.swap_remove(required(all.iter().position(|it| it.attribute == name), name)?));
    }
    match all.first() {
        Some(other) => Err(other.refusal()),
        None => Ok(taken.try_into().ok().expect("there is one for each name")),
    }
}

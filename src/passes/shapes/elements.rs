//! Shape arithmetic: the elements of short integer tensors, as expressions.

use super::SHORT;
use crate::base::dtype::DType;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Elements, Expr, Node, Operand, Operator, TensorInfo, sizes};
use crate::lower::evaluate;
use crate::ops::{
    Binary, Cast, Comparison, Concat, Count, Gather, Logic, Reduce, Repeat, Shape, Slice,
    Statistic, Transpose, Unary,
};

/// The elements of an operator's first output, as far as they follow from sizes and constants.
pub(super) fn of(node: &Node, inputs: &[TensorInfo], output: &TensorInfo) -> Option<Vec<Expr>> {
    let operator = &*node.operator;
    let ty = output.fixed_type().filter(|ty| ty.len() <= SHORT && node.outputs.len() == 1)?;
    if let Some(shape) = operator.downcast::<Shape>() {
        return Some(shape.select(&inputs[0].shape).to_vec());
    }
    if operator.is::<Count>() {
        return Some(vec![inputs[0].len()]);
    }
    let is_integer = |dtype| matches!(dtype, DType::I64 | DType::I32 | DType::Bool);
    let is_list =
        |it: &TensorInfo| is_integer(it.dtype) && it.len().size().is_some_and(|len| len <= SHORT);
    let is_symbolic = |it: &TensorInfo| matches!(it.elements, Elements::Symbolic(_));
    if !is_integer(ty.dtype()) || !inputs.iter().all(is_list) || !inputs.iter().any(is_symbolic) {
        return None;
    }
    if operator.is_free() {
        inputs[0].exprs().ok()
    } else if operator.is_elementwise() {
        let operands: Vec<_> =
            inputs.iter().map(|it| broadcast_to(it, ty.len())).collect::<Option<_>>()?;
        let at = |index: usize| {
            arithmetic(operator, &Vec::from_iter(operands.iter().map(|it| it[index])), ty.dtype())
        };
        (0..ty.len()).map(at).collect()
    } else if let Some(Reduce { statistic: Statistic::Product, .. }) = operator.downcast() {
        (ty.len() == 1).then_some(vec![inputs[0].exprs().ok()?.iter().product()])
    } else {
        moved(node, inputs, &ty)
    }
}

/// Shape arithmetic broadcasts only single numbers.
fn broadcast_to(input: &TensorInfo, len: usize) -> Option<Vec<Expr>> {
    match input.exprs().ok()? {
        all if all.len() == len => Some(all),
        single => (single.len() == 1).then(|| vec![single[0]; len]),
    }
}

/// None for an operator that is not understood.
fn arithmetic(operator: &dyn Operator, operands: &[Expr], dtype: DType) -> Option<Expr> {
    let truth = |holds: Option<bool>| holds.map_or(Expr::Unknown, |it| Expr::Number(it.into()));
    let pick = |first: Option<bool>, a, b| first.map_or(Expr::Unknown, |it| if it { a } else { b });
    let result = match *operands {
        [x] if operator.is::<Cast>() && dtype != DType::Bool => x,
        [x] if operator.downcast() == Some(&Unary::Neg) => Expr::ZERO - x,
        [x, y] if operator.is::<Comparison>() => truth(match operator.downcast()? {
            Comparison::Equal => Expr::equals(x, y),
            Comparison::LessOrEqual => x.is_at_most(y),
            Comparison::GreaterOrEqual => y.is_at_most(x),
            Comparison::Less => y.is_at_most(x).map(|it| !it),
            Comparison::Greater => x.is_at_most(y).map(|it| !it),
        }),
        [x, y] => match operator.downcast()? {
            Binary::Add => x + y,
            Binary::Sub => x - y,
            Binary::Mul => x * y,
            Binary::Div => y.number().and_then(|_| x.exact_quotient(y)).unwrap_or(Expr::Unknown),
            Binary::Min => pick(x.is_at_most(y), x, y),
            Binary::Max => pick(y.is_at_most(x), x, y),
            Binary::Pow if y == Expr::ZERO => Expr::ONE,
            _ => return None,
        },
        [is_set, yes, no] if operator.downcast() == Some(&Logic::Where) => {
            pick(is_set.number().map(|it| it != 0), yes, no)
        }
        _ => return None,
    };
    let wraps = dtype == DType::I32 && result.number().is_some_and(|it| i32::try_from(it).is_err());
    Some(if wraps || result.may_wrap() { Expr::Unknown } else { result })
}

/// An operator that only moves elements is run on their numbers, which shows where each goes.
fn moved(node: &Node, inputs: &[TensorInfo], output: &TensorType) -> Option<Vec<Expr>> {
    let operator = &*node.operator;
    let moves_first = operator.is::<Gather>()
        || operator.is::<Slice>()
        || operator.is::<Repeat>()
        || operator.is::<Transpose>();
    let moved = if operator.is::<Concat>() { inputs.len() } else { moves_first.then_some(1)? };
    let (mut elements, mut operands) = (Vec::new(), Vec::new());
    for input in &inputs[..moved] {
        let (ty, first) =
            (TensorType::new(DType::I64, &sizes(&input.shape)?).ok()?, elements.len() as i64);
        operands.push(Operand::known(Tensor::of_integers(ty, first..)));
        elements.extend(input.exprs().ok()?);
    }
    for input in &inputs[moved..] {
        operands.push(Operand::known(input.constant()?.clone()));
    }
    let ty = TensorType::new(DType::I64, output.shape()).ok()?;
    let numbers = evaluate(operator, &node.label, &operands, &[ty]).ok()?.remove(0);
    Some(numbers.as_slice::<i64>().ok()?.iter().map(|&it| elements[it as usize]).collect())
}

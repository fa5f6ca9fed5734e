//! The gradient of a product by one factor is a product of the others.

use crate::base::error::{Result, ensure, unsupported};
use crate::graph::Var;
use crate::ir::Expr;
use crate::ops::{Einsum, MatMul};
use crate::training::step::{Shares, Step};

pub(super) fn matmul(operator: &MatMul, step: &Step<'_>) -> Shares {
    let shapes = [step.shape(0)?, step.shape(1)?];
    ensure!(shapes.iter().all(|it| !it.is_empty()), "a scalar is no matrix");
    match *operator {
        MatMul::Gemm { transposed } if shapes[0].len() == 2 => by_one_matrix(step, transposed),
        MatMul::Gemm { transposed: [false, right] } => by_one_matrix(step, [false, right]),
        MatMul::Gemm { .. } => super::no_rule(),
        _ if shapes[1].len() == 2 => by_one_matrix(step, [false; 2]),
        _ => of_stacks(step, shapes),
    }
}

/// A dense layer. Its batch axes count as rows, so the weights' gradient is a single product.
fn by_one_matrix(step: &Step<'_>, [left, right]: [bool; 2]) -> Shares {
    let ((x, _, g), w) = (step.parts(), &step.inputs[1]);
    let (rows, g) = (x.flatten(-1)?, g.flatten(-1)?);
    let gemm = |a, b, transposed| step.graph.apply(MatMul::Gemm { transposed }, &[a, b]);
    step.each(|input| match (input, left, right) {
        (0, false, _) => gemm(&g, w, [false, !right])?.shaped_like(x),
        (0, true, _) => gemm(w, &g, [right, true]),
        (_, _, false) => gemm(&rows, &g, [!left, false]),
        (_, _, true) => gemm(&g, &rows, [true, left]),
    })
}

fn of_stacks(step: &Step<'_>, mut shapes: [Vec<Expr>; 2]) -> Shares {
    let (mut factors, mut g) = (step.inputs.clone(), step.parts().2.clone());
    // A vector is a matrix of one column on the right, and of one row on the left.
    for (input, axis) in [(1, -1), (0, -2)] {
        if shapes[input].len() == 1 {
            (factors[input], g) = (factors[input].unsqueeze([axis])?, g.unsqueeze([axis])?);
            shapes[input].insert(input, Expr::ONE);
        }
    }
    let transposed = |input: usize| {
        let rank = shapes[input].len();
        factors[input].swapped(rank, rank - 2, rank - 1)
    };
    step.each(|input| {
        let share = if input == 0 { g.matmul(&transposed(1)?) } else { transposed(0)?.matmul(&g) };
        let other = &shapes[1 - input];
        let stack = [&other[..other.len() - 2], &[Expr::ONE; 2]].concat();
        share?
            .summed_to(&factors[input], &shapes[input], &[stack])?
            .shaped_like(&step.inputs[input])
    })
}

pub(super) fn einsum(operator: &Einsum, step: &Step<'_>) -> Shares {
    let shapes = (0..step.inputs.len()).map(|it| step.shape(it)).collect::<Result<Vec<_>>>()?;
    let indices = operator.indices(&Vec::from_iter(shapes.iter().map(Vec::len)))?;
    let letters = Vec::from_iter(('a'..='z').chain('A'..='Z'));
    if indices.count > letters.len() {
        return super::no_rule();
    }
    let term = |indices: &Vec<usize>| String::from_iter(indices.iter().map(|&it| letters[it]));
    let terms = Vec::from_iter(indices.of_inputs.iter().map(term));
    let output = term(&Vec::from_iter(0..indices.in_output));

    step.each(|input| {
        let (x, own) = (&step.inputs[input], &indices.of_inputs[input]);
        if (1..own.len()).any(|axis| own[..axis].contains(&own[axis])) {
            return Err(unsupported!("a diagonal has no rule"));
        }
        let others = || (0..terms.len()).filter(|&it| it != input);
        let sizes_in = |other: usize| {
            let axis = |index| indices.of_inputs[other].iter().position(|it| it == index);
            Vec::from_iter(own.iter().map(|it| axis(it).map_or(Expr::ONE, |it| shapes[other][it])))
        };
        let sizes = Vec::from_iter(others().map(sizes_in));
        let mut factors = vec![(&*output, step.parts().2.clone())];
        factors.extend(others().map(|it| (&*terms[it], step.inputs[it].clone())));
        // Along an axis that only this input has, the gradient is the same throughout.
        let is_shared = |axis: usize| {
            own[axis] < indices.in_output
                || sizes.iter().any(|it| it[axis] == shapes[input][axis] && it[axis] != Expr::ONE)
        };
        if !(0..own.len()).all(is_shared) {
            factors.push((&terms[input], x.filled(1)?));
        }
        let (left, factors): (Vec<&str>, Vec<&Var>) =
            factors.iter().map(|it| (it.0, &it.1)).unzip();
        let equation = Einsum::parse(&format!("{}->{}", left.join(","), terms[input]))?;
        step.graph.apply(equation, &factors)?.summed_to(x, &shapes[input], &sizes)
    })
}

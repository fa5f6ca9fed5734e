//! Einsum, against a loop over every index.

use super::lone_node::{Lone, run};
use super::{integers, offset, positions};
use crate::harness::*;

conformance!(one_sequence_serves_many_sizes);
tests!(
    random_equations,
    an_implicit_output_has_capitals_first,
    a_pair_of_matrices_is_one_command,
    bad_equations_are_refused
);

fn einsum(equation: &str) -> Lone {
    Lone::new("Einsum").string("equation", equation)
}

/// Small whole numbers, whose sums are exact.
fn whole(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let values = pattern(shape.iter().product(), seed).into_iter().map(|it| i32::from(it % 7) - 3);
    match dtype {
        DType::F32 => tensor(shape, &Vec::from_iter(values.map(|it| it as f32))),
        _ => tensor(shape, &Vec::from_iter(values)),
    }
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    match tensor.dtype() {
        DType::F32 => floats(tensor),
        _ => integers(tensor).into_iter().map(|it| it as f64).collect(),
    }
}

/// For an explicit equation in the first few letters.
async fn check(sequence: &mut Sequence, equation: &str, inputs: &[&Tensor]) -> Result<()> {
    let (left, right) = equation.split_once("->").unwrap();
    let pick = |term: &str, all: &[usize]| {
        Vec::from_iter(term.bytes().map(|letter| all[usize::from(letter - b'a')]))
    };
    let mut sizes = [1; 5];
    for (term, input) in left.split(',').zip(inputs) {
        for (letter, &size) in term.bytes().zip(input.shape()).filter(|it| *it.1 != 1) {
            sizes[usize::from(letter - b'a')] = size;
        }
    }
    let (shape, values) =
        (pick(right, &sizes), Vec::from_iter(inputs.iter().copied().map(numbers)));
    let mut expected = vec![0.0; shape.iter().product()];
    for position in positions(&sizes) {
        let factors = left.split(',').zip(inputs).zip(&values);
        let factors =
            factors.map(|((term, it), all)| all[offset(it.shape(), &pick(term, &position))]);
        expected[offset(&shape, &pick(right, &position))] += factors.product::<f64>();
    }
    let (result, shapes) = (run(sequence, inputs).await?, inputs.iter().map(|it| it.shape()));
    let what = format!("{equation} of {:?}", Vec::from_iter(shapes));
    assert_eq!((result.shape(), numbers(&result)), (&shape[..], expected), "{what}");
    Ok(())
}

async fn one_sequence_serves_many_sizes(node: CompNode) -> Result<()> {
    // Both operands of the first are read transposed, and both of the second are copied.
    for equation in ["adb,acd->abc", "bad,dca->cab"] {
        let (any, mut seed) = (random(&[1, 1, 1], 0), 0);
        let mut sequence = einsum(equation).load_for(&node, &[&any; 2])?;
        for sizes in [[2, 3, 4, 5], [2, 5, 4, 6], [2, 7, 3, 7], [3, 1, 9, 2], [2, 3, 4, 0]] {
            let [a, b] = [&equation[..3], &equation[4..7]].map(|term| {
                let shape = Vec::from_iter(term.bytes().map(|it| sizes[usize::from(it - b'a')]));
                seed += 1;
                whole(DType::F32, &shape, seed)
            });
            check(&mut sequence, equation, &[&a, &b]).await?;
        }
    }
    Ok(())
}

/// With diagonals, scalars, and axes that broadcast.
async fn random_equations() -> Result<()> {
    let (cpu, mut random) = (CompNode::load("cpu0").await?, fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let dtype = if random.u8(..4) == 0 { DType::I32 } else { DType::F32 };
        let (sizes, mut terms, mut inputs) = ([2, 3, 4, 2, 3], Vec::new(), Vec::new());
        for _ in 0..random.usize(1..5) {
            let term = String::from_iter((0..random.usize(..5)).map(|_| random.char('a'..='e')));
            let own = sizes.map(|size| if random.u8(..8) == 0 { 1 } else { size });
            let shape = Vec::from_iter(term.bytes().map(|it| own[usize::from(it - b'a')]));
            inputs.push(whole(dtype, &shape, random.u64(..)));
            terms.push(term);
        }
        let left = terms.join(",");
        let mut right =
            Vec::from_iter(('a'..='e').filter(|&it| left.contains(it) && random.bool()));
        random.shuffle(&mut right);
        let equation = format!("{left}->{}", String::from_iter(right));
        let inputs = Vec::from_iter(&inputs);
        let mut sequence = einsum(&equation).load_for(&cpu, &inputs)?;
        check(&mut sequence, &equation, &inputs).await?;
    }
    Ok(())
}

async fn an_implicit_output_has_capitals_first() -> Result<()> {
    let (cpu, x) = (CompNode::load("cpu0").await?, random(&[2, 3, 4, 5], 1));
    assert_eq!(einsum("ba...Z").run(&cpu, &[&x]).await?.shape(), [4, 5, 3, 2]);
    Ok(())
}

/// However they lie, and whichever way round the result is.
async fn a_pair_of_matrices_is_one_command() -> Result<()> {
    let Some(node) = gpu().await else { return Ok(()) };
    let x = random(&[2, 8, 8], 1);
    for equation in ["bij,bjk->bik", "bji,bkj->bik", "...ij,...kj->...ki"] {
        let sequence = einsum(equation).load_for(&node, &[&x; 2])?;
        let plan = sequence.plan([("0", x.shape()), ("1", x.shape())])?;
        assert_eq!(plan.commands.iter().filter(|it| it.step.is_some()).count(), 1, "{equation}");
    }
    Ok(())
}

async fn bad_equations_are_refused() -> Result<()> {
    let (cpu, x) = (CompNode::load("cpu0").await?, random(&[2, 3], 1));
    for (equation, words) in [
        ("i1", "must be letters"),
        ("i..j", "must be letters"),
        ("...i...", "at most one ellipsis"),
        ("ij->i->j", "must be letters"),
        ("ij->ii", "the index i twice"),
        ("ij->k", "k is in no input"),
        ("i", "\"i\" does not suit 2 dimensions"),
        ("i...jk", "does not suit 2 dimensions"),
        ("ii", "no diagonal"),
        ("ij,ji", "must have the size"),
    ] {
        let inputs = vec![&x; equation.split(',').count()];
        assert_fails!(einsum(equation).run(&cpu, &inputs).await, Invalid, "Einsum", words);
    }
    let short = Lone::new("Einsum").string("equation", "ij,jk");
    assert_fails!(short.run(&cpu, &[&x]).await, Invalid, "2 inputs, but there are 1");
    let long = einsum(&["ij"; 65].join(","));
    assert_fails!(long.run(&cpu, &[&x; 65]).await, Unsupported, "at most 64");
    Ok(())
}

//! Sums of products, in Einstein's notation.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{all_numbers, broadcast};

/// Stands for an ellipsis among the letters of a term.
const ELLIPSIS: u8 = b'.';

/// As NumPy's `einsum`: an axis of size 1 broadcasts, and ellipses line up at their ends. One that
/// the output lacks is summed over, as a letter is. Integers wrap.
///
/// It stays whole until it is lowered, since only then are the ranks under its ellipses known.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Einsum {
    inputs: Vec<Vec<u8>>,
    output: Vec<u8>,
}

/// An equation's indices, numbered: the output's in order, and then those that are summed over.
pub(crate) struct Indices {
    /// The index of each axis of each input.
    pub of_inputs: Vec<Vec<usize>>,
    pub in_output: usize,
    pub count: usize,
}

impl Einsum {
    /// Choosing the order of the products takes time in the square of this.
    const MAX_INPUTS: usize = 64;

    pub fn parse(equation: &str) -> Result<Self> {
        let text = equation.replace(' ', "");
        let (left, right) = text.split_once("->").map_or((&*text, None), |it| (it.0, Some(it.1)));
        if left.split(',').count() > Self::MAX_INPUTS {
            return Err(unsupported!("an equation has at most {} inputs", Self::MAX_INPUTS));
        }
        let inputs = left.split(',').map(term).collect::<Result<Vec<_>>>()?;
        let uses = |letter: u8| inputs.iter().flatten().filter(|&&it| it == letter).count();
        let output = match right {
            Some(right) => term(right)?,
            None => {
                let single = (b'A'..=b'z').filter(|&letter| uses(letter) == 1);
                Some(ELLIPSIS).filter(|&it| uses(it) > 0).into_iter().chain(single).collect()
            }
        };
        for (place, &letter) in output.iter().enumerate().filter(|&(_, &it)| it != ELLIPSIS) {
            let name = char::from(letter);
            ensure!(!output[..place].contains(&letter), "the output has the index {name} twice");
            ensure!(uses(letter) > 0, "the output's index {name} is in no input");
        }
        Ok(Self { inputs, output })
    }

    /// For inputs of these ranks.
    pub fn indices(&self, ranks: &[usize]) -> Result<Indices> {
        let mut spans = Vec::new();
        for (term, &rank) in self.inputs.iter().zip(ranks) {
            let has_ellipsis = term.contains(&ELLIPSIS);
            let span = rank.checked_sub(term.len() - usize::from(has_ellipsis));
            let mismatch = || invalid!("the term {:?} does not suit {rank} dimensions", text(term));
            spans.push(span.filter(|&span| has_ellipsis || span == 0).ok_or_else(mismatch)?);
        }
        // The axes under an ellipsis are named by their places from its end.
        let mut names = Vec::new();
        let mut numbered = |term: &[u8], span: usize| {
            let mut numbers = Vec::new();
            for &letter in term {
                for place in (0..if letter == ELLIPSIS { span } else { 1 }).rev() {
                    let known = names.iter().position(|&it| it == (letter, place));
                    numbers.push(known.unwrap_or(names.len()));
                    names.extend(known.is_none().then_some((letter, place)));
                }
            }
            numbers
        };
        let in_output = numbered(&self.output, spans.iter().copied().max().unwrap_or(0)).len();
        let of_inputs =
            self.inputs.iter().zip(spans).map(|(it, span)| numbered(it, span)).collect();
        Ok(Indices { of_inputs, in_output, count: names.len() })
    }
}

fn term(given: &str) -> Result<Vec<u8>> {
    let (before, after) = given.split_once("...").map_or((given, None), |it| (it.0, Some(it.1)));
    ensure!(
        before.bytes().chain(after.unwrap_or("").bytes()).all(|it| it.is_ascii_alphabetic()),
        "the term {given:?} must be letters, with at most one ellipsis"
    );
    Ok(given.replace("...", ".").into())
}

fn text(term: &[u8]) -> String {
    String::from_utf8_lossy(term).replace('.', "...")
}

impl Operator for Einsum {
    fn name(&self) -> &'static str {
        "Einsum"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        let (inputs, output) = (text(&self.inputs.join(&b',')), text(&self.output));
        node.string("equation", &format!("{inputs}->{output}"));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let (wanted, given) = (self.inputs.len(), inputs.len());
        ensure!(wanted == given, "the equation has {wanted} inputs, but there are {given}");
        all_numbers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let indices = self.indices(&Vec::from_iter(inputs.iter().map(TensorInfo::rank)))?;
        let mut sizes = vec![Expr::ONE; indices.count];
        for (input, own) in inputs.iter().zip(&indices.of_inputs) {
            for (axis, (&index, &size)) in own.iter().zip(&input.shape).enumerate() {
                if let Some(earlier) = own[..axis].iter().position(|&it| it == index) {
                    ensure!(
                        assume.equal(input.shape[earlier], size),
                        "the axes {earlier} and {axis} of {input} have no diagonal"
                    );
                }
                let other = sizes[index];
                let mismatch = |_| invalid!("axis {axis} of {input} must have the size {other:?}");
                sizes[index] = broadcast(&[other], &[size], assume).map_err(mismatch)?[0];
            }
        }
        sizes.truncate(indices.in_output);
        Ok(vec![sizes])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}

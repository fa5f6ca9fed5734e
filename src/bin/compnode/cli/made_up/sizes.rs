//! Sizes for the dimensions that nobody gave, which agree with each other and with those given.
//!
//! Each dimension is read as a sum of unknowns, and each shape that was given makes equations of
//! those. Whatever the equations leave open is 1.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use compnode::{Dim, InputInfo};

use super::decoder::{Axis, Decoder};

pub struct Sizes {
    /// One for each input that was declared.
    pub shapes: Vec<Vec<usize>>,
    pub guesses: Vec<Guess>,
}

/// A size that was taken to be 1.
pub struct Guess {
    pub name: String,
    /// The option that would set it.
    pub option: String,
}

/// `constant + factor × unknown + ...`
#[derive(Clone, Default, PartialEq)]
struct Sum {
    constant: i64,
    factors: BTreeMap<String, i64>,
}

type Values = HashMap<String, i64>;

impl Sum {
    fn unknown(name: String) -> Self {
        Self { constant: 0, factors: [(name, 1)].into() }
    }

    /// Reads a name such as `past + new` or `2*s0 - 1`, which is how exporters print a dimension
    /// that follows from others. A minus needs spaces around it, since names have hyphens too.
    fn parse(name: &str) -> Option<Self> {
        let mut sum = Self::default();
        for term in name.replace(" - ", "+-1*").split('+') {
            let (mut factor, mut unknown) = (1i64, None);
            for part in term.split('*').map(str::trim) {
                let is_word = part.chars().all(|it| it.is_alphanumeric() || "_-. ".contains(it));
                match part.parse() {
                    Ok(number) => factor = factor.checked_mul(number)?,
                    Err(_) if is_word && !part.is_empty() && unknown.is_none() => {
                        unknown = Some(part.to_owned());
                    }
                    Err(_) => return None,
                }
            }
            sum.add(factor, unknown)?;
        }
        Some(sum).filter(|it| !it.factors.is_empty())
    }

    fn add(&mut self, factor: i64, unknown: Option<String>) -> Option<()> {
        let total = match unknown {
            Some(name) => self.factors.entry(name).or_default(),
            None => &mut self.constant,
        };
        *total = total.checked_add(factor)?;
        Some(())
    }

    fn plus(mut self, other: &Self) -> Option<Self> {
        self.add(other.constant, None)?;
        other.factors.iter().try_for_each(|(name, &it)| self.add(it, Some(name.clone())))?;
        Some(self)
    }

    /// The total of the terms that are known.
    fn known_part(&self, values: &Values) -> Option<i64> {
        self.factors.iter().try_fold(self.constant, |total, (name, factor)| {
            total.checked_add(factor.checked_mul(*values.get(name).unwrap_or(&0))?)
        })
    }

    /// The value of its only remaining unknown for which it comes to `size`, if there is one.
    fn solve(&self, size: usize, values: &Values) -> Option<(String, i64)> {
        let mut open = self.factors.iter().filter(|(name, _)| !values.contains_key(*name));
        let (Some((name, &factor)), None) = (open.next(), open.next()) else { return None };
        let rest = i64::try_from(size).ok()?.checked_sub(self.known_part(values)?)?;
        let value = rest.checked_div(factor).filter(|&it| it >= 0 && it * factor == rest)?;
        Some((name.clone(), value))
    }
}

impl Sizes {
    /// `known` has the shapes that were given, by the inputs' names.
    pub fn solve(
        inputs: &[&InputInfo],
        known: &HashMap<&str, &[usize]>,
        decoder: Option<&Decoder>,
    ) -> Result<Self> {
        let mut sums = Vec::from_iter(inputs.iter().map(|input| sums_of(input)));
        if let Some(decoder) = decoder {
            relate_total_length(&mut sums, decoder);
        }
        let given = |input: usize| known.get(&*inputs[input].name).copied();
        let equations =
            sums.iter().enumerate().flat_map(|(at, it)| it.iter().zip(given(at).unwrap_or(&[])));
        let mut equations = Vec::from_iter(equations);

        // A lone unknown is guessed before one within a sum, and the cache's length last. So a mask
        // of 65 means one token after 64, and each guess has an input whose shape sets just that.
        let mut open = Vec::new();
        for (input, dims) in sums.iter().enumerate().filter(|(input, _)| given(*input).is_none()) {
            for sum in dims {
                let is_past = decoder.is_some_and(|it| sums[it.past.input][it.past.axis] == *sum);
                let rank = (sum.factors.len() > 1, is_past);
                open.extend(sum.factors.keys().map(|name| (rank, name, input)));
            }
        }
        open.sort_by_key(|&(rank, ..)| rank);

        let (mut values, mut guesses) = (Values::new(), Vec::new());
        solve_all(&mut equations, &mut values);
        for (_, name, input) in open {
            if !values.contains_key(name) {
                values.insert(name.clone(), 1);
                guesses.push(Guess { name: name.clone(), option: shape_option(inputs[input]) });
                solve_all(&mut equations, &mut values);
            }
        }

        let shape = |(input, dims): (usize, &Vec<Sum>)| {
            if let Some(shape) = given(input) {
                return Ok(shape.to_vec());
            }
            let input = inputs[input];
            ensure!(input.dims.is_some(), "give the shape of {:?} with --shape", input.name);
            let sizes = dims.iter().map(|sum| usize::try_from(sum.known_part(&values)?).ok());
            sizes.collect::<Option<_>>().with_context(|| {
                format!(
                    "no shape of {input} fits the others; give one with {}",
                    shape_option(input)
                )
            })
        };
        Ok(Self { shapes: sums.iter().enumerate().map(shape).collect::<Result<_>>()?, guesses })
    }
}

fn sums_of(input: &InputInfo) -> Vec<Sum> {
    let sum = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => Sum { constant: *size as i64, ..Sum::default() },
        Dim::Named(name) => Sum::parse(name).unwrap_or_else(|| Sum::unknown(name.clone())),
        _ => Sum::unknown(format!("axis {axis} of {}", input.name)),
    };
    input.dims.iter().flatten().enumerate().map(sum).collect()
}

/// Makes the length of a decoder's mask, and any dimension named like `total_sequence_length`, that
/// of the cache plus the new tokens. Exporters also call it `past_sequence_length + 1`, or reuse the
/// name of the tokens.
fn relate_total_length(sums: &mut [Vec<Sum>], decoder: &Decoder) {
    let [past, tokens] = [decoder.past, decoder.tokens].map(|it| sums[it.input][it.axis].clone());
    let Some(total) = past.clone().plus(&tokens) else { return };
    for (input, dims) in sums.iter_mut().enumerate() {
        for (axis, sum) in dims.iter_mut().enumerate() {
            let is_mask = decoder.mask == Some(Axis { input, axis }) && !sum.factors.is_empty();
            let is_total = sum.factors.keys().any(|name| name.starts_with("total_"));
            // A cache of a fixed capacity is as long as its mask.
            if (is_mask || is_total && sum.factors.len() == 1) && *sum != past {
                *sum = total.clone();
            }
        }
    }
}

/// Adds each value that follows from the equations, and drops those that have no unknown left. Of
/// two that disagree the first counts, since a name in a file is only a hint.
fn solve_all(equations: &mut Vec<(&Sum, &usize)>, values: &mut Values) {
    loop {
        let count = values.len();
        equations.retain(|&(sum, &size)| {
            values.extend(sum.solve(size, values));
            sum.factors.keys().any(|name| !values.contains_key(name))
        });
        if values.len() == count {
            return;
        }
    }
}

/// Such as `--shape images=batch,3,224,224`, in which the user replaces the names.
fn shape_option(input: &InputInfo) -> String {
    let dims = Vec::from_iter(input.dims.iter().flatten().map(ToString::to_string));
    format!("--shape {}={}", input.name, dims.join(","))
}

//! Mutations that know no format.

use std::ops::Range;

use fastrand::Rng;

use super::{number, one_of, pick};

/// Replaces a token or a few bytes: by a number, one of `words`, a piece of `donor`, or noise.
pub fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8], words: &[&str]) -> Vec<u8> {
    let place = piece(rng, input);
    let was_number = input.get(place.start).is_some_and(u8::is_ascii_digit);
    let new = match rng.u8(..8) {
        0..4 if was_number => number(rng).to_string().into(),
        0..5 if !words.is_empty() => pick(rng, words).into(),
        5 => Vec::new(),
        6 => donor[piece(rng, donor)].into(),
        _ => vec![rng.u8(..)],
    };
    [&input[..place.start], &new, &input[place.end..]].concat()
}

fn piece(rng: &mut Rng, bytes: &[u8]) -> Range<usize> {
    if rng.u8(..4) > 0 {
        return one_of(rng, tokens(bytes)).unwrap_or_default();
    }
    let start = rng.usize(..=bytes.len());
    start..bytes.len().min(start + rng.usize(..4))
}

/// The runs of letters and of digits, and every other byte but white space.
fn tokens(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'_';
    let runs = bytes.chunk_by(move |a, b| {
        (is_letter(a) && is_letter(b)) || (a.is_ascii_digit() && b.is_ascii_digit())
    });
    let ranges = runs.scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end));
    ranges.filter(|range| !bytes[range.start].is_ascii_whitespace())
}

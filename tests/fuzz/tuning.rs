//! The file in which the autotuner keeps its winners.
//!
//! Processes add to it without a lock, and one may stop in the middle of a line.

use fastrand::Rng;

use super::{Target, bytes, number, one_of, pick};
use crate::lower::rival_names;
use crate::lower::verdicts::{line, parse};

pub const TARGET: Target = Target { name: "tuning", seeds, mutate, check };

fn seeds() -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(0);
    (0..12)
        .map(|count| String::from_iter((0..count % 4).map(|_| verdict(&mut rng))).into())
        .collect()
}

fn verdict(rng: &mut Rng) -> String {
    let device = pick(rng, &["NVIDIA H100, 570.86", "Radeon™ 780M; 25.0", ""]);
    let key = format!("{device}: MatMul by blas/tiles, f32[{}, 64] to 64 with 0", number(rng));
    line(&key, pick(rng, &rival_names()))
}

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let at = rng.usize(..=input.len());
    let (before, after) = input.split_at(at);
    let donated = one_of(rng, donor.split(|&it| it == b'\n')).unwrap_or_default();
    match rng.u8(..8) {
        0 => before.into(),
        1 => [input, verdict(rng).as_bytes()].concat(),
        2 => [before, verdict(rng).as_bytes(), after].concat(),
        3 => [input, b"\n", donated].concat(),
        // A file system may leave zeros where a write was lost.
        4 => [before, &vec![0; after.len()]].concat(),
        _ => bytes::mutate(rng, input, donor, &["\t", "\n", "\r", "\r\n", ";", "\u{feff}", "blas"]),
    }
}

/// Adds a verdict to the file, whole or in part, and then another process adds one.
fn check(input: &[u8]) -> bool {
    let read = |parts: &[&[u8]]| parse(&String::from_utf8_lossy(&parts.concat()));
    let known = read(&[input]);
    // The autotuner's keys have no control characters.
    let key = known.keys().filter(|key| !key.contains(char::is_control)).min();
    let (key, names) = (key.map_or("a new key", String::as_str), rival_names());
    let winner = names[input.len() % names.len()];
    let (added, later) = (line(key, winner), line("a later key", names[0]));

    let with = |verdicts: &[(&str, &str)]| {
        let mut all = known.clone();
        all.extend(verdicts.iter().map(|&(key, name)| (key.into(), name.into())));
        all
    };
    let whole = read(&[input, added.as_bytes(), later.as_bytes()]);
    assert_eq!(whole, with(&[(key, winner), ("a later key", names[0])]), "a verdict is lost");
    let without = with(&[("a later key", names[0])]);
    for len in (0..added.len()).rev().take(2 * winner.len() + 8) {
        let cut = read(&[input, &added.as_bytes()[..len], later.as_bytes()]);
        assert_eq!(cut, without, "a line that is cut short is believed");
    }
    known.values().any(|name| names.contains(&&**name))
}

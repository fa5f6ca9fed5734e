//! What `scripts/fuzz` runs under libFuzzer, and the tests run briefly from a fixed seed.
//!
//! A target takes any bytes, and panics if a property fails. All have these in common: nothing
//! of ours panics, not even where that is caught, and an allocation that is refused becomes an error.

mod archives;
mod bytes;
mod memory;
mod names;
mod onnx;
mod rendezvous;
mod tensor_files;
mod tuning;
mod wgsl;

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;

/// One thing that is parsed or interpreted.
#[derive(Debug)]
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// An input with a change or two, which may take something from a second input.
    pub mutate: fn(&mut Rng, &[u8], &[u8]) -> Vec<u8>,
    /// Says whether the input was accepted.
    check: fn(&[u8]) -> bool,
}

/// Every target.
#[cfg(compnode_fuzz)]
pub const TARGETS: [Target; 11] = [
    names::LOCATORS,
    names::DEVICE_LISTS,
    onnx::TARGET,
    onnx::subgraphs::TARGET,
    onnx::functions::TARGET,
    onnx::four_bits::TARGET,
    tensor_files::TARGET,
    archives::TARGET,
    tuning::TARGET,
    rendezvous::TARGET,
    wgsl::TARGET,
];

impl Target {
    /// Checks the properties for one input, and says whether it was accepted.
    pub fn run(&self, input: &[u8]) -> bool {
        memory::with_little(|| (self.check)(input))
    }
}

/// What a call gave, unless it refused for a reason that it can tell.
#[track_caller]
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    let reason = match result {
        Ok(value) => return Some(value),
        Err(error) => format!("{error:#}"),
    };
    assert!(!reason.is_empty() && !reason.contains("panicked: "), "refused with {reason:?}");
    None
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn one_of<T>(rng: &mut Rng, items: impl IntoIterator<Item = T>) -> Option<T> {
    rng.choice(Vec::from_iter(items))
}

/// A number that is mostly small, and otherwise near some limit.
fn number(rng: &mut Rng) -> i64 {
    match rng.u8(..16) {
        0..7 => rng.i64(0..=4),
        7..10 => rng.i64(-4..=9),
        10..12 => pick(rng, &[8, 16, 32, 64]) + rng.i64(-1..=1),
        12 => pick(rng, &[i64::MAX, i64::MIN, i64::MAX - 1, i64::MIN + 1, -(1 << 31), -(1 << 32)]),
        _ => (1 << pick(rng, &[8, 12, 16, 20, 24, 28, 30, 31, 32, 36, 40, 62])) + rng.i64(-1..=1),
    }
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The files of a folder of the crate, in the order of their names.
fn files(folder: &str) -> Vec<Vec<u8>> {
    let mut paths =
        Vec::from_iter(fs::read_dir(in_crate(folder)).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs short chains of mutations. An input that fails is left for the fuzzer to run again.
    fn try_briefly(target: &Target, runs: usize) {
        let runs = std::env::var("COMPNODE_FUZZ_RUNS").map_or(runs, |it| it.parse().unwrap());
        let (mut rng, seeds) = (Rng::with_seed(1), (target.seeds)());
        let (mut input, mut passed) = (Vec::new(), 0);
        for run in 0..runs {
            let [start, donor] = [(); 2].map(|()| &seeds[rng.usize(..seeds.len())]);
            input = (target.mutate)(&mut rng, if run % 3 == 0 { start } else { &input }, donor);
            let Ok(is_accepted) = std::panic::catch_unwind(|| target.run(&input)) else {
                let path = std::env::temp_dir().join(format!("compnode-{}-{run}", target.name));
                fs::write(&path, input).unwrap();
                panic!("the input is in {}", path.display());
            };
            passed += usize::from(is_accepted);
        }
        // Mutations that are always refused, or never, would show little.
        assert!((runs / 50..runs * 49 / 50).contains(&passed), "{passed} of {runs} were accepted");
    }

    #[test]
    fn locators() {
        try_briefly(&names::LOCATORS, 5000);
    }

    #[test]
    fn device_lists() {
        try_briefly(&names::DEVICE_LISTS, 5000);
    }

    #[test]
    fn onnx() {
        try_briefly(&onnx::TARGET, 3000);
    }

    #[test]
    fn subgraphs() {
        try_briefly(&onnx::subgraphs::TARGET, 500);
    }

    #[test]
    fn functions() {
        try_briefly(&onnx::functions::TARGET, 1000);
    }

    #[test]
    fn four_bits() {
        try_briefly(&onnx::four_bits::TARGET, 500);
    }

    #[test]
    fn tensor_files() {
        try_briefly(&tensor_files::TARGET, 3000);
    }

    #[test]
    fn archives() {
        try_briefly(&archives::TARGET, 1000);
    }

    #[test]
    fn tuning() {
        try_briefly(&tuning::TARGET, 500);
    }

    #[test]
    fn rendezvous() {
        try_briefly(&rendezvous::TARGET, 2000);
    }

    #[test]
    fn wgsl() {
        try_briefly(&wgsl::TARGET, 200);
    }
}

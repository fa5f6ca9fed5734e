//! libFuzzer around the targets of `src/fuzz`. `COMPNODE_FUZZ` names the one to run.

#![no_main]

use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic, path::Path, process};

use compnode::fuzz::{TARGETS, Target};
use fastrand::Rng;
use libfuzzer_sys::{Corpus, fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("COMPNODE_FUZZ").unwrap_or_default();
    let known = || Vec::from_iter(TARGETS.iter().map(|it| it.name));
    let found = TARGETS.iter().find(|it| it.name == name);
    found.unwrap_or_else(|| panic!("COMPNODE_FUZZ must be one of {:?}", known()))
});

/// The place and the message of the first panic that this input has caused, caught or not.
static PANIC: Mutex<Option<(String, String)>> = Mutex::new(None);

fuzz_target!(init: start(), |input: &[u8]| -> Corpus { run(input) });

fuzz_mutator!(|data: &mut [u8], len: usize, most: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.u8(..8) == 0 {
        return fuzzer_mutate(data, len, most);
    }
    let mutated = (TARGET.mutate)(&mut rng, &data[..len], &data[..len]);
    fill(&mut data[..most], &mutated)
});

fuzz_crossover!(|input: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
    fill(out, &(TARGET.mutate)(&mut Rng::with_seed(seed.into()), input, donor))
});

fn fill(room: &mut [u8], bytes: &[u8]) -> usize {
    let len = bytes.len().min(room.len());
    room[..len].copy_from_slice(&bytes[..len]);
    len
}

/// With `COMPNODE_FUZZ_SEEDS`, only writes the target's seeds to that folder.
fn start() {
    if let Some(folder) = env::var_os("COMPNODE_FUZZ_SEEDS") {
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
        }
        process::exit(0);
    }
}

/// A panic does not end the run: the shortest input for each place is kept in `findings/`.
fn run(input: &[u8]) -> Corpus {
    let aborting = panic::take_hook();
    panic::set_hook(Box::new(|info| {
        let at = info.location().expect("a panic has a place");
        let mut file = Vec::from_iter(at.file().rsplit('/').take(2));
        file.reverse();
        let this = (format!("{}-{}", file.join("-"), at.line()), info.to_string());
        PANIC.lock().unwrap().get_or_insert(this);
    }));
    let has_escaped = panic::catch_unwind(|| TARGET.run(input)).is_err();
    panic::set_hook(aborting);

    let Some((place, message)) = PANIC.lock().unwrap().take() else { return Corpus::Keep };
    // naga's evaluator is known to panic, and the crate makes an error of that.
    if !has_escaped && place.starts_with("proc-constant_evaluator.rs") {
        return Corpus::Reject;
    }
    eprintln!("{message}");
    let path = Path::new("findings").join(place);
    if !fs::metadata(&path).is_ok_and(|kept| kept.len() <= input.len() as u64) {
        _ = fs::write(path, input);
    }
    Corpus::Reject
}

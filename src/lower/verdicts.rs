//! What the autotuner has decided, in this process and in earlier ones.
//!
//! The cache has a line for each decision: a key, a tab, the winner's name, and a semicolon. Lines are only
//! added, so processes can share it. The semicolon shows that a line is whole: cut short, "blas-lt" would
//! name another candidate. Any other damage matches no key or names no candidate, and is decided again.

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::platform;

/// Another release has other kernels.
const CACHE: &str = concat!("tuning-", env!("CARGO_PKG_VERSION"), ".txt");

static WINNERS: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(|| {
    let text = if cfg!(test) { String::new() } else { platform::read_cache(CACHE) };
    Mutex::new(parse(&text))
});

pub(crate) fn winner(key: &str) -> Option<String> {
    WINNERS.lock().get(key).cloned()
}

pub(crate) fn record(key: &str, winner: &str) {
    WINNERS.lock().insert(key.into(), winner.into());
    if !cfg!(test) {
        platform::add_to_cache(CACHE, &line(key, winner));
    }
}

/// The latest winner for each key in the cache's text.
pub(crate) fn parse(text: &str) -> HashMap<String, String> {
    let entries =
        text.lines().filter_map(|line| line.trim_end().strip_suffix(';')?.split_once('\t'));
    entries.map(|(key, name)| (key.into(), name.into())).collect()
}

/// What is added to the cache for one decision.
pub(crate) fn line(key: &str, winner: &str) -> String {
    // The line before may have been cut short.
    format!("\n{key}\t{winner};")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_cut_short_leaves_the_former_winner() {
        let (former, latest) = (line("a", "tiles"), line("a", "blas-lt"));
        for len in 0..=latest.len() {
            let winners = parse(&[&former, &latest[..len], &line("b", "matvec")].concat());
            let expected = if len == latest.len() { "blas-lt" } else { "tiles" };
            assert_eq!([&winners["a"], &winners["b"]], [expected, "matvec"]);
        }
    }
}

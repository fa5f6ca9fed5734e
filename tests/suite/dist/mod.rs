//! Several processes: the rendezvous, and collectives on each engine.

mod collectives;
#[cfg(all(feature = "mpi", target_os = "linux"))]
mod mpi;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod nccl;
mod processes;
mod rendezvous;
#[cfg(all(feature = "mpi", target_os = "linux"))]
mod training;

use std::fmt::Debug;
use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use crate::harness::*;

/// For a call that is meant to succeed.
const LONG: Duration = Duration::from_secs(120);
/// For one that is meant to time out.
const SHORT: Duration = Duration::from_millis(500);

/// What each of `size` ranks gives, on a thread of its own.
fn on_threads<T: Send>(size: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let ranks = Vec::from_iter((0..size).map(|rank| scope.spawn(move || work(rank))));
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[track_caller]
fn assert_io<T: Debug>(result: Result<T>, expected: ErrorKind, words: &str) {
    assert!(matches!(result, Err(Error::Io { kind, .. }) if kind == expected), "{result:?}");
    assert_fails!(result, Io, words);
}

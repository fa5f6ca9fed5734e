//! Giving runs a signal that stops them.

use std::ops::{Deref, DerefMut};

use super::run::runner::Runner;
use super::{FrozenSequence, Sequence};
use crate::backend::AbortSignal;

/// A sequence whose runs stop once a signal aborts, from [`Sequence::until`]. Runs that are queued
/// after it has been dropped have no signal again.
#[derive(Debug)]
pub struct Abortable<'a, S> {
    sequence: &'a mut S,
    runner: fn(&mut S) -> &mut Runner,
    former: Option<AbortSignal>,
}

impl<'a, S> Abortable<'a, S> {
    fn new(sequence: &'a mut S, runner: fn(&mut S) -> &mut Runner, signal: &AbortSignal) -> Self {
        let former = runner(sequence).abort.replace(signal.clone());
        Self { sequence, runner, former }
    }
}

impl<S> Drop for Abortable<'_, S> {
    fn drop(&mut self) {
        (self.runner)(self.sequence).abort = self.former.take();
    }
}

impl<S> Deref for Abortable<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.sequence
    }
}

impl<S> DerefMut for Abortable<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        self.sequence
    }
}

impl Sequence {
    /// Gives `signal` to the runs that are queued through the result, as in
    /// `sequence.until(&signal).run(inputs)`. One that is stopped fails as any other run does.
    pub fn until(&mut self, signal: &AbortSignal) -> Abortable<'_, Self> {
        Abortable::new(self, |it| &mut it.runner, signal)
    }
}

impl FrozenSequence {
    /// As [`Sequence::until`].
    pub fn until(&mut self, signal: &AbortSignal) -> Abortable<'_, Self> {
        Abortable::new(self, |it| &mut it.runner, signal)
    }
}

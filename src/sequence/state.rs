//! A sequence's state on its node.
//!
//! Each is a buffer that plans use in place. A run reads and writes those buffers like any other
//! job, so reading and setting are ordered with the runs, and a failure spreads to what follows it.

use super::run_counter::RunCounter;
use super::{FrozenSequence, Input, Sequence};
use crate::backend::{Op, Region};
use crate::base::error::{Error, Result, ensure, invalid, listed};
use crate::base::tensor::Tensor;
use crate::ir::{Program, State};
use crate::node::{Buffer, CompNode, DeviceTensor, Job, Marker};

/// In the program's order. A clone has the same buffers.
#[derive(Clone, Default)]
pub(super) struct States(Vec<Held>);

#[derive(Clone)]
struct Held {
    name: String,
    initial: Tensor,
    tensor: DeviceTensor,
    is_assigned: bool,
    /// If this is the run counter, which the user does not see.
    counter: Option<RunCounter>,
}

impl States {
    pub fn new(program: &Program) -> Result<Self> {
        let mut states = Self::default();
        states.fit(program)?;
        Ok(states)
    }

    /// Keeps those that it has of a program's states, and adds the rest. When a graph is compiled
    /// again it may lose or gain its run counter, since each stage has its own.
    pub fn fit(&mut self, program: &Program) -> Result<()> {
        self.0.truncate(program.states.len());
        for state in &program.states[self.0.len()..] {
            self.0.push(Held::new(&program.sites[0].node, state)?);
        }
        Ok(())
    }

    pub fn buffer(&self, index: usize) -> &Buffer {
        self.0[index].tensor.buffer()
    }

    /// The very memory that runs write, which must not reach the user.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &DeviceTensor)> {
        self.declared().map(|held| (&*held.name, &held.tensor))
    }

    fn declared(&self) -> impl Iterator<Item = &Held> {
        self.0.iter().filter(|held| held.counter.is_none())
    }

    fn counters(&mut self) -> impl Iterator<Item = &mut RunCounter> {
        self.0.iter_mut().filter_map(|held| held.counter.as_mut())
    }

    /// Sets the run counter on the node, for the run that is about to be queued.
    pub fn upload_counter(&self) -> Result<()> {
        self.0.iter().try_for_each(|held| match held.counter {
            Some(counter) => overwrite(held.tensor.buffer(), &counter.to_tensor()?.into()),
            None => Ok(()),
        })
    }

    pub fn count_run(&mut self) {
        self.counters().for_each(|counter| counter.runs += 1);
    }

    /// Has the random operators that have no seed give numbers that no other sequence gives.
    pub fn reseed(&mut self) {
        self.counters().for_each(|counter| *counter = RunCounter::starting_at(counter.runs));
    }

    pub fn are_assigned(&self) -> bool {
        self.0.iter().any(|held| held.is_assigned)
    }

    /// Has a job of a run declare them.
    pub fn used_by<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        let buffer = |held: &'a Held| held.tensor.buffer();
        let assigned = self.0.iter().filter(|held| held.is_assigned);
        job.reading(self.0.iter().map(buffer)).overwriting(assigned.map(buffer))
    }

    pub fn check_defined(&self) -> Result<()> {
        self.declared().try_for_each(Held::check_defined)
    }

    /// For a run that may have changed them, but could not be queued to its end.
    pub fn spoil(&self, error: &Error) {
        let error = error.clone();
        if let Some(held) = self.0.first() {
            let job = self.used_by(Job::default()).checked_by(move || Err(error));
            // A node that takes no work runs nothing more on them either.
            _ = held.tensor.buffer().node().submit(job);
        }
    }

    /// Gives them the values that those of `other`, a sequence of the same graph, have by now.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        self.0.iter_mut().zip(&other.0).for_each(|(to, from)| to.counter = from.counter);
        let mut pairs = self.declared().zip(other.declared());
        pairs.try_for_each(|(to, from)| overwrite(to.tensor.buffer(), &(&from.tensor).into()))
    }

    /// Uses the very buffers of the sequence that this is the last stage of. A run counter, which
    /// comes after those, stays its own.
    pub fn share(&mut self, whole: &Self) {
        self.0[..whole.0.len()].clone_from_slice(&whole.0);
    }

    /// Takes those of `former` that have outlived the loss of a device, and spoils the others in a
    /// job whose marker it gives.
    pub fn salvage(&mut self, former: &Self) -> Result<Option<Marker>> {
        let mut lost = Vec::new();
        for (held, former) in self.0.iter_mut().zip(&former.0) {
            let buffer = former.tensor.buffer();
            if former.counter.is_some() {
                held.counter = former.counter;
            } else if buffer.node().check_usable().is_ok() && !buffer.is_poisoned() {
                held.tensor = former.tensor.clone();
            } else {
                lost.push(held.tensor.buffer());
            }
        }
        let Some(node) = lost.first().map(|buffer| buffer.node()) else { return Ok(None) };
        // Not `DeviceLost`, to which a caller would answer by recovering again, for ever.
        let verdict = || Err(invalid!("its value did not survive the loss of a device"));
        node.submit(Job::default().overwriting(lost).checked_by(verdict)).map(Some)
    }

    fn get(&self, name: &str) -> Result<DeviceTensor> {
        let held = self.find(name)?;
        held.check_defined()?;
        let (from, ty) = (held.tensor.buffer(), held.initial.ty());
        let copy = Buffer::uninitialised(from.node(), from.len())?;
        overwrite(&copy, &(&held.tensor).into())?;
        DeviceTensor::new(copy, ty.dtype(), ty.shape())
    }

    fn set(&self, name: &str, value: &Input) -> Result<()> {
        let held = self.find(name)?;
        let (ty, given) = (held.initial.ty(), value.ty());
        ensure!(ty == given, "the state {name:?} must be {ty}, not {given}");
        overwrite(held.tensor.buffer(), value)
    }

    fn reset(&self) -> Result<()> {
        self.declared()
            .try_for_each(|held| overwrite(held.tensor.buffer(), &(&held.initial).into()))
    }

    fn find(&self, name: &str) -> Result<&Held> {
        self.declared().find(|held| held.name == name).ok_or_else(|| {
            let names = listed(self.iter().map(|(name, _)| name));
            invalid!("there is no state {name:?}; the states are: {names}")
        })
    }
}

impl Held {
    fn new(node: &CompNode, state: &State) -> Result<Self> {
        let (name, initial) = (state.name.clone(), state.initial.clone());
        let buffer = Buffer::holding(node, initial.memory())
            .map_err(|error| error.within(format_args!("the state {name:?}")))?;
        let tensor = DeviceTensor::new(buffer, initial.dtype(), initial.shape())?;
        let counter = state.is_run_counter.then(|| RunCounter::starting_at(0));
        Ok(Self { name, initial, tensor, is_assigned: state.is_assigned(), counter })
    }

    fn check_defined(&self) -> Result<()> {
        let (buffer, name) = (self.tensor.buffer(), &self.name);
        let failure = match buffer.failure() {
            None => return Ok(()),
            // The loss was that of an input's device, which recovering would not mend.
            Some(Error::DeviceLost(why)) if buffer.node().check_usable().is_ok() => {
                Error::Invalid(why)
            }
            Some(failure) => failure,
        };
        Err(failure
            .within(format_args!("the state {name:?} must be set or reset, after a failure")))
    }
}

/// A failure stays with the buffer, for whoever uses it next.
fn overwrite(buffer: &Buffer, value: &Input) -> Result<()> {
    let (node, to) = (buffer.node(), buffer.region()?.clone());
    let job = Job::default().overwriting([buffer]);
    let job = match value {
        Input::Host(tensor) => job.then(Op::Copy { from: Region::host(tensor.memory()), to }),
        Input::Device(tensor) => {
            tensor.buffer().copied_in(job, node, tensor.buffer().region()?, to)?
        }
    };
    node.submit(job).map(drop)
}

macro_rules! with_state {
    ($($type:ty),*) => {$(
        impl $type {
            /// The names of its [states](crate::Graph::state), in the order of their declaration.
            pub fn state_names(&self) -> impl Iterator<Item = &str> {
                self.runner.states.iter().map(|(name, _)| name)
            }

            /// A copy of a state as it will be after the runs queued so far. It never changes.
            pub fn state(&self, name: &str) -> Result<DeviceTensor> {
                self.runner.settled_states()?.get(name)
            }

            /// Gives a state a value for the runs that are queued from now on: a
            /// [`Tensor`], or a [`DeviceTensor`] of any node.
            pub fn set_state(&mut self, name: &str, value: impl Into<Input>) -> Result<()> {
                self.runner.settled_states()?.set(name, &value.into())
            }

            /// Gives every state its initial value, for the runs that are queued from now on.
            pub fn reset_state(&mut self) -> Result<()> {
                self.runner.settled_states()?.reset()
            }
        }
    )*};
}

with_state!(Sequence, FrozenSequence);

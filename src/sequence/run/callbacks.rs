//! What the host does at the end of a run: the verdicts of its checks, then the output callbacks.

use std::sync::Arc;

use super::queue::Request;
use crate::base::error::{Result, catch_panic};
use crate::base::tensor::Tensor;
use crate::node::{Job, Marker};
use crate::sequence::diagnostics::sanity::Audit;
use crate::sequence::diagnostics::verify::Expected;
use crate::sequence::{Input, Sequence};

pub(in crate::sequence) type Callback = Arc<dyn Fn(&Tensor) -> Result<()> + Send + Sync>;

impl Sequence {
    /// Has every later run call `callback` with the output called `name`, in place of any earlier
    /// callback for it.
    ///
    /// The calls are the last part of a run, and come in the order of the outputs. A run that has
    /// failed makes none. An error or a panic fails the run, and skips its other callbacks. A
    /// callback may queue work, but not wait for the sequence's node.
    pub fn on_output(
        &mut self,
        name: &str,
        callback: impl Fn(&Tensor) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let index = self.runner.index_of_output(name)?;
        self.runner.outputs[index].1 = Some(Arc::new(callback));
        Ok(())
    }
}

#[derive(Default)]
pub(in crate::sequence) struct Epilogue {
    pub audit: Option<Audit>,
    /// What the outputs and then the states must be, and what they are.
    pub check: Option<(Expected, Vec<Input>)>,
    /// Each with its output's name, and the output.
    pub calls: Vec<(Arc<str>, Callback, Input)>,
}

impl Epilogue {
    /// Queues it after `end`, and gives the run's new end.
    pub fn queue(self, request: &Request<'_>, end: Marker) -> Result<Marker> {
        // As the outputs' last writer, it fails whatever reads them if it fails.
        let buffers = request.outputs.iter().flat_map(|(_, buffer)| buffer);
        let mut arrivals = vec![end];
        arrivals.extend(self.check.iter().flat_map(|(expected, _)| expected.arrivals.clone()));
        let mut on_host = |output| match output {
            Input::Host(tensor) => Ok(tensor),
            Input::Device(tensor) => tensor.download().map(|(arrival, tensor)| {
                arrivals.push(arrival);
                tensor
            }),
        };
        let (expected, outputs) = self.check.unzip();
        let outputs: Vec<_> =
            outputs.into_iter().flatten().map(&mut on_host).collect::<Result<_>>()?;
        let mut calls = Vec::new();
        for (name, callback, output) in self.calls {
            calls.push((name, callback, on_host(output)?));
        }
        let verdict = move || {
            self.audit.map_or(Ok(()), Audit::verdict)?;
            expected.map_or(Ok(()), |expected| expected.verdict(&outputs))
        };
        let last = request.last_job().overwriting(buffers);
        let judged = |job| arrivals.into_iter().fold(job, Job::after).checked_by(verdict);
        if calls.is_empty() {
            return request.submit(request.own(), judged(last));
        }
        let passed = request.submit(request.own(), judged(Job::default()))?;
        let job = last.after(passed).calling(move || {
            calls.iter().try_for_each(|(name, callback, tensor)| {
                let outcome = catch_panic(|| callback(tensor)).flatten();
                outcome.map_err(|error| error.within(format_args!("the callback of {name:?}")))
            })
        });
        request.submit(request.own(), job)
    }
}

//! Putting a batch's commands into compute passes and submissions.
//!
//! A system ends a submission that keeps the GPU for too long: macOS after a few hundred
//! milliseconds, and Windows after two seconds. A long batch therefore becomes several submissions.

use std::mem::take;

use super::device::Device;
use super::report::Report;
use crate::backend::Dispatch;

/// The most work in one submission, unless a single command is more.
///
/// Work is estimated as the bytes that a command touches. This much takes a GPU about a millisecond
/// in elementwise operators, and tens of milliseconds in matmuls and convolutions.
const MAX_COST: u64 = 64 << 20;

/// The estimate for a dispatch, in the unit of [`MAX_COST`].
pub(super) fn cost_of(dispatch: &Dispatch) -> u64 {
    const OF_A_WORKGROUP: u64 = 1 << 10;
    let bytes: u64 = dispatch.inputs.iter().chain(&dispatch.outputs).map(|it| it.len as u64).sum();
    let workgroups: u64 = dispatch.workgroups.into_iter().map(u64::from).product();
    let least = MAX_COST / if dispatch.shader.may_run_long { 8 } else { 2048 };
    bytes.max(workgroups * OF_A_WORKGROUP).max(least)
}

/// Ends each pass, each run of copies and each submission as a [`Report`] needs.
pub(super) struct Encoder<'a> {
    pub device: &'a Device,
    /// Kept open, so that neighbouring dispatches share it.
    pass: Option<wgpu::ComputePass<'static>>,
    /// The pipeline that the pass has.
    pipeline: Option<wgpu::ComputePipeline>,
    /// Whether anything has been copied since the last checkpoint.
    has_copies: bool,
    open: Option<Submission>,
    report: Report,
    /// Absent in a browser, which makes progress without being polled.
    last_submitted: Option<wgpu::SubmissionIndex>,
}

struct Submission {
    raw: wgpu::CommandEncoder,
    first_tally: u32,
    cost: u64,
}

impl<'a> Encoder<'a> {
    pub fn new(device: &'a Device) -> Self {
        let (pass, pipeline, has_copies, open, report, last_submitted) = Default::default();
        Self { device, pass, pipeline, has_copies, open, report, last_submitted }
    }

    /// Adds a dispatch, whose `cost` is in the unit of [`MAX_COST`].
    pub fn dispatch(
        &mut self,
        pipeline: &wgpu::ComputePipeline,
        bindings: &[wgpu::BindGroup],
        [x, y, z]: [u32; 3],
        cost: u64,
    ) {
        self.make_room(cost);
        if self.pass.is_none() {
            self.pass = Some(self.begin_pass(None));
        }
        let pass = self.pass.as_mut().expect("it has been begun");
        if self.pipeline.as_ref() != Some(pipeline) {
            pass.set_pipeline(self.pipeline.insert(pipeline.clone()));
        }
        (0..).zip(bindings).for_each(|(at, group)| pass.set_bind_group(at, group, &[]));
        pass.dispatch_workgroups(x, y, z);
    }

    /// The encoder for one more copy, or anything else that is outside a pass.
    pub fn for_copy(&mut self, bytes: u64) -> &mut wgpu::CommandEncoder {
        self.make_room(bytes);
        self.end_pass();
        self.has_copies = true;
        &mut self.submission().raw
    }

    /// Writes `bytes` to a buffer, after all that has been encoded so far.
    pub fn write(&mut self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) {
        // `write_buffer` overtakes commands that are not yet submitted.
        self.flush();
        self.device.queue.write_buffer(buffer, offset, bytes);
    }

    /// Has the device write the time to one of `queries`.
    pub fn timestamp(&mut self, queries: &wgpu::QuerySet, index: u32) {
        self.end_pass();
        self.pass = Some(self.begin_pass(Some(wgpu::ComputePassTimestampWrites {
            query_set: queries,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(index),
        })));
        self.end_pass();
    }

    /// Copies all of the small buffer `from` to the report, and gives the index of its first word.
    pub fn report(&mut self, from: &wgpu::Buffer) -> usize {
        self.for_copy(0);
        let open = self.open.as_mut().expect("it has been begun");
        self.report.append(self.device, &mut open.raw, from)
    }

    /// Submits what has been encoded so far, if anything.
    pub fn flush(&mut self) {
        self.end_pass();
        let Some(Submission { mut raw, first_tally, .. }) = self.open.take() else { return };
        self.report.checkpoint(self.device, &mut raw);
        self.has_copies = false;
        self.device.instruments.tally.set(&self.device.queue, first_tally);
        let commands = Some(raw.finish());
        #[cfg(test)]
        let commands = commands.filter(|_| !super::tests::is_dropped());
        self.last_submitted = self.device.queue.submit(commands);
    }

    /// Submits the rest, and gives the report and the submission to wait for.
    pub fn finish(mut self) -> (Report, Option<wgpu::SubmissionIndex>) {
        self.flush();
        (self.report, self.last_submitted)
    }

    fn make_room(&mut self, cost: u64) {
        let spent = self.open.as_ref().map_or(0, |open| open.cost);
        if spent > 0 && cost > 0 && spent + cost > MAX_COST {
            self.flush();
        }
        self.submission().cost += cost;
    }

    fn submission(&mut self) -> &mut Submission {
        self.open.get_or_insert_with(|| Submission {
            raw: self.device.raw.create_command_encoder(&Default::default()),
            first_tally: self.device.instruments.tally.restart(),
            cost: 0,
        })
    }

    fn begin_pass(
        &mut self,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> wgpu::ComputePass<'static> {
        if let Some(open) = &mut self.open
            && take(&mut self.has_copies)
        {
            self.report.checkpoint(self.device, &mut open.raw);
        }
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        self.submission().raw.begin_compute_pass(&descriptor).forget_lifetime()
    }

    fn end_pass(&mut self) {
        self.pipeline = None;
        if let Some(pass) = self.pass.take() {
            self.device.instruments.tally.increment(pass);
        }
    }
}

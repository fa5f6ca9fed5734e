//! Encoding a batch, and reading back what it produced.
//!
//! Every batch ends by mapping a small report. Unlike `on_submitted_work_done`, mapping fails when
//! the device is lost, so a lost batch can never pass for a finished one.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use parking_lot::Mutex;
use wgpu::BufferUsages as Usage;

use super::device::{Device, Verdict, create_buffer};
use super::memory::{self, Owned};
use super::recording::Steps;
use super::transfer::{WORD, leading_words};
use crate::backend::faults::{self, FaultRecord};
use crate::backend::{Batch, Op, Region, TimeSpan};
use crate::error::Result;
use crate::platform;

/// The report is the fault record (see `faults.wgsl`), then two timestamps.
const FAULTS_LEN: usize = size_of::<FaultRecord>();
const TIMES_LEN: usize = 16;
const REPORT_LEN: usize = FAULTS_LEN + TIMES_LEN;

/// What a device keeps for observing its batches.
pub(super) struct Instruments {
    pub faults: wgpu::Buffer,
    clock: Option<Clock>,
    /// Mappable buffers that are free for reuse, each a power of two in size.
    staging: Mutex<Vec<Owned>>,
    largest_kept: usize,
}

struct Clock {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    /// Some drivers skip an empty pass, timestamps and all.
    no_op: wgpu::ComputePipeline,
}

impl Instruments {
    const STAGING_KEPT: usize = 16;
    const LARGEST_STAGING_KEPT: usize = 4 << 20;

    pub fn new(device: &wgpu::Device, max_allocation: usize) -> Self {
        let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
        let has_clock = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        Self {
            faults: create_buffer(device, FAULTS_LEN, usage),
            clock: has_clock.then(|| Clock::new(device)),
            staging: Mutex::default(),
            largest_kept: Self::LARGEST_STAGING_KEPT.min(1 << max_allocation.ilog2()),
        }
    }

    fn take_staging(&self, device: &wgpu::Device, len: usize) -> Owned {
        let size = if len > self.largest_kept { len } else { len.next_power_of_two() };
        let mut free = self.staging.lock();
        match free.iter().position(|buffer| buffer.0.size() == size as u64) {
            Some(index) => free.remove(index),
            None => Owned(create_buffer(device, size, Usage::MAP_READ | Usage::COPY_DST)),
        }
    }

    fn return_staging(&self, buffer: Owned) {
        buffer.0.unmap();
        if buffer.0.size() <= self.largest_kept as u64 {
            let mut free = self.staging.lock();
            if free.len() == Self::STAGING_KEPT {
                free.remove(0);
            }
            free.push(buffer);
        }
    }
}

impl Clock {
    fn new(device: &wgpu::Device) -> Self {
        let (label, ty) = (Some("clock"), wgpu::QueryType::Timestamp);
        let source = wgpu::ShaderSource::Wgsl("@compute @workgroup_size(1) fn main() {}".into());
        Self {
            queries: device.create_query_set(&wgpu::QuerySetDescriptor { label, ty, count: 2 }),
            resolved: create_buffer(device, TIMES_LEN, Usage::QUERY_RESOLVE | Usage::COPY_SRC),
            no_op: device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            }),
        }
    }

    fn stamp(&self, encoder: &mut wgpu::CommandEncoder, index: u32) {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes: Some(wgpu::ComputePassTimestampWrites {
                query_set: &self.queries,
                beginning_of_pass_write_index: None,
                end_of_pass_write_index: Some(index),
            }),
        });
        pass.set_pipeline(&self.no_op);
        pass.dispatch_workgroups(1, 1, 1);
    }
}

pub(super) fn submit(device: &Arc<Device>, batch: Batch) {
    let mut in_flight = device.in_flight.lock();
    let clock = device.instruments.clock.as_ref().filter(|_| batch.timed);
    let (submitted, verdict) = device.scoped(|| {
        device.check_alive()?;
        Encoding::new(device, clock).submit(batch.commands)
    });
    let mut verdicts = take(&mut *device.late_verdicts.lock());
    verdicts.push(verdict);
    let device = device.clone();
    in_flight.push(async move {
        let outcome = finish(&device, submitted, verdicts).await;
        batch.completion.complete(device.check_alive().and(outcome));
    });
}

async fn finish(
    device: &Device,
    submitted: Result<Submitted>,
    verdicts: Vec<Verdict>,
) -> Result<TimeSpan> {
    // All are awaited, since each may have an allocation to condemn.
    let mut accepted = Ok(());
    for verdict in verdicts {
        accepted = accepted.and(verdict.await);
    }
    device.unless_lost(accepted)?;
    submitted?.finish(device).await
}

/// A batch being encoded.
struct Encoding<'a> {
    device: &'a Device,
    clock: Option<&'a Clock>,
    clock_started: bool,
    encoder: Option<wgpu::CommandEncoder>,
    /// Kept until they are submitted, with the memory that they use.
    encoded: Vec<Arc<Steps>>,
    sources: Vec<Region>,
    downloads: Vec<Download>,
}

struct Download {
    staging: Owned,
    /// Bytes before the wanted ones, copied to keep to whole words.
    skip: usize,
    to: Region,
}

impl<'a> Encoding<'a> {
    fn new(device: &'a Device, clock: Option<&'a Clock>) -> Self {
        let (encoder, encoded, sources, downloads) = Default::default();
        Self { device, clock, clock_started: false, encoder, encoded, sources, downloads }
    }

    fn submit(mut self, commands: Vec<Op>) -> Result<Submitted> {
        let started = platform::now();
        for command in commands {
            match command {
                Op::Copy { to, .. } | Op::Fill { to, .. } if to.len == 0 => {}
                Op::Copy { from, to } if from.as_host().is_some() => self.upload(&from, &to)?,
                Op::Copy { from, to } if to.as_host().is_some() => self.download(from, to)?,
                Op::Replay(recording) => self.encode(recording.downcast()?),
                other => self.encode(Steps::new(self.device, vec![other])?.into()),
            }
        }
        let report = self.report();
        let index = self.flush();
        let staged = self.downloads.iter().map(|download| &download.staging).chain([&report]);
        let mapped = staged.map(map_for_reading).collect();
        let (timed, encoded, downloads) = (self.clock.is_some(), self.encoded, self.downloads);
        Ok(Submitted { index, started, timed, encoded, downloads, report, mapped })
    }

    fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        let create = || self.device.raw.create_command_encoder(&Default::default());
        let encoder = self.encoder.get_or_insert_with(create);
        if let Some(clock) = self.clock.filter(|_| !self.clock_started) {
            clock.stamp(encoder, 0);
            self.clock_started = true;
        }
        encoder
    }

    fn flush(&mut self) -> Option<wgpu::SubmissionIndex> {
        self.device.queue.submit([self.encoder.take()?.finish()])
    }

    fn encode(&mut self, steps: Arc<Steps>) {
        steps.encode(self.encoder());
        self.encoded.push(steps);
    }

    fn upload(&mut self, from: &Region, to: &Region) -> Result<()> {
        // SAFETY: the region keeps its memory alive, and whatever wrote to it has finished.
        let bytes = unsafe { &*from.as_host().expect("the caller checked") };
        let (bulk, rest) = bytes.split_at(leading_words(to, true));
        if !bulk.is_empty() {
            // `write_buffer` overtakes commands that are not yet submitted.
            self.flush();
            self.device.queue.write_buffer(memory::buffer(to)?, to.offset as u64, bulk);
            self.sources.push(to.clone());
        }
        if !rest.is_empty() {
            let mut words = rest.to_vec();
            words.resize(rest.len().next_multiple_of(WORD), 0);
            let from = memory::temporary(self.device, rest.len())?;
            self.device.queue.write_buffer(memory::buffer(&from)?, 0, &words);
            let copy = Op::Copy { from, to: to.slice(bulk.len(), rest.len()) };
            self.encode(Steps::new(self.device, vec![copy])?.into());
        }
        Ok(())
    }

    fn download(&mut self, from: Region, to: Region) -> Result<()> {
        let skip = from.offset % WORD;
        let len = (skip + from.len).next_multiple_of(WORD);
        let staging = self.device.instruments.take_staging(&self.device.raw, len);
        let (source, start) = (memory::buffer(&from)?, (from.offset - skip) as u64);
        self.encoder().copy_buffer_to_buffer(source, start, &staging.0, 0, len as u64);
        self.downloads.push(Download { staging, skip, to });
        self.sources.push(from);
        Ok(())
    }

    fn report(&mut self) -> Owned {
        let Instruments { faults, .. } = &self.device.instruments;
        let report = self.device.instruments.take_staging(&self.device.raw, REPORT_LEN);
        let clock = self.clock;
        let encoder = self.encoder();
        encoder.copy_buffer_to_buffer(faults, 0, &report.0, 0, FAULTS_LEN as u64);
        encoder.clear_buffer(faults, 0, None);
        if let Some(clock) = clock {
            clock.stamp(encoder, 1);
            encoder.resolve_query_set(&clock.queries, 0..2, &clock.resolved, 0);
            let (at, len) = (FAULTS_LEN as u64, TIMES_LEN as u64);
            encoder.copy_buffer_to_buffer(&clock.resolved, 0, &report.0, at, len);
        }
        report
    }
}

type Mapped = oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>;

fn map_for_reading(buffer: &Owned) -> Mapped {
    let (sender, mapped) = oneshot::channel();
    buffer.0.map_async(wgpu::MapMode::Read, .., |outcome| _ = sender.send(outcome));
    mapped
}

/// A batch that the device has been given.
struct Submitted {
    /// Absent in a browser, which makes progress without being polled.
    index: Option<wgpu::SubmissionIndex>,
    started: Duration,
    timed: bool,
    encoded: Vec<Arc<Steps>>,
    downloads: Vec<Download>,
    report: Owned,
    mapped: Vec<Mapped>,
}

impl Submitted {
    async fn finish(self, device: &Device) -> Result<TimeSpan> {
        if let Some(index) = self.index {
            device.wait(index)?;
        }
        device.check_alive()?;
        for mapped in self.mapped {
            // The batch was accepted, so nothing else can make a mapping fail.
            if mapped.await != Ok(Ok(())) {
                device.lose("its results cannot be read")?;
            }
        }

        let mut report = [0u32; REPORT_LEN / WORD];
        read(device, self.report, 0, bytemuck::cast_slice_mut(&mut report))?;
        for Download { staging, skip, to } in self.downloads {
            // SAFETY: the region keeps its memory alive, and is this batch's until it completes.
            read(device, staging, skip, unsafe {
                &mut *to.as_host().expect("checked on encoding")
            })?;
        }

        let [record @ .., a, b, c, d] = report;
        faults::check(record, self.encoded.iter().flat_map(|steps| &steps.fault_sites))?;
        if !self.timed {
            return Ok(TimeSpan { start: self.started, end: platform::now() });
        }
        let tick = f64::from(device.queue.get_timestamp_period());
        let [start, end] = bytemuck::cast::<_, [u64; 2]>([a, b, c, d])
            .map(|ticks| Duration::from_nanos((ticks as f64 * tick) as u64));
        Ok(TimeSpan { start, end })
    }
}

fn read(device: &Device, staging: Owned, skip: usize, to: &mut [u8]) -> Result<()> {
    let len = (skip + to.len()).next_multiple_of(WORD) as u64;
    match staging.0.get_mapped_range(..len) {
        Ok(view) => to.copy_from_slice(&view[skip..][..to.len()]),
        Err(error) => device.lose(error)?,
    }
    device.instruments.return_staging(staging);
    Ok(())
}

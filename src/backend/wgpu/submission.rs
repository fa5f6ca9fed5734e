//! Encoding a batch, and reading back what it produced.
//!
//! Every batch ends by mapping a small [`Report`], which shows whether all of it ran. Unlike
//! `on_submitted_work_done`, mapping also fails when the device is lost.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use wgpu::BufferUsages as Usage;

use super::device::{Device, Verdict, create_buffer};
use super::encoder::Encoder;
use super::memory::{self, Owned};
use super::recording::Recorded;
use super::report::{Report, Tally};
use super::staging::{self, Mapped, Staging};
use super::tail::{Source, Tail};
use super::transfer::WORD;
use crate::backend::faults::{self, FaultRecord};
use crate::backend::{Batch, Op, Region, TimeSpan};
use crate::base::error::Result;
use crate::platform;

/// When a batch started and ended, in the device's ticks.
type Timestamps = [u64; 2];

/// What a device keeps for carrying out and observing its batches.
pub(super) struct Instruments {
    /// See `faults.wgsl`.
    pub faults: wgpu::Buffer,
    pub tally: Tally,
    pub tail: Tail,
    pub staging: Staging,
    clock: Option<Clock>,
}

struct Clock {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
}

impl Instruments {
    pub fn new(device: &wgpu::Device, max_allocation: usize) -> Self {
        let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
        let has_clock = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        Self {
            faults: create_buffer(device, size_of::<FaultRecord>(), usage),
            tally: Tally::new(device),
            tail: Tail::new(device),
            staging: Staging::new(max_allocation),
            clock: has_clock.then(|| Clock::new(device)),
        }
    }
}

impl Clock {
    fn new(device: &wgpu::Device) -> Self {
        let (label, ty) = (Some("clock"), wgpu::QueryType::Timestamp);
        let usage = Usage::QUERY_RESOLVE | Usage::COPY_SRC;
        Self {
            queries: device.create_query_set(&wgpu::QuerySetDescriptor { label, ty, count: 2 }),
            resolved: create_buffer(device, size_of::<Timestamps>(), usage),
        }
    }
}

pub(super) fn submit(device: &Arc<Device>, batch: Batch) {
    let mut in_flight = device.in_flight.lock();
    let clock = device.instruments.clock.as_ref().filter(|_| batch.timed);
    let (submitted, verdict) = device.scoped(|| {
        device.check_alive()?;
        Encoding::new(device, clock).submit(batch.commands)
    });
    device.disk_cache.iter().for_each(|it| it.save());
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
    encoder: Encoder<'a>,
    /// Kept until they are submitted, with the memory that they use.
    encoded: Vec<Arc<Recorded>>,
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
        let encoder = Encoder::new(device);
        let (encoded, sources, downloads) = Default::default();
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
                other => self.encode(Recorded::new(self.device, vec![other])?.into()),
            }
        }
        let (faults, clock) = (&self.device.instruments.faults, self.clock);
        let encoder = self.encoder();
        let times_at = clock.map(|Clock { queries, resolved }| {
            encoder.timestamp(queries, 1);
            encoder.for_copy(0).resolve_query_set(queries, 0..2, resolved, 0);
            encoder.report(resolved)
        });
        let faults_at = encoder.report(faults);
        encoder.for_copy(0).clear_buffer(faults, 0, None);

        let Self { encoder, encoded, downloads, .. } = self;
        let (report, index) = encoder.finish();
        let staged = downloads.iter().map(|it| (&it.staging, it.skip + it.to.len));
        let pages = report.pages.iter().map(|page| (page, page.0.size() as usize));
        let mapped = staged.chain(pages).map(|(it, len)| staging::map(it, len)).collect();
        Ok(Submitted { index, started, encoded, downloads, report, faults_at, times_at, mapped })
    }

    fn encoder(&mut self) -> &mut Encoder<'a> {
        self.start_clock();
        &mut self.encoder
    }

    fn start_clock(&mut self) {
        if let Some(clock) = self.clock.filter(|_| !self.clock_started) {
            self.encoder.timestamp(&clock.queries, 0);
            self.clock_started = true;
        }
    }

    fn encode(&mut self, recorded: Arc<Recorded>) {
        self.start_clock();
        recorded.encode(&mut self.encoder, &self.encoded);
        self.encoded.push(recorded);
    }

    fn upload(&mut self, from: &Region, to: &Region) -> Result<()> {
        // SAFETY: the region keeps its memory alive, and whatever wrote to it has finished.
        let bytes = unsafe { &*from.as_host().expect("the caller checked") };
        if !to.offset.is_multiple_of(WORD) {
            let mut words = bytes.to_vec();
            words.resize(bytes.len().next_multiple_of(WORD), 0);
            let from = memory::temporary(self.device, bytes.len())?;
            self.device.queue.write_buffer(memory::buffer(&from)?, 0, &words);
            self.encode(
                Recorded::new(self.device, vec![Op::Copy { from, to: to.clone() }])?.into(),
            );
            return Ok(());
        }
        let (buffer, offset) = (memory::buffer(to)?, to.offset as u64);
        let (bulk, rest) = bytes.split_at(bytes.len() / WORD * WORD);
        if !bulk.is_empty() {
            self.encoder.write(buffer, offset, bulk);
        }
        if !rest.is_empty() {
            let mut word = [0; WORD];
            word[..rest.len()].copy_from_slice(rest);
            let (tail, to) = (&self.device.instruments.tail, (buffer, offset + bulk.len() as u64));
            tail.write(&mut self.encoder, Source::Host(word), to, rest.len() as u32);
        }
        self.sources.push(to.clone());
        Ok(())
    }

    fn download(&mut self, from: Region, to: Region) -> Result<()> {
        let skip = from.offset % WORD;
        let len = (skip + from.len).next_multiple_of(WORD);
        let staging = self.device.instruments.staging.take(&self.device.raw, len);
        let (source, start) = (memory::buffer(&from)?, (from.offset - skip) as u64);
        let encoder = self.encoder().for_copy(len as u64);
        encoder.copy_buffer_to_buffer(source, start, &staging.0, 0, len as u64);
        self.downloads.push(Download { staging, skip, to });
        self.sources.push(from);
        Ok(())
    }
}

/// A batch that the device has been given.
struct Submitted {
    /// Absent in a browser, which makes progress without being polled.
    index: Option<wgpu::SubmissionIndex>,
    started: Duration,
    encoded: Vec<Arc<Recorded>>,
    downloads: Vec<Download>,
    report: Report,
    /// Where the fault record is in the report, and the timestamps if the batch is timed.
    faults_at: usize,
    times_at: Option<usize>,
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

        // This comes first, so that nothing is downloaded from a batch that was cut short.
        let report = self.report.read(device)?;
        for Download { staging, skip, to } in self.downloads {
            // SAFETY: the region keeps its memory alive, and is this batch's until it completes.
            staging::read(device, staging, skip, unsafe {
                &mut *to.as_host().expect("checked on encoding")
            })?;
        }

        let record = value_at(&report, self.faults_at);
        faults::check(record, self.encoded.iter().flat_map(|it| it.fault_sites()))?;
        let Some(times_at) = self.times_at else {
            return Ok(TimeSpan { start: self.started, end: platform::now() });
        };
        let tick = f64::from(device.queue.get_timestamp_period());
        let [start, end] = value_at::<Timestamps>(&report, times_at)
            .map(|ticks| Duration::from_nanos((ticks as f64 * tick) as u64));
        Ok(TimeSpan { start, end })
    }
}

fn value_at<T: bytemuck::Pod>(words: &[u32], index: usize) -> T {
    bytemuck::pod_read_unaligned(&bytemuck::cast_slice(&words[index..])[..size_of::<T>()])
}

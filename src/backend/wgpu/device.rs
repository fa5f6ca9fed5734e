//! An open device: its limits, its pipelines, and how its errors are caught.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::callers::Callers;
use super::disk_cache::DiskCache;
use super::limits::{kernel_limits, matrix_edge, requested_limits};
use super::pipeline::Pipeline;
use super::submission::Instruments;
use crate::backend::{Executes, Features, NodeFlags, Profile, Properties};
use crate::base::error::{Error, Result, catch_panic};
use crate::kernel::{Limits, Shader, catch_compiler_panic};
use crate::platform::{HAS_THREADS, TaskChain};

/// The driver's opinion of some calls: known at once natively, and only later in a browser.
pub(super) type Verdict = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

pub(super) struct Device {
    pub name: String,
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub properties: Properties,
    pub instruments: Instruments,
    /// Finishes submissions in order. Locked for a whole submission, since `write_buffer` would
    /// otherwise slip into another thread's.
    pub in_flight: Mutex<TaskChain>,
    /// Verdicts that were not ready, and that the next submission answers for.
    pub late_verdicts: Mutex<Vec<Verdict>>,
    callers: Callers,
    lost: Arc<OnceLock<String>>,
    /// False if it is an application's.
    is_own: bool,
    pipelines: Mutex<HashMap<Shader, Pipeline>>,
    pub disk_cache: Option<DiskCache>,
}

impl Device {
    pub async fn open(
        adapter: &wgpu::Adapter,
        name: String,
        has_dot_products: bool,
    ) -> Result<Self> {
        let limits = requested_limits(adapter);
        let mut wanted = wgpu::Features::TIMESTAMP_QUERY
            | wgpu::Features::SHADER_F16
            | wgpu::Features::SUBGROUP
            | wgpu::Features::PIPELINE_CACHE;
        let (matrix_edge, mut experimental_features) = (matrix_edge(adapter), Default::default());
        if matrix_edge.is_some() {
            wanted |= wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
            // SAFETY: only one built-in kernel can use it, and that is checked on the device first.
            experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("compnode"),
            required_features: adapter.features() & wanted,
            required_limits: limits.clone(),
            experimental_features,
            ..Default::default()
        };
        let request = cfg_select! {
            target_family = "wasm" => super::browser::request_device(adapter, &descriptor),
            _ => adapter.request_device(&descriptor),
        };
        let (raw, queue) = request
            .await
            .map_err(|error| Error::DeviceNotFound(format!("cannot open {name}: {error}")))?;

        let mut device = Self::over(raw, queue, &limits, &adapter.get_info(), name);
        let Properties { features, profile, .. } = &mut device.properties;
        *features = features
            .with(Features::MATRICES, matrix_edge.is_some())
            .with(Features::DOT_PRODUCTS, has_dot_products);
        (profile.matrix_edge, device.is_own) = (matrix_edge.unwrap_or(0), true);
        device.disk_cache = DiskCache::open(&device.raw, &adapter.get_info());
        let reason = device.lost.clone();
        device
            .raw
            .set_device_lost_callback(move |why, text| _ = reason.set(format!("{why:?} {text}")));
        // Everything that can fail runs in an error scope. This only replaces wgpu's panic.
        device.raw.on_uncaptured_error(Arc::new(|error| log::error!("wgpu: {error}")));
        Ok(device)
    }

    /// Uses a device within `limits`, and leaves its callbacks and its end to whoever opened it.
    pub fn over(
        raw: wgpu::Device,
        queue: wgpu::Queue,
        limits: &wgpu::Limits,
        info: &wgpu::AdapterInfo,
        name: String,
    ) -> Self {
        /// Kernels index with 32-bit integers.
        const MAX_BINDING: u64 = (1 << 31) - 256;

        let alignment = (limits.min_storage_buffer_offset_alignment)
            .max(limits.min_uniform_buffer_offset_alignment)
            .max(256) as usize;
        let whole = |bytes: u64| bytes.min(isize::MAX as u64) as usize / alignment * alignment;
        // A browser does not say which software driver it has.
        let is_software = info.device_type == wgpu::DeviceType::Cpu;
        let cuts_loops_short =
            is_software && (cfg!(target_family = "wasm") || info.name.contains("llvmpipe"));
        let has_subgroups = raw.features().contains(wgpu::Features::SUBGROUP);
        let properties = Properties {
            flags: NodeFlags::CAN_RECORD | NodeFlags::BOUNDED_QUEUE | NodeFlags::NO_THREAD,
            executes: Executes::Kernels,
            features: Features::NONE.with(Features::SUBGROUPS, has_subgroups),
            profile: Profile {
                identity: identity(&raw, info),
                is_software,
                matrix_edge: 0,
                subgroup_size: info.subgroup_max_size.clamp(1, 128) as usize,
            },
            // WebGPU does not tell, so these are typical.
            width: match info.device_type {
                wgpu::DeviceType::Cpu => 4,
                wgpu::DeviceType::IntegratedGpu => 24,
                _ => Properties::WIDTH_OF_A_CARD,
            },
            domain: Properties::new_domain(),
            alignment,
            tail_padding: 0,
            divisible: false,
            max_allocation: whole(limits.max_buffer_size),
            max_binding: whole(limits.max_storage_buffer_binding_size.min(MAX_BINDING)),
            limits: Limits { cuts_loops_short, ..kernel_limits(limits, raw.features()) },
            inline: false,
            threads: 1,
        };
        Self {
            instruments: Instruments::new(&raw, properties.max_allocation),
            in_flight: Mutex::new(TaskChain::new(name.clone())),
            late_verdicts: Mutex::default(),
            pipelines: Mutex::default(),
            disk_cache: None,
            callers: Callers::new(&name),
            name,
            raw,
            queue,
            properties,
            lost: Arc::default(),
            is_own: false,
        }
    }

    pub fn check_alive(&self) -> Result<()> {
        let Some(reason) = self.lost.get() else { return Ok(()) };
        let remedy = match self.is_own {
            true => "load the node again, or call a sequence's `recover`",
            false => "open another, and make a node of that",
        };
        Err(Error::DeviceLost(format!("{} was lost ({}); {remedy}", self.name, reason.trim())))
    }

    /// Records the loss of the device, for when a failure shows it before the driver says so.
    pub fn lose(&self, reason: impl ToString) -> Result<()> {
        _ = self.lost.set(reason.to_string());
        self.check_alive()
    }

    /// Passes a verdict on, or the loss of an application's device if that is what lies behind it.
    pub fn unless_lost(&self, verdict: Result<()>) -> Result<()> {
        #[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
        if verdict.is_err() && !self.is_own {
            super::adoption::probe(self)?;
        }
        verdict
    }

    /// Blocks until a submission is done. A browser has no need of it.
    pub fn wait(&self, index: wgpu::SubmissionIndex) -> Result<()> {
        let wait = wgpu::PollType::Wait { submission_index: Some(index), timeout: None };
        // wgpu panics if the driver has lost the device.
        match catch_panic(|| self.raw.poll(wait)) {
            Ok(polled) => polled.map(drop).or_else(|error| self.lose(error)),
            Err(error) => self.lose(error),
        }
    }

    /// Makes `calls` to the driver, catching what it objects to.
    pub fn scoped<T: Send>(&self, calls: impl FnOnce() -> T + Send) -> (T, Verdict) {
        self.callers.call(|| caught(&self.raw, &self.name, calls))
    }

    /// As [`scoped`](Self::scoped), without waiting. A failure that is not yet known goes to
    /// `if_late`, and fails the next submission.
    pub fn checked<T: Send>(
        &self,
        calls: impl FnOnce() -> T + Send,
        if_late: impl FnOnce(&Error) + Send + 'static,
    ) -> Result<T> {
        self.check_alive()?;
        let (value, mut verdict) = self.scoped(calls);
        match verdict.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => self.unless_lost(outcome)?,
            Poll::Pending => {
                let late = async move { verdict.await.inspect_err(if_late) };
                self.late_verdicts.lock().push(Box::pin(late));
            }
        }
        Ok(value)
    }

    pub fn pipeline(&self, shader: &Shader) -> Result<Pipeline> {
        /// A program that keeps making kernels must not grow for ever. Recordings keep their own.
        const MAX_PIPELINES: usize = 1024;
        let mut pipelines = self.pipelines.lock();
        if pipelines.len() > MAX_PIPELINES {
            pipelines.clear();
        }
        if let Some(known) = pipelines.get(shader) {
            return Ok(known.clone());
        }
        let cache = self.disk_cache.as_ref().map(DiskCache::for_new_pipeline);
        let create = || catch_compiler_panic(|| Pipeline::new(&self.raw, shader, cache));
        let pipeline = if HAS_THREADS {
            // That is another thread, so it needs scopes of its own.
            let (pipeline, mut verdict) =
                self.callers.compile(|| caught(&self.raw, &self.name, create))?;
            let pipeline = pipeline?;
            let polled = verdict.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if let Poll::Ready(outcome) = polled {
                self.unless_lost(outcome)?;
            }
            pipeline
        } else {
            create()?
        };
        pipelines.insert(shader.clone(), pipeline.clone());
        Ok(pipeline)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.is_own {
            // A browser would leave it to its garbage collector.
            self.raw.destroy();
        }
    }
}

/// As [`Device::scoped`], for a device that is called `name`.
pub(super) fn caught<T>(
    device: &wgpu::Device,
    name: &str,
    calls: impl FnOnce() -> T,
) -> (T, Verdict) {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let [validation, internal, memory] =
        [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let value = calls();
    // Running out of memory makes later calls invalid, so it is the first cause to look at.
    let errors = [memory, internal, validation].map(|scope| scope.pop());
    let name = name.to_owned();
    let verdict = async move {
        for error in errors {
            match error.await {
                None => {}
                Some(wgpu::Error::OutOfMemory { .. }) => {
                    let message = format!("out of memory: the driver of {name} refused");
                    return Err(Error::OutOfMemory { requested: 0, message });
                }
                Some(error) => return Err(Error::Execution(format!("{name}: {error}"))),
            }
        }
        Ok(())
    };
    (value, Box::pin(verdict))
}

pub(super) fn create_buffer(
    device: &wgpu::Device,
    size: usize,
    usage: wgpu::BufferUsages,
) -> wgpu::Buffer {
    #[cfg(test)]
    super::tests::note_made("buffer");
    let size = size as u64;
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

#[cfg(not(target_family = "wasm"))]
fn identity(_: &wgpu::Device, info: &wgpu::AdapterInfo) -> String {
    format!("{} ({} {})", info.name, info.backend, info.driver_info)
}

/// wgpu passes on only the adapter's description, which browsers leave empty.
#[cfg(target_family = "wasm")]
fn identity(device: &wgpu::Device, info: &wgpu::AdapterInfo) -> String {
    use wasm_bindgen_futures::js_sys::Reflect;

    let told = device.as_webgpu().and_then(|it| Reflect::get(it, &"adapterInfo".into()).ok());
    let word = |key: &str| Reflect::get(told.as_ref()?, &key.into()).ok()?.as_string();
    let [vendor, architecture] = ["vendor", "architecture"].map(|it| word(it).unwrap_or_default());
    format!("{} (WebGPU)", format!("{vendor} {architecture} {}", info.name).trim())
}

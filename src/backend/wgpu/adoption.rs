//! Computing on a device, and in buffers, that an application has made.
//!
//! Such a device is numbered after every adapter that there could be, and no number is used twice.
//! Its callbacks stay the application's, so its loss shows only in the work that fails.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wgpu::BufferUsages as Usage;

use super::adapters::{MAX_GPUS, OPEN, usable};
use super::device::{caught, create_buffer};
use super::memory::{self, Owned};
use super::{Device, WgpuBackend};
use crate::backend::{CompNodeBackend, Region};
use crate::base::error::{Error, Result, catch_panic, ensure, invalid, unsupported};

/// An adopted device's number, which names it for as long as this or a stream of it lives.
pub(crate) struct Adopted {
    pub number: usize,
    _device: Arc<Device>,
}

pub(crate) fn adopt(raw: &wgpu::Device, queue: &wgpu::Queue) -> Result<Adopted> {
    static NEXT: AtomicUsize = AtomicUsize::new(MAX_GPUS);
    // wgpu panics if the device's own queue has been dropped.
    let is_its_queue = catch_panic(|| raw.queue() == *queue).unwrap_or(false);
    ensure!(is_its_queue, "the queue belongs to another wgpu device");

    let mut open = OPEN.lock();
    open.extract_if(|device| device.strong_count() == 0).for_each(drop);
    let known = open.keys().zip(open.values()).find_map(|(&number, device)| {
        usable(device).filter(|it| it.raw == *raw).map(|_device| Adopted { number, _device })
    });
    if let Some(known) = known {
        return Ok(known);
    }

    let limits = raw.limits();
    check_limits(&limits)?;
    let number = NEXT.fetch_add(1, Relaxed);
    let (name, info) = (format!("wgpu{number}"), raw.adapter_info());
    let (device, verdict) = caught(raw, &name, || {
        Device::over(raw.clone(), queue.clone(), &limits, &info, name.clone())
    });
    pollster::block_on(verdict)?;
    let device = Arc::new(device);
    open.insert(number, Arc::downgrade(&device));
    Ok(Adopted { number, _device: device })
}

pub(in crate::backend) fn is_adopted(number: usize) -> bool {
    number >= MAX_GPUS && OPEN.lock().get(&number).and_then(usable).is_some()
}

/// Finds out whether the device is lost. It then makes invalid objects without a word, and what
/// fails is their use.
pub(super) fn probe(device: &Device) -> Result<()> {
    let (buffer, made) = device.scoped(|| Owned(create_buffer(&device.raw, 4, Usage::COPY_DST)));
    let ((), used) = device.scoped(|| device.queue.write_buffer(&buffer.0, 0, &[0; 4]));
    // Natively, a verdict is known at once.
    match [made, used].map(pollster::block_on) {
        [Ok(()), Err(Error::Execution(_))] => device.lose("it was destroyed, or has failed"),
        _ => Ok(()),
    }
}

/// Refuses a device on which even a copy, or a simple operator, could fail.
fn check_limits(limits: &wgpu::Limits) -> Result<()> {
    macro_rules! require {
        ($($name:ident $relation:tt $bound:expr),* $(,)?) => {$(
            let is_met = limits.$name $relation $bound;
            if !is_met {
                let (name, relation) = (stringify!($name), stringify!($relation));
                return Err(unsupported!(
                    "the wgpu device's {name} is {}, and must be {relation} {}",
                    limits.$name, $bound
                ));
            }
        )*};
    }
    require!(
        max_compute_invocations_per_workgroup >= 256,
        max_compute_workgroup_size_x >= 256,
        max_compute_workgroups_per_dimension >= 65535,
        max_bind_groups >= 1,
        max_storage_buffers_per_shader_stage >= 4,
        max_uniform_buffers_per_shader_stage >= 2,
        max_uniform_buffer_binding_size >= 256,
        max_storage_buffer_binding_size >= 1 << 16,
        max_buffer_size >= 1 << 16,
        min_uniform_buffer_offset_alignment <= 256,
    );
    Ok(())
}

/// All of an application's buffer, which is never destroyed.
pub(crate) fn region_of(backend: &dyn CompNodeBackend, buffer: &wgpu::Buffer) -> Result<Region> {
    let Some(WgpuBackend { device }) = (backend as &dyn Any).downcast_ref() else {
        return Err(unsupported!("only a wgpu node can use a wgpu buffer"));
    };
    let lacking = (Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST) - buffer.usage();
    let names = || crate::base::error::listed(lacking.iter_names().map(|(name, _)| name));
    ensure!(lacking.is_empty(), "the wgpu buffer lacks the usage {}", names());
    let len = buffer.size();
    let is_whole = len > 0 && len.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
    ensure!(is_whole, "the wgpu buffer has {len} bytes, which is not a positive multiple of 4");

    // Encoding is enough for wgpu to say whether the buffer is this device's.
    let try_out = || {
        let mut encoder = device.raw.create_command_encoder(&Default::default());
        encoder.clear_buffer(buffer, 0, None);
        encoder.finish()
    };
    let tried = device.checked(try_out, |_| ());
    device.check_alive()?;
    tried.map_err(|error| invalid!("the wgpu buffer cannot be used on {error}"))?;
    let len = len as usize;
    Ok(Region { memory: memory::memory(buffer.clone(), len, Arc::default(), true), offset: 0, len })
}

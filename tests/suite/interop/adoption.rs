//! Sharing a wgpu device and its buffers with the application that made them.

use std::sync::{Arc, Mutex};

use wgpu::BufferUsages as Usage;

use super::{doubler, on};
use crate::harness::*;
use crate::hazards;

tests!(
    the_application_and_the_node_share_buffers,
    the_device_and_its_callbacks_stay_the_applications,
    limits_and_features_are_the_devices,
    built_in_operators_need_only_webgpus_defaults,
    unfit_devices_and_buffers_are_refused,
    work_fails_once_the_application_destroys_its_device,
    an_exported_buffer_outlives_its_handle,
);

const SHARED: Usage = Usage::STORAGE.union(Usage::COPY_SRC).union(Usage::COPY_DST);

/// An application with a device of its own, which notes what its callbacks are told.
pub struct App {
    device: wgpu::Device,
    queue: wgpu::Queue,
    told: Arc<Mutex<Vec<String>>>,
}

impl App {
    pub async fn open(required_limits: wgpu::Limits) -> Option<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        let adapter = instance.request_adapter(&Default::default()).await;
        let adapter = adapter.inspect_err(|error| leave_out(&error.to_string())).ok()?;
        let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
        let (device, queue) = adapter.request_device(&descriptor).await.unwrap();
        let told = Arc::new(Mutex::new(Vec::new()));
        let (errors, losses) = (told.clone(), told.clone());
        device.on_uncaptured_error(Arc::new(move |it| errors.lock().unwrap().push(it.to_string())));
        device.set_device_lost_callback(move |why, _| {
            losses.lock().unwrap().push(format!("{why:?}"))
        });
        Some(Self { device, queue, told })
    }

    pub fn node(&self) -> Result<CompNode> {
        CompNode::from_wgpu(&self.device, &self.queue)
    }

    fn buffer(&self, size: u64, usage: Usage) -> wgpu::Buffer {
        let label = None;
        let descriptor = wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false };
        self.device.create_buffer(&descriptor)
    }

    fn read(&self, buffer: &wgpu::Buffer, count: u64) -> Vec<i32> {
        let staging = self.buffer(4 * count, Usage::MAP_READ | Usage::COPY_DST);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, 4 * count);
        self.queue.submit([encoder.finish()]);
        let (sender, mapped) = std::sync::mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |it| sender.send(it).unwrap());
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        mapped.recv().unwrap().unwrap();
        bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).unwrap())
    }

    fn told(&self) -> Vec<String> {
        std::mem::take(&mut self.told.lock().unwrap())
    }
}

async fn the_application_and_the_node_share_buffers() -> Result<()> {
    let Some(app) = App::open(wgpu::Limits::defaults()).await else { return Ok(()) };
    let node = app.node()?;
    assert_eq!((&node, node.wgpu_device()), (&app.node()?, Some((&app.device, &app.queue))));
    assert_eq!(CompNode::load(&node.to_string()).await?, node);
    assert!(node.change_stream(1).await?.shares_memory_with(&node));

    let (raw, mut sequence) = (app.buffer(12, SHARED), doubler(&node, &[])?);
    let x = DeviceTensor::new(Buffer::from_wgpu(&node, &raw)?, DType::I32, [3])?;
    // The one queue orders the two, with no wait between.
    for frame in 1..20 {
        app.queue.write_buffer(&raw, 0, bytemuck::bytes_of(&[frame, 0, -frame]));
        sequence.execute_into([("x", &x)], [("y", &x)])?;
        assert_eq!(app.read(&raw, 3), [2 * frame, 0, -2 * frame]);
    }
    x.buffer().write(5, &[1])?;
    drop((x, sequence));
    node.coalesce_memory().await?;
    assert_eq!(node.memory_status().used, 0);
    assert_eq!(app.read(&raw, 3), [38, 256, -38]);

    let own = gpu().await.unwrap();
    assert!(!own.shares_memory_with(&node));
    assert_eq!(doubler(&own, &[])?.run([("x", on(&node, &[4])?)]).await?["y"], vector(&[8]));
    let (device, queue) = own.wgpu_device().unwrap();
    assert!(CompNode::from_wgpu(device, queue)?.shares_memory_with(&own));
    assert_eq!(app.told(), [""; 0]);
    Ok(())
}

async fn the_device_and_its_callbacks_stay_the_applications() -> Result<()> {
    let Some(app) = App::open(wgpu::Limits::defaults()).await else { return Ok(()) };
    for _ in 0..2 {
        let node = app.node()?;
        assert_eq!(doubler(&node, &[])?.run([("x", vector(&[4]))]).await?["y"], vector(&[8]));
        let name = node.to_string();
        drop(node);
        finalize().await?;
        // The thread that finished the last batch lets go of the device a moment later.
        let start = std::time::Instant::now();
        while CompNode::load(&name).await.is_ok() {
            assert!(start.elapsed().as_secs() < 60, "{name} is still held");
            finalize().await?;
        }
    }
    let buffer = app.buffer(4, SHARED);
    app.queue.write_buffer(&buffer, 0, &[5, 0, 0, 0]);
    assert_eq!((app.read(&buffer, 1), app.told()), (vec![5], vec![]));

    let _node = app.node()?;
    app.buffer(4, Usage::empty());
    assert!(app.told()[0].contains("Validation"));
    app.device.destroy();
    _ = app.device.poll(wgpu::PollType::wait_indefinitely());
    assert_eq!(app.told(), ["Destroyed"]);
    Ok(())
}

async fn limits_and_features_are_the_devices() -> Result<()> {
    const LARGEST: usize = 3 << 16;
    let limits = wgpu::Limits {
        max_buffer_size: LARGEST as u64,
        max_storage_buffer_binding_size: 1 << 16,
        ..wgpu::Limits::downlevel_defaults()
    };
    let Some(app) = App::open(limits).await else { return Ok(()) };
    let node = app.node()?;

    assert_fails!(node.alloc(LARGEST + 1), OutOfMemory, &LARGEST.to_string());
    let (buffer, bytes) = (node.alloc(LARGEST)?, pattern(LARGEST, 1));
    buffer.write(1, &bytes[1..])?;
    assert_eq!(buffer.read(..).await?[1..], bytes[1..]);
    let long = vector(&vec![0; (1 << 14) + 1]);
    assert_fails!(doubler(&node, &[])?.run([("x", long)]).await, Unsupported, "Add", "65536");

    // Elsewhere, these would be fused into one kernel of seven buffers.
    let terms = [1, 2, 3, 4, 5, 6].map(|it| vector(&[it, 10 * it]));
    let sum = |all: &[Var]| all[1..].iter().try_fold(all[0].clone(), |sum, it| sum.add(it));
    assert_eq!(compute(&node, &terms.each_ref(), sum).await?, vector(&[21, 210]));
    let joined = compute(&node, &terms.each_ref(), |all| Var::concat(all, 0)).await;
    assert_fails!(joined, Unsupported, "Concat", "storage buffers; the limit is 4");

    for (source, lack) in [
        ("enable f16; @compute @workgroup_size(1) fn main() {}", "f16"),
        (
            "enable subgroups; @compute @workgroup_size(1) fn main() { _ = subgroupAdd(1); }",
            "needs subgroups",
        ),
        ("@compute @workgroup_size(512) fn main() {}", "the limit is 256"),
    ] {
        let launched = node.launch(&Kernel::from_wgsl(source)?, [1], [] as [(&str, Argument); 0]);
        assert_fails!(launched, Unsupported, lack);
    }
    node.sync().await?;
    assert_eq!(app.told(), [""; 0]);
    Ok(())
}

/// A node's own device is opened with more, where the adapter has it.
async fn built_in_operators_need_only_webgpus_defaults() -> Result<()> {
    let Some(app) = App::open(wgpu::Limits::defaults()).await else { return Ok(()) };
    assert!(!app.device.features().contains(wgpu::Features::SHADER_F16));
    let node = app.node()?;
    hazards::an_operator_takes_many_inputs(node.clone()).await?;
    hazards::half_floats_agree_with_f64(node.clone()).await?;

    let (column, row) = (random(&[5800, 1], 1), random(&[5800], 2));
    let oversized = compute(&node, &[&column, &row], |v| v[0].add(&v[1])).await;
    assert_fails!(oversized, Unsupported, "Add #0", "134560000 bytes");
    assert_eq!(app.told(), [""; 0]);
    Ok(())
}

async fn unfit_devices_and_buffers_are_refused() -> Result<()> {
    let Some(app) = App::open(wgpu::Limits::defaults()).await else { return Ok(()) };
    let painter = App::open(wgpu::Limits::downlevel_webgl2_defaults()).await.unwrap();
    assert_fails!(painter.node(), Unsupported, "max_compute_invocations_per_workgroup is 0");
    assert_fails!(CompNode::from_wgpu(&app.device, &painter.queue), Invalid, "another");

    let (node, cpu) = (app.node()?, CompNode::load("cpu0").await?);
    assert_fails!(Buffer::from_wgpu(&cpu, &app.buffer(4, SHARED)), Unsupported, "wgpu node");
    assert_fails!(Buffer::from_wgpu(&node, &app.buffer(4, Usage::STORAGE)), Invalid, "COPY_DST");
    assert_fails!(Buffer::from_wgpu(&node, &app.buffer(6, SHARED)), Invalid, "6 bytes");
    assert_fails!(Buffer::from_wgpu(&node, &painter.buffer(4, SHARED)), Invalid, "cannot be used");

    let raw = app.buffer(4, SHARED);
    let buffer = Buffer::from_wgpu(&node, &raw)?;
    raw.destroy();
    assert_fails!(buffer.read(..).await, Execution, "destroyed");
    assert_eq!(on(&node, &[3])?.to_host().await?, vector(&[3]));
    assert_eq!([app.told(), painter.told()].concat(), [""; 0]);
    Ok(())
}

async fn work_fails_once_the_application_destroys_its_device() -> Result<()> {
    for has_run in [false, true] {
        let Some(app) = App::open(wgpu::Limits::defaults()).await else { return Ok(()) };
        let node = app.node()?;
        let mut sequence = doubler(&node, &[])?;
        if has_run {
            sequence.run([("x", vector(&[1]))]).await?;
        }
        app.device.destroy();
        assert_fails!(sequence.run([("x", vector(&[1]))]).await, DeviceLost);
        assert_fails!(node.alloc(4), DeviceLost, "open another");
        assert_fails!(sequence.recover().await, DeviceNotFound, "cannot recover");
        assert_fails!(async { app.node()?.sync().await }.await, DeviceLost);
        _ = app.device.poll(wgpu::PollType::wait_indefinitely());
        assert_eq!(app.told(), ["Destroyed"]);
    }
    Ok(())
}

async fn an_exported_buffer_outlives_its_handle() -> Result<()> {
    let Some(app) = App::open(wgpu::Limits::defaults()).await else { return Ok(()) };
    let node = app.node()?;
    let outputs = doubler(&node, &[])?.execute([("x", vector(&[1, 2]))])?;
    // SAFETY: only the tensor's own bytes are read.
    let raw = unsafe { outputs["y"].buffer().export_wgpu() }?;
    drop(outputs);
    let churn = (0..8).map(|_| on(&node, &[9, 9])).collect::<Result<Vec<_>>>()?;
    drop((churn, node));
    finalize().await?;
    assert_eq!((app.read(&raw, 2), app.told()), (vec![2, 4], vec![]));
    Ok(())
}

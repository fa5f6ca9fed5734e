//! A wgpu recording: pipelines and bind groups built once, and encoded anew for each replay.

use std::num::NonZeroU64;
use std::sync::Arc;

use wgpu::BufferUsages as Usage;

use super::device::{Device, create_buffer};
use super::encoder::{Encoder, cost_of};
use super::memory::{self, Owned};
use super::transfer::{self, WORD};
use crate::backend::{Dispatch, Op, Region};
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::{FaultSite, Space};

/// The room that each dispatch has for its parameters: WebGPU's uniform offset alignment.
const PARAMS_STRIDE: usize = 256;

pub(super) struct Steps {
    steps: Vec<Step>,
    pub fault_sites: Vec<Arc<FaultSite>>,
    _params: Option<Owned>,
    _memory: Vec<Region>,
}

enum Step {
    BoundDispatch(BoundDispatch),
    Copy { from: Words, to: Words },
    Clear(Words),
}

struct BoundDispatch {
    pipeline: wgpu::ComputePipeline,
    bindings: Vec<wgpu::BindGroup>,
    workgroups: [u32; 3],
    cost: u64,
}

struct Words {
    buffer: wgpu::Buffer,
    offset: u64,
    len: u64,
}

impl Words {
    fn of(region: &Region) -> Result<Self> {
        let buffer = memory::buffer(region)?.clone();
        Ok(Self { buffer, offset: region.offset as u64, len: region.len as u64 })
    }
}

impl Steps {
    /// Takes commands that touch only device memory.
    pub fn new(device: &Device, commands: Vec<Op>) -> Result<Self> {
        let mut legal = Vec::with_capacity(commands.len());
        for command in commands {
            transfer::legalise(device, command, &mut legal)?;
        }
        let params = upload_params(device, &legal);
        let (mut steps, mut fault_sites, mut regions) = (Vec::new(), Vec::new(), Vec::new());
        for (index, command) in legal.iter().enumerate() {
            let (inputs, outputs) = command.operands();
            regions.extend(inputs.iter().chain(outputs).cloned());
            match (command, &params) {
                (Op::Copy { from, to }, _) => {
                    steps.push(Step::Copy { from: Words::of(from)?, to: Words::of(to)? });
                }
                (Op::Fill { to, .. }, _) => steps.push(Step::Clear(Words::of(to)?)),
                (Op::Dispatch(dispatch), Some(params)) => {
                    fault_sites.extend(dispatch.fault.clone());
                    let params = binding(&params.0, index * PARAMS_STRIDE, PARAMS_STRIDE);
                    steps.push(Step::BoundDispatch(BoundDispatch::new(device, dispatch, params)?));
                }
                _ => return Err(Error::Execution("wgpu cannot record a host step".into())),
            }
        }
        Ok(Self { steps, fault_sites, _params: params, _memory: regions })
    }

    pub fn encode(&self, encoder: &mut Encoder<'_>) {
        let mut current = None;
        for step in &self.steps {
            match step {
                Step::BoundDispatch(BoundDispatch {
                    pipeline,
                    bindings,
                    workgroups: [x, y, z],
                    cost,
                }) => {
                    let (pass, is_new) = encoder.for_dispatch(*cost);
                    if current.replace(pipeline) != Some(pipeline) || is_new {
                        pass.set_pipeline(pipeline);
                    }
                    (0..).zip(bindings).for_each(|(at, group)| pass.set_bind_group(at, group, &[]));
                    pass.dispatch_workgroups(*x, *y, *z);
                }
                Step::Copy { from, to } => encoder.for_copy(to.len).copy_buffer_to_buffer(
                    &from.buffer,
                    from.offset,
                    &to.buffer,
                    to.offset,
                    to.len,
                ),
                Step::Clear(to) => {
                    encoder.for_copy(to.len).clear_buffer(&to.buffer, to.offset, Some(to.len));
                }
            }
        }
    }
}

impl BoundDispatch {
    fn new(
        device: &Device,
        dispatch: &Dispatch,
        params: wgpu::BindingResource<'_>,
    ) -> Result<Self> {
        let storage = dispatch.shader.bindings.iter().filter(|it| it.space != Space::Uniform);
        let (wanted, limit) = (storage.count(), device.properties.limits.storage_buffers);
        if wanted > limit as usize {
            let label = &dispatch.label;
            return Err(unsupported!(
                "{label}: it needs {wanted} storage buffers; the limit is {limit}"
            ));
        }
        let mut resources = Vec::new();
        for region in dispatch.inputs.iter().chain(&dispatch.outputs) {
            // An empty tensor is never read, but its binding must hold one element of any type.
            let len = if region.len == 0 { 2 * WORD } else { region.len.next_multiple_of(WORD) };
            resources.push(binding(memory::buffer(region)?, region.offset, len));
        }
        resources.extend((!dispatch.params.is_empty()).then_some(params));
        if dispatch.shader.raises_faults {
            resources.push(device.instruments.faults.as_entire_binding());
        }
        let pipeline =
            device.pipeline(&dispatch.shader).map_err(|it| it.within(&dispatch.label))?;
        let bindings = pipeline.bind(&device.raw, &dispatch.shader, &resources);
        let (workgroups, cost) = (dispatch.workgroups, cost_of(dispatch));
        Ok(Self { pipeline: pipeline.raw, bindings, workgroups, cost })
    }
}

/// One uniform buffer with a stride for each command, if any of them is a dispatch.
fn upload_params(device: &Device, commands: &[Op]) -> Option<Owned> {
    let last = commands.iter().rposition(|command| matches!(command, Op::Dispatch(_)))?;
    let mut table = vec![[0u32; PARAMS_STRIDE / WORD]; last + 1];
    for (row, command) in table.iter_mut().zip(commands) {
        if let Op::Dispatch(dispatch) = command {
            row[..dispatch.params.len()].copy_from_slice(&dispatch.params);
        }
    }
    let bytes = bytemuck::cast_slice(table.as_flattened());
    let buffer = create_buffer(&device.raw, bytes.len(), Usage::UNIFORM | Usage::COPY_DST);
    device.queue.write_buffer(&buffer, 0, bytes);
    Some(Owned(buffer))
}

fn binding(buffer: &wgpu::Buffer, offset: usize, len: usize) -> wgpu::BindingResource<'_> {
    let (offset, size) = (offset as u64, NonZeroU64::new(len as u64));
    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size })
}

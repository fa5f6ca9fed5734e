//! Commands in wgpu's terms: pipelines and bind groups built once, and encoded anew for each replay.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use wgpu::BufferUsages as Usage;

use super::device::{Device, create_buffer};
use super::encoder::{Encoder, cost_of};
use super::memory::{self, Owned};
use super::pipeline::Pipeline;
use super::tail::Source;
use super::transfer::{self, WORD};
use crate::backend::{Dispatch, Op, Region};
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::{FaultSite, Space};

/// The room that each dispatch has for its parameters: WebGPU's uniform offset alignment.
pub(super) type Row = [u32; 256 / WORD];

pub(super) struct Steps {
    steps: Vec<Step>,
    /// The index of each command's first step, and then the number of steps.
    starts: Vec<usize>,
    pub fault_sites: Vec<Arc<FaultSite>>,
    /// Absent if no step is a dispatch.
    pub table: Option<Table>,
    _memory: Vec<Region>,
}

/// A uniform buffer with a row of parameters for each step, and the rows as they were recorded.
pub(super) struct Table {
    pub buffer: Owned,
    pub rows: Vec<Row>,
}

enum Step {
    Dispatch(BoundDispatch),
    /// A copy, or with no source a fill with zeros. Both places are at the start of a word.
    Transfer {
        from: Option<Place>,
        to: Place,
        len: u64,
    },
}

struct Place {
    buffer: wgpu::Buffer,
    offset: u64,
}

pub(super) struct BoundDispatch {
    bindings: Arc<Bindings>,
    workgroups: [u32; 3],
    cost: u64,
}

/// The part of a dispatch that its rebindings share, unless they change an operand's length.
struct Bindings {
    pipeline: Pipeline,
    groups: Vec<wgpu::BindGroup>,
    lengths: Vec<usize>,
}

impl Steps {
    /// Takes commands that touch only device memory.
    pub fn new(device: &Device, commands: Vec<Op>) -> Result<Self> {
        let (mut legal, mut starts) = (Vec::with_capacity(commands.len()), vec![0]);
        for command in commands {
            transfer::legalise(device, command, &mut legal)?;
            starts.push(legal.len());
        }
        let table = Table::upload(device, &legal);
        let (mut steps, mut fault_sites, mut regions) = (Vec::new(), Vec::new(), Vec::new());
        for (index, command) in legal.iter().enumerate() {
            let (inputs, outputs) = command.operands();
            regions.extend(inputs.iter().chain(outputs).cloned());
            steps.push(match (command, &table) {
                (Op::Copy { to, .. } | Op::Fill { to, .. }, _) => Step::Transfer {
                    from: inputs.first().map(Place::of).transpose()?,
                    to: Place::of(to)?,
                    len: to.len as u64,
                },
                (Op::Dispatch(dispatch), Some(table)) => {
                    fault_sites.extend(dispatch.fault.clone());
                    let pipeline = pipeline_for(device, dispatch)?;
                    let bindings = Bindings::new(device, dispatch, pipeline, table.row(index))?;
                    Step::Dispatch(BoundDispatch::new(dispatch, bindings))
                }
                _ => return Err(Error::Execution("wgpu cannot record a host step".into())),
            });
        }
        Ok(Self { steps, starts, fault_sites, table, _memory: regions })
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// The steps that the command at `index` became.
    pub fn of_command(&self, index: usize) -> Range<usize> {
        self.starts[index]..self.starts[index + 1]
    }

    /// Binds `dispatch` to the pipeline and the row of parameters of the step at `index`.
    pub fn rebind_dispatch(
        &self,
        device: &Device,
        index: usize,
        dispatch: &Dispatch,
    ) -> Result<BoundDispatch> {
        let (Some(Step::Dispatch(original)), Some(table)) = (self.steps.get(index), &self.table)
        else {
            return Err(Error::Execution(format!("{} replaces no dispatch", dispatch.label)));
        };
        let Bindings { pipeline, lengths, .. } = &*original.bindings;
        let bindings = match operands(dispatch)
            .map(|it| dispatch.shader.bound_len(it.len))
            .eq(lengths.iter().copied())
        {
            true => original.bindings.clone(),
            false => Bindings::new(device, dispatch, pipeline.clone(), table.row(index))?,
        };
        Ok(BoundDispatch::new(dispatch, bindings))
    }

    pub fn encode(&self, steps: Range<usize>, encoder: &mut Encoder<'_>) {
        for step in &self.steps[steps] {
            match step {
                Step::Dispatch(dispatch) => dispatch.encode(encoder),
                Step::Transfer { from, to, len } => {
                    encode_transfer(encoder, from.as_ref(), to, *len)
                }
            }
        }
    }
}

fn encode_transfer(encoder: &mut Encoder<'_>, from: Option<&Place>, to: &Place, len: u64) {
    let tail = len % WORD as u64;
    let bulk = len - tail;
    if bulk > 0 {
        let raw = encoder.for_copy(bulk);
        match from {
            Some(from) => {
                raw.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, bulk);
            }
            None => raw.clear_buffer(&to.buffer, to.offset, Some(bulk)),
        }
    }
    if tail > 0 {
        let from = from.map_or(Source::Zeros, |it| Source::Device((&it.buffer, it.offset + bulk)));
        let to = (&to.buffer, to.offset + bulk);
        encoder.device.instruments.tail.write(encoder, from, to, tail as u32);
    }
}

impl Place {
    fn of(region: &Region) -> Result<Self> {
        Ok(Self { buffer: memory::buffer(region)?.clone(), offset: region.offset as u64 })
    }
}

impl BoundDispatch {
    fn new(dispatch: &Dispatch, bindings: Arc<Bindings>) -> Self {
        Self { bindings, workgroups: dispatch.workgroups, cost: cost_of(dispatch) }
    }

    pub fn encode(&self, encoder: &mut Encoder<'_>) {
        let Bindings { pipeline, groups, .. } = &*self.bindings;
        encoder.dispatch(&pipeline.raw, groups, self.workgroups, self.cost);
    }
}

impl Bindings {
    fn new(
        device: &Device,
        dispatch: &Dispatch,
        pipeline: Pipeline,
        params: wgpu::BindingResource<'_>,
    ) -> Result<Arc<Self>> {
        let (mut resources, mut lengths) = (Vec::new(), Vec::new());
        for region in operands(dispatch) {
            let len = *lengths.push_mut(dispatch.shader.bound_len(region.len));
            resources.push(binding(memory::buffer(region)?, region.offset, len));
        }
        resources.extend((!dispatch.params.is_empty()).then_some(params));
        if dispatch.shader.raises_faults {
            resources.push(device.instruments.faults.as_entire_binding());
        }
        let groups = pipeline.bind(&device.raw, &dispatch.shader, &resources);
        Ok(Arc::new(Self { pipeline, groups, lengths }))
    }
}

impl Table {
    fn upload(device: &Device, commands: &[Op]) -> Option<Self> {
        let last = commands.iter().rposition(|command| matches!(command, Op::Dispatch(_)))?;
        let row = |command: &Op| match command {
            Op::Dispatch(dispatch) => row_of(&dispatch.params),
            _ => row_of(&[]),
        };
        let rows: Vec<_> = commands[..=last].iter().map(row).collect();
        let bytes = bytemuck::cast_slice(rows.as_flattened());
        let buffer = create_buffer(&device.raw, bytes.len(), Usage::UNIFORM | Usage::COPY_DST);
        device.queue.write_buffer(&buffer, 0, bytes);
        Some(Self { buffer: Owned(buffer), rows })
    }

    fn row(&self, index: usize) -> wgpu::BindingResource<'_> {
        binding(&self.buffer.0, index * size_of::<Row>(), size_of::<Row>())
    }
}

pub(super) fn row_of(params: &[u32]) -> Row {
    let mut row = [0; _];
    row[..params.len()].copy_from_slice(params);
    row
}

fn pipeline_for(device: &Device, dispatch: &Dispatch) -> Result<Pipeline> {
    let Dispatch { label, shader, .. } = dispatch;
    let storage = shader.bindings.iter().filter(|it| it.space != Space::Uniform);
    let (wanted, limit) = (storage.count(), device.properties.limits.storage_buffers);
    if wanted > limit as usize {
        return Err(unsupported!(
            "{label}: it needs {wanted} storage buffers; the limit is {limit}"
        ));
    }
    device.pipeline(shader).map_err(|it| it.within(label))
}

fn operands(dispatch: &Dispatch) -> impl Iterator<Item = &Region> {
    dispatch.inputs.iter().chain(&dispatch.outputs)
}

fn binding(buffer: &wgpu::Buffer, offset: usize, len: usize) -> wgpu::BindingResource<'_> {
    let (offset, size) = (offset as u64, NonZeroU64::new(len as u64));
    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size })
}

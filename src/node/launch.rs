//! Launching users' kernels.

use std::sync::Arc;

use super::{Buffer, CompNode, DeviceTensor, Job, JobGroup};
use crate::backend::cpu::{self, Args};
use crate::backend::{AbortSignal, Dispatch, Executes, HostTask, Op, Properties, Region};
use crate::base::error::{Result, ensure, invalid, listed, unsupported};
use crate::base::host_memory::HostMemory;
use crate::kernel::{Fitted, HostLaunch, Kernel, Resource, Space};

/// What one of a kernel's buffers is bound to. Buffers and device tensors convert into it.
#[derive(Clone, Debug)]
pub struct Argument(Source);

#[derive(Clone, Debug)]
enum Source {
    Buffer(Buffer),
    Value(Vec<u8>),
}

impl Argument {
    /// A copy of `value`, for a uniform or read-only buffer. Its layout must be the one that WGSL
    /// gives the variable.
    pub fn value<T: bytemuck::NoUninit>(value: &T) -> Self {
        Self::values(std::slice::from_ref(value))
    }

    /// As [`value`](Self::value), for a slice.
    pub fn values<T: bytemuck::NoUninit>(values: &[T]) -> Self {
        Self::bytes(bytemuck::cast_slice(values).to_vec())
    }

    /// As [`value`](Self::value), for bytes that need not be copied.
    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self(Source::Value(bytes))
    }
}

impl From<&Buffer> for Argument {
    fn from(buffer: &Buffer) -> Self {
        Self(Source::Buffer(buffer.clone()))
    }
}

impl From<&DeviceTensor> for Argument {
    fn from(tensor: &DeviceTensor) -> Self {
        tensor.buffer().into()
    }
}

impl CompNode {
    /// Queues `kernel` on 1 to 3 axes of `workgroups`, with each buffer that it uses given by its
    /// name in the WGSL. Everything is checked before anything is queued.
    ///
    /// Buffers must be in this node's memory domain and a whole number of 4-byte words long, and
    /// one that is written cannot be bound twice.
    pub fn launch(
        &self,
        kernel: &Kernel,
        workgroups: impl AsRef<[usize]>,
        arguments: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument>)>,
    ) -> Result<()> {
        self.launch_named(None, kernel, workgroups.as_ref(), named(arguments))
    }

    /// As [`launch`](Self::launch), but the CPU stops the kernel once `signal` aborts. What it has
    /// written by then is undefined, so whatever reads that fails too.
    pub fn launch_until(
        &self,
        signal: &AbortSignal,
        kernel: &Kernel,
        workgroups: impl AsRef<[usize]>,
        arguments: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument>)>,
    ) -> Result<()> {
        self.launch_named(Some(signal), kernel, workgroups.as_ref(), named(arguments))
    }

    fn launch_named(
        &self,
        abort: Option<&AbortSignal>,
        kernel: &Kernel,
        workgroups: &[usize],
        arguments: Vec<(String, Source)>,
    ) -> Result<()> {
        self.queue_kernel(abort, kernel, workgroups, arguments)
            .map_err(|error| error.within(format_args!("the kernel `{}`", kernel.entry())))
    }

    fn queue_kernel(
        &self,
        abort: Option<&AbortSignal>,
        kernel: &Kernel,
        workgroups: &[usize],
        arguments: Vec<(String, Source)>,
    ) -> Result<()> {
        AbortSignal::check(abort)?;
        let workgroups = kernel.workgroups(workgroups)?;
        let declared = || kernel.resources().iter().map(|resource| &resource.name);
        for (index, (name, _)) in arguments.iter().enumerate() {
            ensure!(
                declared().any(|it| it == name),
                "it has no buffer `{name}`, only [{}]",
                listed(declared())
            );
            ensure!(
                arguments[..index].iter().all(|(other, _)| other != name),
                "`{name}` is given twice"
            );
        }

        let mut job = Job::default();
        let (mut bound, mut reads, mut writes) = (Vec::<(&str, Buffer)>::new(), vec![], vec![]);
        for Resource { name, binding, .. } in kernel.operands() {
            let is_written = binding.space == Space::ReadWrite;
            let given = arguments.iter().find(|(other, _)| other == name);
            let buffer = match &given.ok_or_else(|| invalid!("nothing is given for `{name}`"))?.1 {
                Source::Buffer(buffer) => {
                    buffer.node().check_usable()?;
                    let home = buffer.node();
                    ensure!(self.shares_memory_with(home), "`{name}` is on {home}, not {self}");
                    writes.extend(is_written.then_some(buffer.clone()));
                    reads.push_mut(buffer.clone())
                }
                Source::Value(bytes) => {
                    ensure!(!is_written, "`{name}` is written, so it needs a buffer, not a value");
                    let from = Region::host(&HostMemory::copy_of(bytes)?.into());
                    let buffer = writes.push_mut(Buffer::uninitialised(self, bytes.len())?);
                    job = job.then(Op::Copy { from, to: buffer.region()?.clone() });
                    buffer
                }
            };
            // Written buffers come last, so this meets every pair with one in it.
            if let Some((other, _)) = bound.iter().find(|(_, it)| is_written && it.is(buffer)) {
                return Err(invalid!(
                    "one buffer is both `{other}` and `{name}`, which is written"
                ));
            }
            bound.push((name, buffer.clone()));
        }

        let label = format!("the kernel `{}`", kernel.entry()).into();
        let stand_in = match self.properties().executes {
            Executes::Binaries(it) if !kernel.has_binary_for(it) => Some(Self::host()?),
            _ => None,
        };
        let device = stand_in.as_ref().unwrap_or(self).properties();
        let operands = bound.iter().map(|(_, buffer)| Ok((buffer.region()?.clone(), buffer.len())));
        let operands = operands.collect::<Result<Vec<_>>>()?.into_iter();
        let job = job.reading(&reads).overwriting(&writes);
        match (kernel_command(kernel, label, device, workgroups, operands)?, &stand_in) {
            (None, _) => self.check_usable(),
            (Some(command), None) => self.queue(job.then(command).until(abort)),
            (Some(command), Some(host)) => self.queue_through(host, job, &command, &writes, abort),
        }
    }

    /// Has `host` execute `command` on copies of its operands, which `first` makes ready.
    fn queue_through<'a>(
        &'a self,
        host: &'a Self,
        mut first: Job<'a>,
        command: &Op,
        writes: &'a [Buffer],
        abort: Option<&AbortSignal>,
    ) -> Result<()> {
        let mut last = Job::default().overwriting(writes).reporting_to(&self.stream().unreported);
        let ((inputs, outputs), mut copies) = (command.operands(), Vec::new());
        for (index, region) in inputs.iter().chain(outputs).enumerate() {
            let copy = copies.push_mut(Region::host(&cpu::allocate(region.len)?));
            first = first.then(Op::Copy { from: region.clone(), to: copy.clone() });
            if index >= inputs.len() {
                last = last.then(Op::Copy { from: copy.clone(), to: region.clone() });
            }
        }
        let mut copies = copies.into_iter();
        let command = command.map(|_| copies.next().expect("each operand has a copy"));
        let middle = Job::default().then(command).on_behalf_of(self).until(abort);

        let mut group = JobGroup::default();
        let downloaded = group.push(self, first, []);
        let computed = group.push(host, middle, [downloaded]);
        group.push(self, last, [computed]);
        group.submit(|_| None).map(drop)
    }
}

fn named(
    arguments: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument>)>,
) -> Vec<(String, Source)> {
    arguments.into_iter().map(|(name, it)| (name.as_ref().to_owned(), it.into().0)).collect()
}

/// The command for a launch, or none for an empty one. `operands` has the memory and the size of
/// each of [`Kernel::operands`].
pub(crate) fn kernel_command<R>(
    kernel: &Kernel,
    label: Arc<str>,
    device: &Properties,
    workgroups: [u32; 3],
    operands: impl IntoIterator<Item = (R, usize)>,
) -> Result<Option<Op<R>>> {
    if workgroups.contains(&0) {
        return Ok(None);
    }
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for (resource, (memory, bytes)) in kernel.operands().zip(operands) {
        check_size(resource, bytes, device)?;
        match resource.binding.space {
            Space::ReadWrite => outputs.push(memory),
            _ => inputs.push(memory),
        }
    }

    if let Some(function) = kernel.host_variant().filter(|_| device.executes == Executes::HostTasks)
    {
        let (kernel, function) = (kernel.clone(), function.clone());
        let run = Arc::new(move |args: &mut Args<'_>| {
            let (inputs, outputs) = args.all();
            function(&mut HostLaunch::new(&kernel, workgroups, inputs, outputs))
        });
        return Ok(Some(Op::Host(HostTask { label, run, is_pure: false, inputs, outputs })));
    }
    let Fitted { shader, params, workgroups } = match device.executes {
        Executes::Binaries(kind) => kernel.fit_binary(kind, &device.limits, workgroups)?,
        _ => kernel.fit(&device.limits, workgroups)?,
    };
    Ok(Some(Op::Dispatch(Dispatch {
        label,
        shader: shader.clone(),
        inputs,
        outputs,
        params,
        workgroups,
        fault: None,
    })))
}

fn check_size(resource: &Resource, bytes: usize, device: &Properties) -> Result<()> {
    let Resource { name, min_size, .. } = resource;
    ensure!(bytes >= *min_size, "`{name}` needs at least {min_size} bytes, but has {bytes}");
    ensure!(
        bytes.is_multiple_of(4),
        "`{name}` has {bytes} bytes, which are not whole 4-byte words"
    );
    let limit = match resource.binding.space {
        Space::Uniform => device.limits.uniform_bytes,
        // WGSL's indices and lengths have 32 bits.
        _ => device.max_binding.min(i32::MAX as usize),
    };
    if bytes > limit {
        return Err(unsupported!(
            "`{name}` has {bytes} bytes, but this device binds at most {limit}"
        ));
    }
    Ok(())
}

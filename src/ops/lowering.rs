//! The context in which an operator turns itself into commands.

use std::sync::Arc;

use super::{Operand, Operator, Tuning};
use crate::backend::cpu::{self, Args};
use crate::backend::{Dispatch, Executes, HostFn, HostTask, Op, Properties, Region};
use crate::base::error::{Error, Result};
use crate::base::host_memory::HostMemory;
use crate::base::tensor::{Tensor, TensorType};
use crate::kernel::{FaultSite, Template, WORKGROUP_SIZE, elements_per_word, grid, wgsl};

/// Memory, as one operator names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Input(usize),
    Output(usize),
    Scratch(usize),
}

/// What an operator amounts to, for given shapes.
pub(crate) enum Lowered {
    /// Its output is its first input's memory.
    View,
    /// Its output is already known.
    Literal(Tensor),
    /// Commands that write all of its outputs.
    Commands {
        commands: Vec<Op<Slot>>,
        scratch: Vec<Scratch>,
        /// The input whose memory must be the first output's. The commands name only the output.
        overwrites: Option<usize>,
    },
}

/// Memory that only one operator's commands use.
pub(crate) enum Scratch {
    /// So many bytes, for them to write.
    Blank(usize),
    /// What was worked out when planning, for them to read.
    Constant(Arc<HostMemory>),
}

pub(crate) struct Lowering<'a> {
    pub(super) device: &'a Properties,
    pub(super) inputs: &'a [Operand],
    pub(super) outputs: &'a [TensorType],
    pub(super) label: &'a Arc<str>,
    pub(super) tuning: &'a Tuning,
    pub(super) name: &'static str,
    /// For each of the first inputs, whether its channels are last in memory.
    pub(super) channels_last: Vec<bool>,
    spare: &'a [Option<usize>],
    overwrites: Option<usize>,
    commands: Vec<Op<Slot>>,
    scratch: Vec<Scratch>,
    shortcut: Option<Lowered>,
}

/// A kernel's launch, less its size.
pub(super) struct Launch {
    pub template: Template,
    pub inputs: Vec<Slot>,
    pub output: Slot,
    pub params: Vec<u32>,
    pub fault: Option<Arc<FaultSite>>,
}

impl Launch {
    /// A launch on the operator's first `inputs` inputs and its output.
    pub fn new(template: Template, inputs: usize, params: Vec<u32>) -> Self {
        let inputs = (0..inputs).map(Slot::Input).collect();
        Self { template, inputs, output: Slot::Output(0), params, fault: None }
    }
}

/// Narrows sizes for a kernel's parameters. The planner refuses tensors for which that would lose.
pub(super) fn words<const N: usize>(sizes: [usize; N]) -> Vec<u32> {
    sizes.map(|size| size as u32).to_vec()
}

impl<'a> Lowering<'a> {
    /// Lowers `operator`, which errors at run time will call `label`. `spare` has a number for each
    /// input that may be overwritten, the same for those that share their memory.
    pub fn run(
        operator: &dyn Operator,
        label: &'a Arc<str>,
        device: &'a Properties,
        tuning: &'a Tuning,
        inputs: &'a [Operand],
        outputs: &'a [TensorType],
        spare: &'a [Option<usize>],
    ) -> Result<Lowered> {
        let (name, (overwrites, commands, scratch, shortcut)) =
            (operator.name(), Default::default());
        let mut cx = Self {
            device,
            inputs,
            outputs,
            label,
            tuning,
            name,
            channels_last: Vec::new(),
            spare,
            overwrites,
            commands,
            scratch,
            shortcut,
        };
        if operator.has_effects() || outputs.iter().any(|output| output.len() > 0) {
            operator.lower(&mut cx)?;
        }
        let Self { commands, scratch, overwrites, shortcut, .. } = cx;
        Ok(shortcut.unwrap_or(Lowered::Commands { commands, scratch, overwrites }))
    }

    /// Emits what `lower` does when it takes `inputs` for the operator's, and has one other output.
    /// Those that `slots` does not place are where the operator's own are.
    pub(super) fn redirected(
        &mut self,
        inputs: &[Operand],
        slots: &[Slot],
        (to, ty): (Slot, &TensorType),
        lower: &dyn Fn(&mut Lowering<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut cx = Lowering {
            inputs,
            outputs: std::slice::from_ref(ty),
            channels_last: self.channels_last.clone(),
            spare: &[],
            overwrites: None,
            commands: Vec::new(),
            scratch: std::mem::take(&mut self.scratch),
            shortcut: None,
            ..*self
        };
        lower(&mut cx)?;
        match cx.shortcut.take() {
            Some(Lowered::View) => cx.push(Op::Copy { from: Slot::Input(0), to: Slot::Output(0) }),
            other => assert!(other.is_none(), "only operators on data are redirected"),
        }
        let rename = |slot: &Slot| match *slot {
            Slot::Input(index) if index < slots.len() => slots[index],
            Slot::Output(_) => to,
            other => other,
        };
        self.commands.extend(cx.commands.iter().map(|command| command.map(rename)));
        self.scratch = cx.scratch;
        Ok(())
    }

    /// Whether an input's channels are last in memory.
    pub(super) fn is_last(&self, input: usize) -> bool {
        self.channels_last.get(input) == Some(&true)
    }

    /// The type of the first output.
    pub(super) fn output(&self) -> &'a TensorType {
        &self.outputs[0]
    }

    pub(super) fn on_cpu(&self) -> bool {
        self.device.executes == Executes::HostTasks
    }

    pub(super) fn view(&mut self) {
        self.shortcut = Some(Lowered::View);
    }

    pub(super) fn literal(&mut self, value: Tensor) {
        self.shortcut = Some(Lowered::Literal(value));
    }

    /// Puts the output over the first of some inputs that is spare, and gives all that are there.
    pub(super) fn overwrite_one_of(
        &mut self,
        mut inputs: impl Iterator<Item = usize>,
    ) -> Vec<usize> {
        self.overwrites = inputs.find(|&input| matches!(self.spare.get(input), Some(Some(_))));
        let is_there =
            |&input: &usize| self.overwrites.is_some_and(|it| self.spare[it] == self.spare[input]);
        (0..self.spare.len()).filter(is_there).collect()
    }

    /// Makes the output start as the first input, without a copy if that is spare and is no other.
    pub(super) fn start_from_input(&mut self) {
        if self.overwrite_one_of(0..1).len() != 1 {
            self.overwrites = None;
            self.push(Op::Copy { from: Slot::Input(0), to: Slot::Output(0) });
        }
    }

    /// Memory that lives only as long as the operator's commands need it.
    pub(super) fn scratch(&mut self, bytes: usize) -> Slot {
        self.own(Scratch::Blank(bytes))
    }

    /// A table that the commands can read.
    pub(super) fn constant(&mut self, table: &Tensor) -> Slot {
        self.own(Scratch::Constant(table.memory().clone()))
    }

    fn own(&mut self, scratch: Scratch) -> Slot {
        self.scratch.push(scratch);
        Slot::Scratch(self.scratch.len() - 1)
    }

    pub(super) fn push(&mut self, command: Op<Slot>) {
        self.commands.push(command);
    }

    /// Emits a Rust function over the operator's first `inputs` inputs and its output.
    pub(super) fn host(
        &mut self,
        inputs: usize,
        run: impl Fn(&mut Args<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.host_on((0..inputs).map(Slot::Input).collect(), Slot::Output(0), run);
    }

    pub(super) fn host_on(
        &mut self,
        inputs: Vec<Slot>,
        output: Slot,
        run: impl Fn(&mut Args<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.host_shared(inputs, output, Arc::new(run));
    }

    pub(super) fn host_shared(&mut self, inputs: Vec<Slot>, output: Slot, run: Arc<HostFn>) {
        let label = self.label.clone();
        self.commands.push(Op::Host(HostTask { label, run, inputs, outputs: vec![output] }));
    }

    /// Emits a kernel that has its own `main`.
    pub(super) fn dispatch(&mut self, launch: Launch, workgroups: usize) {
        let Launch { template, inputs, output, params, fault } = launch;
        let shader = if fault.is_some() { template.with_faults() } else { template }.build();
        let (outputs, workgroups) = (vec![output], grid(workgroups));
        self.commands.push(Op::Dispatch(Dispatch {
            label: self.label.clone(),
            shader,
            inputs,
            outputs,
            params,
            workgroups,
            fault,
        }));
    }

    /// Emits a kernel that defines `element(index)`, and whose first parameter is `count`.
    pub(super) fn map(&mut self, launch: Launch) {
        let per_word = elements_per_word(launch.template.output());
        let workgroups = (launch.params[0] as usize).div_ceil(per_word * WORKGROUP_SIZE);
        let word = match per_word {
            1 => "fn word_from(i: u32) -> Out { return element(i); }",
            _ => wgsl!("lib/pack"),
        };
        let template = launch.template.include(word).include(wgsl!("lib/map"));
        self.dispatch(Launch { template, ..launch }, workgroups);
    }

    /// A place where a kernel can fail, with the error for the details that it raises.
    pub(super) fn fault(
        &self,
        describe: impl Fn([u32; 4]) -> Error + Send + Sync + 'static,
    ) -> Arc<FaultSite> {
        let label = self.label.clone();
        Arc::new(FaultSite::new(move |details| describe(details).within(&label)))
    }
}

/// Computes an operator now, on this thread. Every input that it reads must have a value.
pub(crate) fn evaluate(
    operator: &dyn Operator,
    label: &Arc<str>,
    inputs: &[Operand],
    outputs: &[TensorType],
) -> Result<Vec<Tensor>> {
    let input = |index: usize| inputs[index].memory().expect("the input is known");
    let allocate = |bytes: usize| cpu::allocate(bytes).map_err(|error| error.within(label));
    let (device, tuning) = (cpu::properties(), Tuning::default());
    match Lowering::run(operator, label, &device, &tuning, inputs, outputs, &[]) {
        Err(error) => Err(error.within(label)),
        Ok(Lowered::View) => Ok(vec![Tensor::new(outputs[0].clone(), input(0).clone())]),
        Ok(Lowered::Literal(value)) => Ok(vec![value]),
        Ok(Lowered::Commands { commands, scratch, .. }) => {
            let blank = outputs.iter().map(|ty| Scratch::Blank(ty.bytes()));
            let provide = |memory| match memory {
                Scratch::Blank(bytes) => allocate(bytes),
                Scratch::Constant(memory) => Ok(memory),
            };
            let memory: Vec<_> = blank.chain(scratch).map(provide).collect::<Result<_>>()?;
            let region = |slot: &Slot| match *slot {
                Slot::Input(index) => Region::host(input(index)),
                Slot::Output(index) => Region::host(&memory[index]),
                Slot::Scratch(index) => Region::host(&memory[outputs.len() + index]),
            };
            cpu::execute_here(commands.iter().map(|command| command.map(region)).collect())?;
            Ok(outputs.iter().zip(memory).map(|(ty, data)| Tensor::new(ty.clone(), data)).collect())
        }
    }
}

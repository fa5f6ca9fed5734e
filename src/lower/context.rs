//! The context in which an operator turns itself into commands.

use std::sync::Arc;

use super::candidate::{Candidate, Target};
use super::choice::{self, Choice};
use super::common::PORTABLE;
use super::common::elementwise::alone;
use super::common::epilogue::{Epilogue, NO_EPILOGUE};
use super::cpu::Cpu;
use super::gpu::Gpu;
use super::gpu::reach::check_reach;
use super::table::Lazy;
use crate::backend::cpu::Args;
use crate::backend::{Executes, Features, HostFn, HostTask, Op, Properties};
use crate::base::error::{Result, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Operator, Tuning};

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
    Commands(Commands),
}

/// Commands that write all of an operator's outputs.
#[derive(Default)]
pub(crate) struct Commands {
    pub list: Vec<Op<Slot>>,
    pub scratch: Vec<Scratch>,
    /// The input whose memory must be the first output's. The commands name only the output.
    pub overwrites: Option<usize>,
    pub choices: Vec<usize>,
    /// The first choice among rivals, unless these commands are for a plan's other sizes.
    pub rival: Option<Choice>,
}

/// Memory that only one operator's commands use.
#[derive(Clone)]
pub(crate) enum Scratch {
    /// So many bytes, for them to write.
    Blank(usize),
    /// The same, for something that has an element for each pair of two inputs' rows.
    Quadratic(usize),
    /// So many bytes, for them to read.
    Table(usize, Lazy<Tensor>),
}

impl Scratch {
    pub fn bytes(&self) -> usize {
        let (Self::Blank(bytes) | Self::Quadratic(bytes) | Self::Table(bytes, _)) = self;
        *bytes
    }
}

/// One use of an operator, with a run's sizes.
#[derive(Clone, Copy)]
pub(crate) struct Application<'a> {
    pub operator: &'a dyn Operator,
    /// What errors at run time will call it.
    pub label: &'a Arc<str>,
    pub device: &'a Properties,
    pub tuning: &'a Tuning,
    pub inputs: &'a [Operand],
    pub outputs: &'a [TensorType],
    /// A number for each input that may be overwritten, the same for those that share their memory.
    pub spare: &'a [Option<usize>],
    /// What was [chosen](Lowering::choose) when the plan was made, if this is for another size.
    pub choices: &'a [usize],
}

pub(crate) struct Lowering<'a> {
    pub device: &'a Properties,
    pub inputs: &'a [Operand],
    pub outputs: &'a [TensorType],
    pub label: &'a Arc<str>,
    pub tuning: &'a Tuning,
    pub name: &'static str,
    /// What a matmul or a convolution must apply to its result.
    pub epilogue: &'a Epilogue<'a>,
    /// For each of the first inputs, whether its channels are last in memory.
    pub channels_last: Vec<bool>,
    /// The widths of the outputs among which a GPU's matmul may share out its columns.
    pub parts: &'a [usize],
    /// What the candidate that is being lowered needs of the device, and so may use.
    pub uses: Features,
    spare: &'a [Option<usize>],
    earlier_choices: &'a [usize],
    commands: Commands,
    shortcut: Option<Lowered>,
}

impl Application<'_> {
    pub fn lower(self) -> Result<Lowered> {
        let Self { operator, label, device, tuning, inputs, outputs, spare, choices } = self;
        let mut cx = Lowering {
            device,
            inputs,
            outputs,
            label,
            tuning,
            name: operator.name(),
            epilogue: &NO_EPILOGUE,
            channels_last: Vec::new(),
            parts: &[],
            uses: Features::NONE,
            spare,
            earlier_choices: choices,
            commands: Commands::default(),
            shortcut: None,
        };
        if operator.has_effects() || outputs.iter().any(|output| output.len() > 0) {
            cx.lower(operator)?;
            check_reach(operator, &cx, &cx.commands)?;
        }
        Ok(cx.shortcut.unwrap_or(Lowered::Commands(cx.commands)))
    }
}

impl<'a> Lowering<'a> {
    /// Emits an operator on this context's operands, by the first candidate that suits.
    pub fn lower(&mut self, operator: &dyn Operator) -> Result<()> {
        let found = [self.target().candidates(), PORTABLE].into_iter().find_map(|table| {
            table.iter().find(|it| it.applies(operator, self)).map(|first| (table, first))
        });
        let candidate = match found {
            Some((table, Candidate { rival: Some(_), .. })) => {
                self.among_rivals(table, operator)?
            }
            Some((_, first)) => first,
            None if operator.is_elementwise() => return alone(operator, self),
            None => return Err(unsupported!("this device has no code for {}", operator.name())),
        };
        let outer = std::mem::replace(&mut self.uses, candidate.needs);
        (candidate.lower)(operator, self).map(|()| self.uses = outer)
    }

    fn among_rivals(
        &mut self,
        table: &'static [Candidate],
        operator: &dyn Operator,
    ) -> Result<&'static Candidate> {
        let index = match self.earlier_choices.get(self.commands.choices.len()) {
            Some(&earlier) => earlier,
            None => {
                let (index, choice) = choice::choose(table, operator, self);
                self.commands.rival.get_or_insert(choice);
                index
            }
        };
        let candidate = table.get(self.choose(index)).filter(|it| it.applies(operator, self));
        candidate.ok_or_else(|| unsupported!("these sizes need a plan of their own"))
    }

    /// Emits a product of the type `ty`, with its columns in the outputs as these `parts`. If its
    /// candidate cannot do that, it puts the whole in scratch memory, which this gives.
    pub fn lower_in_parts(
        &mut self,
        product: &dyn Operator,
        ty: &TensorType,
        parts: &[usize],
    ) -> Result<Option<Slot>> {
        let (first, commands) = (self.commands.list.len(), std::mem::take(&mut self.commands));
        let (outputs, channels_last) = (std::slice::from_ref(ty), Vec::new());
        let mut cx = Lowering {
            outputs,
            parts,
            channels_last,
            spare: &[],
            commands,
            shortcut: None,
            ..*self
        };
        cx.lower(product)?;
        self.commands = cx.commands;
        if self.commands.list[first..].iter().any(|it| it.operands().1.len() > 1) {
            return Ok(None);
        }
        let whole = self.scratch(ty.bytes());
        for command in &mut self.commands.list[first..] {
            *command = command.map(|&slot| if slot == Slot::Output(0) { whole } else { slot });
        }
        Ok(Some(whole))
    }

    /// Gives `best`, unless the plan was made for another size: then it gives what was best for that.
    /// A choice that changes a shader or the use of memory, but no result, so holds for the whole plan.
    pub fn choose(&mut self, best: usize) -> usize {
        let made = &mut self.commands.choices;
        *made.push_mut(self.earlier_choices.get(made.len()).copied().unwrap_or(best))
    }

    /// Emits what `lower` does when it takes `inputs` for the operator's, and has one other output.
    /// Those that `slots` does not place are where the operator's own are.
    pub fn redirected(
        &mut self,
        inputs: &[Operand],
        slots: &[Slot],
        output: (Slot, &TensorType),
        lower: &dyn Fn(&mut Lowering<'_>) -> Result<()>,
    ) -> Result<()> {
        self.redirected_through(&NO_EPILOGUE, inputs, slots, output, lower)
    }

    pub fn redirected_through(
        &mut self,
        epilogue: &Epilogue<'_>,
        inputs: &[Operand],
        slots: &[Slot],
        (to, ty): (Slot, &TensorType),
        lower: &dyn Fn(&mut Lowering<'_>) -> Result<()>,
    ) -> Result<()> {
        let first = self.commands.list.len();
        let mut cx = Lowering {
            inputs,
            outputs: std::slice::from_ref(ty),
            epilogue,
            channels_last: self.channels_last.clone(),
            parts: if to == Slot::Output(0) && slots.is_empty() { self.parts } else { &[] },
            spare: &[],
            commands: std::mem::take(&mut self.commands),
            shortcut: None,
            ..*self
        };
        let overwrites = cx.commands.overwrites;
        lower(&mut cx)?;
        match cx.shortcut.take() {
            Some(Lowered::View) => cx.push(Op::Copy { from: Slot::Input(0), to: Slot::Output(0) }),
            other => assert!(other.is_none(), "only operators on data are redirected"),
        }
        self.commands = Commands { overwrites, ..cx.commands };
        let rename = |slot: &Slot| match *slot {
            Slot::Input(index) if index < slots.len() => slots[index],
            Slot::Output(_) => to,
            other => other,
        };
        if !slots.is_empty() || to != Slot::Output(0) {
            self.commands.list[first..]
                .iter_mut()
                .for_each(|command| *command = command.map(rename));
        }
        Ok(())
    }

    /// Whether an input's channels are last in memory.
    pub fn is_last(&self, input: usize) -> bool {
        self.channels_last.get(input) == Some(&true)
    }

    /// The type of the first output.
    pub fn output(&self) -> &'a TensorType {
        &self.outputs[0]
    }

    pub fn target(&self) -> &'static dyn Target {
        match self.device.executes {
            Executes::HostTasks => &Cpu,
            Executes::Kernels | Executes::Binaries(_) => &Gpu,
        }
    }

    pub fn view(&mut self) {
        self.shortcut = Some(Lowered::View);
    }

    pub fn literal(&mut self, value: Tensor) {
        self.shortcut = Some(Lowered::Literal(value));
    }

    /// Puts the output over the first of some inputs that is spare, and gives all that are there.
    pub fn overwrite_one_of(&mut self, mut inputs: impl Iterator<Item = usize>) -> Vec<usize> {
        self.commands.overwrites =
            inputs.find(|&input| matches!(self.spare.get(input), Some(Some(_))));
        let is_there = |&input: &usize| {
            self.commands.overwrites.is_some_and(|it| self.spare[it] == self.spare[input])
        };
        (0..self.spare.len()).filter(is_there).collect()
    }

    /// Makes the output start as the first input, without a copy if that is spare and is no other.
    pub fn start_from_input(&mut self) {
        if self.overwrite_one_of(0..1).len() != 1 {
            self.commands.overwrites = None;
            self.push(Op::Copy { from: Slot::Input(0), to: Slot::Output(0) });
        }
    }

    /// Memory that lives only as long as the operator's commands need it.
    pub fn scratch(&mut self, bytes: usize) -> Slot {
        self.own(Scratch::Blank(bytes))
    }

    pub fn quadratic_scratch(&mut self, bytes: usize) -> Slot {
        self.own(Scratch::Quadratic(bytes))
    }

    /// A table of `bytes` for the commands to read. It is made when a run first needs it.
    pub fn table(
        &mut self,
        bytes: usize,
        make: impl FnOnce() -> Result<Tensor> + Send + 'static,
    ) -> Slot {
        self.own(Scratch::Table(bytes, Lazy::new(make)))
    }

    fn own(&mut self, scratch: Scratch) -> Slot {
        self.commands.scratch.push(scratch);
        Slot::Scratch(self.commands.scratch.len() - 1)
    }

    pub fn push(&mut self, command: Op<Slot>) {
        self.commands.list.push(command);
    }

    /// Emits a Rust function over the operator's first `inputs` inputs and its output.
    pub fn host(
        &mut self,
        inputs: usize,
        run: impl Fn(&mut Args<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.host_on((0..inputs).map(Slot::Input).collect(), Slot::Output(0), run);
    }

    pub fn host_on(
        &mut self,
        inputs: Vec<Slot>,
        output: Slot,
        run: impl Fn(&mut Args<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.host_shared(inputs, output, Arc::new(run));
    }

    pub fn host_shared(&mut self, inputs: Vec<Slot>, output: Slot, run: Arc<HostFn>) {
        self.host_task(inputs, vec![output], run);
    }

    pub fn host_task(&mut self, inputs: Vec<Slot>, outputs: Vec<Slot>, run: Arc<HostFn>) {
        let task = HostTask { label: self.label.clone(), run, is_pure: true, inputs, outputs };
        self.commands.list.push(Op::Host(task));
    }
}

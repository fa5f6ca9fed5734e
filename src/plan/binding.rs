//! Binding a plan to sizes other than those that it was made for.
//!
//! The order of the tasks, the layout of memory and the shaders all stay. Each operator whose sizes
//! have changed works out its commands again, which gives their new parameters. If they then have
//! another form, or do not fit, these sizes need a plan of their own.

use std::mem::discriminant;
use std::sync::Arc;

use super::twins::{first_twins, shown};
use super::{Holds, Plan, Sizes, StorageId, Task, Work};
use crate::backend::Op;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::TensorType;
use crate::ir::{Operand, Operator, Program, SiteId, Typed};
use crate::lower::{Application, Commands, Lowered, Scratch, Slot};

/// An operator whose inputs or outputs vary, as it was planned.
pub(super) struct VaryingStep {
    pub operator: Arc<dyn Operator>,
    pub label: Arc<str>,
    pub site: SiteId,
    pub inputs: Vec<Typed>,
    pub outputs: Vec<Typed>,
    pub spare: Vec<Option<usize>>,
    /// None if its output is a view.
    pub commands: Option<Commands>,
    /// The bytes that are set aside for each piece of its scratch memory.
    pub capacities: Vec<usize>,
}

/// What differs from a plan, for one run's sizes.
pub(crate) struct Binding<'a> {
    plan: &'a Plan,
    sizes: &'a Sizes,
    /// For each varying step, unless it is as planned or has an earlier twin.
    commands: Vec<Option<Commands>>,
}

/// One output of a run.
pub(crate) struct OutputPlace {
    pub ty: TensorType,
    /// The most bytes that it has in any run of the plan.
    pub capacity: usize,
    /// The site that has it.
    pub site: SiteId,
}

impl Plan {
    /// The plan's own sizes.
    pub fn as_planned(&self) -> Binding<'_> {
        Binding { plan: self, sizes: &self.sizes, commands: Vec::new() }
    }

    /// Whether a task is other than planned for some sizes.
    pub fn may_change(&self, task: usize) -> bool {
        let (reads, writes) = self.tasks[task].work.operands();
        self.tasks[task].varying.is_some()
            || reads.iter().chain(writes).any(|&id| self.storages[id].holds != Holds::Fixed)
    }

    /// None if the plan cannot serve these sizes. A failure is left to the plan that is then made.
    pub fn bind<'a>(&'a self, program: &Program, sizes: &'a Sizes) -> Option<Binding<'a>> {
        self.capacity.covers(sizes).then_some(())?;
        let mut has_changed = vec![false; self.capacities.len()];
        for (entry, now) in sizes.entries() {
            let planned = self.sizes.entry(entry);
            fits(now.ty.bytes(), planned.ty.bytes(), self.capacities[entry]).then_some(())?;
            has_changed[entry] = (&now.ty, &now.value) != (&planned.ty, &planned.value);
        }
        for state in &program.states {
            state.check_shape(sizes.of(program, state.next).shape()).ok()?;
        }

        let (mut commands, mut inputs, mut outputs) =
            (Vec::with_capacity(self.varying.len()), Vec::new(), Vec::new());
        let is_new = |it: &Typed| matches!(*it, Typed::Varying(entry) if has_changed[entry]);
        for (index, step) in self.varying.iter().enumerate() {
            if self.twin(index) != index || !step.inputs.iter().chain(&step.outputs).any(is_new) {
                commands.push(None);
                continue;
            }
            let input = |(index, it)| shown(sizes.get(it), step.operator.role(index));
            inputs.splice(.., step.inputs.iter().enumerate().map(input));
            outputs.splice(.., step.outputs.iter().map(|it| sizes.get(it).ty.clone()));
            commands.push(step.bind(program, &inputs, &outputs)?);
        }
        Some(Binding { plan: self, sizes, commands })
    }

    fn twin(&self, step: usize) -> usize {
        self.twins.get_or_init(|| first_twins(&self.varying))[step]
    }
}

/// Nothing may become empty or cease to be, since what is empty takes no command.
fn fits(bytes: usize, planned: usize, capacity: usize) -> bool {
    bytes <= capacity && (bytes == 0) == (planned == 0)
}

impl VaryingStep {
    fn bind(
        &self,
        program: &Program,
        inputs: &[Operand],
        outputs: &[TensorType],
    ) -> Option<Option<Commands>> {
        let application = Application {
            operator: &*self.operator,
            label: &self.label,
            device: program.sites[self.site].node.properties(),
            tuning: &program.tuning,
            inputs,
            outputs,
            spare: &self.spare,
            choices: self.commands.as_ref().map_or(&[], |it| &it.choices),
        };
        match (application.lower().ok()?, &self.commands) {
            (Lowered::View, None) => Some(None),
            (Lowered::Commands(now), Some(planned)) => {
                self.has_room_for(&now, planned).then_some(Some(now))
            }
            _ => None,
        }
    }

    fn has_room_for(&self, now: &Commands, planned: &Commands) -> bool {
        let has_room = |((now, planned), &capacity): ((&Scratch, &Scratch), _)| {
            discriminant(now) == discriminant(planned)
                && fits(now.bytes(), planned.bytes(), capacity)
        };
        (now.overwrites, now.scratch.len(), now.list.len())
            == (planned.overwrites, planned.scratch.len(), planned.list.len())
            && now.scratch.iter().zip(&planned.scratch).zip(&self.capacities).all(has_room)
            && now.list.iter().zip(&planned.list).all(|(now, planned)| have_same_form(now, planned))
    }
}

/// Whether a backend can put one command in the place of the other, in a recording.
fn have_same_form(a: &Op<Slot>, b: &Op<Slot>) -> bool {
    a.operands() == b.operands()
        && match (a, b) {
            (Op::Dispatch(a), Op::Dispatch(b)) => a.shader == b.shader,
            _ => discriminant(a) == discriminant(b),
        }
}

impl<'a> Binding<'a> {
    pub fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub fn outputs(&self) -> Vec<OutputPlace> {
        let Plan { tasks, outputs, capacities, .. } = self.plan;
        let place = |typed: &Typed| {
            let ty = self.sizes.get(typed).ty.clone();
            let capacity =
                if let Typed::Varying(entry) = *typed { capacities[entry] } else { ty.bytes() };
            OutputPlace { ty, capacity, site: 0 }
        };
        let mut places = Vec::from_iter(outputs.iter().map(place));
        for task in tasks.iter().rev().take(outputs.len()) {
            if let Work::Output(index, _) = task.work {
                places[index].site = task.site;
            }
        }
        places
    }

    /// Whether a task is other than planned.
    pub fn has_changed(&self, task: &Task) -> bool {
        let (reads, writes) = task.work.operands();
        match task.varying {
            Some([step, _]) => self.of_step(step).is_some(),
            None => {
                matches!(task.work, Work::Upload(_))
                    || reads
                        .iter()
                        .chain(writes)
                        .any(|&id| self.bytes(id) != self.plan.storages[id].bytes)
            }
        }
    }

    /// The bytes that a storage has in use.
    pub fn bytes(&self, id: StorageId) -> usize {
        let storage = &self.plan.storages[id];
        match storage.holds {
            Holds::Fixed => storage.bytes,
            Holds::Entry(entry) => self.sizes.entry(entry).ty.bytes(),
            Holds::Scratch(step, index) => self.scratch(step, index).bytes(),
        }
    }

    /// What a [`Work::Upload`] sends to a storage.
    pub fn contents(&self, id: StorageId) -> Result<&Arc<HostMemory>> {
        let contents = match self.plan.storages[id].holds {
            Holds::Entry(entry) => self.sizes.entry(entry).memory(),
            Holds::Scratch(step, index) => match self.scratch(step, index) {
                Scratch::Table(_, table) => Some(table.get()?.memory()),
                _ => None,
            },
            Holds::Fixed => None,
        };
        Ok(contents.expect("only what the host has is uploaded"))
    }

    /// The command of a task, which was `planned`, over other names for its memory. It keeps its
    /// own label, even if the rest is a twin's.
    pub fn command<R>(
        &self,
        task: &Task,
        planned: &Op<StorageId>,
        mut name: impl FnMut(StorageId) -> R,
    ) -> Op<R> {
        let Some(now) =
            task.varying.and_then(|[step, index]| Some(&self.of_step(step)?.list[index]))
        else {
            return planned.map(|&id| name(id));
        };
        let (reads, writes) = planned.operands();
        let mut storages = reads.iter().chain(writes);
        let mut command = now.map(|_| name(*storages.next().expect("the two have the same form")));
        match (&mut command, planned) {
            (Op::Host(now), Op::Host(planned)) => now.label = planned.label.clone(),
            (Op::Dispatch(now), Op::Dispatch(planned)) => now.label = planned.label.clone(),
            (Op::Gemm(now), Op::Gemm(planned)) => now.label = planned.label.clone(),
            _ => {}
        }
        command
    }

    fn of_step(&self, step: usize) -> Option<&Commands> {
        // A plan that is never bound does not look for twins.
        self.commands.get(step).and_then(|_| self.commands[self.plan.twin(step)].as_ref())
    }

    fn scratch(&self, step: usize, index: usize) -> &Scratch {
        let commands = self.of_step(step).or(self.plan.varying[step].commands.as_ref());
        &commands.expect("a view has no scratch memory").scratch[index]
    }
}

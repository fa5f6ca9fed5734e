//! From operators to tasks, with copies wherever a value must reach another memory domain.

use std::sync::{Arc, OnceLock};

use super::caches::{self, InPlace};
use super::capacity::afforded;
use super::twins::shown;
use super::{
    Capacity, Holds, Place, Plan, Sizes, Storage, StorageId, Task, Trial, VaryingStep, Work,
};
use crate::backend::{Executes, Op, Properties};
use crate::base::error::Result;
use crate::ir::{Cache, EntryId, Node, Operand, Program, Role, SiteId, Typed, Usage, ValueId};
use crate::lower::{Application, Commands, Lowered, Scratch, Slot};
use crate::ops::KernelCall;
use crate::platform::sort_by_key;

/// The plan's tasks and storages, with no layout and no segments yet.
pub(super) fn list(
    program: &Program,
    sizes: &Arc<Sizes>,
    capacity: &Capacity,
    in_place: &[InPlace],
) -> Result<Plan> {
    let nodes = caches::operators(program, in_place);
    let mut capacities = vec![0; program.shapes.entries.len()];
    for (entry, operand) in sizes.entries() {
        capacities[entry] = capacity.of_entry(program, entry, operand.ty.bytes());
    }
    let mut planner = Planner {
        program,
        sizes,
        capacities,
        roots: (0..program.values.len()).collect(),
        homes: vec![Vec::new(); program.values.len()],
        tasks: Vec::new(),
        storages: Vec::new(),
        varying: Vec::new(),
        trials: Vec::new(),
        ready_at: Vec::new(),
        reads_left: read_counts(program, nodes.iter().flatten().map(|it| &**it)),
        is_shared: Vec::new(),
        step: 0,
    };
    for (index, state) in program.states.iter().enumerate() {
        planner.homes[state.value] =
            vec![planner.store_fixed(0, state.initial.ty().bytes(), Place::State(index))];
    }
    for (place, (cache, bytes)) in
        in_place.iter().filter_map(|it| Some((it.cache, it.bytes?))).enumerate()
    {
        planner.add_cache(&program.caches[cache], Place::Cache(place), bytes);
    }
    for node in &nodes {
        if let Some(node) = node {
            planner.add(node).map_err(|error| error.within(&node.label))?;
        }
        planner.step += 1;
    }
    let outputs = planner.add_outputs(in_place)?;

    let Planner { capacities, roots, homes, mut tasks, storages, varying, trials, .. } = planner;
    sort_by_key(&mut tasks, |&(time, _)| time);
    let in_arena = |&home: &StorageId| storages[home].span().map(|_| storages[home].bytes);
    let values = roots
        .iter()
        .map(|&root| (root, homes[root].first().and_then(in_arena).unwrap_or(0)))
        .collect();
    Ok(Plan {
        tasks: tasks.into_iter().map(|(_, task)| task).collect(),
        storages,
        outputs,
        in_place: in_place.into(),
        arenas: Vec::new(),
        segments: Vec::new(),
        sizes: sizes.clone(),
        capacity: capacity.clone(),
        capacities,
        varying,
        trials,
        twins: OnceLock::new(),
        order: (0..program.nodes.len()).collect(),
        values,
    })
}

/// How often each value's memory is read, by operators and as a root.
fn read_counts<'a>(program: &Program, nodes: impl Iterator<Item = &'a Node>) -> Vec<usize> {
    let mut counts = vec![0; program.values.len()];
    let inputs = nodes.flat_map(|node| node.inputs_as(Role::Data));
    inputs.chain(program.roots()).for_each(|id| counts[id] += 1);
    counts
}

/// A task's place in the order: 0 for the inputs, and otherwise one more than the step that it is
/// part of or comes just after.
type Time = usize;

/// After every step, and before the outputs.
const ASSIGNING: Time = Time::MAX - 1;

struct Planner<'a> {
    program: &'a Program,
    sizes: &'a Sizes,
    capacities: Vec<usize>,
    /// For a view, the value whose memory it is; for the rest, themselves.
    roots: Vec<ValueId>,
    /// Where each root is, in each memory domain that has needed it. The first is the original.
    homes: Vec<Vec<StorageId>>,
    tasks: Vec<(Time, Task)>,
    storages: Vec<Storage>,
    varying: Vec<VaryingStep>,
    trials: Vec<Trial>,
    /// When each storage has been written.
    ready_at: Vec<Time>,
    /// For each root, the reads of it and of its views that come after this step.
    reads_left: Vec<usize>,
    /// Whether each storage has been read by a site other than its own.
    is_shared: Vec<bool>,
    step: usize,
}

impl<'a> Planner<'a> {
    fn add(&mut self, node: &Node) -> Result<()> {
        let (site, device) = (node.site, self.device(node.site));
        node.inputs_as(Role::Data).for_each(|id| self.reads_left[self.roots[id]] -= 1);
        let input = |(index, &id)| shown(self.operand(id), node.operator.role(index));
        let inputs = Vec::from_iter(node.inputs.iter().enumerate().map(input));
        let outputs = Vec::from_iter(node.outputs.iter().map(|&id| self.operand(id).ty.clone()));
        outputs.iter().try_for_each(|ty| {
            device.check_allocation(ty.bytes()).map_err(|error| error.within(ty))
        })?;
        let may_share = self.program.options.seq_opt.enable_mem_plan_opt;
        let spare =
            |&id| Some(self.roots[id]).filter(|&root| may_share && self.is_spare(root, site));
        let spare: Vec<_> = node.inputs.iter().map(spare).collect();

        let (operator, label, tuning) = (&*node.operator, &node.label, &self.program.tuning);
        let application = Application {
            operator,
            label,
            device,
            tuning,
            inputs: &inputs,
            outputs: &outputs,
            spare: &spare,
            choices: &[],
        };
        let varies = !operator.is_free()
            && node
                .inputs
                .iter()
                .chain(&node.outputs)
                .any(|&id| self.program.values[id].entry.is_some());
        let (commands, capacities) = match application.lower()? {
            Lowered::View => {
                self.add_view(node, may_share);
                (None, Vec::new())
            }
            Lowered::Commands(commands) => {
                let trial =
                    commands.rival.as_ref().and_then(|it| Trial::new(node, it, &inputs, &outputs));
                let is_new =
                    |new: &Trial| self.trials.iter().all(|it| it.contest.key != new.contest.key);
                self.trials.extend(trial.filter(is_new));
                let capacities = Vec::from_iter(
                    commands.scratch.iter().map(|it| self.scratch_capacity(node, it)),
                );
                self.add_commands(
                    node,
                    &commands,
                    &capacities,
                    varies.then_some(self.varying.len()),
                )?;
                (Some(commands), capacities)
            }
            Lowered::Literal(_) => {
                unreachable!("the shape pass has taken out what only reads shapes")
            }
        };
        if varies {
            let typed = |(&id, input): (&ValueId, Operand)| {
                self.program.values[id].entry.map_or(Typed::Fixed(input), Typed::Varying)
            };
            let inputs = node.inputs.iter().zip(inputs).map(typed).collect();
            let outputs = node.outputs.iter().map(|&id| self.program.typed(id)).collect();
            let (operator, label) = (node.operator.clone(), node.label.clone());
            self.varying.push(VaryingStep {
                operator,
                label,
                site,
                inputs,
                outputs,
                spare,
                commands,
                capacities,
            });
        }
        Ok(())
    }

    fn add_cache(&mut self, cache: &Cache, place: Place, bytes: usize) {
        let mut storage = Storage { site: 0, bytes, capacity: bytes, holds: Holds::Fixed, place };
        // Any operator may read one that has no gaps, and must then be given only what is in use.
        if let Usage::Appended(_, growth) = &cache.usage
            && let (true, Some(entry)) =
                (growth.is_contiguous, self.program.values[cache.value].entry)
        {
            (storage.bytes, storage.holds) =
                (self.operand(cache.value).ty.bytes(), Holds::Entry(entry));
        }
        self.homes[cache.value] = vec![self.store(storage)];
    }

    fn add_view(&mut self, node: &Node, may_share: bool) {
        let (of, view) = (node.inputs[0], node.outputs[0]);
        if may_share {
            self.roots[view] = self.roots[of];
            self.reads_left[self.roots[of]] += self.reads_left[view];
        } else {
            let (from, to) = (self.home(of, node.site), self.home(view, node.site));
            self.push(self.step + 1, node.site, Work::Command(Op::Copy { from, to }));
        }
    }

    /// `varying` is the operator's number among the varying steps, if it is one.
    fn add_commands(
        &mut self,
        node: &Node,
        commands: &Commands,
        capacities: &[usize],
        varying: Option<usize>,
    ) -> Result<()> {
        let site = node.site;
        if let Some(index) = commands.overwrites {
            self.homes[node.outputs[0]] = vec![self.home(node.inputs[index], site)];
        }
        let mut scratch = vec![None; commands.scratch.len()];
        let mut storage = |slot: &Slot| match *slot {
            Slot::Input(index) => self.home(node.inputs[index], site),
            Slot::Output(index) => self.home(node.outputs[index], site),
            Slot::Scratch(index) => *scratch[index].get_or_insert_with(|| {
                let holds = varying.map_or(Holds::Fixed, |step| Holds::Scratch(step, index));
                self.provide(site, &commands.scratch[index], capacities[index], holds)
            }),
        };
        // All transfers come first, so that none splits the operator's commands.
        let list: Vec<_> = commands.list.iter().map(|it| it.map(&mut storage)).collect();
        for (index, command) in list.into_iter().enumerate() {
            self.check_bindings(&command, self.device(site))?;
            let takes_capacity =
                matches!(command, Op::Dispatch(_)) && !node.operator.is::<KernelCall>();
            let task = self.push(self.step + 1, site, Work::Command(command));
            (task.varying, task.takes_capacity) =
                (varying.map(|step| [step, index]), takes_capacity);
            task.candidate = commands.rival.as_ref().map(|it| it.name);
        }
        Ok(())
    }

    /// Scratch memory is taken to grow as the operand that grows the most. If it grows more, the
    /// plan is left a little early.
    fn scratch_capacity(&self, node: &Node, scratch: &Scratch) -> usize {
        let entries =
            node.inputs.iter().chain(&node.outputs).filter_map(|&id| self.program.values[id].entry);
        let growth = |entry: EntryId| {
            self.capacities[entry] as f64 / self.sizes.entry(entry).ty.bytes().max(1) as f64
        };
        let growth = entries.map(growth).fold(1.0, f64::max);
        let growth = if let Scratch::Quadratic(_) = scratch { growth * growth } else { growth };
        afforded(self.program, scratch.bytes(), (scratch.bytes() as f64 * growth).ceil() as usize)
    }

    fn provide(
        &mut self,
        site: SiteId,
        scratch: &Scratch,
        capacity: usize,
        holds: Holds,
    ) -> StorageId {
        if let (Scratch::Table(bytes, table), Holds::Fixed) = (scratch, holds) {
            return self.store_fixed(site, *bytes, Place::Table(table.clone()));
        }
        let id = self.store(Storage {
            site,
            bytes: scratch.bytes(),
            capacity,
            holds,
            place: Place::UNPLACED,
        });
        if let Scratch::Table(..) = scratch {
            self.push(0, site, Work::Upload(id));
        }
        id
    }

    /// Whether `site` may overwrite its copy of a root. Memory that another site reads is left
    /// alone, since the two would have to take turns.
    fn is_spare(&self, root: ValueId, site: SiteId) -> bool {
        let is_own = |home: StorageId| self.storages[home].site == site && !self.is_shared[home];
        self.reads_left[root] == 0
            && self.operand(root).memory().is_none()
            && self.home_near(root, site).is_none_or(is_own)
    }

    fn check_bindings(&self, command: &Op<StorageId>, device: &Properties) -> Result<()> {
        let (reads, writes) = command.operands();
        reads.iter().chain(writes).try_for_each(|&id| device.check_binding(self.storages[id].bytes))
    }

    /// Copies each state's next value in, unless it was computed there. Says which are so replaced.
    fn assign_states(&mut self) -> Result<Vec<bool>> {
        let mut sources = Vec::new();
        for state in &self.program.states {
            state.check_shape(self.operand(state.next).shape())?;
            sources.push(self.home(state.next, 0));
        }
        let is_replaced = Vec::from_iter(sources.iter().enumerate().map(|(to, &from)| from != to));
        for (to, from) in sources.into_iter().enumerate().filter(|&(to, _)| is_replaced[to]) {
            let from = self.rescued(from, &is_replaced);
            self.push(ASSIGNING, 0, Work::Command(Op::Copy { from, to }));
        }
        Ok(is_replaced)
    }

    /// Memory that still holds what `home` does once the states are assigned, as in a swap.
    fn rescued(&mut self, home: StorageId, is_replaced: &[bool]) -> StorageId {
        if is_replaced.get(home) != Some(&true) {
            return home;
        }
        let to = self.store(self.storages[home].twin(0));
        self.push(ASSIGNING - 1, 0, Work::Command(Op::Copy { from: home, to }));
        to
    }

    fn add_outputs(&mut self, in_place: &[InPlace]) -> Result<Vec<Typed>> {
        let (is_replaced, producers) = (self.assign_states()?, self.program.producers());
        for (index, (name, id)) in self.program.outputs.iter().enumerate() {
            if in_place.iter().any(|it| self.program.caches[it.cache].output() == Some(index)) {
                continue;
            }
            // A view stays where its memory is.
            let site = producers[self.roots[*id]].map_or(0, |step| self.program.nodes[step].site);
            let fits = self.device(site).check_allocation(self.operand(*id).ty.bytes());
            fits.map_err(|it| it.within(format_args!("the output {name:?}")))?;
            let home = self.home(*id, site);
            let home = self.rescued(home, &is_replaced);
            self.push(Time::MAX, site, Work::Output(index, home));
        }
        Ok(self.program.outputs.iter().map(|&(_, id)| self.program.typed(id)).collect())
    }

    /// Memory that has the value and that `site` can use.
    fn home(&mut self, id: ValueId, site: SiteId) -> StorageId {
        let id = self.roots[id];
        if let Some(home) = self.home_near(id, site) {
            return home;
        }
        let (operand, entry) = (self.operand(id), self.program.values[id].entry);
        if let (Some(memory), None) = (operand.memory(), entry) {
            let home = self.store_fixed(site, memory.len(), Place::Constant(memory.clone()));
            return *self.homes[id].push_mut(home);
        }
        let bytes = operand.ty.bytes();
        let (capacity, holds) =
            entry.map_or((bytes, Holds::Fixed), |it| (self.capacities[it], Holds::Entry(it)));
        let home = self.store(Storage { site, bytes, capacity, holds, place: Place::UNPLACED });
        match self.program.index_of_input(id) {
            Some(index) => _ = self.push(0, site, Work::Input(index, home)),
            None if operand.memory().is_some() => _ = self.push(0, site, Work::Upload(home)),
            None if self.homes[id].is_empty() => {}
            None => self.transfer(id, home),
        }
        *self.homes[id].push_mut(home)
    }

    fn home_near(&self, root: ValueId, site: SiteId) -> Option<StorageId> {
        let domain_of = |site| self.device(site).domain;
        let is_near = |&home: &StorageId| domain_of(self.storages[home].site) == domain_of(site);
        self.homes[root].iter().copied().find(is_near)
    }

    /// Fills `to` with a value that is in another memory domain.
    fn transfer(&mut self, id: ValueId, to: StorageId) {
        let (original, target) = (self.homes[id][0], self.storages[to].site);
        let source = self.storages[original].site;
        let sites = &self.program.sites;
        if self.is_host(target) {
            // Only a device can read its own memory. Doing so at once keeps its work in one piece.
            let site = sites[source].copy_stream.unwrap_or(source);
            self.push(self.ready_at[original], site, Work::Transfer { from: original, to });
            return;
        }
        let is_direct = self.is_host(source)
            || sites[target].node.backend().can_copy_from(sites[source].node.backend());
        let from = match is_direct {
            true => original,
            false => {
                let host = (0..sites.len()).find(|&site| self.is_host(site));
                self.home(id, host.expect("a program on two devices has a site on the host"))
            }
        };
        // On a copy stream it starts early, to overlap. On the reader's own, it would hold that up.
        let (time, site) = match sites[target].copy_stream {
            Some(site) => (self.ready_at[from], site),
            None => (self.step + 1, target),
        };
        self.push(time, site, Work::Transfer { from, to });
    }

    fn push(&mut self, time: Time, site: SiteId, work: Work) -> &mut Task {
        let (reads, writes) = work.operands();
        reads.iter().for_each(|&read| self.is_shared[read] |= self.storages[read].site != site);
        writes.iter().for_each(|&written| self.ready_at[written] = time);
        let is_of_step = matches!(work, Work::Command(_)) && self.step < self.program.nodes.len();
        let step = is_of_step.then_some(self.step);
        &mut self.tasks.push_mut((time, Task { step, ..Task::new(site, work) })).1
    }

    fn store_fixed(&mut self, site: SiteId, bytes: usize, place: Place) -> StorageId {
        self.store(Storage { site, bytes, capacity: bytes, holds: Holds::Fixed, place })
    }

    fn store(&mut self, storage: Storage) -> StorageId {
        self.storages.push(storage);
        self.ready_at.push(0);
        self.is_shared.push(false);
        self.storages.len() - 1
    }

    fn operand(&self, id: ValueId) -> &'a Operand {
        self.sizes.of(self.program, id)
    }

    fn device(&self, site: SiteId) -> &'a Properties {
        self.program.sites[site].node.properties()
    }

    fn is_host(&self, site: SiteId) -> bool {
        self.device(site).executes == Executes::HostTasks
    }
}

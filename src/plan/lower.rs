//! From operators to tasks, with copies wherever a value must reach another memory domain.
//!
//! Shape arithmetic is done here, on the host, so that a run never has to read anything back.

use super::{Place, Plan, PlanKey, Storage, StorageId, Task, Work};
use crate::backend::{Executes, Op, Properties};
use crate::base::error::Result;
use crate::base::free_list::Span;
use crate::base::tensor::TensorType;
use crate::ir::{Node, Operand, Program, Role, SiteId, ValueId, infer};
use crate::lower::{Application, Commands, Lowered, Scratch, Slot, are_small, evaluate};
use crate::platform::sort_by_key;

/// The plan's tasks and storages, with no layout and no segments yet.
pub(super) fn lower(program: &Program, key: &PlanKey) -> Result<Plan> {
    let mut planner = Planner {
        program,
        values: program.values.iter().map(|value| value.known.clone()).collect(),
        roots: (0..program.values.len()).collect(),
        homes: vec![Vec::new(); program.values.len()],
        tasks: Vec::new(),
        storages: Vec::new(),
        ready_at: Vec::new(),
        reads_left: read_counts(program),
        is_shared: Vec::new(),
        step: 0,
    };
    for ((_, id), entry) in program.inputs.iter().zip(key) {
        planner.values[*id] = entry.clone().map(|(ty, value)| Operand { ty, value, packed: None });
    }
    for (index, state) in program.states.iter().enumerate() {
        let (ty, place) = (state.initial.ty().clone(), Place::State(index));
        planner.homes[state.value] =
            vec![planner.store(Storage { site: 0, bytes: ty.bytes(), place })];
        planner.values[state.value] = Some(Operand::unknown(ty));
    }
    let (decides_shapes, is_read) = (program.decides_shapes(), read_values(program));
    for node in &program.nodes {
        let any = |of: &[bool]| node.outputs.iter().any(|&id| of[id]);
        planner.add(node, any(&decides_shapes), any(&is_read))?;
        planner.step += 1;
    }
    planner.finish()
}

/// For each value, whether its elements are wanted, and not just its shape.
fn read_values(program: &Program) -> Vec<bool> {
    let mut is_read = vec![program.options.rewrites() < 2; program.values.len()];
    program.roots().for_each(|id| is_read[id] = true);
    for node in program.nodes.iter().rev() {
        is_read[node.outputs[0]] |= !node.operator.is_foldable();
        let is_computed = node.outputs.iter().any(|&id| is_read[id]);
        for (id, role) in node.roles() {
            is_read[id] |= role == Role::Parameter || (is_computed && role == Role::Data);
        }
    }
    is_read
}

/// How often each value's memory is read, by operators and as a root.
fn read_counts(program: &Program) -> Vec<usize> {
    let mut counts = vec![0; program.values.len()];
    let inputs = program.nodes.iter().flat_map(|node| node.inputs_as(Role::Data));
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
    values: Vec<Option<Operand>>,
    /// For a view, the value whose memory it is; for the rest, themselves.
    roots: Vec<ValueId>,
    /// Where each root is, in each memory domain that has needed it. The first is the original.
    homes: Vec<Vec<StorageId>>,
    tasks: Vec<(Time, Task)>,
    storages: Vec<Storage>,
    /// When each storage has been written.
    ready_at: Vec<Time>,
    /// For each root, the reads of it and of its views that come after this step.
    reads_left: Vec<usize>,
    /// Whether each storage has been read by a site other than its own.
    is_shared: Vec<bool>,
    step: usize,
}

impl<'a> Planner<'a> {
    fn add(&mut self, node: &Node, decides_shapes: bool, is_read: bool) -> Result<()> {
        let operands: Vec<_> = node.inputs.iter().map(|&id| self.operand(id).clone()).collect();
        let types = infer(&*node.operator, &operands).map_err(|error| error.within(&node.label))?;
        node.inputs_as(Role::Data).for_each(|id| self.reads_left[self.roots[id]] -= 1);
        if !is_read {
            for (&id, ty) in node.outputs.iter().zip(types) {
                self.values[id] = Some(Operand::unknown(ty));
            }
            return Ok(());
        }
        let is_small = self.program.options.rewrites() >= 2 && are_small(&types);
        if (decides_shapes || is_small) && node.can_evaluate(&operands) {
            let results = evaluate(&*node.operator, &node.label, &operands, &types)?;
            for (&id, result) in node.outputs.iter().zip(results) {
                self.values[id] = Some(Operand::known(result));
            }
            return Ok(());
        }
        self.lower(node, &operands, &types).map_err(|error| error.within(&node.label))
    }

    fn lower(&mut self, node: &Node, operands: &[Operand], types: &[TensorType]) -> Result<()> {
        let (site, device) = (node.site, self.device(node.site));
        for (&id, ty) in node.outputs.iter().zip(types) {
            // Before lowering, which may make tables in proportion to the size.
            device.check_allocation(ty.bytes()).map_err(|error| error.within(ty))?;
            self.values[id] = Some(Operand::unknown(ty.clone()));
        }
        let may_share = self.program.options.seq_opt.enable_mem_plan_opt;
        let spare =
            |&id| Some(self.roots[id]).filter(|&root| may_share && self.is_spare(root, site));
        let spare: Vec<_> = node.inputs.iter().map(spare).collect();
        let (operator, tuning) = (&*node.operator, &self.program.tuning);
        let application = Application {
            operator,
            label: &node.label,
            device,
            tuning,
            inputs: operands,
            outputs: types,
            spare: &spare,
            choices: &[],
        };
        match application.lower()? {
            Lowered::View if may_share => {
                let (root, view) = (self.roots[node.inputs[0]], node.outputs[0]);
                self.roots[view] = root;
                self.reads_left[root] += self.reads_left[view];
            }
            Lowered::View => {
                let (from, to) =
                    (self.home(node.inputs[0], site), self.home(node.outputs[0], site));
                self.push(self.step + 1, site, Work::Command(Op::Copy { from, to }));
            }
            Lowered::Literal(value) => self.values[node.outputs[0]] = Some(Operand::known(value)),
            Lowered::Commands(Commands { list: commands, scratch, overwrites, .. }) => {
                if let Some(index) = overwrites {
                    self.homes[node.outputs[0]] = vec![self.home(node.inputs[index], site)];
                }
                let scratch: Vec<_> = scratch
                    .into_iter()
                    .map(|scratch| self.provide(site, scratch))
                    .collect::<Result<_>>()?;
                let mut storage = |slot: &Slot| match *slot {
                    Slot::Input(index) => self.home(node.inputs[index], site),
                    Slot::Output(index) => self.home(node.outputs[index], site),
                    Slot::Scratch(index) => scratch[index],
                };
                // All transfers come first, so that none splits the operator's commands.
                let commands: Vec<_> = commands.iter().map(|it| it.map(&mut storage)).collect();
                for command in commands {
                    self.check_bindings(&command, device)?;
                    self.push(self.step + 1, site, Work::Command(command));
                }
            }
        }
        Ok(())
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
        let to = self.in_arena(0, self.storages[home].bytes);
        self.push(ASSIGNING - 1, 0, Work::Command(Op::Copy { from: home, to }));
        to
    }

    fn finish(mut self) -> Result<Plan> {
        let is_replaced = self.assign_states()?;
        let (mut outputs, producers) = (Vec::new(), self.program.producers());
        for (index, (name, id)) in self.program.outputs.iter().enumerate() {
            // A view stays where its memory is.
            let site = producers[self.roots[*id]].map_or(0, |step| self.program.nodes[step].site);
            let (ty, home) = (self.operand(*id).ty.clone(), self.home(*id, site));
            self.device(site)
                .check_allocation(ty.bytes())
                .map_err(|it| it.within(format_args!("the output {name:?}")))?;
            let home = self.rescued(home, &is_replaced);
            self.push(Time::MAX, site, Work::Output(index, home));
            outputs.push(ty);
        }
        sort_by_key(&mut self.tasks, |&(time, _)| time);
        let in_arena =
            |&home: &StorageId| self.storages[home].span().map(|_| self.storages[home].bytes);
        let bytes = |root: ValueId| self.homes[root].first().and_then(in_arena).unwrap_or(0);
        let values = self.roots.iter().map(|&root| (root, bytes(root))).collect();
        let tasks = self.tasks.into_iter().map(|(_, task)| task).collect();
        let (storages, arenas, segments) = (self.storages, Vec::new(), Vec::new());
        Ok(Plan {
            tasks,
            storages,
            outputs,
            arenas,
            segments,
            order: (0..self.step).collect(),
            values,
        })
    }

    /// Memory that has the value and that `site` can use.
    fn home(&mut self, id: ValueId, site: SiteId) -> StorageId {
        let id = self.roots[id];
        if let Some(home) = self.home_near(id, site) {
            return home;
        }

        let home = match self.operand(id).memory().cloned() {
            Some(memory) => {
                let constant = self.program.values[id].known.as_ref().and_then(Operand::memory);
                let (bytes, shared_as) = (memory.len(), constant.map(|_| id));
                self.store(Storage { site, bytes, place: Place::Constant { memory, shared_as } })
            }
            None => {
                let home = self.in_arena(site, self.operand(id).ty.bytes());
                match self.program.index_of_input(id) {
                    Some(index) => self.push(0, site, Work::Input(index, home)),
                    None if self.homes[id].is_empty() => {}
                    None => self.transfer(id, home),
                }
                home
            }
        };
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
            return self.push(self.ready_at[original], site, Work::Transfer { from: original, to });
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

    fn push(&mut self, time: Time, site: SiteId, work: Work) {
        let (reads, writes) = work.operands();
        reads.iter().for_each(|&read| self.is_shared[read] |= self.storages[read].site != site);
        writes.iter().for_each(|&written| self.ready_at[written] = time);
        let is_of_step = matches!(work, Work::Command(_)) && self.step < self.program.nodes.len();
        let step = is_of_step.then_some(self.step);
        self.tasks.push((time, Task { site, step, work }));
    }

    fn provide(&mut self, site: SiteId, scratch: Scratch) -> Result<StorageId> {
        Ok(match scratch {
            Scratch::Blank(bytes) => self.in_arena(site, bytes),
            Scratch::Table(bytes, table) => {
                let place =
                    Place::Constant { memory: table.get()?.memory().clone(), shared_as: None };
                self.store(Storage { site, bytes, place })
            }
        })
    }

    fn in_arena(&mut self, site: SiteId, bytes: usize) -> StorageId {
        let place = Place::Arena(Span { chunk: 0, offset: 0, len: 0 });
        self.store(Storage { site, bytes, place })
    }

    fn store(&mut self, storage: Storage) -> StorageId {
        self.storages.push(storage);
        self.ready_at.push(0);
        self.is_shared.push(false);
        self.storages.len() - 1
    }

    fn operand(&self, id: ValueId) -> &Operand {
        self.values[id].as_ref().expect("a value is planned before it is used")
    }

    fn device(&self, site: SiteId) -> &'a Properties {
        self.program.sites[site].node.properties()
    }

    fn is_host(&self, site: SiteId) -> bool {
        self.device(site).executes == Executes::HostTasks
    }
}

//! `var_sanity_check_first_run`: each value must be read as it was written.
//!
//! A checked run issues its commands one by one, with probes between them. On the CPU a probe takes
//! a checksum; on a device, which may have no code for that, it takes a copy to the host.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::backend::cpu::Args;
use crate::backend::{HostTask, Op, Region};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result};
use crate::base::tensor::Tensor;
use crate::ir::Program;
use crate::plan::{Plan, StorageId, Task, Work};
use crate::sequence::run::recorded::{Part, Recorded};

/// The probes of one run, in the order of the plan.
#[derive(Default)]
pub(in crate::sequence) struct Audit {
    probes: Vec<Probe>,
    /// The storages that a probe will have seen since they were last written.
    seen: HashSet<StorageId>,
}

struct Probe {
    storage: StorageId,
    moment: Moment,
    /// The task that it is next to.
    label: Arc<str>,
    /// Filled by the run.
    witness: Tensor,
}

#[derive(Clone, Copy)]
enum Moment {
    Written,
    /// Of a constant, or of what another device has written.
    FirstRead,
    Read,
}

impl Audit {
    /// The checked form of a static plan.
    pub fn of(program: &Program, plan: &Plan, recorded: &Recorded) -> Result<(Recorded, Self)> {
        let mut audit = Self::default();
        let parts =
            |task: &Task| audit.parts(program, plan, task, &|id| recorded.memory.region(id));
        Ok((recorded.rewritten(plan, parts)?, audit))
    }

    /// A task between its probes. Tasks must come in the plan's order.
    pub fn parts(
        &mut self,
        program: &Program,
        plan: &Plan,
        task: &Task,
        region: &dyn Fn(StorageId) -> Region,
    ) -> Result<Vec<Part>> {
        let (label, (reads, writes)) = (label(program, task), task.work.operands());
        let can_probe = |id: StorageId| {
            let [here, there] = [task.site, plan.storages[id].site].map(|it| &program.sites[it]);
            plan.storages[id].bytes > 0 && here.node.shares_memory_with(&there.node)
        };
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for &id in reads.iter().filter(|&&id| can_probe(id)) {
            let is_new = self.seen.insert(id);
            let is_consumed = writes.iter().any(|&to| overlap(&region(id), &region(to)));
            if is_new || is_consumed {
                let moment = if is_new { Moment::FirstRead } else { Moment::Read };
                before.push(self.probe(id, moment, &label, region(id))?);
            }
            // Looking afterwards also catches the reader itself.
            if !is_consumed {
                after.push(self.probe(id, Moment::Read, &label, region(id))?);
            }
        }
        for &id in writes {
            if can_probe(id) {
                // A command that works in place names its memory only once.
                if !self.seen.insert(id) && !reads.contains(&id) {
                    before.push(self.probe(id, Moment::Read, &label, region(id))?);
                }
                after.push(self.probe(id, Moment::Written, &label, region(id))?);
            } else {
                self.seen.remove(&id);
            }
        }
        Ok(before
            .into_iter()
            .chain([Part::new(&plan.as_planned(), task, region)?])
            .chain(after)
            .collect())
    }

    /// Compares what the probes saw. The run must have succeeded.
    pub fn verdict(self) -> Result<()> {
        let mut expected = HashMap::<_, (u64, Arc<str>, &str)>::new();
        for Probe { storage, moment, label, witness } in self.probes {
            let sum = checksum(witness.as_bytes());
            let verb = match moment {
                Moment::Written => "wrote",
                Moment::FirstRead => "first read",
                Moment::Read => match &expected[&storage] {
                    (former, ..) if *former == sum => continue,
                    (_, source, verb) => {
                        return Err(Error::Execution(format!(
                            "the sanity check failed: the value that {source} {verb} had changed \
                             once {label} had read it"
                        )));
                    }
                },
            };
            expected.insert(storage, (sum, label, verb));
        }
        Ok(())
    }

    fn probe(
        &mut self,
        storage: StorageId,
        moment: Moment,
        label: &Arc<str>,
        from: Region,
    ) -> Result<Part> {
        let is_on_host = from.as_host().is_some();
        let witness = Tensor::zeros(DType::U8, [if is_on_host { 8 } else { from.len }])?;
        let (label, to) = (label.clone(), Region::host(witness.memory()));
        self.probes.push(Probe { storage, moment, label: label.clone(), witness });
        if !is_on_host {
            return Ok(Part::Fixed(Op::Copy { from, to }));
        }
        let run = Arc::new(|args: &mut Args<'_>| {
            args.output::<u64>(0)[0] = checksum(args.input(0));
            Ok(())
        });
        Ok(Part::Fixed(Op::Host(HostTask {
            label,
            run,
            is_pure: true,
            inputs: vec![from],
            outputs: vec![to],
        })))
    }
}

fn label(program: &Program, task: &Task) -> Arc<str> {
    match (&task.work, task.step) {
        (Work::Input(index, _), _) => {
            format!("the input {:?}", program.inputs[*index].0.name).into()
        }
        (Work::Output(index, _), _) => format!("the output {:?}", program.outputs[*index].0).into(),
        (Work::Upload(_), _) => "an upload".into(),
        (_, Some(step)) => program.nodes[step].label.clone(),
        (Work::Command(_), None) => "an assignment".into(),
        (_, None) => "a transfer".into(),
    }
}

fn overlap(a: &Region, b: &Region) -> bool {
    a.memory.address() == b.memory.address()
        && a.offset.max(b.offset) < (a.offset + a.len).min(b.offset + b.len)
}

/// Each step can be undone, so a change within one word always changes the sum.
fn checksum(bytes: &[u8]) -> u64 {
    let mix =
        |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().fold(0, |sum, &word| mix(sum, u64::from_le_bytes(word)));
    rest.iter().fold(sum, |sum, &byte| mix(sum, byte.into()))
}

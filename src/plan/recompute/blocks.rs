//! What follows from cutting the steps into blocks.
//!
//! A value that the next block reads is a checkpoint, and stays. Any other goes with its block, and
//! is computed again, once, when a later block first needs it.

use crate::ir::{Node, Program, Role, ValueId};
use crate::plan::Plan;
use crate::plan::tighten::peak;

/// A result this many times smaller than an operand is kept, or it would bring that one back.
const NEGLIGIBLE: usize = 16;

/// A plan's operators, numbered in its order.
pub(super) struct Steps<'a> {
    pub all: Vec<Step<'a>>,
    values: Vec<Value>,
}

pub(super) struct Step<'a> {
    node: &'a Node,
    reads: Vec<ValueId>,
    /// The bytes of its results, unless they are views.
    pub bytes: usize,
    pub may_end_block: bool,
}

#[derive(Clone, Copy, Default)]
struct Value {
    bytes: usize,
    producer: Option<usize>,
    is_view: bool,
    is_output: bool,
    may_go: bool,
}

impl<'a> Steps<'a> {
    pub fn new(program: &'a Program, plan: &Plan) -> Self {
        let mut values = vec![Value::default(); plan.values.len()];
        for (id, &(root, bytes)) in plan.values.iter().enumerate() {
            (values[id].bytes, values[id].is_view) = (bytes, root != id);
        }
        for id in program.roots().filter(|id| !program.kept.contains(id)) {
            values[plan.values[id].0].is_output = true;
        }
        let mut may_end = vec![program.endpoints.is_empty(); program.nodes.len()];
        for step in program.endpoints.iter().filter_map(|&id| program.steps[id]) {
            may_end[step] = true;
        }

        let mut all = Vec::new();
        for &index in &plan.order {
            let node = &program.nodes[index];
            let reads: Vec<_> = node.inputs_as(Role::Data).collect();
            let largest = reads.iter().map(|&id| values[id].bytes).max().unwrap_or(0);
            let mut bytes = 0_usize;
            for &id in &node.outputs {
                let value = &mut values[id];
                value.producer = Some(all.len());
                // What may not be computed early may not be computed twice: kernels, and effects.
                value.may_go = node.operator.is_foldable()
                    && !value.is_output
                    && value.bytes > largest / NEGLIGIBLE;
                bytes = bytes.saturating_add(if value.is_view { 0 } else { value.bytes });
            }
            all.push(Step { node, reads, bytes, may_end_block: may_end[index] });
        }
        Self { all, values }
    }

    /// The steps to run, some of them twice, if blocks end after those that `ends` flags. The
    /// results of the `kept` steps all stay.
    pub fn schedule(&self, ends: &[bool], kept: &[usize]) -> Vec<usize> {
        let mut is_gone: Vec<_> = self.values.iter().map(|value| value.may_go).collect();
        let restore = |is_gone: &mut [bool], step: usize| {
            self.all[step].node.outputs.iter().for_each(|&id| is_gone[id] = false);
        };
        kept.iter().for_each(|&step| restore(&mut is_gone, step));
        let (mut blocks, mut block) = (Vec::new(), 0_usize);
        for (step, &is_end) in self.all.iter().zip(ends) {
            for &id in &step.reads {
                is_gone[id] &= self.values[id].producer.is_some_and(|it| blocks[it] + 1 != block);
            }
            blocks.push(block);
            block += usize::from(is_end);
        }

        let (mut schedule, mut waiting) = (Vec::new(), Vec::new());
        for (next, &block) in blocks.iter().enumerate() {
            waiting.push(next);
            while let Some(&step) = waiting.last() {
                let to_repeat = |&id: &ValueId| {
                    self.values[id].producer.filter(|&it| is_gone[id] && blocks[it] < block)
                };
                if let Some(producer) = self.all[step].reads.iter().find_map(to_repeat) {
                    waiting.push(producer);
                    continue;
                }
                waiting.pop();
                schedule.push(step);
                if step != next {
                    restore(&mut is_gone, step);
                }
            }
        }
        schedule
    }

    /// A stand-in for the time that a step takes: the bytes that it reads and writes.
    pub fn cost(&self, step: usize) -> usize {
        let Step { reads, bytes, .. } = &self.all[step];
        reads.iter().map(|&id| self.values[id].bytes).fold(*bytes, usize::saturating_add)
    }

    /// The peak of live bytes, without scratch memory and overwriting, and the cost.
    pub fn estimate(&self, schedule: &[usize]) -> (usize, usize) {
        let life = |value: &Value, birth| {
            (birth, if value.is_output { schedule.len() } else { birth }, value.bytes)
        };
        let (mut lives, mut life_of, mut cost) = (Vec::new(), vec![0; self.values.len()], 0_usize);
        for (id, value) in self.values.iter().enumerate().filter(|(_, it)| it.producer.is_none()) {
            life_of[id] = lives.len();
            lives.push(life(value, 0));
        }
        for (time, &step) in schedule.iter().enumerate() {
            let Step { node, reads, .. } = &self.all[step];
            for &id in reads {
                let (_, last, _) = &mut lives[life_of[id]];
                *last = time.max(*last);
            }
            for &id in &node.outputs {
                if self.values[id].is_view {
                    life_of[id] = life_of[node.inputs[0]];
                } else {
                    life_of[id] = lives.len();
                    lives.push(life(&self.values[id], time));
                }
            }
            cost = cost.saturating_add(self.cost(step));
        }
        (peak(lives.into_iter()), cost)
    }
}

//! Drops needless instructions, and packs values into few registers, so that they stay in cache.

use super::builder::Builder;
use crate::kernel::cpu::bytecode::{Input, Instruction, Reg};
use crate::platform::sort_by_key;

pub(super) struct Allocated {
    pub instructions: Vec<Instruction>,
    pub body: usize,
    pub inputs: Vec<(Reg, Input)>,
    pub registers: usize,
}

pub(super) fn allocate(builder: Builder) -> Allocated {
    let mut in_array = vec![false; builder.register_count()];
    let Builder { prologue, mut body, inputs, mut arrays, .. } = builder;
    sort_by_key(&mut arrays, |array| array.start);
    arrays.dedup();
    arrays.into_iter().flatten().for_each(|register| in_array[register as usize] = true);

    let start = prologue.len();
    body.iter_mut().filter_map(Instruction::target).for_each(|target| *target += start as u32);
    let instructions = prologue.into_iter().chain(body).map(Some).collect();
    let mut code = Code { instructions, body: start, in_array };
    code.drop_unused();
    code.drop_copies();
    let (inputs, registers) = code.assign_registers(inputs);
    let (instructions, body) = code.close_gaps();
    Allocated { instructions, body, inputs, registers }
}

struct Code {
    /// Those dropped leave gaps, so that jumps stay right.
    instructions: Vec<Option<Instruction>>,
    body: usize,
    in_array: Vec<bool>,
}

impl Code {
    fn drop_unused(&mut self) {
        let mut reads = vec![0i32; self.in_array.len()];
        let count = |reads: &mut [i32], mut instruction: Instruction, change: i32| {
            let written = instruction.written();
            instruction.for_each_register(|it| {
                reads[it.index()] += if Some(*it) == written { 0 } else { change };
            });
        };
        self.instructions.iter().flatten().for_each(|&it| count(&mut reads, it, 1));
        for slot in self.instructions.iter_mut().rev() {
            let unused = |instruction: &mut Instruction| {
                let unread = |to: Reg| reads[to.index()] == 0 && !self.in_array[to.index()];
                !matches!(instruction, Instruction::Atomic { .. })
                    && instruction.written().is_some_and(unread)
            };
            if let Some(dropped) = slot.take_if(unused) {
                count(&mut reads, dropped, -1);
            }
        }
    }

    /// Uses the original in place of a copy, if neither changes while the copy is needed.
    fn drop_copies(&mut self) {
        let ends = self.ends_of_life();
        let mut writes = vec![Vec::new(); ends.len()];
        for (at, instruction) in self.instructions.iter().enumerate() {
            if let Some(to) = instruction.as_ref().and_then(Instruction::written) {
                writes[to.index()].push(at);
            }
        }
        let mut names: Vec<_> = (0..ends.len() as u32).map(Reg).collect();
        for (at, slot) in self.instructions.iter_mut().enumerate() {
            let Some(instruction) = slot else { continue };
            instruction.for_each_register(|it| *it = names[it.index()]);
            let Instruction::Copy { to, from } = *instruction else { continue };
            let changes = &writes[from.index()];
            let next_change = changes.get(changes.partition_point(|&change| change < at));
            if writes[to.index()].len() == 1
                && next_change.is_none_or(|&change| change > ends[to.index()])
                && !(self.in_array[to.index()] || self.in_array[from.index()])
            {
                names[to.index()] = from;
                *slot = None;
            }
        }
    }

    /// The last instruction at which each register is needed. One that comes from outside a loop
    /// is needed until the loop ends; the body as a whole is a loop over workgroups.
    fn ends_of_life(&self) -> Vec<usize> {
        let mut loops = vec![(self.body, self.instructions.len())];
        for (at, instruction) in self.instructions.iter().enumerate() {
            if let Some(Instruction::Repeat { target, .. }) = instruction {
                loops.push((*target as usize, at));
            }
        }
        sort_by_key(&mut loops, |&(start, end)| (start, std::cmp::Reverse(end)));
        let mut loops = loops.into_iter().peekable();

        let mut open: Vec<(usize, usize)> = Vec::new();
        let mut starts = vec![None; self.in_array.len()];
        let mut ends = vec![0; self.in_array.len()];
        for (at, instruction) in self.instructions.iter().enumerate() {
            while open.pop_if(|(_, end)| *end < at).is_some() {}
            open.extend(std::iter::from_fn(|| loops.next_if(|&(start, _)| start == at)));
            let Some(mut instruction) = *instruction else { continue };
            instruction.for_each_register(|it| {
                let born = *starts[it.index()].get_or_insert(at);
                let entered = open.iter().find(|&&(start, _)| start > born);
                ends[it.index()] = entered.map_or(at, |&(_, end)| end);
            });
        }
        ends
    }

    /// Returns the inputs that are used, and the number of registers.
    fn assign_registers(&mut self, inputs: Vec<(Reg, Input)>) -> (Vec<(Reg, Input)>, usize) {
        let ends = self.ends_of_life();
        let mut count = 0;
        let mut new = || {
            count += 1;
            Reg(count - 1)
        };
        let mut places: Vec<_> = self.in_array.iter().map(|&it| it.then(&mut new)).collect();
        let mut is_input = vec![false; places.len()];
        inputs.iter().for_each(|(register, _)| is_input[register.index()] = true);

        let mut free = Vec::new();
        let mut dying = vec![Vec::new(); self.instructions.len() + 1];
        for (at, instruction) in self.instructions.iter_mut().enumerate() {
            if let Some(instruction) = instruction {
                instruction.for_each_register(|register| {
                    let n = register.index();
                    *register = *places[n].get_or_insert_with(|| {
                        if is_input[n] {
                            return new();
                        }
                        let place = free.pop().unwrap_or_else(&mut new);
                        dying[ends[n]].push(place);
                        place
                    });
                });
            }
            free.append(&mut dying[at]);
        }
        let placed = |(register, input): (Reg, Input)| Some((places[register.index()]?, input));
        (inputs.into_iter().filter_map(placed).collect(), count as usize)
    }

    /// Returns the instructions, and where the body now starts.
    fn close_gaps(self) -> (Vec<Instruction>, usize) {
        let mut moved = vec![0];
        for (at, instruction) in self.instructions.iter().enumerate() {
            moved.push(moved[at] + u32::from(instruction.is_some()));
        }
        let mut instructions: Vec<_> = self.instructions.into_iter().flatten().collect();
        for target in instructions.iter_mut().filter_map(Instruction::target) {
            *target = moved[*target as usize];
        }
        (instructions, moved[self.body] as usize)
    }
}

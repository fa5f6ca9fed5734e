//! Deciding which operators go into which stage.

use std::collections::HashMap;

use super::piece::{Cut, Piece};
use super::{Block, Branch, Loop, Stage, Stages};
use crate::base::error::{Result, unsupported};
use crate::base::limits::MAX_STAGES;
use crate::ir::{Node, Program, Role, ValueId};
use crate::ops::{self, Enter, Gather, If};
use crate::passes::Regions;

/// How soon a value can be had, if one more piece were to start now.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Before that piece is planned: the host computes it, or reads it back.
    Host,
    /// In that piece.
    Device,
    /// Only after another cut.
    Blocked,
}

pub(super) struct Cutter<'a> {
    regions: Regions<'a>,
    suits_host: Vec<bool>,
    /// For each value, whether the stages so far leave it at hand.
    is_there: Vec<bool>,
    /// Those values in the order of their arrival, so that the end of a region can forget its own.
    arrivals: Vec<ValueId>,
    /// For the values that are not there, as of the latest [`survey`](Self::survey).
    reach: Vec<Reach>,
    cuts: Vec<Cut>,
    /// The values that branches and loops read themselves.
    read: Vec<ValueId>,
    rounds: usize,
}

impl<'a> Cutter<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut reach = vec![Reach::Host; program.values.len()];
        program.states.iter().for_each(|state| reach[state.value] = Reach::Device);
        Self {
            regions: Regions::new(program),
            suits_host: program.suits_host(),
            is_there: vec![false; reach.len()],
            arrivals: Vec::new(),
            reach,
            cuts: Vec::new(),
            read: Vec::new(),
            rounds: 0,
        }
    }

    fn roots(&self) -> Vec<ValueId> {
        let program = self.regions.program;
        let effects = program.nodes.iter().filter(|node| node.operator.has_effects());
        Vec::from_iter(program.roots().chain(effects.map(|node| node.outputs[0])))
    }

    pub fn must_cut(mut self) -> bool {
        self.survey(0..self.regions.program.nodes.len());
        !self.are_in_reach(&self.roots())
    }

    pub fn cut(mut self) -> Result<(Stages, Vec<Piece>)> {
        let (program, roots) = (self.regions.program, self.roots());
        self.survey(0..program.nodes.len());
        let list = self.unblock(&roots)?;
        self.add_cut(&roots);

        let constant = |&id: &ValueId| Some((id, program.constant(id)?.clone()));
        let constants: HashMap<_, _> = self.read.iter().filter_map(constant).collect();
        Ok((Stages { list, constants }, Piece::all(program, &self.cuts, &self.read)))
    }

    /// The stages after which one more piece can compute the `results`.
    fn unblock(&mut self, results: &[ValueId]) -> Result<Vec<Stage>> {
        let (nodes, mut stages) = (&self.regions.program.nodes, Vec::new());
        loop {
            self.survey(self.regions.possible(results, &|id| self.is_there[id]));
            if self.are_in_reach(results) {
                return Ok(stages);
            }
            self.rounds += 1;
            if self.rounds > MAX_STAGES {
                return Err(unsupported!("the graph would have over {MAX_STAGES} stages"));
            }
            let certain = self.regions.certain(results, &|id| self.is_there[id]);
            self.regions.check_scope(&certain)?;
            // All that is waited for and can be computed now is read back at once.
            let parameters = certain.iter().flat_map(|&it| nodes[it].inputs_as(Role::Parameter));
            let awaited = Vec::from_iter(parameters.filter(|&id| self.of(id) == Reach::Device));
            if !awaited.is_empty() {
                stages.extend(self.compute(&awaited));
                continue;
            }
            let mut certain = certain.into_iter().map(|index| &nodes[index]);
            let first = certain.find(|node| self.of(node.outputs[0]) == Reach::Blocked);
            let exit = first.expect("something blocks the results");
            stages.extend(self.compute(&self.regions.prerequisites(exit)));
            stages.push(match exit.operator.downcast() {
                Some(operator) => Stage::Loop(self.repetition(operator, exit)?),
                None => Stage::Branch(self.branch(exit)?),
            });
            self.arrive(&exit.outputs);
        }
    }

    fn branch(&mut self, exit: &Node) -> Result<Branch> {
        let condition = exit.inputs[If::CONDITION];
        self.read.push(condition);
        let mut arm = |condition| self.block(&[], If::arm(&exit.inputs, condition));
        let arms = [arm(false)?, arm(true)?];
        Ok(Branch { label: exit.label.clone(), condition, arms, outputs: exit.outputs.clone() })
    }

    fn repetition(&mut self, operator: &ops::Loop, exit: &Node) -> Result<Loop> {
        let (program, (_, entry)) = (self.regions.program, self.regions.entry(exit));
        let (limit, condition) =
            (exit.inputs[ops::Loop::LIMIT], exit.inputs[ops::Loop::FIRST_CONDITION]);
        let (results, index) = (ops::Loop::results(&exit.inputs), entry.outputs[0]);

        let is_there = |id| self.is_there[id] || entry.outputs.contains(&id);
        let is_slice = |node: &&Node| {
            node.operator.downcast() == Some(&Gather::Slices { axis: 0 })
                && node.inputs[1] == index
                && self.is_there[node.inputs[0]]
                && program.values[node.inputs[0]]
                    .known
                    .as_ref()
                    .is_none_or(|it| it.memory().is_none())
        };
        let certain = self.regions.certain(results, &is_there);
        let slices = certain.into_iter().map(|index| &program.nodes[index]).filter(is_slice);
        let slices = Vec::from_iter(slices.map(|node| [node.inputs[0], node.outputs[0]]));

        self.read.extend([limit, condition].iter().chain(&entry.inputs));
        self.read.extend(slices.iter().map(|&[whole, _]| whole));
        let given = entry.outputs.iter().copied().chain(slices.iter().map(|&[_, slice]| slice));
        let body = self.block(&Vec::from_iter(given), results)?;
        let stacks = &exit.outputs[entry.inputs.len()..];
        let dtypes = stacks.iter().map(|&id| program.values[id].dtype);
        Ok(Loop {
            label: exit.label.clone(),
            limit,
            condition,
            initial: entry.inputs.clone(),
            parameters: entry.outputs.clone(),
            slices,
            body,
            stacked: dtypes.zip(operator.stacked.clone()).collect(),
            outputs: exit.outputs.clone(),
        })
    }

    /// The stages of a region that is `given` some values.
    fn block(&mut self, given: &[ValueId], results: &[ValueId]) -> Result<Block> {
        let start = self.arrivals.len();
        self.arrive(given);
        let mut stages = self.unblock(results)?;
        stages.extend(self.compute(results));
        self.read.extend(results);
        self.arrivals.drain(start..).for_each(|id| self.is_there[id] = false);
        Ok(Block { stages, results: results.into() })
    }

    /// A piece that computes values which are in reach, unless they need no operator.
    fn compute(&mut self, results: &[ValueId]) -> Option<Stage> {
        let is_missing = |&id: &ValueId| !self.is_there[id] && self.regions.producer(id).is_some();
        let stage = results.iter().any(is_missing).then(|| Stage::Piece(self.add_cut(results)));
        self.arrive(results);
        stage
    }

    fn add_cut(&mut self, results: &[ValueId]) -> usize {
        let (nodes, is_there) = (&self.regions.program.nodes, |id: ValueId| self.is_there[id]);
        let certain = self.regions.certain(results, &is_there);
        let gives = Vec::from_iter(certain.iter().flat_map(|&it| &nodes[it].outputs).copied());
        let nodes = self.regions.possible(results, &is_there);
        self.arrive(&gives);
        self.cuts.push(Cut { nodes, gives });
        self.cuts.len() - 1
    }

    fn arrive(&mut self, values: &[ValueId]) {
        for &id in values {
            if !std::mem::replace(&mut self.is_there[id], true) {
                self.arrivals.push(id);
            }
        }
    }

    /// Works out the reach of these operators' outputs.
    fn survey(&mut self, indices: impl IntoIterator<Item = usize>) {
        for index in indices {
            let node = &self.regions.program.nodes[index];
            let mut reach = match node.operator.downcast() {
                Some(Enter::Loop) => Reach::Blocked,
                _ if self.suits_host[index] => Reach::Host,
                _ => Reach::Device,
            };
            for (id, role) in node.roles() {
                reach = match (role, self.of(id)) {
                    (_, Reach::Blocked) | (Role::Parameter, Reach::Device) => Reach::Blocked,
                    (Role::Data, Reach::Device) if reach == Reach::Host => Reach::Device,
                    _ => reach,
                };
            }
            node.outputs.iter().for_each(|&id| self.reach[id] = reach);
        }
    }

    fn of(&self, id: ValueId) -> Reach {
        if self.is_there[id] { Reach::Host } else { self.reach[id] }
    }

    fn are_in_reach(&self, values: &[ValueId]) -> bool {
        values.iter().all(|&id| self.of(id) != Reach::Blocked)
    }
}

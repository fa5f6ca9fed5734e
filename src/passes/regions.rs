//! What is inside a branch or a loop, and what it reads from outside. See [`crate::ops::If`].

use std::collections::HashSet;

use crate::base::error::{Result, invalid};
use crate::ir::{Kind, Node, Program, ValueId};
use crate::ops::{Enter, If, Loop};
use crate::platform::sort_by_key;

/// A program that has not been specialised, so that each region is still a stretch of its list.
pub(crate) struct Regions<'a> {
    pub program: &'a Program,
    producers: Vec<Option<usize>>,
}

impl Program {
    /// The first operator that is part of a branch or a loop.
    pub fn control_flow(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.operator.kind() == Kind::Control)
    }
}

impl<'a> Regions<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, producers: program.producers() }
    }

    /// The index of the operator that computes a value, and the operator.
    pub fn producer(&self, id: ValueId) -> Option<(usize, &'a Node)> {
        self.producers[id].map(|index| (index, &self.program.nodes[index]))
    }

    /// The same for the `Enter` of the region that `exit` ends.
    pub fn entry(&self, exit: &Node) -> (usize, &'a Node) {
        self.producer(exit.inputs[0]).expect("a region has a start")
    }

    /// What must be computed before an operator starts. For a branch or a loop, that is all that it
    /// and its region read from outside.
    pub fn prerequisites(&self, node: &Node) -> Vec<ValueId> {
        let (own, mut unvisited) = match node.operator.downcast::<Loop>() {
            Some(_) => (&node.inputs[Loop::LIMIT..=Loop::FIRST_CONDITION], node.inputs.clone()),
            None if node.operator.is::<If>() => {
                (&node.inputs[If::CONDITION..=If::CONDITION], node.inputs.clone())
            }
            None => return node.inputs.clone(),
        };
        let (start, _) = self.entry(node);
        let (mut outside, mut seen) = (own.to_vec(), HashSet::<_>::from_iter(own.iter().copied()));
        while let Some(id) = unvisited.pop() {
            match self.producer(id) {
                _ if !seen.insert(id) => {}
                Some((index, inner)) if index >= start => unvisited.extend(&inner.inputs),
                _ => outside.push(id),
            }
        }
        outside
    }

    /// The indices, in order, of the operators that `results` need whichever way the branches go,
    /// apart from those for values that `is_there`.
    pub fn certain(&self, results: &[ValueId], is_there: &dyn Fn(ValueId) -> bool) -> Vec<usize> {
        self.ancestors(results, is_there, &|node| self.prerequisites(node))
    }

    /// The same with those that they may need.
    pub fn possible(&self, results: &[ValueId], is_there: &dyn Fn(ValueId) -> bool) -> Vec<usize> {
        self.ancestors(results, is_there, &|node| node.inputs.clone())
    }

    fn ancestors(
        &self,
        results: &[ValueId],
        is_there: &dyn Fn(ValueId) -> bool,
        inputs_of: &dyn Fn(&Node) -> Vec<ValueId>,
    ) -> Vec<usize> {
        let (mut unvisited, mut seen, mut all) = (results.to_vec(), HashSet::new(), Vec::new());
        while let Some(id) = unvisited.pop() {
            if let Some((index, node)) = self.producer(id).filter(|_| !is_there(id))
                && seen.insert(index)
            {
                all.push(index);
                unvisited.extend(inputs_of(node));
            }
        }
        sort_by_key(&mut all, |&index| index);
        all
    }

    /// Fails if one of these operators, which are [certain](Self::certain), starts a loop that is
    /// not running.
    pub fn check_scope(&self, certain: &[usize]) -> Result<()> {
        let mut nodes = certain.iter().map(|&index| &self.program.nodes[index]);
        match nodes.find(|node| node.operator.is::<Enter>()) {
            Some(Node { label, .. }) => {
                Err(invalid!("{label}: a value of the loop's body is used outside it"))
            }
            None => Ok(()),
        }
    }
}

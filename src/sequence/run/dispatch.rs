//! The threads that hand a run's work to its nodes, as `async_exec_level` asks.
//!
//! Handing over takes time where a node computes on the caller's thread, or has a driver that
//! encodes or compiles. A thread for each list keeps one such node from holding up the others.

use crate::backend::NodeFlags;
use crate::ir::Program;
use crate::node::CompNode;
use crate::platform::{Patience, Worker};

const LIST_PER_NODE: u16 = 2;
const ALWAYS_THREADED: u16 = 4;

/// Without any lists, the caller does it all.
pub(in crate::sequence) struct Dispatchers(Vec<(Vec<CompNode>, Worker)>);

impl Dispatchers {
    pub fn new(program: &Program) -> Self {
        let level = program.options.async_exec_level;
        let nodes = program.sites.iter().map(|site| site.node.clone());
        let (alone, rest): (Vec<_>, Vec<_>) = nodes.partition(|node| {
            level & LIST_PER_NODE != 0 || node.flags().contains(NodeFlags::BOUNDED_QUEUE)
        });
        let mut lists: Vec<_> = alone.into_iter().map(|node| vec![node]).collect();
        lists.extend(Some(rest).filter(|rest| !rest.is_empty()));
        if level == 0 || (lists.len() == 1 && level & ALWAYS_THREADED == 0) {
            lists.clear();
        }
        let worker = |list: &[CompNode]| Worker::new(format!("{}/feed", list[0]), Patience::None);
        Self(lists.into_iter().map(|list| (list.clone(), worker(&list))).collect())
    }

    /// The thread for `node`, unless it is the caller's.
    pub fn of(&self, node: &CompNode) -> Option<&Worker> {
        self.0.iter().find(|(list, _)| list.contains(node)).map(|(_, worker)| worker)
    }
}

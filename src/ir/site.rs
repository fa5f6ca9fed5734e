//! The compute nodes that a program's operators run on.

use super::Program;
use crate::backend::Executes;
use crate::node::CompNode;

/// An index into [`Program::sites`]. The graph's own node is 0.
pub(crate) type SiteId = usize;

/// A node that a program uses.
#[derive(Clone)]
pub(crate) struct Site {
    pub node: CompNode,
    /// Whether it is here only to do for a device what that cannot.
    pub is_stand_in: bool,
    /// The site that does its transfers, if it has a stream for them.
    pub copy_stream: Option<SiteId>,
}

impl Site {
    pub fn new(node: &CompNode) -> Self {
        Self { node: node.clone(), is_stand_in: false, copy_stream: None }
    }

    pub fn executes(&self) -> Executes {
        self.node.properties().executes
    }
}

impl Program {
    pub fn site_of(&mut self, node: &CompNode) -> SiteId {
        self.sites.iter().position(|site| site.node == *node).unwrap_or_else(|| {
            self.sites.push(Site::new(node));
            self.sites.len() - 1
        })
    }
}

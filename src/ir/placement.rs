//! Where a program's operators run.

use super::{Node, Program};
use crate::backend::{Executes, NodeFlags};
use crate::base::error::Result;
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

impl Node {
    pub fn lacks_code_for(&self, node: &CompNode) -> bool {
        match node.properties().executes {
            Executes::Binaries(it) => !self.operator.is_free() && !self.operator.has_binary_for(it),
            Executes::Kernels => self.operator.needs_host(),
            Executes::HostTasks => false,
        }
    }
}

impl Program {
    pub fn site_of(&mut self, node: &CompNode) -> SiteId {
        self.sites.iter().position(|site| site.node == *node).unwrap_or_else(|| {
            self.sites.push(Site::new(node));
            self.sites.len() - 1
        })
    }

    /// Drops the sites that have no work, and adds those that do work on behalf of others.
    pub fn settle_sites(&mut self) -> Result<()> {
        let named = std::mem::take(&mut self.sites);
        self.site_of(&named[0].node);
        for index in 0..self.nodes.len() {
            self.nodes[index].site = self.site_of(&named[self.nodes[index].site].node);
        }
        let own = &self.sites[0].node;
        let has_transfers = self.sites.iter().any(|site| !site.node.shares_memory_with(own));
        if has_transfers && self.options.seq_opt.enable_seq_comp_node_opt {
            for site in 0..self.sites.len() {
                let node = &self.sites[site].node;
                if node.flags().contains(NodeFlags::COPY_STREAM) {
                    self.sites[site].copy_stream = Some(self.site_of(&node.copy_stream()?));
                }
            }
        }
        self.fall_back_to_host()?;
        // Devices that are not peers exchange values through the host's memory.
        let needs_host = has_transfers || self.options.enable_memory_swap;
        if needs_host && self.sites.iter().all(|site| site.executes() != Executes::HostTasks) {
            self.add_stand_in()?;
        }
        Ok(())
    }

    fn add_stand_in(&mut self) -> Result<SiteId> {
        self.sites.push(Site { is_stand_in: true, ..Site::new(&CompNode::host()?) });
        Ok(self.sites.len() - 1)
    }

    /// Moves to the host the operators that their devices have no code for.
    fn fall_back_to_host(&mut self) -> Result<()> {
        let lacks_code = |sites: &[Site], node: &Node| node.lacks_code_for(&sites[node.site].node);
        if self.nodes.iter().any(|node| lacks_code(&self.sites, node)) {
            let host = self.add_stand_in()?;
            for node in self.nodes.iter_mut().filter(|node| lacks_code(&self.sites, node)) {
                node.site = host;
            }
        }
        Ok(())
    }
}

//! Settling where each operator runs.

use crate::backend::{Executes, NodeFlags};
use crate::base::error::Result;
use crate::ir::{Node, Program, Site, SiteId};
use crate::lower::has_code_for;
use crate::node::CompNode;

impl Program {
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
        let lacks_code = |sites: &[Site], node: &Node| {
            !has_code_for(&*node.operator, sites[node.site].node.properties())
        };
        if self.nodes.iter().any(|node| lacks_code(&self.sites, node)) {
            let host = self.add_stand_in()?;
            for node in self.nodes.iter_mut().filter(|node| lacks_code(&self.sites, node)) {
                node.site = host;
            }
        }
        Ok(())
    }
}

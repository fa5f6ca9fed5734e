//! `comp_node_seq_record_level`: when a sequence is recorded.

use crate::backend::NodeFlags;
use crate::base::error::{Result, invalid};
use crate::ir::{Node, Program};
use crate::ops::external::Extern;

/// Whether runs replay a recording. Logs why, if they were meant to and cannot.
pub(super) fn is_recorded(program: &Program) -> bool {
    let is_wanted = program.options.comp_node_seq_record_level > 0;
    let obstacle = obstacle(program).filter(|_| is_wanted);
    if let Some(reason) = &obstacle {
        program.options.log(1, format_args!("the sequence is not recorded: {reason}"));
    }
    is_wanted && obstacle.is_none()
}

/// The sanity check is no obstacle: a frozen sequence does it too.
pub(super) fn check_freezable(program: &Program, fakes_next: bool) -> Result<()> {
    let has_param = |node: &&Node| node.operator.downcast().is_some_and(Extern::has_param);
    let with_param = program.nodes.iter().find(has_param);
    let reason = obstacle(program)
        .or_else(|| fakes_next.then(|| "fake_next_exec is on".into()))
        .or_else(|| with_param.map(|node| format!("{} has a dynamic parameter", node.label)));
    match reason {
        Some(reason) => Err(invalid!("the sequence cannot be frozen: {reason}")),
        None => Ok(()),
    }
}

fn obstacle(program: &Program) -> Option<String> {
    if program.options.force_dynamic_alloc {
        return Some("force_dynamic_alloc is on".into());
    }
    let mut nodes = program.sites.iter().map(|site| &site.node);
    let unable = nodes.find(|node| !node.flags().contains(NodeFlags::CAN_RECORD));
    unable.map(|node| format!("{node} cannot record"))
}

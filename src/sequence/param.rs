//! Giving one extern operator of a sequence a parameter.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Sequence, staged};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, listed};
use crate::ir::{Node, Operand, Program, ValueId};
use crate::ops::external::{AnyParam, Extern};

/// An operand's dtype, and its shape if that is the same in every run.
pub(crate) type KnownType<'a> = (DType, Option<&'a [usize]>);

/// Takes the parameters from a copy of a sequence's program, since each slot is one sequence's.
pub(super) fn forget(program: &mut Program) {
    for node in &mut program.nodes {
        if let Some(mut operator) = node.operator.downcast::<Extern>().cloned() {
            operator.param = None;
            node.operator = Arc::new(operator);
        }
    }
}

/// Gives `program`, which is `former` compiled again, the parameters that were set in that.
pub(super) fn carried_over(former: &Program, mut program: Program) -> Program {
    for old in former.nodes.iter().filter(|node| node.operator.is::<Extern>()) {
        if let Some(new) = program.nodes.iter_mut().find(|new| new.outputs == old.outputs) {
            new.operator = old.operator.clone();
        }
    }
    program
}

impl Sequence {
    /// Gives the runs that are queued from now on the parameter that `make` makes, from the first
    /// extern operator that is called `name` and the types of its inputs and of its outputs.
    pub(crate) fn set_extern_param(
        &mut self,
        name: Option<&str>,
        make: impl FnOnce(&Extern, [Vec<KnownType<'_>>; 2]) -> Result<Arc<AnyParam>>,
    ) -> Result<()> {
        self.runner.check_usable()?;
        if self.staged.is_some() {
            return Err(staged::refusal("a dynamic parameter cannot be set"));
        }
        let program = &mut self.program;
        ensure!(
            program.options.comp_node_seq_record_level < 2,
            "a sequence of record level 2 takes no dynamic parameter"
        );
        let as_extern = |node: &Node| node.operator.downcast::<Extern>().cloned();
        let is_named = |it: &Extern| name.is_none_or(|name| it.dump_name() == name);
        let mut steps = program.nodes.iter().enumerate();
        let found = steps.find_map(|(step, node)| Some((step, as_extern(node).filter(is_named)?)));
        let Some((step, mut operator)) = found else {
            let all = program.nodes.iter().filter_map(as_extern);
            let all = listed(all.map(|it| format!("{:?}", it.dump_name())));
            return Err(match name.filter(|_| !all.is_empty()) {
                Some(name) => invalid!("the sequence has no plug-in {name:?}, only {all}"),
                None => invalid!("the sequence has no plug-in to take a dynamic parameter"),
            });
        };

        let node = &mut program.nodes[step];
        let known = |&id: &ValueId| {
            let value = &program.values[id];
            (value.dtype, value.known.as_ref().map(Operand::shape))
        };
        let types = [&node.inputs, &node.outputs].map(|ids| ids.iter().map(known).collect());
        let param = make(&operator, types)?;
        if let Some(slot) = operator.param {
            // In stream order, so that the runs already queued keep theirs.
            return program.sites[node.site].node.add_callback(move || *slot.lock() = param);
        }
        // The slot is this sequence's alone, and what was planned so far knows nothing of it.
        operator.param = Some(Arc::new(Mutex::new(param)));
        node.operator = Arc::new(operator);
        self.instance.forget_plans();
        self.parked.clear();
        Ok(())
    }
}

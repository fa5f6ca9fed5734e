//! Emitting the launch of a built-in kernel.

use std::sync::Arc;

use crate::backend::{Dispatch, Op};
use crate::base::error::Error;
use crate::kernel::{FaultSite, Template, WORKGROUP_SIZE, elements_per_word, grid, wgsl};
use crate::lower::context::{Lowering, Slot};

/// A kernel's launch, less its size.
pub(crate) struct Launch {
    pub template: Template,
    pub inputs: Vec<Slot>,
    /// Any further ones are the operator's own.
    pub output: Slot,
    pub params: Vec<u32>,
    pub fault: Option<Arc<FaultSite>>,
}

impl Launch {
    /// A launch on the operator's first `inputs` inputs and its output.
    pub fn new(template: Template, inputs: usize, params: Vec<u32>) -> Self {
        let inputs = (0..inputs).map(Slot::Input).collect();
        Self { template, inputs, output: Slot::Output(0), params, fault: None }
    }
}

/// Narrows sizes for a kernel's parameters. [Tensors for which that would lose](super::reach) are
/// refused.
pub(crate) fn words<const N: usize>(sizes: [usize; N]) -> Vec<u32> {
    sizes.map(|size| size as u32).to_vec()
}

impl Lowering<'_> {
    /// Emits a kernel that has its own `main`.
    pub fn dispatch(&mut self, launch: Launch, workgroups: usize) {
        let Launch { template, inputs, output, params, fault } = launch;
        let outputs =
            [output].into_iter().chain((1..template.outputs()).map(Slot::Output)).collect();
        let shader = if fault.is_some() { template.with_faults() } else { template }.build();
        self.push(Op::Dispatch(Dispatch {
            label: self.label.clone(),
            shader,
            inputs,
            outputs,
            params,
            workgroups: grid(workgroups),
            fault,
        }));
    }

    /// Emits a kernel that defines `element(index)`, and whose first parameter is `count`.
    pub fn map(&mut self, launch: Launch) {
        if launch.template.has_quads() {
            let workgroups = (launch.params[0] as usize).div_ceil(4 * WORKGROUP_SIZE);
            let template = launch.template.include(wgsl!("lib/map_quads"));
            return self.dispatch(Launch { template, ..launch }, workgroups);
        }
        let per_word = elements_per_word(launch.template.output());
        let workgroups = (launch.params[0] as usize).div_ceil(per_word * WORKGROUP_SIZE);
        let word = match per_word {
            1 => "fn word_from(i: u32) -> Out { return element(i); }",
            _ => wgsl!("lib/pack"),
        };
        let template = launch.template.include(word).include(wgsl!("lib/map"));
        self.dispatch(Launch { template, ..launch }, workgroups);
    }

    /// A place where a kernel can fail, with the error for the details that it raises.
    pub fn fault(
        &self,
        describe: impl Fn([u32; 4]) -> Error + Send + Sync + 'static,
    ) -> Arc<FaultSite> {
        let label = self.label.clone();
        Arc::new(FaultSite::new(move |details| describe(details).within(&label)))
    }
}

//! Users' kernels and extern operators.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::cpu::Args;
use crate::backend::{HostTask, Op};
use crate::base::error::Result;
use crate::ir::{Assumptions, TensorInfo};
use crate::kernel::Space;
use crate::lower::context::{Lowering, Slot};
use crate::node::kernel_command;
use crate::ops::KernelCall;
use crate::ops::external::Extern;

pub(crate) fn user_kernel(call: &KernelCall, cx: &mut Lowering<'_>) -> Result<()> {
    let mut operands = Vec::new();
    for resource in call.kernel().operands() {
        let index = resource.binding.index as usize;
        operands.push(match cx.inputs.get(index).map(|input| input.ty.bytes()) {
            None => {
                let output = index - cx.inputs.len();
                cx.push(Op::Fill { to: Slot::Output(output), byte: 0 });
                (Slot::Output(output), cx.outputs[output].bytes())
            }
            // Other operators may read this input too, so the kernel gets a copy to write to.
            Some(bytes) if resource.binding.space == Space::ReadWrite => {
                let copy = cx.scratch(bytes);
                cx.push(Op::Copy { from: Slot::Input(index), to: copy });
                (copy, bytes)
            }
            Some(bytes) => (Slot::Input(index), bytes),
        });
    }
    let inputs = Vec::from_iter(cx.inputs.iter().map(TensorInfo::from));
    let workgroups = call.workgroups(&inputs, &Assumptions::new(false))?;
    let launch = kernel_command(
        call.kernel(),
        cx.label.clone(),
        cx.device,
        workgroups.expect("a run's sizes are numbers"),
        operands,
    )?;
    launch.into_iter().for_each(|command| cx.push(command));
    Ok(())
}

pub(crate) fn external(operator: &Extern, cx: &mut Lowering<'_>) -> Result<()> {
    static PLANS: AtomicU64 = AtomicU64::new(0);
    let (plan, operator) = (PLANS.fetch_add(1, Ordering::Relaxed), operator.clone());
    let types = [cx.inputs.iter().map(|input| input.ty.clone()).collect(), cx.outputs.to_vec()];
    cx.push(Op::Host(HostTask {
        label: cx.label.clone(),
        run: Arc::new(move |args: &mut Args<'_>| operator.execute(plan, &types, args)),
        is_pure: false,
        inputs: (0..cx.inputs.len()).map(Slot::Input).collect(),
        outputs: (0..cx.outputs.len()).map(Slot::Output).collect(),
    }));
    Ok(())
}

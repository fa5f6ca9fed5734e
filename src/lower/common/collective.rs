//! Collectives, as calls of their group's engine.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::collective::{self, Call};
use crate::backend::cpu::Args;
use crate::backend::{HostTask, Op};
use crate::base::error::{Result, unsupported};
use crate::base::tensor::TensorType;
use crate::lower::context::{Lowering, Slot};
use crate::ops::collective::{Collective, Engine, HostEngine};

pub(crate) fn communicate(operator: &Collective, cx: &mut Lowering<'_>) -> Result<()> {
    for pack in operator.packs(cx.outputs) {
        match &operator.engine {
            Engine::Alone => cx.view(),
            Engine::Host(engine) => operator.on_host(cx, engine, pack),
            Engine::Device(_, node) if node.properties().domain != cx.device.domain => {
                return Err(unsupported!("it runs only on its group's node, {node}"));
            }
            Engine::Device(communicator, _) => {
                let (inputs, outputs) = operator.slots(&pack);
                cx.push(Op::Collective(collective::Collective {
                    label: cx.label.clone(),
                    communicator: communicator.clone(),
                    call: operator.call(cx, &pack),
                    inputs,
                    outputs,
                    follows_failure: None,
                }));
            }
        }
    }
    Ok(())
}

impl Collective {
    /// The outputs that go together. Sizes are known only now, when the sequence is planned.
    fn packs(&self, outputs: &[TensorType]) -> Vec<Range<usize>> {
        let (mut packs, mut bytes) = (Vec::<Range<usize>>::new(), 0);
        for (index, ty) in outputs.iter().enumerate() {
            bytes += ty.bytes();
            match packs.last_mut() {
                Some(pack) if bytes <= self.pack_bytes => pack.end += 1,
                _ => {
                    packs.push(index..index + 1);
                    bytes = ty.bytes();
                }
            }
        }
        packs
    }

    fn on_host(&self, cx: &mut Lowering<'_>, engine: &Arc<dyn HostEngine>, pack: Range<usize>) {
        let (engine, call, count) = (engine.clone(), self.call(cx, &pack), pack.len());
        let (inputs, mut outputs) = self.slots(&pack);
        if count > 1 {
            outputs.insert(0, cx.scratch(call.types.iter().map(TensorType::bytes).sum()));
        }
        let run = Arc::new(move |args: &mut Args<'_>| {
            let (mut inputs, mut outputs) = args.all();
            let first = outputs.next().expect("there is an output");
            if count == 1 {
                return engine.run(&call, inputs.next(), first);
            }
            let mut rest = &mut *first;
            for input in inputs {
                rest.split_off_mut(..input.len()).expect("it fits").copy_from_slice(input);
            }
            engine.run(&call, None, first)?;
            let mut rest = &*first;
            for output in outputs {
                output.copy_from_slice(rest.split_off(..output.len()).expect("it fits"));
            }
            Ok(())
        });
        cx.push(Op::Host(HostTask {
            label: cx.label.clone(),
            run,
            is_pure: false,
            inputs,
            outputs,
        }));
    }

    fn call(&self, cx: &Lowering<'_>, pack: &Range<usize>) -> Call {
        let types = match &self.received {
            Some(ty) => [ty.clone()].into(),
            None => cx.inputs[pack.clone()].iter().map(|input| input.ty.clone()).collect(),
        };
        Call { pattern: self.pattern, types }
    }

    fn slots(&self, pack: &Range<usize>) -> (Vec<Slot>, Vec<Slot>) {
        let inputs = pack.clone().filter(|_| self.received.is_none()).map(Slot::Input);
        (inputs.collect(), pack.clone().map(Slot::Output).collect())
    }
}

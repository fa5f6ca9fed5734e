//! Operators whose results come from other processes.

use std::ops::Range;
use std::sync::Arc;

use super::{Lowering, Operand, Operator, Precision, Slot};
use crate::backend::collective::{self, Call, Communicator, Pattern};
use crate::backend::cpu::Args;
use crate::backend::{HostTask, Op};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, ensure, invalid, unsupported};
use crate::base::tensor::TensorType;
use crate::node::CompNode;

/// What carries a group's tensors.
#[derive(Clone)]
pub(crate) enum Engine {
    /// Nothing, for a process that is the whole of its group.
    Alone,
    /// A library that works on host memory, while the caller waits.
    #[cfg_attr(not(all(feature = "mpi", unix)), allow(dead_code, reason = "only MPI is one"))]
    Host(Arc<dyn HostEngine>),
    /// One that works on this node's memory, in its stream.
    Device(Arc<Communicator>, CompNode),
}

impl Engine {
    /// Ends the group after a run has failed. The run may have left out a call, and this rank's next
    /// would then meet the one that the others are still making.
    pub fn abandon(&self, failure: &Error) {
        match self {
            Self::Alone => {}
            Self::Host(engine) => engine.abandon(failure),
            Self::Device(communicator, _) => communicator.abandon(failure),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host(a), Self::Host(b)) => Arc::ptr_eq(a, b),
            (Self::Device(a, _), Self::Device(b, _)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

pub(crate) trait HostEngine: Send + Sync {
    /// As [`Engine::abandon`], unless every rank has failed at the same call.
    fn abandon(&self, failure: &Error);

    /// Communicates the tensors of `call`, which lie one after another. With no `input`, the
    /// `output` holds what this rank brings, if it brings anything.
    fn run(&self, call: &Call, input: Option<&[u8]>, output: &mut [u8]) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Collective {
    pub engine: Engine,
    /// Of the group.
    pub size: usize,
    pub pattern: Pattern,
    /// What a receive gives.
    pub received: Option<TensorType>,
    /// An all-reduce with several inputs sends neighbours together, up to this many bytes.
    pub pack_bytes: usize,
}

impl Collective {
    /// Whether the two are all-reduces that one call could serve.
    pub fn packs_with(&self, other: &Self) -> bool {
        self.engine.is(&other.engine) && self.is_all_reduce() && self.pattern == other.pattern
    }

    pub fn is_all_reduce(&self) -> bool {
        matches!(self.pattern, Pattern::AllReduce(_))
    }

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
        cx.push(Op::Host(HostTask { label: cx.label.clone(), run, inputs, outputs }));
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

impl Operator for Collective {
    fn name(&self) -> &'static str {
        match self.pattern {
            Pattern::AllReduce(_) => "AllReduce",
            Pattern::ReduceScatter(_) => "ReduceScatter",
            Pattern::AllGather => "AllGather",
            Pattern::Broadcast { .. } => "Broadcast",
            Pattern::Send { .. } => "Send",
            Pattern::Receive { .. } => "Receive",
        }
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        if let Pattern::AllReduce(_) | Pattern::ReduceScatter(_) = self.pattern {
            super::all_numbers(inputs)?;
        }
        Ok(self.received.as_ref().map_or(inputs.to_vec(), |ty| vec![ty.dtype()]))
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let mut shapes = Vec::from_iter(inputs.iter().map(|input| input.shape().to_vec()));
        let (size, no_axis) = (self.size, || invalid!("a scalar has no first axis"));
        match self.pattern {
            Pattern::AllReduce(_) | Pattern::Broadcast { .. } => {}
            Pattern::ReduceScatter(_) => {
                let rows = shapes[0].first_mut().ok_or_else(no_axis)?;
                ensure!(rows.is_multiple_of(size), "{rows} rows do not divide among {size} ranks");
                *rows /= size;
            }
            Pattern::AllGather => {
                let rows = shapes[0].first_mut().ok_or_else(no_axis)?;
                *rows = rows.saturating_mul(size);
            }
            Pattern::Send { .. } => shapes[0] = vec![0],
            Pattern::Receive { .. } => {
                shapes.extend(self.received.iter().map(|it| it.shape().to_vec()))
            }
        }
        Ok(shapes)
    }

    fn has_effects(&self) -> bool {
        true
    }

    fn engine(&self) -> Option<&Engine> {
        Some(&self.engine).filter(|_| !self.is_free())
    }

    fn needs_host(&self) -> bool {
        matches!(self.engine, Engine::Host(_))
    }

    fn is_free(&self) -> bool {
        matches!(self.engine, Engine::Alone)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        for pack in self.packs(cx.outputs) {
            match &self.engine {
                Engine::Alone => cx.view(),
                Engine::Host(engine) => self.on_host(cx, engine, pack),
                Engine::Device(_, node) if node.properties().domain != cx.device.domain => {
                    return Err(unsupported!("it runs only on its group's node, {node}"));
                }
                Engine::Device(communicator, _) => {
                    let (inputs, outputs) = self.slots(&pack);
                    cx.push(Op::Collective(collective::Collective {
                        label: cx.label.clone(),
                        communicator: communicator.clone(),
                        call: self.call(cx, &pack),
                        inputs,
                        outputs,
                        follows_failure: None,
                    }));
                }
            }
        }
        Ok(())
    }
}

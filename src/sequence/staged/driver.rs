//! Leading one run through its stages.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use super::{CompiledPiece, Shared, slices, succeeded};
use crate::backend::AbortSignal;
use crate::base::error::{Error, Result, ensure};
use crate::base::tensor::Tensor;
use crate::ir::ValueId;
use crate::node::Marker;
use crate::ops::If;
use crate::plan::{Block, Branch, Loop, Stage};
use crate::sequence::diagnostics::trace::Entries;
use crate::sequence::run::queue::Run;
use crate::sequence::run::runner::{Delivery, Handover, Intermediate};
use crate::sequence::run::targets::Target;
use crate::sequence::{Input, Outputs, Sequence};

/// How many iterations of loops the caller of `run` may queue itself.
const ITERATIONS_IN_FOREGROUND: usize = 16;

pub(super) struct Driver {
    shared: Arc<Shared>,
    handover: Handover,
    /// What the stages so far have given. A value that has been read back is on the host.
    values: HashMap<ValueId, Input>,
    /// The ends of the pieces that have not yet been seen to succeed, the oldest first.
    unchecked: VecDeque<Marker>,
    /// How many more iterations there may be before the run lets go of its caller's thread.
    patience: Option<usize>,
    trace: Option<Entries>,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, handover: Handover, given: Vec<(ValueId, Input)>) -> Self {
        let values = given.into_iter().collect();
        Self { shared, handover, values, unchecked: VecDeque::new(), patience: None, trace: None }
    }

    pub fn tracing(self) -> Self {
        Self { trace: Some(Entries::default()), ..self }
    }

    /// The whole run, with its outputs on the host.
    pub async fn finish<T>(mut self, result: fn(Entries, Outputs) -> T) -> Result<T> {
        // An inline node is meant to work on its caller's thread.
        self.patience =
            (!self.handover.node.properties().inline).then_some(ITERATIONS_IN_FOREGROUND);
        self.lead_up().await?;
        let (outputs, run) = self.start_last(&[])?;
        // Their memory can go back to the pool, for the run after this one.
        self.values.clear();
        succeeded(&run.end).await?;
        self.check_pieces().await?;
        Ok(result(self.trace.unwrap_or_default(), outputs))
    }

    /// Does all that comes before the last piece.
    pub async fn lead_up(&mut self) -> Result<()> {
        if let Some(previous) = &self.handover.previous {
            previous.wait().await?;
        }
        let shared = self.shared.clone();
        self.run(&shared.stages.list).await?;
        if self.handover.states.are_assigned() {
            // A failure would otherwise reach the last piece, and spoil them.
            self.check_pieces().await?;
        }
        self.make_ready(shared.pieces.last().expect("there is always the last")).await
    }

    pub fn start_last<T: Delivery>(&mut self, targets: &[Target]) -> Result<(Outputs<T>, Run)> {
        let shared = self.shared.clone();
        let piece = shared.pieces.last().expect("there is always the last");
        let mut sequence = piece.sequence.lock();
        self.handover.apply_to(&mut sequence.runner);
        Ok((self.start(piece, &mut sequence, targets)?, sequence.runner.latest().clone()))
    }

    fn run<'a>(
        &'a mut self,
        stages: &'a [Stage],
    ) -> Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>> {
        Box::pin(async move {
            for stage in stages {
                match stage {
                    Stage::Piece(index) => self.piece(&self.shared.clone().pieces[*index]).await?,
                    Stage::Branch(branch) => self.branch(branch).await?,
                    Stage::Loop(repetition) => self.repeat(repetition).await?,
                }
            }
            Ok(())
        })
    }

    async fn piece(&mut self, piece: &CompiledPiece) -> Result<()> {
        self.make_ready(piece).await?;
        // A loop that reads nothing back would otherwise go on to its limit after a failure.
        while let Some(end) = self.unchecked.pop_front_if(|end| end.is_done()) {
            succeeded(&end).await?;
        }
        let mut sequence = piece.sequence.lock();
        let outputs: Outputs<Intermediate> = self.start(piece, &mut sequence, &[])?;
        self.unchecked.push_back(sequence.runner.end().clone());
        let outputs = outputs.iter().map(|(_, output)| output.clone().into());
        self.values.extend(piece.outputs.iter().copied().zip(outputs));
        Ok(())
    }

    /// Waits for the pieces so far, and fails if one has.
    async fn check_pieces(&mut self) -> Result<()> {
        while let Some(end) = self.unchecked.pop_front() {
            succeeded(&end).await?;
        }
        Ok(())
    }

    /// A loop need never wait, if the device keeps up with it. So this pretends to, once.
    async fn count_iteration(&mut self) {
        let Some(left) = self.patience else { return };
        self.patience = left.checked_sub(1);
        let mut is_due = left == 0;
        poll_fn(|context| {
            if !std::mem::take(&mut is_due) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    async fn make_ready(&mut self, piece: &CompiledPiece) -> Result<()> {
        let needed = piece.inputs.iter().zip(&piece.needs_values).filter(|(_, needs)| **needs);
        let needed = Vec::from_iter(needed.map(|(&id, _)| id));
        self.read_back(&needed).await?;
        let room = piece.sequence.lock().room();
        room.await
    }

    fn start<T: Delivery>(
        &mut self,
        piece: &CompiledPiece,
        sequence: &mut Sequence,
        targets: &[Target],
    ) -> Result<Outputs<T>> {
        let inputs = Vec::from_iter(piece.inputs.iter().map(|id| self.values.get(id).cloned()));
        sequence.runner.abort.clone_from(&self.handover.abort);
        match &mut self.trace {
            Some(entries) => sequence.start_traced(&inputs, entries),
            None => sequence.start(&inputs, targets),
        }
    }

    async fn branch(&mut self, branch: &Branch) -> Result<()> {
        let holds = If::holds(&self.read(branch.condition).await?);
        let holds = holds.map_err(|error| error.within(&branch.label))?;
        let Block { stages, results } = &branch.arms[usize::from(holds)];
        self.run(stages).await?;
        self.set(&branch.outputs, self.all(results));
        Ok(())
    }

    async fn repeat(&mut self, repetition: &Loop) -> Result<()> {
        let Loop { label, parameters, body: Block { stages, results }, .. } = repetition;
        let (node, within) = (self.handover.node.clone(), |error: Error| error.within(label));
        let limit = self.read(repetition.limit).await?;
        ensure!(limit.len() == 1, "{label}: the limit must be one i64, not {}", limit.ty());

        let (mut condition, mut carried) = (repetition.condition, self.all(&repetition.initial));
        let mut stacks = vec![Vec::new(); repetition.stacked.len()];
        for index in 0..limit.integer(0) {
            if !If::holds(&self.read(condition).await?).map_err(within)? {
                break;
            }
            self.count_iteration().await;
            node.check_usable()?;
            AbortSignal::check(self.handover.abort.as_ref()).map_err(within)?;
            self.values.insert(parameters[0], Tensor::scalar(index).into());
            self.set(&parameters[1..], carried);
            for &[whole, slice] in &repetition.slices {
                let taken = slices::take(&node, &self.get(whole), index).map_err(within)?;
                self.values.insert(slice, taken);
            }
            self.run(stages).await?;
            (condition, carried) = (results[0], self.all(&results[1..]));
            let stacked = carried.drain(repetition.initial.len()..);
            stacks.iter_mut().zip(stacked).for_each(|(stack, value)| stack.push(value));
        }
        for (stack, (dtype, dims)) in stacks.iter().zip(&repetition.stacked) {
            carried.push(slices::stack(&node, stack, *dtype, dims.as_deref()).map_err(within)?);
        }
        self.set(&repetition.outputs, carried);
        Ok(())
    }

    async fn read(&mut self, id: ValueId) -> Result<Tensor> {
        self.read_back(&[id]).await?;
        let Input::Host(tensor) = self.get(id) else { unreachable!("it has been read back") };
        Ok(tensor)
    }

    /// Brings values to the host, with all their copies queued before the first is waited for.
    async fn read_back(&mut self, ids: &[ValueId]) -> Result<()> {
        let mut copies = Vec::new();
        for id in ids {
            if let Some(Input::Device(tensor)) = self.values.get(id) {
                copies.push((*id, tensor.download()?));
            }
        }
        for (id, (arrival, tensor)) in copies {
            succeeded(&arrival).await?;
            self.values.insert(id, tensor.into());
        }
        Ok(())
    }

    fn get(&self, id: ValueId) -> Input {
        self.values.get(&id).cloned().unwrap_or_else(|| (&self.shared.stages.constants[&id]).into())
    }

    fn all(&self, ids: &[ValueId]) -> Vec<Input> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    fn set(&mut self, ids: &[ValueId], values: Vec<Input>) {
        self.values.extend(ids.iter().copied().zip(values));
    }
}

//! Running operators as they are added.
//!
//! A result belongs to its [`Var`], not to the graph, so its memory is freed with the last clone.

use std::sync::Arc;

use super::{Graph, Var};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Node, Operand, Tuning, infer};
use crate::lower::{Application, Lowered, Scratch, Slot, are_small, evaluate, has_code_for};
use crate::node::{Buffer, CompNode, DeviceTensor, Job};
use crate::ops::{Cast, Narrow};

/// A result. That of an `f16` or `bf16` value may be in `f32`, as it is in a compiled graph.
#[derive(Clone)]
pub(super) enum Computed {
    /// With the node that it is to be on.
    OnHost(Tensor, CompNode),
    OnDevice(DeviceTensor),
}

impl Var {
    /// The value, in a graph with [`eager_evaluation`](crate::Options::eager_evaluation). It may
    /// still be being computed; reading it waits, and fails if that fails.
    pub fn value(&self) -> Result<DeviceTensor> {
        match self.computed()?.converted(self.dtype())? {
            Computed::OnHost(tensor, node) => DeviceTensor::from_host(&node, &tensor),
            Computed::OnDevice(tensor) => Ok(tensor),
        }
    }

    fn computed(&self) -> Result<Computed> {
        let constant = || {
            let tensor = self.with_value(|value| value.known.clone()?.value)?;
            Some(Computed::OnHost(tensor, self.graph.node().clone()))
        };
        let missing = || invalid!("this has no value: only an eager graph computes as it goes");
        self.computed.as_deref().cloned().or_else(constant).ok_or_else(missing)
    }
}

impl Computed {
    fn operand(&self) -> Operand {
        match self {
            Self::OnHost(tensor, _) => Operand::known(tensor.clone()),
            Self::OnDevice(tensor) => Operand::unknown(tensor.ty().clone()),
        }
    }

    fn converted(self, dtype: DType) -> Result<Self> {
        let node = match &self {
            _ if self.operand().ty.dtype() == dtype => return Ok(self),
            Self::OnHost(_, node) => node.clone(),
            Self::OnDevice(tensor) => tensor.buffer().node().clone(),
        };
        let (operator, label) = (Arc::new(Cast(dtype)), "Cast".into());
        let cast =
            Node { operator, label, site: 0, priority: 0, inputs: vec![0], outputs: vec![1] };
        Ok(run(&cast, &node, &[self])?.remove(0))
    }

    /// Its memory, where `node` can use it.
    fn buffer_for(&self, node: &CompNode) -> Result<Buffer> {
        match self {
            Self::OnHost(tensor, _) => Buffer::holding(node, tensor.memory()),
            Self::OnDevice(tensor) => within_reach(node, tensor.buffer().clone()),
        }
    }
}

fn within_reach(node: &CompNode, buffer: Buffer) -> Result<Buffer> {
    if node.shares_memory_with(buffer.node()) {
        return Ok(buffer);
    }
    let copy = Buffer::uninitialised(node, buffer.len())?;
    let job = Job::default().overwriting([&copy]);
    node.submit(buffer.copied_in(job, node, buffer.region()?, copy.region()?.clone())?)?;
    Ok(copy)
}

impl Graph {
    /// Queues `operator`, which is to run on `node`, and gives its results.
    #[inline(never)]
    pub(super) fn evaluate(
        &self,
        operator: &Node,
        node: &CompNode,
        inputs: &[&Var],
    ) -> Result<Vec<Var>> {
        let given = inputs.iter().map(|input| input.computed()).collect::<Result<Vec<_>>>()?;
        let results = if operator.operator.is::<Narrow>() {
            given
        } else {
            let is_wide = |(var, it): (&&Var, &Computed)| it.operand().ty.dtype() != var.dtype();
            let widens =
                operator.operator.precision().widens(inputs.iter().zip(&given).any(is_wide));
            let given = inputs.iter().zip(given).map(|(var, computed)| match var.dtype() {
                dtype if widens && dtype.is_narrow_float() => computed.converted(DType::F32),
                dtype => computed.converted(dtype),
            });
            run(operator, node, &given.collect::<Result<Vec<_>>>()?)?
        };
        let vars = operator.outputs.iter().zip(results).map(|(&id, computed)| {
            let ty = TensorType::new(self.var(id).dtype(), computed.operand().shape())?;
            self.0.program.lock().values[id].known = Some(Operand::unknown(ty));
            Ok(Var { computed: Some(Arc::new(computed)), ..self.var(id) })
        });
        vars.collect()
    }
}

fn run(operator: &Node, node: &CompNode, inputs: &[Computed]) -> Result<Vec<Computed>> {
    let operands: Vec<_> = inputs.iter().map(Computed::operand).collect();
    let types = infer(&*operator.operator, &operands)?;
    if are_small(&types) && operator.can_evaluate(&operands) {
        let results = evaluate(&*operator.operator, &operator.label, &operands, &types)?;
        return Ok(results.into_iter().map(|it| Computed::OnHost(it, node.clone())).collect());
    }
    let runner = match has_code_for(&*operator.operator, node.properties()) {
        true => node.clone(),
        false => CompNode::host()?,
    };
    let buffers = queue(operator, &runner, inputs, &operands, &types)?.into_iter();
    let buffers = buffers.map(|it| within_reach(node, it)).collect::<Result<Vec<_>>>()?;
    // Whoever ran it, a failure is the node's.
    node.queue(Job::default().reading(&buffers))?;
    let tensor = |(buffer, ty): (_, &TensorType)| DeviceTensor::new(buffer, ty.dtype(), ty.shape());
    buffers.into_iter().zip(&types).map(|it| tensor(it).map(Computed::OnDevice)).collect()
}

/// Gives the memory of each output.
fn queue(
    Node { operator, label, .. }: &Node,
    node: &CompNode,
    inputs: &[Computed],
    operands: &[Operand],
    types: &[TensorType],
) -> Result<Vec<Buffer>> {
    let device = node.properties();
    types.iter().try_for_each(|ty| device.check_allocation(ty.bytes()))?;
    let (operator, tuning) = (&**operator, &Tuning::default());
    let application = Application {
        operator,
        label,
        device,
        tuning,
        inputs: operands,
        outputs: types,
        spare: &[],
        choices: &[],
    };
    let (commands, scratch) = match application.lower()? {
        Lowered::View => return Ok(vec![inputs[0].buffer_for(node)?]),
        Lowered::Literal(value) => return Ok(vec![Buffer::holding(node, value.memory())?]),
        Lowered::Commands(commands) => (commands.list, commands.scratch),
    };
    let provide = |memory| match memory {
        Scratch::Blank(bytes) | Scratch::Quadratic(bytes) => Buffer::uninitialised(node, bytes),
        Scratch::Table(_, table) => Buffer::holding(node, table.get()?.memory()),
    };
    let blank = types.iter().map(|ty| Scratch::Blank(ty.bytes()));
    let mut written = blank.chain(scratch).map(provide).collect::<Result<Vec<_>>>()?;
    let read = inputs.iter().map(|input| input.buffer_for(node)).collect::<Result<Vec<_>>>()?;
    let regions = read.iter().chain(&written).map(Buffer::region).collect::<Result<Vec<_>>>()?;
    let region = |slot: &Slot| match *slot {
        Slot::Input(index) => regions[index],
        Slot::Output(index) => regions[read.len() + index],
        Slot::Scratch(index) => regions[read.len() + types.len() + index],
    };

    let mut job = Job::default().reading(&read).overwriting(&written);
    for command in commands {
        let (reads, writes) = command.operands();
        reads.iter().chain(writes).try_for_each(|slot| device.check_binding(region(slot).len))?;
        job = job.then(command.map(|slot| region(slot).clone()));
    }
    node.submit(job)?;
    written.truncate(types.len());
    Ok(written)
}

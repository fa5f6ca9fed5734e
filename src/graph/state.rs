//! Values that last from one run to the next.

use super::{Graph, Var};
use crate::base::error::{Result, ensure, invalid};
use crate::base::tensor::Tensor;
#[cfg(feature = "onnx")]
use crate::ir::ValueId;
use crate::ir::{Operand, State};
use crate::ops::ReplaceSlice;

impl Graph {
    /// Declares a value that stays on the graph's node from run to run, with the type of `initial`.
    /// The result is what it holds when a run starts, whatever is [assigned](Var::assign) to it.
    ///
    /// ```ignore-wasm32
    /// use compnode::{CompNode, DType, Graph, Tensor};
    ///
    /// let graph = Graph::new(&CompNode::load_blocking("auto")?);
    /// let total = graph.state("total", Tensor::scalar(0))?;
    /// total.assign(&total.add(&graph.input("x", DType::I32, [0; 0])?)?)?;
    /// let mut sum = graph.compile([("before", total)])?;
    ///
    /// sum.run_blocking([("x", Tensor::scalar(2))])?;
    /// assert_eq!(sum.run_blocking([("x", Tensor::scalar(3))])?["before"], Tensor::scalar(2));
    /// assert_eq!(sum.state("total")?.to_host_blocking()?, Tensor::scalar(5));
    /// # Ok::<(), compnode::Error>(())
    /// ```
    pub fn state(&self, name: &str, initial: Tensor) -> Result<Var> {
        let mut program = self.0.program.lock();
        ensure!(!program.options.eager_evaluation, "an eager graph has no runs, and so no state");
        let is_new = self.0.input_names.lock().insert(name.into());
        ensure!(is_new, "the graph already has an input or a state named {name:?}");
        let known = Operand::unknown(initial.ty().clone());
        let value = program.add_value(initial.dtype(), Some(known));
        let name = name.into();
        program.states.push(State { name, initial, value, next: value, is_run_counter: false });
        Ok(self.var(value))
    }
}

impl Var {
    /// Has this [state](Graph::state) hold `value` when a run ends, in place of whatever was
    /// assigned to it before. It bears on the sequences that are compiled from now on.
    pub fn assign(&self, value: &Var) -> Result<()> {
        let (index, state) = self.as_state()?;
        let (name, ty, dtype) = (&state.name, state.initial.ty(), value.dtype());
        ensure!(value.graph.id() == self.graph.id(), "the value for {name:?} is of another graph");
        ensure!(dtype == ty.dtype(), "the state {name:?} is {ty}, so cannot be assigned {dtype}");
        value.static_shape().map_or(Ok(()), |shape| state.check_shape(&shape))?;
        self.graph.0.program.lock().states[index].next = value.id;
        Ok(())
    }

    /// Assigns to a slice of this [state](Graph::state), on top of what has been assigned so far,
    /// and gives the whole of the new value. See [`replace_slice`](Self::replace_slice).
    ///
    /// Only the slice is written, unless something reads the former value afterwards.
    #[track_caller]
    pub fn assign_slice(&self, axis: i64, start: &Var, values: &Var) -> Result<Var> {
        let next = self.graph.var(self.as_state()?.1.next).replace_slice(axis, start, values)?;
        self.assign(&next).map(|()| next)
    }

    /// A copy with `values` from `start` on along `axis`; on the other axes, their sizes are the
    /// same. `start` is one `i64` or `i32`, and a new one costs no plan. If it is negative, or the
    /// values do not fit from there, the run fails.
    #[track_caller]
    pub fn replace_slice(&self, axis: i64, start: &Var, values: &Var) -> Result<Var> {
        // ONNX's operator has a start for each entry of a first axis.
        let _call = self.graph.one_call();
        let operands = [self.unsqueeze([0])?, values.unsqueeze([0])?, start.reshape([1])?];
        let axis = if axis < 0 { axis } else { axis.saturating_add(1) };
        self.graph.apply(ReplaceSlice { axis }, &operands.each_ref())?.squeeze([0])
    }

    pub(crate) fn as_state(&self) -> Result<(usize, State)> {
        let states = &self.graph.0.program.lock().states;
        let index = states.binary_search_by_key(&self.id, |state| state.value);
        let index = index.map_err(|_| invalid!("only a state can be assigned to"))?;
        Ok((index, states[index].clone()))
    }
}

#[cfg(feature = "onnx")]
impl Graph {
    pub(crate) fn value_count(&self) -> usize {
        self.0.program.lock().values.len()
    }

    /// Has a constant be a state instead, unless it is one already.
    pub(crate) fn make_state(&self, name: &str, constant: &Var) -> Result<()> {
        let (mut program, id) = (self.0.program.lock(), constant.id);
        let Some(initial) = program.constant(id).cloned() else { return Ok(()) };
        ensure!(
            !program.decides_shapes()[id],
            "a shape depends on {name:?}, so it cannot be state"
        );
        let overridable = program.overridable.iter().position(|it| it.1 == id);
        let has_name = overridable.map(|index| program.overridable.remove(index)).is_some();
        let is_named = has_name || self.0.input_names.lock().insert(name.into());
        ensure!(is_named, "the graph already has an input or a state named {name:?}");

        program.values[id].known = Some(Operand::unknown(initial.ty().clone()));
        let state =
            State { name: name.into(), initial, value: id, next: id, is_run_counter: false };
        let place = program.states.partition_point(|it| it.value < id);
        program.states.insert(place, state);
        Ok(())
    }

    /// A copy in which some states are constants. Of the inputs and states from the value `first_added`
    /// on, it keeps only those that the `needed` values depend on.
    pub(crate) fn with_constants(
        &self,
        constants: Vec<(ValueId, Tensor)>,
        first_added: ValueId,
        needed: &[ValueId],
    ) -> Graph {
        let mut program = self.program();
        for (id, value) in constants {
            program.values[id].known = Some(Operand::known(value));
            program.states.retain(|it| it.value != id);
        }
        let mut stays = Vec::from_iter((0..program.values.len()).map(|id| id < first_added));
        let (producers, mut waiting) = (program.producers(), needed.to_vec());
        waiting.extend(program.states.iter().filter(|it| stays[it.value]).map(|it| it.next));
        while let Some(id) = waiting.pop() {
            if !std::mem::replace(&mut stays[id], true) {
                waiting.extend(producers[id].iter().flat_map(|&it| &program.nodes[it].inputs));
                waiting.extend(program.states.iter().filter(|it| it.value == id).map(|it| it.next));
            }
        }
        program.inputs.retain(|it| stays[it.1]);
        program.states.retain(|it| stays[it.value]);
        program.nodes.retain(|it| it.outputs.iter().any(|&id| stays[id]));
        program.dependencies.retain(|it| stays[it.0] && stays[it.1]);
        program.kept.retain(|&id| stays[id]);

        let graph = Graph::new(self.node());
        let inputs = program.inputs.iter().chain(&program.overridable).map(|it| it.0.name.clone());
        let states = program.states.iter().map(|it| it.name.clone());
        *graph.0.input_names.lock() = inputs.chain(states).collect();
        *graph.0.program.lock() = program;
        graph
    }
}

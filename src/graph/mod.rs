//! Building graphs of operators.

mod annotations;
mod bitwise;
mod control;
mod eager;
mod external;
mod functions;
mod indexing;
mod isolate;
mod movement;
mod normalisation;
mod operators;
mod overrides;
mod quantization;
#[cfg(feature = "onnx")]
mod rank;
mod reductions;
mod scalars;
mod search;
mod spatial;
mod state;
mod sublinear;
mod trigonometry;

pub use annotations::Origin;
pub use control::Iteration;

use std::collections::HashSet;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use annotations::Scopes;
use parking_lot::Mutex;
pub use scalars::{Scalar, VarOps, VarOrScalar};
pub use search::Distinct;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::limits::MAX_OPERATORS;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{
    Dim, InputInfo, Node, Operand, Operator, Options, Program, Site, State, Tuning, Value, ValueId,
};
use crate::node::CompNode;
use crate::ops::KernelCall;

/// Operators and the values between them, to be compiled into a [`Sequence`](crate::Sequence).
/// Clones are the same graph.
///
/// Dtypes are checked as operators are added, and so are shapes that are already known. Shapes
/// that depend on named dimensions are checked when the sequence first meets their sizes.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor, dims};
///
/// let graph = Graph::new(&CompNode::load_blocking("cpu0")?);
/// let x = graph.input("x", DType::F32, dims!["batch", 2])?;
/// let mut sequence = graph.compile([("y", x.mean([1], false)?)])?;
///
/// let x = Tensor::from_slice([3, 2], &[1.0f32, 3.0, 0.0, 1.0, 5.0, 5.0])?;
/// assert_eq!(sequence.run_blocking([("x", x)])?["y"].as_slice::<f32>()?, [2.0, 0.5, 5.0]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Inner>);

struct Inner {
    id: u64,
    node: CompNode,
    /// Everything added so far. It has no outputs.
    program: Mutex<Program>,
    /// Locked after `program`, when both are.
    scopes: Mutex<Scopes>,
    /// Those of the states too.
    input_names: Mutex<HashSet<String>>,
}

/// A value in a [`Graph`]: an input, a constant or an operator's result.
///
/// Its methods add operators, each with the meaning of its namesake in ONNX. A negative axis counts
/// from the end, and elementwise operators broadcast by NumPy's rule. A method fails if its operands
/// are of different graphs, or have dtypes or known shapes that the operator does not take. Errors,
/// then or in a run, name the line that called it.
///
/// The elementwise functions of two values, such as [`Var::add`], are methods too, and those [also
/// take scalars](VarOps): `x.add(&y)` and `x.add(1.0)`.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::F32, [4, 3])?;
/// let centred = x.sub(&x.mean([-1], true)?)?.mul(0.5)?;
/// assert_eq!(centred.static_shape(), Some(vec![4, 3]));
/// assert!(centred.add(&graph.constant(Tensor::scalar(1i32))?).is_err());
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Var {
    graph: Graph,
    id: ValueId,
    /// In an eager graph. It is behind a pointer because all code that builds graphs moves `Var`s about.
    computed: Option<Arc<eager::Computed>>,
}

impl Graph {
    /// An empty graph whose operators will run on `node`, unless they are placed elsewhere.
    pub fn new(node: &CompNode) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let program = Program { sites: vec![Site::new(node)], ..Program::default() };
        let (program, scopes) = (Mutex::new(program), Mutex::default());
        Self(Arc::new(Inner {
            id,
            node: node.clone(),
            program,
            scopes,
            input_names: Mutex::default(),
        }))
    }

    /// The node that the graph is for.
    pub fn node(&self) -> &CompNode {
        &self.0.node
    }

    /// The settings that compiling will use.
    pub fn options(&self) -> Options {
        self.0.program.lock().options.clone()
    }

    /// Replaces the settings, and returns the former ones.
    pub fn set_options(&self, options: Options) -> Result<Options> {
        self.0.program.lock().options.replace(options)
    }

    /// One of the [`Options`] by its name, with 0 or 1 for a flag. Fails for an unknown name.
    pub fn option(&self, name: &str) -> Result<i64> {
        self.0.program.lock().options.get(name)
    }

    /// Sets one of the [`Options`] by its name, and returns its former value. Fails for an unknown
    /// name, and for a value out of the option's range.
    pub fn set_option(&self, name: &str, value: i64) -> Result<i64> {
        self.0.program.lock().options.set(name, value)
    }

    /// Declares an input. Each dimension is a size or a name; [`dims!`](crate::dims) mixes the two.
    /// Fails if the graph already has an input of this name.
    pub fn input(
        &self,
        name: &str,
        dtype: DType,
        dims: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Result<Var> {
        let dims = Some(dims.into_iter().map(Into::into).collect());
        self.declare(InputInfo::new(name.into(), dtype, dims))
    }

    /// Adds a constant. Its data is shared, not copied.
    pub fn constant(&self, value: Tensor) -> Result<Var> {
        self.node().check_usable()?;
        Ok(self.var(self.0.program.lock().add_constant(value)))
    }

    /// Applies a kernel, and gives its outputs.
    ///
    /// Group 0 binds `inputs` from 0, and then the outputs, which start zeroed. An input may be a
    /// uniform, whose value then changes from run to run like any other; one that is `read_write`
    /// is a copy.
    #[track_caller]
    pub fn kernel<'a>(
        &self,
        call: &KernelCall,
        inputs: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Vec<Var>> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        self.apply_shared(Arc::new(call.clone()), &inputs, Location::caller())
    }

    pub(crate) fn declare(&self, info: InputInfo) -> Result<Var> {
        let known = info.fixed_type()?.map(Operand::unknown);
        let mut program = self.0.program.lock();
        ensure!(!program.options.eager_evaluation, "an eager graph has constants, not inputs");
        let is_new = self.0.input_names.lock().insert(info.name.clone());
        ensure!(is_new, "the graph already has an input named {:?}", info.name);
        let id = program.add_value(info.dtype, known);
        program.inputs.push((info, id));
        Ok(self.var(id))
    }

    /// Lets a dimension's name stand for different sizes in one run, as exporters make it do.
    #[cfg(feature = "onnx")]
    pub(crate) fn take_dim_names_as_hints(&self) {
        self.0.program.lock().dim_names_are_hints = true;
    }

    /// Notes an input of a model that the graph lacks. A run that gives it fails for the reason in
    /// `refusal`, and without one ignores it.
    #[cfg(feature = "onnx")]
    pub(crate) fn omit_input(&self, name: &str, refusal: Option<&'static str>) {
        self.0.program.lock().omitted_inputs.push((name.into(), refusal));
    }

    #[cfg(all(feature = "onnx", target_family = "wasm"))]
    pub(crate) fn with_program<T>(&self, read: impl FnOnce(&Program) -> T) -> T {
        read(&self.0.program.lock())
    }

    /// Adds an operator with one output.
    #[track_caller]
    pub(crate) fn apply(&self, operator: impl Operator + 'static, inputs: &[&Var]) -> Result<Var> {
        Ok(self.apply_shared(Arc::new(operator), inputs, Location::caller())?.swap_remove(0))
    }

    /// Adds an operator with any number of outputs.
    #[track_caller]
    pub(crate) fn apply_all(&self, operator: impl Operator, inputs: &[&Var]) -> Result<Vec<Var>> {
        self.apply_shared(Arc::new(operator), inputs, Location::caller())
    }

    /// Adds the operator of `node` once more, with other inputs.
    #[track_caller]
    pub(crate) fn apply_again(&self, node: &Node, inputs: &[&Var]) -> Result<Vec<Var>> {
        self.apply_shared(node.operator.clone(), inputs, Location::caller())
    }

    fn apply_shared(
        &self,
        operator: Arc<dyn Operator>,
        inputs: &[&Var],
        caller: &Location<'_>,
    ) -> Result<Vec<Var>> {
        let name = operator.name();
        ensure!(
            inputs.iter().all(|it| it.graph.id() == self.id()),
            "{name}: an input is of another graph"
        );
        let given: Vec<_> = inputs.iter().map(|input| input.dtype()).collect();
        let dtypes = operator.dtypes(&given).map_err(|error| error.within(name))?;

        let mut program = self.0.program.lock();
        if program.nodes.len() >= MAX_OPERATORS && !program.options.eager_evaluation {
            return Err(unsupported!("a graph has at most {MAX_OPERATORS} operators"));
        }
        let (given, inputs) = (inputs, Vec::from_iter(inputs.iter().map(|input| input.id)));
        let is_in_region = self.0.scopes.lock().depth > 0;
        if is_in_region && operator.has_effects() {
            return Err(unsupported!("{name} runs once in each run, so not in a branch or a loop"));
        }
        let types = match program.static_types(&*operator, &inputs) {
            // Exporters guard what would fail with a branch on its shape.
            Err(_) if is_in_region => Ok(Vec::new()),
            types => types,
        };
        let mut types = types.map_err(|error| error.within(name))?.into_iter();
        let add = |dtype| program.add_value(dtype, types.next().map(Operand::unknown));
        let outputs: Vec<_> = dtypes.into_iter().map(add).collect();

        let vars = outputs.iter().map(|&id| self.var(id)).collect();
        let (label, site, priority) =
            self.0.scopes.lock().annotate(program.nodes.len(), &*operator, caller);
        let added = Node { operator, label, site, priority, inputs, outputs };
        if !program.options.eager_evaluation {
            program.nodes.push(added);
            return Ok(vars);
        }
        program.nodes.push(added.clone());
        let node = program.sites[site].node.clone();
        drop(program);
        self.evaluate(&added, &node, given).map_err(|error| error.within(&added.label))
    }

    /// The part of the graph that the outputs need.
    pub(crate) fn extract(&self, outputs: Vec<(String, Var)>) -> Result<Program> {
        let mut program = self.program();
        ensure!(
            !outputs.is_empty() || program.states.iter().any(State::is_assigned),
            "a sequence needs at least one output, or a state that is assigned to"
        );
        let options = &program.options;
        ensure!(
            !options.eager_evaluation,
            "an eager graph computes as it is built, and cannot be compiled"
        );
        let on_gpus = crate::base::config::settings().autotuning;
        program.tuning =
            Tuning::new(options.no_profiling_on_shape_change, options.log_level >= 2, on_gpus)
                .into();
        let mut names = HashSet::new();
        for (name, var) in outputs {
            ensure!(var.graph.id() == self.id(), "the output {name:?} is of another graph");
            ensure!(names.insert(name.clone()), "two outputs are named {name:?}");
            program.outputs.push((name.into(), var.id));
        }
        program.keep_dependencies();
        program.keep_needed();
        Ok(program)
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// All that has been added so far.
    pub(crate) fn program(&self) -> Program {
        self.0.program.lock().clone()
    }

    pub(crate) fn var(&self, id: ValueId) -> Var {
        Var { graph: self.clone(), id, computed: None }
    }
}

impl Var {
    /// The graph that the value is in.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.with_value(|value| value.dtype)
    }

    /// Its shape, if that follows from fixed dimensions and constants alone.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.with_value(|value| Some(value.known.as_ref()?.shape().to_vec()))
    }

    /// The same elements in a shape that is static, though this one's may not be.
    pub(crate) fn with_static_shape(&self, shape: &[usize]) -> Result<Var> {
        let result = self.resized(&self.integers(shape.iter().map(|&it| it as i64).collect())?)?;
        let known = Operand::unknown(TensorType::new(self.dtype(), shape)?);
        self.graph.0.program.lock().values[result.id].known = Some(known);
        Ok(result)
    }

    /// A number that no other value of the graph has.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The operator that computes it, and that one's inputs.
    #[cfg(feature = "onnx")]
    pub(crate) fn producer(&self) -> Option<(Arc<dyn Operator>, Vec<Var>)> {
        let program = self.graph.0.program.lock();
        let node = &program.nodes[program.index_of_producer(self.id)?];
        Some((node.operator.clone(), node.inputs.iter().map(|&id| self.graph.var(id)).collect()))
    }

    fn with_value<T>(&self, read: impl FnOnce(&Value) -> T) -> T {
        read(&self.graph.0.program.lock().values[self.id])
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} operators on {})", self.0.program.lock().nodes.len(), self.node())
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.static_shape() {
            Some(shape) => write!(f, "Var({}{shape:?})", self.dtype()),
            None => write!(f, "Var({})", self.dtype()),
        }
    }
}

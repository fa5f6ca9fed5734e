//! A user's kernel as an operator.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ir::{
    Assumptions, Attribute, Expr, Kind, Operator, Precision, Shapes, Spelling, TensorInfo, sizes,
};
use crate::kernel::{Kernel, Space};
use crate::ops::Size;

/// A kernel with its launch size and its outputs, for [`Graph::kernel`](crate::Graph::kernel).
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Kernel, KernelCall, Size, Tensor};
///
/// let reverse = Kernel::from_wgsl(
///     "@group(0) @binding(0) var<storage, read> x: array<i32>;
///      @group(0) @binding(1) var<storage, read_write> y: array<i32>;
///
///      @compute @workgroup_size(64)
///      fn main(@builtin(global_invocation_id) id: vec3u) {
///          if id.x < arrayLength(&x) { y[id.x] = x[arrayLength(&x) - 1 - id.x]; }
///      }",
/// )?;
/// let call = KernelCall::new(&reverse, [Size::elements(0).div_ceil(64)]).output_like(0);
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::I32, ["n"])?;
/// let mut sequence = graph.compile([("y", graph.kernel(&call, [&x])?.remove(0))])?;
/// let outputs = sequence.run_blocking([("x", Tensor::from_slice([3], &[1, 2, 3])?)])?;
/// assert_eq!(outputs["y"].as_slice::<i32>()?, [3, 2, 1]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct KernelCall {
    kernel: Kernel,
    workgroups: Vec<Size>,
    outputs: Vec<Output>,
}

#[derive(Clone, Debug)]
enum Output {
    Sized(DType, Vec<Size>),
    /// With the shape of an input, and by default its dtype.
    Like(Option<DType>, usize),
}

impl KernelCall {
    /// A call on 1 to 3 axes of `workgroups`, with no outputs yet.
    pub fn new(kernel: &Kernel, workgroups: impl IntoIterator<Item = impl Into<Size>>) -> Self {
        Self { kernel: kernel.clone(), workgroups: into_sizes(workgroups), outputs: Vec::new() }
    }

    /// Adds an output.
    pub fn output(
        mut self,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Self {
        self.outputs.push(Output::Sized(dtype, into_sizes(shape)));
        self
    }

    /// Adds an output with the dtype and the shape of an input.
    pub fn output_like(mut self, input: usize) -> Self {
        self.outputs.push(Output::Like(None, input));
        self
    }

    /// Adds an output of `dtype`, with the shape of an input.
    pub(crate) fn output_shaped_like(mut self, dtype: DType, input: usize) -> Self {
        self.outputs.push(Output::Like(Some(dtype), input));
        self
    }

    pub(crate) fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// None while the launch size is symbolic.
    pub(crate) fn workgroups(
        &self,
        inputs: &[TensorInfo],
        assume: &Assumptions,
    ) -> Result<Option<[u32; 3]>> {
        let counts = sizes(&evaluate(&self.workgroups, inputs, assume)?);
        ensure!(counts.is_some() || assume.the_rest(), "the launch is too large");
        counts.map(|counts| self.kernel.workgroups(&counts)).transpose()
    }
}

fn into_sizes(items: impl IntoIterator<Item = impl Into<Size>>) -> Vec<Size> {
    items.into_iter().map(Into::into).collect()
}

fn evaluate(sizes: &[Size], inputs: &[TensorInfo], assume: &Assumptions) -> Result<Vec<Expr>> {
    sizes.iter().map(|size| size.evaluate(inputs, assume)).collect()
}

impl Operator for KernelCall {
    fn name(&self) -> &'static str {
        "Kernel"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.domain = Spelling::OWN_DOMAIN;
        node.string("source", self.kernel.source()).string("entry", self.kernel.entry());
        if let overrides @ [_, ..] = self.kernel.overrides() {
            let settings = overrides.iter().map(|(name, value)| format!("{name}={value}"));
            node.set("overrides", Attribute::Strings(settings.collect()));
        }
        match evaluate(&self.workgroups, &[], &Assumptions::new(false))
            .ok()
            .as_deref()
            .and_then(sizes)
        {
            Some(fixed) => node.sizes("workgroups", &fixed),
            None => node.string("dynamic_workgroups", &Size::write_list(&self.workgroups)?),
        };
        let shape = |output: &Output| match output {
            Output::Sized(_, shape) => Size::write_list(shape),
            Output::Like(_, input) => Ok(format!("shape({input})")),
        };
        let shapes = self.outputs.iter().map(shape).collect::<Result<_>>()?;
        node.set("output_shapes", Attribute::Strings(shapes));
        Ok(())
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let (first_output, end) = (inputs.len(), inputs.len() + self.outputs.len());
        ensure!(end > first_output, "it needs at least one output");
        for resource in self.kernel.operands() {
            let (name, index) = (&resource.name, resource.binding.index as usize);
            ensure!(
                resource.binding.group == 0 && index < end,
                "`{name}` is not among bindings 0 to {} of group 0, which are the inputs and then the outputs",
                end - 1
            );
        }
        for index in first_output..end {
            let output =
                self.kernel.operands().find(|resource| resource.binding.index as usize == index);
            let is_written =
                output.is_some_and(|resource| resource.binding.space == Space::ReadWrite);
            ensure!(
                is_written,
                "binding {index} is an output, so it must be a read_write buffer that the kernel uses"
            );
        }
        let dtype = |output: &Output| match *output {
            Output::Sized(dtype, _) => Ok(dtype),
            Output::Like(dtype, input) => inputs
                .get(input)
                .map(|&its| dtype.unwrap_or(its))
                .ok_or_else(|| invalid!("an output is like the absent input {input}")),
        };
        self.outputs.iter().map(dtype).collect()
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        self.workgroups(inputs, assume)?;
        let shape = |output: &Output| match output {
            Output::Sized(_, shape) => evaluate(shape, inputs, assume),
            Output::Like(_, input) => Ok(inputs[*input].shape.clone()),
        };
        self.outputs.iter().map(shape).collect()
    }

    fn kind(&self) -> Kind {
        Kind::Opaque
    }
}

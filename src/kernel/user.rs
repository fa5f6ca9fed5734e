//! Kernels that users write.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::directives::{self, Stripped};
use super::host::HostVariant;
use super::loop_check::{hides_names, with_loop_check};
use super::module::{located, override_keys};
use super::shader::Parsed;
use super::source::{check_size, with_explicit_zeros};
use super::{
    HostLaunch, Limits, Module, NativeVariants, Resource, Shader, Space, Variant, compiling,
    evaluate, grid, large_grid, subgroups, uniformity, writer,
};
use crate::base::error::{Result, ensure};
use crate::base::locator::DeviceType;

/// A compute shader in WGSL that runs on any node. Clones are the same kernel.
///
/// Launch it with [`CompNode::launch`](crate::CompNode::launch), or make it an operator with
/// [`Graph::kernel`](crate::Graph::kernel). Each device compiles it on first use.
///
/// ```ignore-wasm32
/// use compnode::{Argument, CompNode, DeviceTensor, Kernel, Tensor};
///
/// let scale = Kernel::from_wgsl(
///     "@group(0) @binding(0) var<uniform> factor: f32;
///      @group(0) @binding(1) var<storage, read_write> x: array<f32>;
///
///      @compute @workgroup_size(64)
///      fn main(@builtin(global_invocation_id) id: vec3u) {
///          if id.x < arrayLength(&x) { x[id.x] *= factor; }
///      }",
/// )?;
/// let node = CompNode::load_blocking("auto")?;
/// let x = DeviceTensor::from_host(&node, &Tensor::from_slice([2], &[1.0f32, 2.0])?)?;
/// node.launch(&scale, [1], [("factor", Argument::value(&3.0f32)), ("x", (&x).into())])?;
/// assert_eq!(x.to_host_blocking()?.as_slice::<f32>()?, [3.0, 6.0]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    /// The WGSL and its overrides, as they were given.
    given: (Arc<str>, Vec<(String, f64)>),
    module: Arc<Module>,
    shader: Shader,
    /// What devices are given that cannot take `shader`, each made when it is first needed. The
    /// indices are whether the launch is folded, and whether loops are checked.
    adapted: [[OnceLock<Result<Shader>>; 2]; 2],
    host: Option<Arc<HostVariant>>,
}

/// A kernel's source and settings, from [`Kernel::builder`].
#[derive(Clone)]
#[must_use]
pub struct KernelBuilder {
    source: Arc<str>,
    entry: Arc<str>,
    constants: Vec<(String, f64)>,
    native: NativeVariants,
    host: Option<Arc<HostVariant>>,
}

impl KernelBuilder {
    /// Picks the entry point, in place of `main`.
    pub fn entry(self, name: &str) -> Self {
        Self { entry: name.into(), ..self }
    }

    /// Sets the `override` called `name`. A `bool` takes 0 or 1.
    pub fn constant(mut self, name: &str, value: impl Into<f64>) -> Self {
        self.constants.retain(|(other, _)| other != name);
        self.constants.push((name.into(), value.into()));
        self
    }

    /// Gives CPU nodes a function to call in place of the WGSL. Its error fails the launch.
    pub fn cpu(
        self,
        function: impl Fn(&mut HostLaunch<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { host: Some(Arc::new(function)), ..self }
    }

    /// Gives one type of device its own code, in place of any that it was given before.
    pub(crate) fn native(mut self, device: DeviceType, variant: Variant) -> Self {
        self.native.insert(device, variant);
        self
    }

    /// Checks the WGSL. An error in it comes with its line and column.
    pub fn build(self) -> Result<Kernel> {
        self.native.check()?;
        let Checked { source, module, overrides } =
            compiling(|| check(&self.source, &self.entry, &self.constants))?;
        let Self { source: given, entry, constants, native, host } = self;
        let (given, module) = ((given, constants), Arc::new(module));
        let source = with_explicit_zeros(&source, &module).into();
        let parsed = Parsed::new(&source, &module);
        let bindings = operands(&module).map(|resource| resource.binding).collect();
        let shader = Shader {
            name: entry.clone(),
            source,
            entry,
            overrides,
            bindings,
            has_params: false,
            raises_faults: false,
            may_run_long: module.has_loop,
            is_trusted: false,
            has_subgroups: module.has_subgroups,
            binds_quads: false,
            native: Arc::new(native),
            parsed,
        };
        let inner = Inner { given, module, shader, adapted: Default::default(), host };
        let kernel = Kernel(Arc::new(inner));
        // What cannot be rewritten for WebGPU is refused on every node.
        kernel.fit(&Limits { takes_wgsl: true, ..Limits::WIDEST }, [1; 3])?;
        Ok(kernel)
    }
}

/// A source that has passed the checks.
struct Checked {
    /// As naga takes it.
    source: String,
    module: Module,
    /// As a [`Shader`] has them.
    overrides: Vec<(String, u64)>,
}

/// An ordinary source is parsed only once.
fn check(given: &str, entry: &str, constants: &[(String, f64)]) -> Result<Checked> {
    check_size(given)?;
    let Stripped { source, enables_subgroups } = directives::strip(given);
    let source = subgroups::with_elect(source, enables_subgroups)?;
    let (source, whole) = evaluate::builtin_calls(&source)?;
    subgroups::check(&source, &whole, enables_subgroups)?;
    let overrides = override_keys(&whole, constants)?;
    let module = Module::new(&source, whole, entry, &overrides, false)?;
    Limits::WIDEST
        .admit(&module)
        .map_err(|error| error.within(format_args!("the kernel `{entry}`")))?;
    uniformity::check(&module.ir).map_err(|(span, message)| located(&source, span, &message))?;
    Ok(Checked { source, module, overrides })
}

/// A launch that a device can take: the shader, its parameters and its grid.
pub(crate) struct Fitted<'a> {
    pub shader: &'a Shader,
    pub params: Vec<u32>,
    pub workgroups: [u32; 3],
}

impl Kernel {
    /// Checks `source`, and takes its entry point `main`. An error in it comes with its line and
    /// column.
    pub fn from_wgsl(source: &str) -> Result<Self> {
        Self::builder(source).build()
    }

    /// Starts a kernel with another entry point, overrides or native variants.
    pub fn builder(source: &str) -> KernelBuilder {
        // Editors on Windows add a byte-order mark, which WGSL does not allow, to each of
        // the files that a source may be joined from.
        let source = source.replace('\u{feff}', "").into();
        KernelBuilder {
            source,
            entry: "main".into(),
            constants: Vec::new(),
            native: NativeVariants::default(),
            host: None,
        }
    }

    /// The name of the entry point.
    pub fn entry(&self) -> &str {
        &self.0.shader.entry
    }

    /// The invocations in a workgroup, along each axis.
    pub fn workgroup_size(&self) -> [u32; 3] {
        self.0.module.entry().workgroup_size
    }

    /// The layout of the buffer `name`, if the entry point uses it. For the JavaScript binding.
    #[cfg(target_family = "wasm")]
    #[doc(hidden)]
    pub fn layout(&self, name: &str) -> Option<super::TypeLayout> {
        super::TypeLayout::of_buffer(&self.0.module, name)
    }

    pub(crate) fn source(&self) -> &str {
        &self.0.given.0
    }

    pub(crate) fn overrides(&self) -> &[(String, f64)] {
        &self.0.given.1
    }

    /// Every buffer that the source declares.
    pub(crate) fn resources(&self) -> &[Resource] {
        &self.0.module.resources
    }

    /// The buffers that the entry point uses, in the order of a command's operands.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Resource> {
        operands(&self.0.module)
    }

    pub(crate) fn host_variant(&self) -> Option<&Arc<HostVariant>> {
        self.0.host.as_ref()
    }

    pub(crate) fn has_binary_for(&self, device: DeviceType) -> bool {
        self.0.shader.native.binary(device).is_ok()
    }

    /// Checks a launch of 1 to 3 sizes, and fills it up to three.
    pub(crate) fn workgroups(&self, sizes: &[usize]) -> Result<[u32; 3]> {
        ensure!((1..=3).contains(&sizes.len()), "a launch has 1 to 3 sizes, not {sizes:?}");
        let counts: [u64; 3] =
            std::array::from_fn(|axis| sizes.get(axis).map_or(1, |&it| it as u64));
        let has_ids =
            |(count, size): (u64, u32)| count.saturating_mul(size.into()) <= u32::MAX.into();
        ensure!(
            counts.into_iter().zip(self.workgroup_size()).all(has_ids)
                && counts.into_iter().fold(1, u64::saturating_mul) <= i32::MAX as u64,
            "{sizes:?} workgroups of {:?} are more than 32-bit ids can number",
            self.workgroup_size()
        );
        Ok(counts.map(|count| count as u32))
    }

    /// Checks the kernel against a device, and adapts it to what that device can take.
    pub(crate) fn fit(&self, limits: &Limits, workgroups: [u32; 3]) -> Result<Fitted<'_>> {
        let Inner { module, shader, adapted, .. } = &*self.0;
        limits.admit(module)?;
        let is_folded = workgroups.into_iter().zip(limits.workgroups).any(|(it, limit)| it > limit)
            || large_grid::is_always_needed(module, limits);
        let is_checked = limits.cuts_loops_short && module.has_loop;
        let is_rewritten = limits.takes_wgsl && module.needs_rewriting;
        let adapt = || {
            let shader = match (is_folded, is_rewritten || hides_names(&shader.source)) {
                (true, _) => large_grid::fold(module, shader)?,
                (false, true) => writer::rewritten(module, shader)?,
                (false, false) => shader.clone(),
            };
            writer::checked(if is_checked { with_loop_check(&shader) } else { shader })
        };
        let shader = if is_folded || is_checked || is_rewritten {
            let slot = &adapted[usize::from(is_folded)][usize::from(is_checked)];
            slot.get_or_init(|| compiling(adapt)).as_ref().map_err(Clone::clone)?
        } else {
            shader
        };
        if !is_folded {
            return Ok(Fitted { shader, params: Vec::new(), workgroups });
        }
        let count = workgroups.into_iter().map(|count| count as usize).product();
        Ok(Fitted { shader, params: workgroups.into(), workgroups: grid(count) })
    }

    /// As [`fit`](Self::fit), for a device that launches the kernel's binary.
    pub(crate) fn fit_binary(
        &self,
        device: DeviceType,
        limits: &Limits,
        workgroups: [u32; 3],
    ) -> Result<Fitted<'_>> {
        let shader = &self.0.shader;
        shader.native.admit_binary(device, limits, workgroups)?;
        Ok(Fitted { shader, params: Vec::new(), workgroups })
    }
}

/// The inputs, then the outputs.
fn operands(module: &Module) -> impl Iterator<Item = &Resource> {
    let select = move |written| {
        module.used_resources().filter(move |it| (it.binding.space == Space::ReadWrite) == written)
    };
    select(false).chain(select(true))
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}, workgroups of {:?})", self.entry(), self.workgroup_size())
    }
}

impl fmt::Debug for KernelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelBuilder({})", self.entry)
    }
}

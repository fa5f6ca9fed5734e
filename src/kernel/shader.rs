//! A compute shader as a backend is given it.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use super::{Module, NativeVariants};

/// One entry point of some WGSL, with all that a pipeline for it depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shader {
    /// For messages and debuggers.
    pub name: Arc<str>,
    pub source: Arc<str>,
    pub entry: Arc<str>,
    /// Each by its name, or by its `@id` if it has one; the values are the bits of `f64`s.
    pub overrides: Vec<(String, u64)>,
    /// Where a dispatch's operands go: its inputs, its outputs, its parameters if it `has_params`, and
    /// the device's fault record if it `raises_faults`.
    pub bindings: Vec<Binding>,
    pub has_params: bool,
    pub raises_faults: bool,
    /// Whether it is a user's kernel with a loop, whose time its operands' sizes do not tell.
    pub may_run_long: bool,
    /// Whether it is a built-in kernel that needs no bounds checks and no zeroing of workgroup memory.
    /// Only such a one may use cooperative matrices.
    pub is_trusted: bool,
    /// Whether a browser must be given [`subgroups::DIRECTIVES`](super::subgroups::DIRECTIVES) before
    /// the source, which has none since naga refuses them.
    pub has_subgroups: bool,
    /// Whether its operands are bound in whole pieces of 16 bytes, and not just of 4.
    pub binds_quads: bool,
    pub native: Arc<NativeVariants>,
    pub parsed: Parsed,
}

/// The module of a shader's source, for as long as its kernel lives, so that no backend parses it again.
/// It does not tell shaders apart.
#[derive(Clone, Default)]
pub(crate) struct Parsed(Option<Arc<(Arc<str>, Weak<Module>)>>);

impl Parsed {
    pub(super) fn new(source: &Arc<str>, module: &Arc<Module>) -> Self {
        Self(Some(Arc::new((source.clone(), Arc::downgrade(module)))))
    }

    /// A copy of the shader that has been given another `source` gets nothing.
    pub(super) fn get(&self, source: &Arc<str>) -> Option<Arc<Module>> {
        self.0.as_ref().filter(|it| Arc::ptr_eq(&it.0, source))?.1.upgrade()
    }
}

impl PartialEq for Parsed {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Parsed {}

impl Hash for Parsed {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Shader {
    pub fn params(&self) -> Option<Binding> {
        let last = self.bindings.iter().rev().nth(self.raises_faults.into());
        last.copied().filter(|_| self.has_params)
    }

    /// The bytes to bind for an operand of `len`. An empty one is never read, but must hold one element
    /// of any type.
    #[allow(dead_code, reason = "a build may have no GPU backend")]
    pub fn bound_len(&self, len: usize) -> usize {
        let len = if len == 0 { size_of::<u64>() } else { len };
        len.next_multiple_of(if self.binds_quads { 16 } else { 4 })
    }

    /// A binding in group 0 that the shader does not use.
    pub(super) fn spare_binding(&self, space: Space) -> Binding {
        let is_free =
            |&index: &u32| self.bindings.iter().all(|it| (it.group, it.index) != (0, index));
        Binding { group: 0, index: (0..).find(is_free).unwrap_or_default(), space }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Binding {
    pub group: u32,
    pub index: u32,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Space {
    Uniform,
    Read,
    ReadWrite,
}

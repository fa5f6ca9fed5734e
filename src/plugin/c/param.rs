//! Dynamic parameters: what a program tells a C plug-in beside its tensors.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use super::abi::{self, Version};
use super::descriptor::Descriptor;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::sequence::{KnownType, Sequence};

/// What a C plug-in finds in its descriptor's `dynamic_param`; see [`Sequence::set_dynamic_param`].
/// All of it means what the plug-in takes it to mean.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DynamicParam {
    name: Option<String>,
    device_id: usize,
    extra_info: Vec<u8>,
    /// For the inputs, and for the outputs.
    tensors: [Vec<Handle>; 2],
}

/// A tensor in the memory of the plug-in's device.
#[derive(Clone, Debug)]
struct Handle {
    dtype: DType,
    shape: Vec<usize>,
    /// With its provenance exposed.
    address: usize,
}

const SIDES: [&str; 2] = ["input", "output"];

impl DynamicParam {
    /// An empty parameter for a sequence's first extern operator.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes it for the first operator whose whole name is `name`.
    pub fn with_name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets its `device_id`.
    pub fn with_device_id(self, device_id: usize) -> Self {
        Self { device_id, ..self }
    }

    /// Sets its `extra_info`.
    pub fn with_extra_info(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { extra_info: bytes.into(), ..self }
    }

    /// Adds a device tensor to its `input`. There must be none, or one like each of the operator's
    /// inputs.
    ///
    /// # Safety
    /// `device_ptr` must be what the plug-in expects, until every run that has the parameter ends.
    pub unsafe fn with_input(self, dtype: DType, shape: &[usize], device_ptr: *mut c_void) -> Self {
        self.with_tensor(0, dtype, shape, device_ptr)
    }

    /// The same for its `output`.
    ///
    /// # Safety
    /// As for [`with_input`](Self::with_input).
    pub unsafe fn with_output(
        self,
        dtype: DType,
        shape: &[usize],
        device_ptr: *mut c_void,
    ) -> Self {
        self.with_tensor(1, dtype, shape, device_ptr)
    }

    fn with_tensor(mut self, side: usize, dtype: DType, shape: &[usize], at: *mut c_void) -> Self {
        self.tensors[side].push(Handle {
            dtype,
            shape: shape.into(),
            address: at.expose_provenance(),
        });
        self
    }
}

impl Sequence {
    /// Gives one of the sequence's C plug-ins a parameter, in place of its former one, for the runs
    /// that are queued from now on. Other sequences of the graph keep their own.
    ///
    /// Its tensors are checked against the operator's now, as far as their shapes are fixed, and
    /// again before each call. A sequence that has a parameter cannot be frozen.
    pub fn set_dynamic_param(&mut self, param: DynamicParam) -> Result<()> {
        self.set_extern_param(param.name.clone().as_deref(), |operator, [inputs, outputs]| {
            operator.with(|operator| {
                let descriptor = (operator as &dyn Any).downcast_ref::<Descriptor>();
                ensure!(
                    descriptor.is_some_and(Descriptor::takes_param),
                    "it takes no dynamic parameter: only a C descriptor of version {:#x} with the \
                     field dynamic_param does",
                    Version::V24 as u32
                );
                let attached = Attached::new(param)?;
                attached.check([&mut inputs.into_iter(), &mut outputs.into_iter()])?;
                Ok(Arc::new(attached) as _)
            })
        })
    }
}

/// A parameter in the plug-in's form, which the plug-in may write to, and what that points into.
pub(super) struct Attached {
    raw: UnsafeCell<abi::Param>,
    /// What is checked, and is out of the plug-in's reach.
    tensors: [Vec<Handle>; 2],
    _storage: (Option<CString>, [Vec<abi::Tensor>; 2], Vec<u8>),
}

// SAFETY: the pointers lead into `_storage`, or are the user's to vouch for.
unsafe impl Send for Attached {}
// SAFETY: only one descriptor is given `raw`, and its calls take turns.
unsafe impl Sync for Attached {}

impl Attached {
    fn new(param: DynamicParam) -> Result<Self> {
        let DynamicParam { name, device_id, mut extra_info, tensors } = param;
        let name = name.map(CString::new).transpose();
        let name = name.map_err(|_| invalid!("a dynamic parameter's name cannot have a NUL"))?;
        let convert = |Handle { dtype, shape, address }: &Handle| {
            abi::Tensor::new(Version::V24, *dtype, shape, with_exposed_provenance_mut(*address))
        };
        let [inputs, outputs] =
            tensors.each_ref().map(|side| side.iter().map(convert).collect::<Result<Vec<_>>>());
        let (mut inputs, mut outputs) = (inputs?, outputs?);
        let raw = abi::Param {
            dump_name: name.as_ref().map_or(null(), |name| name.as_ptr()),
            nr_input: inputs.len(),
            nr_output: outputs.len(),
            input: start_or_null(&mut inputs),
            output: start_or_null(&mut outputs),
            device_id,
            extra_info: start_or_null(&mut extra_info),
            extra_info_size: extra_info.len(),
        };
        Ok(Self { raw: raw.into(), tensors, _storage: (name, [inputs, outputs], extra_info) })
    }

    pub fn as_ptr(&self) -> *mut abi::Param {
        self.raw.get()
    }

    /// Takes the types of the operator's inputs, and of its outputs.
    pub fn check(
        &self,
        types: [&mut dyn ExactSizeIterator<Item = KnownType<'_>>; 2],
    ) -> Result<()> {
        for ((side, handles), types) in SIDES.into_iter().zip(&self.tensors).zip(types) {
            let (given, count) = (handles.len(), types.len());
            ensure!(
                given == 0 || given == count,
                "its dynamic parameter has {given} {side}s, and must have {count} or none"
            );
            for (index, (handle, (dtype, shape))) in handles.iter().zip(types).enumerate() {
                let shape = shape.unwrap_or(&handle.shape);
                ensure!(
                    handle.address != 0,
                    "{side} {index} of its dynamic parameter has a null device_ptr"
                );
                ensure!(
                    (handle.dtype, &handle.shape[..]) == (dtype, shape),
                    "{side} {index} of its dynamic parameter is {}{:?}, and must be {dtype}{shape:?}",
                    handle.dtype,
                    handle.shape
                );
            }
        }
        Ok(())
    }
}

fn start_or_null<T>(items: &mut Vec<T>) -> *mut T {
    if items.is_empty() { null_mut() } else { items.as_mut_ptr() }
}

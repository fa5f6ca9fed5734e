//! Operators that are not ours: a loader makes one from a name and a blob, and it runs on the host.

pub(crate) mod contract;
mod loaders;
mod operands;
mod placeholder;

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use contract::Context;
pub use contract::{Call, ExternOperator, TensorMut, TensorRef};
pub(crate) use loaders::Loader;
pub use loaders::{LoaderInfo, loaders, register_loader, unregister_loader};
use operands::Operands;
use parking_lot::{Mutex, MutexGuard};
pub use placeholder::Placeholder;

use crate::backend::cpu::{self, Args};
use crate::base::dtype::DType;
use crate::base::error::{Result, catch_panic, ensure, invalid};
use crate::base::tensor::TensorType;
use crate::ir::{
    Assumptions, Attribute, Expr, Identity, Kind, Operator, Precision, Shapes, Spelling,
    TensorInfo, exprs,
};
use crate::platform::HAS_THREADS;

/// More than this are a mistake, and could exhaust the memory before anything is checked.
const MAX_OUTPUTS: usize = 1 << 16;

/// A sequence's dynamic parameter. Only C plug-ins take one, and only they know its type.
pub(crate) type AnyParam = dyn Any + Send + Sync;

/// Holds the parameter of the run that the operator's stream has reached.
pub(crate) type ParamSlot = Mutex<Arc<AnyParam>>;

/// One use of an [`ExternOperator`].
#[derive(Clone)]
pub(crate) struct Extern {
    instance: Arc<Instance>,
    dtypes: Vec<DType>,
    pub param: Option<Arc<ParamSlot>>,
}

/// What a graph and all its sequences share. The fields drop in order: the operator may still
/// point into the blob, and its code is in the loader's library.
struct Instance {
    operator: Mutex<Box<dyn ExternOperator>>,
    name: String,
    data: Arc<Vec<u8>>,
    /// A placeholder has none.
    loader: Option<Arc<Loader>>,
}

impl Extern {
    /// Has the loader that `name` selects make an operator, for inputs of these dtypes.
    pub fn load(name: &str, data: Vec<u8>, inputs: &[DType]) -> Result<Self> {
        let loader = Loader::find(loader_name(name, inputs)?, name)?;
        let operator = catch_panic(|| (loader.create)(&data, inputs.len())).flatten();
        let operator = operator.map_err(|error| error.within(Title(name, Some(&loader))))?;
        Self::new(operator, name, data.into(), Some(loader), inputs)
    }

    pub fn placeholder(placeholder: &Placeholder, inputs: &[DType]) -> Result<Self> {
        let Placeholder { name, data, .. } = placeholder;
        loader_name(name, inputs)?;
        Self::new(Box::new(placeholder.outputs.clone()), name, data.clone(), None, inputs)
    }

    fn new(
        operator: Box<dyn ExternOperator>,
        name: &str,
        data: Arc<Vec<u8>>,
        loader: Option<Arc<Loader>>,
        inputs: &[DType],
    ) -> Result<Self> {
        let instance = Instance { operator: Mutex::new(operator), name: name.into(), data, loader };
        let dtypes = instance.with(|operator| {
            let count = operator.output_count();
            ensure!(
                (1..=MAX_OUTPUTS).contains(&count),
                "it has {count} outputs, and must have from 1 to {MAX_OUTPUTS}"
            );
            let dtypes = operator.dtypes(inputs)?;
            ensure!(dtypes.len() == count, "it gave {} dtypes for {count} outputs", dtypes.len());
            Ok(dtypes)
        })?;
        Ok(Self { instance: Arc::new(instance), dtypes, param: None })
    }

    /// The loader's name, and whatever follows it after a colon.
    pub fn dump_name(&self) -> &str {
        &self.instance.name
    }

    pub fn has_param(&self) -> bool {
        self.param.is_some()
    }

    /// Runs it on the memory of a host task. Calls with the same `plan` have the same types.
    pub fn execute(
        &self,
        plan: u64,
        [input_types, output_types]: &[Vec<TensorType>; 2],
        args: &mut Args<'_>,
    ) -> Result<()> {
        let (reads, writes) = args.all();
        let reads = input_types.iter().zip(reads).map(|(ty, bytes)| TensorRef { ty, bytes });
        let writes = output_types.iter().zip(writes).map(|(ty, bytes)| {
            // What the operator leaves unwritten must not be another value's leftovers.
            bytes.fill(0);
            TensorMut { ty, bytes }
        });
        let param = self.param.as_ref().map(|slot| slot.lock().clone());
        let mut inputs = Operands::new(|| TensorRef { ty: &input_types[0], bytes: &[] });
        let mut outputs = Operands::new(|| TensorMut { ty: &output_types[0], bytes: &mut [] });
        let call = Call {
            inputs: inputs.hold(input_types.len(), reads),
            outputs: outputs.hold(output_types.len(), writes),
            context: Context { plan, param: param.as_deref() },
        };
        self.with(|operator| operator.execute(call))
    }

    /// Waits for the operator's turn, and calls `work` with it.
    pub fn with<T>(&self, work: impl FnOnce(&mut dyn ExternOperator) -> Result<T>) -> Result<T> {
        self.instance.with(work)
    }
}

/// Checks what holds for every extern operator, and gives the part of `name` that selects a loader.
fn loader_name<'a>(name: &'a str, inputs: &[DType]) -> Result<&'a str> {
    let loader = name.split_once(':').map_or(name, |(loader, _)| loader);
    ensure!(!loader.is_empty(), "the name {name:?} must start with the name of a loader");
    ensure!(!inputs.is_empty(), "the plug-in {name:?} needs at least one input");
    Ok(loader)
}

impl Instance {
    /// A failure or a panic comes back with the plug-in's name.
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut dyn ExternOperator) -> Result<T>) -> Result<T> {
        let outcome = catch_panic(|| work(&mut **self.lock()?)).flatten();
        outcome.map_err(|error| error.within(Title(&self.name, self.loader.as_deref())))
    }

    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, Box<dyn ExternOperator>>> {
        // With one thread, the holder can only be a caller of ours.
        let guard = if HAS_THREADS { Some(self.operator.lock()) } else { self.operator.try_lock() };
        guard.ok_or_else(|| invalid!("it was used from one of its own methods"))
    }
}

/// What errors call an operator of this name and loader.
struct Title<'a>(&'a str, Option<&'a Loader>);

impl fmt::Display for Title<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1.map(|loader| &loader.info.library) {
            None => write!(f, "the placeholder {:?}", self.0),
            Some(None) => write!(f, "the plug-in {:?}", self.0),
            Some(Some(library)) => write!(f, "the plug-in {:?} of {}", self.0, library.display()),
        }
    }
}

impl Operator for Extern {
    fn name(&self) -> &'static str {
        "Extern"
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn dtypes(&self, _inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(self.dtypes.clone())
    }

    /// A plug-in's rule takes only numbers. While sizes are symbolic, all that can be learnt from it
    /// is the outputs' ranks, by asking it about some other sizes.
    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        const STAND_IN: usize = 12;
        let is_symbolic = inputs.iter().any(|it| it.fixed_type().is_none()) && assume.the_rest();
        let sizes = |it: &TensorInfo| {
            Vec::from_iter(it.shape.iter().map(|len| len.size().unwrap_or(STAND_IN)))
        };
        let inputs = Vec::from_iter(inputs.iter().map(sizes));
        let (inputs, count) = (Vec::from_iter(inputs.iter().map(Vec::as_slice)), self.dtypes.len());
        self.with(|operator| {
            let shapes = operator.shapes(&inputs)?;
            ensure!(shapes.len() == count, "it gave {} shapes for {count} outputs", shapes.len());
            if is_symbolic {
                return Ok(shapes.iter().map(|it| vec![Expr::Unknown; it.len()]).collect());
            }
            for (&dtype, shape) in self.dtypes.iter().zip(&shapes) {
                let ty = TensorType::new(dtype, shape)?;
                cpu::properties().check_allocation(ty.bytes()).map_err(|it| it.within(ty))?;
            }
            Ok(shapes.iter().map(|it| exprs(it)).collect())
        })
    }

    fn kind(&self) -> Kind {
        Kind::Effectful
    }

    /// A placeholder is spelt as what it stands for, and its outputs' types are left to that.
    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.domain = Spelling::OWN_DOMAIN;
        node.string("name", self.dump_name());
        node.set("data", Attribute::String(self.instance.data.to_vec()));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        self.instance.loader.is_some().then_some(&*self.instance)
    }
}

impl PartialEq for Instance {
    /// An operator is only ever shown one of its own loader's.
    fn eq(&self, other: &Self) -> bool {
        let (Some(loader), Some(others)) = (&self.loader, &other.loader) else { return false };
        if !Arc::ptr_eq(loader, others) || self.name != other.name {
            return false;
        }
        // Two threads may be compiling the same pair, so both lock in one order.
        let [first, second] = match std::ptr::from_ref(self).cmp(&std::ptr::from_ref(other)) {
            std::cmp::Ordering::Equal => return true,
            std::cmp::Ordering::Less => [self, other],
            std::cmp::Ordering::Greater => [other, self],
        };
        let is_same = first.with(|a| {
            second.with(|b| Ok(a.merge_hash() == b.merge_hash() && (loader.is_same)(a, b)))
        });
        is_same.unwrap_or(false)
    }
}

impl Eq for Instance {}

impl Hash for Instance {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.with(|operator| Ok(operator.merge_hash())).unwrap_or(0));
    }
}

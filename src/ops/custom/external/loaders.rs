//! The process's one table of loaders, whatever language they are in.
//!
//! Nothing is called or dropped while it is locked: a loader's last act may be to close a library,
//! whose destructors may come back here.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ExternOperator;
use crate::base::error::{Result, ensure, invalid, listed};

/// In the order of their names.
static TABLE: Mutex<Vec<Arc<Loader>>> = Mutex::new(Vec::new());

type Create = dyn Fn(&[u8], usize) -> Result<Box<dyn ExternOperator>> + Send + Sync;

pub(crate) struct Loader {
    pub info: LoaderInfo,
    pub(super) create: Box<Create>,
    /// Compares two of its operators.
    pub(super) is_same: fn(&dyn Any, &dyn Any) -> bool,
}

/// A registered loader.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoaderInfo {
    /// What an operator's name starts with, to select it.
    pub name: String,
    /// The library that registered it while it was being loaded, if one did.
    pub library: Option<PathBuf>,
}

/// Has `create` make the operators that are called `name` or `name:anything`, from their blob and
/// their number of inputs. Fails if the name is taken.
pub fn register_loader<T: ExternOperator>(
    name: &str,
    create: impl Fn(&[u8], usize) -> Result<T> + Send + Sync + 'static,
) -> Result<()> {
    Loader::new(LoaderInfo { name: name.into(), library: None }, create).register()
}

/// Removes the loader called `name`, and says whether there was one. The operators that it has made
/// stay valid.
pub fn unregister_loader(name: &str) -> bool {
    Loader::unregister(name).is_some()
}

/// The registered loaders, in the order of their names.
pub fn loaders() -> Vec<LoaderInfo> {
    TABLE.lock().iter().map(|loader| loader.info.clone()).collect()
}

impl Loader {
    pub fn new<T: ExternOperator>(
        info: LoaderInfo,
        create: impl Fn(&[u8], usize) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            info,
            create: Box::new(move |data, inputs| Ok(Box::new(create(data, inputs)?))),
            is_same: |a, b| {
                a.downcast_ref().zip(b.downcast_ref()).is_some_and(|(a, b)| T::is_same(a, b))
            },
        }
    }

    pub fn register(self) -> Result<()> {
        let name = &self.info.name;
        ensure!(
            !name.is_empty() && !name.contains(':'),
            "a loader's name can neither be empty nor have a colon, as {name:?} does"
        );
        let mut table = TABLE.lock();
        let Err(place) = position(&table, name) else {
            return Err(invalid!("there is already a loader {name:?}"));
        };
        table.insert(place, Arc::new(self));
        Ok(())
    }

    pub fn unregister(name: &str) -> Option<Arc<Self>> {
        let mut table = TABLE.lock();
        position(&table, name).ok().map(|place| table.remove(place))
    }

    /// The loader called `name`, which `operator` asks for.
    pub(super) fn find(name: &str, operator: &str) -> Result<Arc<Self>> {
        let table = TABLE.lock();
        position(&table, name).map(|place| table[place].clone()).map_err(|_| {
            let others = listed(table.iter().map(|loader| &loader.info.name));
            invalid!(
                "the plug-in {operator:?} needs the loader {name:?} to be registered first; \
                 the loaders are: {}",
                if others.is_empty() { "none" } else { &others }
            )
        })
    }
}

fn position(table: &[Arc<Loader>], name: &str) -> Result<usize, usize> {
    table.binary_search_by_key(&name, |loader| &loader.info.name)
}

//! Lookup tables whose lengths a model decides.
//!
//! Planning must not take time or memory in proportion to a tensor, so a table is filled only when
//! a run first needs it.

use std::sync::{Arc, LazyLock};

use crate::base::error::{Error, Result};

/// A list whose length a model decides, and for which there may be no room.
pub(crate) fn table<T>(len: usize, entry: impl Fn(usize) -> T) -> Result<Vec<T>> {
    let mut table = Vec::new();
    let full = |error| Error::out_of_memory(len.saturating_mul(size_of::<T>()), error);
    table.try_reserve_exact(len).map_err(full)?;
    table.extend((0..len).map(entry));
    Ok(table)
}

/// A value that is made by its first use. Clones share it.
pub(crate) struct Lazy<T>(Arc<LazyLock<Result<T>, Make<T>>>);

type Make<T> = Box<dyn FnOnce() -> Result<T> + Send>;

impl<T> Lazy<T> {
    pub fn new(make: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(make))))
    }

    pub fn get(&self) -> Result<&T> {
        (**self.0).as_ref().map_err(Error::clone)
    }
}

impl<T> Clone for Lazy<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

//! Adding extern operators.

use std::panic::Location;
use std::sync::Arc;

use super::{Graph, Var};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ops::external::{Extern, Placeholder};

impl Graph {
    /// Applies the operator that a [registered loader](crate::plugin) makes of the blob `data`, and
    /// gives its outputs. The part of `name` before any colon selects the loader.
    #[track_caller]
    pub fn external<'a>(
        &self,
        name: &str,
        data: impl Into<Vec<u8>>,
        inputs: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Vec<Var>> {
        let inputs = Vec::from_iter(inputs);
        let operator = Extern::load(name, data.into(), &dtypes(&inputs))?;
        self.apply_shared(Arc::new(operator), &inputs, Location::caller())
    }

    /// Applies a placeholder, and gives its outputs. It needs no loader, and cannot run; but a saved
    /// graph has the extern operator in its place.
    #[track_caller]
    pub fn placeholder<'a>(
        &self,
        placeholder: &Placeholder,
        inputs: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Vec<Var>> {
        let inputs = Vec::from_iter(inputs);
        let operator = Extern::placeholder(placeholder, &dtypes(&inputs))?;
        self.apply_shared(Arc::new(operator), &inputs, Location::caller())
    }
}

fn dtypes(vars: &[&Var]) -> Vec<DType> {
    vars.iter().map(|var| var.dtype()).collect()
}

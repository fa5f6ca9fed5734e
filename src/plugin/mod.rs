//! Operators of your own, in Rust or from a C library.
//!
//! An extern operator is a name and a blob of bytes. The name selects a loader, which makes the
//! operator from the blob. So a model file says nothing of where the code comes from, and runs
//! wherever something is registered under that name.
//!
//! ```ignore-wasm32
//! use compnode::plugin::{self, Call, ExternOperator};
//! use compnode::{CompNode, DType, Graph, Result, Tensor};
//!
//! /// Adds up its inputs, run after run.
//! struct Total(i32);
//!
//! impl ExternOperator for Total {
//!     fn shapes(&self, _inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
//!         Ok(vec![vec![1]])
//!     }
//!
//!     fn execute(&mut self, call: Call<'_>) -> Result<()> {
//!         self.0 += call.inputs[0].as_slice::<i32>()?.iter().sum::<i32>();
//!         call.outputs[0].as_mut_slice()?[0] = self.0;
//!         Ok(())
//!     }
//! }
//!
//! plugin::register_loader("total", |_data, _inputs| Ok(Total(0)))?;
//!
//! let graph = Graph::new(&CompNode::load_blocking("auto")?);
//! let x = graph.input("x", DType::I32, ["n"])?;
//! let total = graph.external("total", [], [&x])?.remove(0);
//! let mut sequence = graph.compile([("total", total)])?;
//! for expected in [3, 6] {
//!     let outputs = sequence.run_blocking([("x", Tensor::from_slice([2], &[1, 2])?)])?;
//!     assert_eq!(outputs["total"].as_slice::<i32>()?, [expected]);
//! }
//! # Ok::<(), compnode::Error>(())
//! ```

#[cfg(all(feature = "plugin", not(target_family = "wasm")))]
mod c;

#[cfg(all(feature = "plugin", not(target_family = "wasm")))]
pub use c::{DynamicParam, load_library, load_library_with_init};

pub use crate::ops::external::{
    Call, ExternOperator, LoaderInfo, Placeholder, TensorMut, TensorRef, loaders, register_loader,
    unregister_loader,
};

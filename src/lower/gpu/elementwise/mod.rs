//! Elementwise chains, each as one generated kernel.

pub(crate) mod arithmetic;
pub(crate) mod shader;

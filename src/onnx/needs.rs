//! What a model will use, so that the npm package can fetch those parts of its code ahead of time.

use std::collections::HashSet;

use super::proto::{self, canonical};
use super::{Model, OnnxFile};
use crate::ir::Operator;
use crate::ops::{
    Attention, Conv, ConvInteger, ConvTranspose, Einsum, MatMul, MatMulInteger, Normalisation, Pad,
    Pool, Recurrent, Rotary, Softmax,
};
use crate::plan::Stages;

impl OnnxFile {
    /// The operators in its graphs and functions, named as by [`Model::operators`].
    #[doc(hidden)]
    pub fn operators(&self) -> impl Iterator<Item = String> + use<> {
        let mut lists: Vec<&[proto::Node]> = Vec::new();
        lists.extend(self.0.graph.iter().map(|it| &*it.nodes));
        lists.extend(self.0.functions.iter().map(|it| &*it.nodes));
        let mut names = HashSet::new();
        while let Some(nodes) = lists.pop() {
            for node in nodes {
                names.insert(match canonical(&node.domain) {
                    "" => node.op_type.clone(),
                    domain => format!("{domain}::{}", node.op_type),
                });
                let subgraphs = node.attributes.iter().filter_map(|it| it.subgraph.as_deref());
                lists.extend(subgraphs.map(|it| &*it.nodes));
            }
        }
        names.into_iter()
    }
}

impl Model {
    /// Whether compiling its own outputs may cut it into stages.
    #[doc(hidden)]
    pub fn may_have_stages(&self) -> bool {
        self.graph.extract(self.outputs.clone()).is_ok_and(|it| Stages::are_needed_by(&it))
    }

    /// Whether it has a Pad, which MatMulNBits adds for some sizes.
    #[doc(hidden)]
    pub fn pads(&self) -> bool {
        self.graph.with_program(|it| it.has::<Pad>())
    }

    /// Whether folding constants or working out shapes may take one of the CPU's large kernels.
    #[doc(hidden)]
    pub fn computes_heavily_on_host(&self) -> bool {
        self.graph.with_program(|it| it.computed_by_host().any(|node| is_heavy(&*node.operator)))
    }
}

/// Whether its CPU kernel, or one that it is lowered to, is in a part that a GPU does not fetch.
fn is_heavy(it: &dyn Operator) -> bool {
    it.is::<MatMul>()
        || it.is::<MatMulInteger>()
        || it.is::<Einsum>()
        || it.is::<Attention>()
        || it.is::<Recurrent>()
        || it.is::<Normalisation>()
        || it.is::<Rotary>()
        || it.is::<Softmax>()
        || it.is::<Conv>()
        || it.is::<ConvInteger>()
        || it.is::<ConvTranspose>()
        || it.is::<Pool>()
}

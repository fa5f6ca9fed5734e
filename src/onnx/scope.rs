//! A graph under construction, and its values by their names in the model.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::float64::Float64s;
use super::four_bit::FourBits;
use super::inline::Operation;
use super::node::Node;
use super::subgraph::Subgraph;
use super::support::Import;
use super::{proto, support, tensor};
use crate::base::error::{Error, Result, ensure, invalid, unsupported};
use crate::graph::{Graph, Var};
use crate::ir::{Dim, InputInfo};

/// What is unsupported fails no import by itself. Its values are refused, and so is all that is
/// computed from them, so only a model whose outputs need it fails.
pub(super) struct Scope<'a> {
    pub graph: Graph,
    pub vars: HashMap<String, Var>,
    /// Why each of the other values has no `Var`.
    pub refused: HashMap<String, Arc<Error>>,
    pub float64s: Float64s,
    pub four_bits: FourBits,
    types: HashMap<&'a str, &'a proto::TensorType>,
    /// The values of the subgraphs that have ended. Only metadata may still name them.
    out_of_scope: HashSet<String>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: Graph, infos: impl Iterator<Item = &'a proto::ValueInfo>) -> Self {
        let types = infos.filter_map(|info| Some((&*info.name, info.tensor_type()?))).collect();
        let (vars, refused, float64s, four_bits, out_of_scope) = Default::default();
        Self { graph, vars, refused, float64s, four_bits, types, out_of_scope }
    }

    /// Looks ahead at how values are used, which decides how those of float64 are held.
    pub fn survey(&mut self, operations: &[Operation], outputs: &[proto::ValueInfo]) {
        let declared = |name: &str| self.types.get(name).map(|ty| ty.data_type);
        self.float64s = Float64s::survey(operations, outputs, declared);
    }

    pub fn contains(&self, name: &str) -> bool {
        self.vars.contains_key(name) || self.refused.contains_key(name)
    }

    pub fn find(&self, name: &str) -> Result<Var> {
        self.vars.get(name).cloned().ok_or_else(|| match self.refused.get(name) {
            Some(reason) => Error::clone(reason),
            None => invalid!("the value {name:?} is not defined"),
        })
    }

    /// A value that a node reads, or that a graph gives.
    pub fn read(&self, name: &str) -> Result<Var> {
        ensure!(
            !self.out_of_scope.contains(name),
            "the value {name:?} belongs to a subgraph, and cannot be read outside it"
        );
        self.find(name)
    }

    pub fn add_initializer(&mut self, mut source: proto::Tensor, is_state: bool) -> Result<()> {
        let name = std::mem::take(&mut source.name);
        if tensor::has_four_bits(&source) {
            let var = self.four_bits.constant(&self.graph, &name, source);
            return self.settle(name, var);
        }
        let value = self.float64s.narrow(&name, &mut source).and_then(|stand_in| {
            self.float64s.insert(&name, stand_in);
            tensor::decode(source)
        });
        let var = value.map_err(|it| tensor::within(it, &name)).and_then(|value| match is_state {
            true => self.graph.state(&name, value),
            false => self.graph.constant(value),
        });
        self.settle(name, var)
    }

    pub fn add_sparse_initializer(&mut self, source: proto::SparseTensor) -> Result<()> {
        let name = source.values.map(|it| it.name).unwrap_or_default();
        let reason = tensor::within(unsupported!("sparse initializers are not supported"), &name);
        self.settle(name, Err(reason))
    }

    pub fn add_input(&mut self, input: &proto::ValueInfo) -> Result<()> {
        let name = &input.name;
        let info = self.describe(input).map_err(|it| it.within(format_args!("the input {name:?}")));
        self.settle(name.clone(), info.and_then(|info| self.graph.declare(info)))
    }

    /// Lets runs override the initializer that `input` lists, if the two agree on its type.
    pub fn allow_override(&mut self, input: &proto::ValueInfo) {
        let name = &input.name;
        if self.float64s.contains(name) != is_float64(input) {
            return;
        }
        if is_float64(input) && !self.float64s.may_vary(name) {
            let why = "it is a float64 that is not just cast to floats, or to one other dtype";
            return self.graph.omit_input(name, Some(why));
        }
        if let (Ok(info), Some(constant)) = (self.describe(input), self.vars.get(name)) {
            self.graph.allow_override(info, constant);
        }
    }

    /// How runs are to give an input.
    fn describe(&mut self, input: &proto::ValueInfo) -> Result<InputInfo> {
        let ty = input.tensor_type().ok_or_else(|| unsupported!("only tensors are supported"))?;
        let (name, is_float64) = (input.name.clone(), is_float64(input));
        let dtype = match is_float64 {
            true => self.float64s.add_input(&name),
            false => tensor::dtype(ty.data_type.into())?,
        };
        Ok(InputInfo { name, dtype, dims: dims(ty), is_float64 })
    }

    pub fn add_operation(&mut self, operation: Operation) -> Result<()> {
        let importer = support::importer(&operation);
        let Operation { mut node, subgraphs, .. } = operation;
        let name = Some(&node.name).filter(|name| !name.is_empty()).or(node.outputs.first());
        let label = format!("{} {:?}", node.op_type, name.map_or("", String::as_str));
        let reason = match (node.inputs.iter().find_map(|it| self.refused.get(it)), importer) {
            (Some(reason), _) => reason.clone(),
            (None, Err(reason)) => Arc::new(reason),
            (None, Ok((importer, opset))) => {
                let graph = self.graph.clone();
                let added =
                    graph.with_label(&label, || self.build(&mut node, subgraphs, importer, opset));
                match added.map_err(|error| error.within(label)) {
                    Err(reason @ Error::Unsupported(_)) => Arc::new(reason),
                    added => return added,
                }
            }
        };
        let mut names = node.outputs.into_iter().filter(|name| !name.is_empty());
        names.try_for_each(|name| self.define(name, Err(reason.clone())))
    }

    /// Adds the operators of a subgraph that is given these `arguments`, and gives its outputs.
    pub fn add_subgraph(&mut self, subgraph: Subgraph, arguments: &[Var]) -> Result<Vec<Var>> {
        let own = Vec::from_iter(subgraph.own_names().cloned());
        let outputs = self.add_body(subgraph, arguments);
        self.out_of_scope.extend(own);
        outputs
    }

    fn add_body(&mut self, subgraph: Subgraph, arguments: &[Var]) -> Result<Vec<Var>> {
        let Subgraph { attribute, mut inputs, outputs, initializers, operations, .. } = subgraph;
        initializers.into_iter().try_for_each(|it| self.add_initializer(it, false))?;
        subgraph
            .sparse_initializers
            .into_iter()
            .try_for_each(|it| self.add_sparse_initializer(it))?;
        // Old files list their initializers as inputs too.
        inputs.retain(|name| !self.contains(name));
        let counts = (inputs.len(), arguments.len());
        ensure!(counts.0 == counts.1, "{attribute:?} has {} inputs, not {}", counts.0, counts.1);
        inputs
            .into_iter()
            .zip(arguments)
            .try_for_each(|(name, it)| self.define(name, Ok(it.clone())))?;
        operations.into_iter().try_for_each(|it| self.add_operation(it))?;
        self.four_bits.refuse(&outputs)?;
        let output = |name: &String| match self.float64s.contains(name) {
            true => Err(unsupported!("{attribute:?} gives {name:?}, which is a float64")),
            false => self.read(name),
        };
        outputs.iter().map(output).collect()
    }

    /// What the model says of these values' dimensions.
    pub fn declared_dims(&self, names: &[String]) -> Vec<Option<Vec<Dim>>> {
        names.iter().map(|name| dims(self.types.get(&**name)?)).collect()
    }

    /// Defines the node's results. An empty name leaves an optional input or output out.
    fn build(
        &mut self,
        source: &mut proto::Node,
        subgraphs: Vec<Subgraph>,
        importer: Import,
        opset: i64,
    ) -> Result<()> {
        let input = |name: &String| (!name.is_empty()).then(|| self.read(name)).transpose();
        let types =
            |names: &[String]| names.iter().map(|name| self.types.get(&**name).copied()).collect();
        let graph = self.graph.clone();
        let mut node = Node {
            graph: &graph,
            opset,
            inputs: source.inputs.iter().map(input).collect::<Result<_>>()?,
            attributes: std::mem::take(&mut source.attributes),
            input_types: types(&source.inputs),
            output_types: types(&source.outputs),
            further_outputs: Vec::new(),
        };
        let stand_in = self.float64s.adapt(source, &mut node)?;
        let mut results = match (importer, subgraphs.first()) {
            (Import::WithSubgraphs(importer), _) => {
                self.four_bits.refuse(&source.inputs)?;
                importer(&mut node, self, subgraphs)?
            }
            (Import::Plain(importer), None) => {
                vec![self.four_bits.import(source, &mut node, importer)?]
            }
            (Import::Plain(_), Some(it)) => return Err(it.refusal()),
        };
        node.finish()?;
        results.extend(node.further_outputs);
        if source.outputs.iter().skip(results.len()).any(|name| !name.is_empty()) {
            return Err(unsupported!("only the first output is supported"));
        }
        for (name, var) in source.outputs.iter().zip(results).filter(|it| !it.0.is_empty()) {
            self.float64s.insert(name, stand_in.clone());
            self.define(name.clone(), Ok(var))?;
        }
        Ok(())
    }

    /// Defines a value, as refused if it is unsupported.
    fn settle(&mut self, name: String, var: Result<Var>) -> Result<()> {
        match var {
            Err(reason @ Error::Unsupported(_)) => self.define(name, Err(Arc::new(reason))),
            var => self.define(name, Ok(var?)),
        }
    }

    fn define(&mut self, name: String, value: Result<Var, Arc<Error>>) -> Result<()> {
        ensure!(!self.contains(&name), "the value {name:?} is defined twice");
        match value {
            Ok(var) => _ = self.vars.insert(name, var),
            Err(reason) => _ = self.refused.insert(name, reason),
        }
        Ok(())
    }
}

fn is_float64(input: &proto::ValueInfo) -> bool {
    input.tensor_type().is_some_and(|ty| ty.data_type == tensor::FLOAT64)
}

pub(super) fn dims(ty: &proto::TensorType) -> Option<Vec<Dim>> {
    let dim = |dim: &proto::Dim| {
        dim.fixed().map(Dim::Fixed).or(dim.symbol().map(Dim::from)).unwrap_or(Dim::Any)
    };
    Some(ty.shape.as_ref()?.dims.iter().map(dim).collect())
}

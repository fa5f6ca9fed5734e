//! Graphs. A value crosses as an index, so that disposing of its graph frees everything.

use compnode::{Dim, Var};
use js_sys::{Array, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::annotations::{Scope, Tracker};
use crate::buffer::Buffer;
use crate::convert::{array, object};
use crate::error::Result;
use crate::node::CompNode;
use crate::sequence::Sequence;
use crate::tensor;

#[wasm_bindgen]
pub struct Graph {
    pub(crate) graph: compnode::Graph,
    pub(crate) vars: Vec<Var>,
    /// The line of JavaScript that is adding operators.
    pub(crate) source: String,
}

impl From<compnode::Graph> for Graph {
    fn from(graph: compnode::Graph) -> Self {
        Self { graph, vars: Vec::new(), source: String::new() }
    }
}

impl Graph {
    pub(crate) fn keep(&mut self, var: Var) -> usize {
        self.vars.push(var);
        self.vars.len() - 1
    }

    pub(crate) fn vars(&self, indices: &[usize]) -> Vec<&Var> {
        indices.iter().map(|&index| &self.vars[index]).collect()
    }

    pub(crate) fn named(&self, names: Vec<String>, indices: &[usize]) -> Vec<(String, Var)> {
        names.into_iter().zip(self.vars(indices).into_iter().cloned()).collect()
    }
}

#[wasm_bindgen]
impl Graph {
    #[wasm_bindgen(constructor)]
    pub fn new(node: &CompNode) -> Self {
        compnode::Graph::new(&node.0).into()
    }

    #[wasm_bindgen(js_name = setSource)]
    pub fn set_source(&mut self, source: String) {
        self.source = source;
    }

    pub fn scope(&self) -> Scope {
        Scope(self.graph.clone())
    }

    pub fn option(&self, name: &str) -> Result<i32> {
        Ok(self.graph.option(name)? as i32)
    }

    #[wasm_bindgen(js_name = setOption)]
    pub fn set_option(&self, name: &str, value: i32) -> Result<i32> {
        Ok(self.graph.set_option(name, value.into())? as i32)
    }

    #[wasm_bindgen(js_name = addDependency)]
    pub fn add_dependency(&self, dependent: usize, dependency: usize) -> Result<()> {
        Ok(self.graph.add_dependency(&self.vars[dependent], &self.vars[dependency])?)
    }

    #[wasm_bindgen(js_name = markSublinearEndpoint)]
    pub fn mark_sublinear_endpoint(&self, var: usize) -> Result<()> {
        Ok(self.vars[var].mark_sublinear_endpoint()?)
    }

    #[wasm_bindgen(js_name = placeOn)]
    pub fn place_on(&self, var: usize, node: &CompNode) -> Result<()> {
        Ok(self.vars[var].place_on(&node.0)?)
    }

    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn origin(&self, var: usize) -> JsValue {
        let described = self.vars[var].origin().map(|origin| {
            let tracker = origin.tracker().map(|it: &Tracker| it.value.clone());
            object! { "description": origin.to_string(), "tracker": tracker }
        });
        described.into()
    }

    #[wasm_bindgen(unchecked_return_type = "[number[], Buffer]")]
    pub fn value(&self, var: usize) -> Result<Array> {
        let value = self.vars[var].value()?;
        let shape = array(value.shape().iter().copied());
        Ok(array([JsValue::from(shape), Buffer(value.buffer().clone()).into()]))
    }

    pub fn input(&mut self, name: &str, dtype: &str, dims: Vec<JsValue>) -> Result<usize> {
        let dims = dims.iter().map(|dim| {
            let fixed = dim.as_f64().map(|size| Dim::Fixed(size as usize));
            fixed.or(dim.as_string().map(Dim::Named)).unwrap_or(Dim::Any)
        });
        Ok(self.keep(self.graph.input(name, dtype.parse()?, dims)?))
    }

    pub fn constant(&mut self, dtype: &str, shape: &[usize], bytes: &Uint8Array) -> Result<usize> {
        Ok(self.keep(self.graph.constant(tensor::tensor(dtype, shape, bytes)?)?))
    }

    /// The value is `integer` if it was a bigint, and otherwise `number`, which may stand for a flag.
    pub fn scalar(
        &mut self,
        dtype: &str,
        number: f64,
        integer: Option<i64>,
        is_flag: bool,
    ) -> Result<usize> {
        let dtype = dtype.parse()?;
        let scalar = match integer {
            Some(integer) => self.graph.scalar(dtype, integer),
            None if is_flag => self.graph.scalar(dtype, number != 0.0),
            None => self.graph.scalar(dtype, number),
        };
        Ok(self.keep(scalar?))
    }

    pub fn state(
        &mut self,
        name: &str,
        dtype: &str,
        shape: &[usize],
        bytes: &Uint8Array,
    ) -> Result<usize> {
        Ok(self.keep(self.graph.state(name, tensor::tensor(dtype, shape, bytes)?)?))
    }

    pub fn assign(&self, state: usize, value: usize) -> Result<()> {
        Ok(self.vars[state].assign(&self.vars[value])?)
    }

    pub fn sgd(&self, state: usize, gradient: usize, rate: usize, momentum: f32) -> Result<()> {
        Ok(self.vars[state].sgd(&self.vars[gradient], &self.vars[rate], momentum)?)
    }

    /// The settings are the two betas and epsilon.
    pub fn adam(&self, state: usize, gradient: usize, rate: usize, settings: &[f32]) -> Result<()> {
        let (betas, epsilon) = ([settings[0], settings[1]], settings[2]);
        Ok(self.vars[state].adam(&self.vars[gradient], &self.vars[rate], betas, epsilon)?)
    }

    pub fn id(&self, var: usize) -> usize {
        self.vars[var].id()
    }

    pub fn dtype(&self, var: usize) -> String {
        self.vars[var].dtype().to_string()
    }

    #[wasm_bindgen(js_name = staticShape)]
    pub fn static_shape(&self, var: usize) -> Option<Vec<usize>> {
        self.vars[var].static_shape()
    }

    pub fn compile(&self, names: Vec<String>, outputs: &[usize]) -> Result<Sequence> {
        Ok(Sequence(self.graph.compile(self.named(names, outputs))?))
    }

    #[wasm_bindgen(js_name = toOnnx)]
    pub fn to_onnx(&self, names: Vec<String>, outputs: &[usize]) -> Result<Vec<u8>> {
        Ok(self.graph.to_onnx(self.named(names, outputs))?)
    }
}

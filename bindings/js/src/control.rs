//! Branches, loops and gradients, whose bodies and rules are functions of JavaScript.

use std::cell::Cell;

use compnode::{Backward, Error, GradientRule, Iteration, Var};
use js_sys::{Array, Function};
use wasm_bindgen::convert::TryFromJsValue;
use wasm_bindgen::prelude::*;

use crate::error::{Result, Thrown};
use crate::graph::Graph;

/// Values that cross without their graph's object, which a body will want to borrow.
#[wasm_bindgen]
pub struct Vars(Vec<Var>);

/// A graph, and the line of JavaScript that is adding a branch or a loop to it.
#[wasm_bindgen]
pub struct Control {
    graph: compnode::Graph,
    source: String,
    /// What a body threw, to be thrown again as it was.
    thrown: Cell<Option<JsValue>>,
}

#[wasm_bindgen]
impl Graph {
    pub fn control(&self) -> Control {
        Control { graph: self.graph.clone(), source: self.source.clone(), thrown: Cell::new(None) }
    }

    pub fn lend(&self, indices: &[usize]) -> Vars {
        Vars(self.vars(indices).into_iter().cloned().collect())
    }

    #[wasm_bindgen(js_name = keepAll)]
    pub fn keep_all(&mut self, vars: Vars) -> Vec<usize> {
        vars.0.into_iter().map(|var| self.keep(var)).collect()
    }
}

/// A list of values stands for an optional one too. A body takes two lists, and gives a list of lists.
#[wasm_bindgen]
impl Control {
    pub fn branch(self, condition: Vars, if_true: &Function, if_false: &Function) -> Result<Vars> {
        let arm = |body| Ok(self.call(body, &[], &[])?.carried);
        self.add(|| self.graph.branch(&condition.0[0], || arm(if_true), || arm(if_false)))
    }

    pub fn repeat(
        self,
        limit: Vars,
        condition: Vars,
        initial: Vars,
        body: &Function,
    ) -> Result<Vars> {
        let body =
            |index: &Var, carried: &[Var]| self.call(body, std::slice::from_ref(index), carried);
        self.add(|| self.graph.repeat(limit.0.first(), condition.0.first(), &initial.0, body))
    }

    pub fn scan(self, initial: Vars, sequences: Vars, body: &Function) -> Result<Vars> {
        let body = |carried: &[Var], slices: &[Var]| self.call(body, carried, slices);
        self.add(|| self.graph.scan(&initial.0, &sequences.0, body))
    }

    /// A rule takes its operator's inputs, and then the outputs with their gradients after them. It gives
    /// an optional value for each input.
    pub fn gradients(
        self,
        loss: Vars,
        values: Vars,
        ruled: Vars,
        rules: Vec<Function>,
    ) -> Result<Vars> {
        let this = &self;
        let rules = Vec::from_iter(rules.iter().map(|rule| {
            move |it: &Backward| {
                let lists =
                    this.lists(rule, &it.inputs, &[&it.outputs[..], &it.gradients].concat())?;
                Ok(lists.into_iter().map(|mut list| list.pop()).collect())
            }
        }));
        let rules =
            Vec::from_iter(ruled.0.iter().zip(rules.iter().map(|it| it as GradientRule<'_>)));
        self.add(|| self.graph.gradients_with(&loss.0[0], &values.0, &rules))
    }
}

impl Control {
    fn add(&self, build: impl FnOnce() -> compnode::Result<Vec<Var>>) -> Result<Vars> {
        let results = self.graph.with_source(&self.source, build);
        self.thrown.take().map_or_else(|| Ok(Vars(results?)), |thrown| Err(Thrown(thrown)))
    }

    fn call(&self, body: &Function, first: &[Var], second: &[Var]) -> compnode::Result<Iteration> {
        let mut lists = self.lists(body, first, second)?.into_iter();
        let [carried, stacked, mut condition] = [(); 3].map(|()| lists.next().unwrap_or_default());
        Ok(Iteration { carried, stacked, condition: condition.pop() })
    }

    fn lists(
        &self,
        body: &Function,
        first: &[Var],
        second: &[Var],
    ) -> compnode::Result<Vec<Vec<Var>>> {
        let [first, second] = [first, second].map(|vars| JsValue::from(Vars(vars.into())));
        let lists = body.call2(&JsValue::UNDEFINED, &first, &second).map_err(|thrown| {
            self.thrown.set(Some(thrown));
            Error::Invalid("the body threw".into())
        })?;
        let list = |it| Vars::try_from_js_value(it).map_or(Vec::new(), |it| it.0);
        Ok(lists.unchecked_ref::<Array>().iter().map(list).collect())
    }
}

//! Making a model's weights state, so that they can be trained, and weights again.

use super::Model;
use crate::base::error::{Result, ensure, invalid};
use crate::graph::Var;
use crate::sequence::Sequence;

impl Model {
    /// The names of the float weights, in the file's order. These can be [made state](Self::make_state).
    pub fn weight_names(&self) -> impl Iterator<Item = &str> {
        self.weights.iter().map(String::as_str)
    }

    /// Turns the weight `name` into a [state](crate::Graph::state) of that name, which starts with the
    /// weight's value. It bears on the sequences that are compiled from now on.
    pub fn make_state(&self, name: &str) -> Result<Var> {
        let weight = self.values.get(name).filter(|_| self.weight_names().any(|it| it == name));
        let weight = weight.ok_or_else(|| invalid!("the model has no float weight {name:?}"))?;
        self.graph.make_state(name, weight).map(|()| weight.clone())
    }

    /// A new model in which each weight that was made state is a weight again, with the value that it has
    /// in `sequence`. It has none of what was added to the graph for training, unless its outputs need that.
    pub async fn trained(&self, sequence: &Sequence) -> Result<Model> {
        let mut weights = Vec::new();
        for name in self.weight_names().filter(|&it| self.values[it].as_state().is_ok()) {
            let (state, value) = (&self.values[name], sequence.state(name)?.to_host().await?);
            let (own, its) = (state.as_state()?.1.initial, value.ty());
            ensure!(own.ty() == its, "the weight {name:?} is {}, but the state is {its}", own.ty());
            weights.push((state.id(), value));
        }
        let needed = Vec::from_iter(self.outputs.iter().map(|it| it.1.id()));
        let graph = self.graph.with_constants(weights, self.loaded_values, &needed);
        let moved = |(name, var): (&String, &Var)| (name.clone(), graph.var(var.id()));
        Ok(Model {
            values: self.values.iter().map(moved).collect(),
            outputs: self.outputs.iter().map(|it| moved((&it.0, &it.1))).collect(),
            refused: self.refused.clone(),
            output_dims: self.output_dims.clone(),
            weights: self.weights.clone(),
            loaded_values: self.loaded_values,
            files: Vec::new(),
            graph,
        })
    }
}

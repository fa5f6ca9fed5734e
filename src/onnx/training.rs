//! Making a model's weights state, so that they can be trained, and weights again.

use super::Model;
use crate::base::error::{Result, ensure, invalid};
use crate::graph::{Graph, Var};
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
    pub fn trained(&self, sequence: &Sequence) -> impl Future<Output = Result<Model>> + use<> {
        let read = |name: &str| {
            let (own, state) = (&self.values[name], sequence.state(name)?);
            let fits = own.dtype() == state.dtype()
                && own.static_shape().as_deref() == Some(state.shape());
            ensure!(fits, "the weight {name:?} is {own:?}, which the sequence's state is not");
            Ok((own.id(), state.to_host()))
        };
        let states = self.weight_names().filter(|&it| self.values[it].as_state().is_ok());
        let reads = states.map(read).collect::<Result<Vec<_>>>();
        let model = self.on(self.graph.clone());
        async move {
            let mut weights = Vec::new();
            for (id, read) in reads? {
                weights.push((id, read.await?));
            }
            let needed = Vec::from_iter(model.outputs.iter().map(|it| it.1.id()));
            Ok(model.on(model.graph.with_constants(weights, model.loaded_values, &needed)))
        }
    }

    /// The same model, in a graph whose values have the same numbers.
    fn on(&self, graph: Graph) -> Model {
        let moved = |(name, var): (&String, &Var)| (name.clone(), graph.var(var.id()));
        Model {
            values: self.values.iter().map(moved).collect(),
            outputs: self.outputs.iter().map(|it| moved((&it.0, &it.1))).collect(),
            refused: self.refused.clone(),
            output_dims: self.output_dims.clone(),
            weights: self.weights.clone(),
            loaded_values: self.loaded_values,
            files: Vec::new(),
            graph,
        }
    }
}

//! The symbols that a program's inputs bring.

use std::collections::HashMap;

use super::Inference;
use crate::ir::{Dim, Expr, Prediction, Program, TensorInfo, Typed};

impl Inference {
    /// Dimensions share a symbol if they have the same name, until a run shows that they differ.
    pub(super) fn declare_inputs(&mut self, program: &mut Program) {
        let (uses, mut symbols) = (program.use_counts(), HashMap::new());
        let corrections = self.table.corrections.clone();
        let shares_names = corrections.allow_guesses() || !program.dim_names_are_hints;
        for (index, (input, id)) in program.inputs.clone().into_iter().enumerate() {
            let is_given = self.decides_shapes[id];
            if uses[id] == 0 || (program.values[id].known.is_some() && !is_given) {
                continue;
            }
            let learnt =
                corrections.ranks.get(&id).copied().flatten().map(|rank| vec![Dim::Any; rank]);
            let size = |(axis, dim)| match (dim, corrections.sizes.get(&(id, axis)).copied()) {
                (Dim::Fixed(size), _) => Expr::from(size),
                (Dim::Named(name), found @ (None | Some(Some(_)))) if shares_names => *symbols
                    .entry((name, found))
                    .or_insert_with(|| self.new_symbol().unwrap_or(Expr::Unknown)),
                _ => Expr::Unknown,
            };
            let is_to_be_learnt = input.dims.is_none() && !corrections.ranks.contains_key(&id);
            let shape = input
                .dims
                .or(learnt)
                .map(|dims| Vec::from_iter(dims.into_iter().enumerate().map(size)));
            let info = shape.map(|shape| TensorInfo::new(input.dtype, shape));
            let typed = self.enter(info, is_given, &format!("the input {:?}", input.name).into());
            if let (true, Typed::Varying(entry)) = (is_to_be_learnt, &typed) {
                self.table.ranks_to_learn.push((index, id));
                self.provisional = self.provisional.or((!is_given).then_some(*entry));
            }
            self.table.inputs.push((index, Prediction { value: id, typed: typed.clone() }));
            self.assign(program, id, typed);
        }
    }
}

//! The groups of processes that a sequence's collectives belong to.

use std::sync::Arc;

use crate::base::error::Error;
use crate::ir::Program;
use crate::node::Marker;
use crate::ops::collective::{Collective, Engine};

#[derive(Clone)]
pub(in crate::sequence) struct Groups(Arc<[Engine]>);

impl Groups {
    pub fn of(program: &Program) -> Self {
        let mut engines = Vec::<Engine>::new();
        let collectives =
            program.nodes.iter().filter_map(|node| node.operator.downcast::<Collective>());
        for engine in collectives.map(|it| &it.engine).filter(|it| !matches!(it, Engine::Alone)) {
            if !engines.iter().any(|known| known.is(engine)) {
                engines.push(engine.clone());
            }
        }
        Self(engines.into())
    }

    /// Abandons them if a run fails, before any run that is queued behind it can communicate.
    pub fn watch(&self, end: &Marker) {
        if !self.0.is_empty() {
            let groups = self.clone();
            end.on_failure(move |failure| groups.abandon(failure));
        }
    }

    pub fn abandon(&self, failure: &Error) {
        self.0.iter().for_each(|engine| engine.abandon(failure));
    }
}

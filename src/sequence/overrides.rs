//! Compiling a sequence again, when a run first overrides one of its constants.

use super::{Compiled, Input, Instance, Sequence, recording};
use crate::base::error::Result;
use crate::ir::{InputInfo, Program};

impl Sequence {
    /// The inputs that have a default, so that a run need not give them: a model's initializers
    /// that it lists as inputs too.
    ///
    /// Each is compiled as a constant. The first run that gives one compiles the sequence again,
    /// with that as an input from then on.
    pub fn optional_inputs(&self) -> impl Iterator<Item = &InputInfo> {
        self.signature.optional()
    }

    /// The names of a model's inputs whose type is unsupported, and that no output needs. A run may
    /// give any tensor for them.
    pub fn ignored_inputs(&self) -> impl Iterator<Item = &str> {
        self.signature.ignored()
    }

    /// Checks a run's inputs and puts them in the program's order, once that takes them all.
    pub(super) fn arrange(
        &mut self,
        given: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Vec<Option<Input>>> {
        let given = Vec::from_iter(given);
        self.unfold(&self.signature.folded_among(&given))?;
        self.signature.arrange(given)
    }

    /// An instance with the same state that takes these constants as inputs, if there are any.
    pub(super) fn unfolded(&self, names: &[String]) -> Result<Option<Self>> {
        if names.is_empty() {
            return Ok(None);
        }
        let mut other = self.instance()?;
        other.runner.states.copy_from(&self.runner.states)?;
        other.unfold(names)?;
        Ok(Some(other))
    }

    /// Takes these constants as inputs from now on. The state, the callbacks and the runs in flight
    /// are as they were, and a failure changes nothing.
    pub(super) fn unfold(&mut self, names: &[String]) -> Result<()> {
        let Some(source) = self.source.as_deref().filter(|_| !names.is_empty()) else {
            return Ok(());
        };
        let mut source = Program::clone(source);
        // A recovery replaces nodes with others of the same locator, and an instance has its own.
        for site in &mut source.sites {
            let mut current = self.program.sites.iter().map(|it| &it.node);
            if let Some(node) = current.find(|it| it.locator() == site.node.locator()) {
                site.node = node.clone();
            }
        }
        source.sites[0].node = self.node().clone();
        source.unfold(names)?;
        let compiled = Compiled::new(self.graph, source)?;
        #[cfg(all(feature = "plugin", not(target_family = "wasm")))]
        let compiled = Compiled {
            program: super::param::carried_over(&self.program, compiled.program),
            ..compiled
        };
        if compiled.staged.is_none() {
            // Its runs would overtake one that is still in stages.
            self.runner.settled_states()?;
        }
        self.runner.states.fit(&compiled.program)?;
        Compiled {
            program: self.program,
            source: self.source,
            prepared: self.prepared,
            signature: self.signature,
            verifier: self.verifier,
            staged: self.staged,
        } = compiled;
        self.parked.clear();
        self.instance = Instance::new(recording::is_recorded(&self.program));
        self.runner.sites.clone_from(&self.program.sites);
        Ok(())
    }
}

//! What a server needs of a sequence: more instances, a bound on its work, and no first-run delays.

use super::{Fit, PlanInput, Runner, Sequence, staged};
use crate::base::error::{Result, ensure};
use crate::node::CompNode;

impl Sequence {
    /// Another sequence that computes the same, for another thread or task to run.
    ///
    /// The two share their weights, pipelines and plans, so it costs little more than an arena. It
    /// starts with the same callbacks and limit on runs in flight, and with the initial state.
    /// Either may outlive the other.
    pub fn instance(&self) -> Result<Self> {
        self.instance_on(self.node())
    }

    /// An [`instance`](Self::instance) whose runs can overlap this one's, since it is on another
    /// node of the same memory: any CPU node, or another stream of the same device. Operators that
    /// were placed on other nodes stay there.
    pub fn instance_on(&self, node: &CompNode) -> Result<Self> {
        ensure!(
            node.shares_memory_with(self.node()),
            "an instance on {node} cannot share the memory of {}; compile for it instead",
            self.node()
        );
        let mut program = self.program.clone();
        program.sites[0].node = node.clone();
        #[cfg(all(feature = "plugin", not(target_family = "wasm")))]
        super::param::forget(&mut program);
        let mut runner = Runner::new(&program)?;
        runner.check_usable()?;
        runner.adopt_settings(&self.runner);
        let mut sequence = Self {
            graph: self.graph,
            source: self.source.clone(),
            prepared: self.prepared.clone(),
            signature: self.signature.clone(),
            instance: self.instance.sibling(&program),
            parked: Vec::new(),
            staged: self.restaged(&program)?,
            runner,
            verifier: self.verifier.clone(),
            tuner: Default::default(),
            runs: 0,
            fakes_next: program.options.fake_next_exec,
            checks_next: program.options.var_sanity_check_first_run,
            program,
        };
        if node.properties().threads != self.node().properties().threads {
            sequence.instance.forget_plans();
        }
        sequence.prepare_early()?;
        Ok(sequence)
    }

    /// Plans, allocates and records for each of these sets of shapes, so that their first runs need
    /// not. Each set is given as for [`plan`](Self::plan). Nothing is computed.
    pub fn prepare(
        &mut self,
        shapes: impl IntoIterator<
            Item = impl IntoIterator<Item = (impl AsRef<str>, impl Into<PlanInput>)>,
        >,
    ) -> Result<()> {
        self.runner.check_usable()?;
        let shapes = Vec::from_iter(shapes.into_iter().map(Vec::from_iter));
        let folded = shapes.iter().flat_map(|inputs| self.signature.folded_among(inputs));
        self.unfold(&Vec::from_iter(folded))?;
        if self.staged.is_some() {
            return Err(staged::refusal("only a run can prepare it"));
        }
        self.tuner.is_off = true;
        let keys = shapes.into_iter().map(|inputs| self.signature.key_for_shapes(inputs));
        let keys: Vec<_> = keys.collect::<Result<_>>()?;
        if self.program.shapes.guards().next().is_some() {
            // They may take different branches, each of which has plans of its own.
            return keys.into_iter().try_for_each(|key| self.prepare_run(key, Fit::Exact));
        }
        // Any of them may have the program specialised again, which changes the meaning of sizes.
        let all = loop {
            let rounds = self.program.shapes.corrections.rounds;
            let all = keys
                .iter()
                .map(|key| Ok((key.clone(), self.adapt_to(key)?)))
                .collect::<Result<_>>()?;
            if rounds == self.program.shapes.corrections.rounds {
                break all;
            }
        };
        self.instance.prepare_all(&self.program, &self.runner.states, all)
    }

    /// Sets how many runs may be unfinished at once, and returns the former limit: at first 1,024.
    /// Queueing never waits, so one more run fails with [`Error::Busy`](crate::Error::Busy).
    pub fn set_max_in_flight(&mut self, limit: usize) -> Result<usize> {
        self.runner.flight.set_limit(limit)
    }

    /// Resolves once another run would be within the [limit](Self::set_max_in_flight), however the
    /// earlier ones end. A run whose future was dropped counts until it has ended too.
    pub fn room(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.runner.room()
    }
}

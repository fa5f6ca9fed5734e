//! Moving a sequence from a lost device to a new one.
//!
//! The program has the host's copy of every constant, so all that was on the device can be made
//! again, except the state.

use super::instance::Fit;
use super::{Runner, Sequence};
use crate::base::error::{Error, Result};
use crate::ir::Site;
use crate::node::{CompNode, Marker};

/// A lost node, and the one that takes its place.
pub(super) type Successor = (CompNode, CompNode);

impl Sequence {
    /// After an [`Error::DeviceLost`], loads each lost node again and rebuilds the weights and
    /// pipelines there. If no node of the sequence is known to be lost, it does nothing.
    ///
    /// [`node`](Self::node) is then the new node. Runs that were in flight stay failed, and device
    /// tensors lost. So is the [state](crate::Graph::state): runs fail with [`Error::Invalid`] until
    /// it has been [set](Self::set_state) or [reset](Self::reset_state). Each
    /// [instance](Self::instance) recovers by itself, and they then share their weights as before.
    ///
    /// It fails if the device cannot be opened again, and may be tried later.
    ///
    /// ```ignore-wasm32
    /// use compnode::{Error, Outputs, Result, Sequence, Tensor};
    ///
    /// async fn run_twice_at_most(sequence: &mut Sequence, x: &Tensor) -> Result<Outputs> {
    ///     match sequence.run([("x", x)]).await {
    ///         Err(Error::DeviceLost(_)) => sequence.recover().await?,
    ///         outcome => return outcome,
    ///     }
    ///     sequence.run([("x", x)]).await
    /// }
    /// ```
    pub async fn recover(&mut self) -> Result<()> {
        let mut sites = self.program.sites.clone();
        sites.extend(self.verifier.iter().flat_map(|verifier| verifier.sites()));
        let mut successors = Vec::new();
        for Site { node, .. } in sites {
            match node.check_usable() {
                Err(Error::DeviceLost(_)) => {
                    let next = node.load_again().await.map_err(|it| it.within("cannot recover"))?;
                    successors.push((node, next));
                }
                outcome => outcome?,
            }
        }
        if successors.is_empty() {
            return Ok(());
        }
        self.runner.forget_loss().await?;
        if let Some(verifier) = &self.verifier {
            verifier.move_to(&successors)?;
        }
        if let Some(state_is_spoilt) = self.move_to(&successors)? {
            state_is_spoilt.wait().await?;
        }
        self.runner.check_usable()
    }

    /// Changes nothing if it fails. Gives what [`Runner::take_over`] does.
    pub(super) fn move_to(&mut self, successors: &[Successor]) -> Result<Option<Marker>> {
        let (mut program, mut has_moved) = (self.program.clone(), false);
        for Site { node, .. } in &mut program.sites {
            if let Some((_, next)) = successors.iter().find(|(lost, _)| lost == node) {
                (*node, has_moved) = (next.clone(), true);
            }
        }
        if !has_moved {
            return Ok(None);
        }
        let (mut runner, staged) = (Runner::new(&program)?, self.restaged(&program)?);
        let marker = runner.take_over(&self.runner)?;
        let latest = self.instance.start_over(&program);
        (self.program, self.runner, self.staged) = (program, runner, staged);
        self.parked.clear();
        if let Some(key) = latest {
            // The new device may be a smaller one. That is for a run with these sizes to report.
            _ = self.prepare_run(key, Fit::Exact);
        }
        Ok(marker)
    }
}

//! Outputs that go into the caller's own tensors.

use super::runner::Runner;
use crate::base::error::{Result, ensure};
use crate::base::tensor::TensorType;
use crate::node::{Buffer, CompNode, DeviceTensor};
use crate::sequence::Input;

/// The caller's tensor for an output, if there is one.
pub(in crate::sequence) type Target = Option<DeviceTensor>;

impl Runner {
    /// Puts targets in the order of the outputs, and keeps them from spoiling the `inputs`.
    pub fn arrange_targets<'a>(
        &self,
        given: impl IntoIterator<Item = (impl AsRef<str>, &'a DeviceTensor)>,
        inputs: &mut [Option<Input>],
    ) -> Result<Vec<Target>> {
        let mut targets = vec![None; self.outputs.len()];
        for (name, tensor) in given {
            self.place_target(&mut targets, name.as_ref(), tensor)?;
            self.protect(inputs, tensor.buffer())?;
        }
        Ok(targets)
    }

    fn place_target(
        &self,
        targets: &mut [Target],
        name: &str,
        tensor: &DeviceTensor,
    ) -> Result<()> {
        let index = self.index_of_output(name)?;
        ensure!(targets[index].is_none(), "the output {name:?} is given twice");
        let is_taken = targets.iter().flatten().any(|other| other.buffer().is(tensor.buffer()));
        ensure!(!is_taken, "the buffer for the output {name:?} is given for another too");
        targets[index] = Some(tensor.clone());
        Ok(())
    }

    /// A node takes all its inputs before it gives any output, but it may give one before another
    /// node has begun. So with several, an input that is to be overwritten is copied first.
    fn protect(&self, inputs: &mut [Option<Input>], target: &Buffer) -> Result<()> {
        for input in inputs.iter_mut().filter(|_| self.sites.len() > 1) {
            if let Some(Input::Device(tensor)) = input
                && tensor.buffer().is(target)
            {
                *tensor = DeviceTensor::new(target.duplicate()?, tensor.dtype(), tensor.shape())?;
            }
        }
        Ok(())
    }
}

/// The buffer of `target`, if it can take an output of this type from `node`.
pub(in crate::sequence) fn buffer_for(
    node: &CompNode,
    ty: &TensorType,
    target: &DeviceTensor,
) -> Result<Buffer> {
    let home = target.buffer().node();
    home.check_usable()?;
    ensure!(
        target.ty() == ty && home.shares_memory_with(node),
        "it is {ty} on {node}, so cannot be written into {} on {home}",
        target.ty()
    );
    Ok(target.buffer().clone())
}

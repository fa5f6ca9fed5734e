//! Random numbers.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Kind, Operator, Role, Shapes, Source, Spelling, TensorInfo};
use crate::ops::check_sizes;

/// Takes a shape, and gives a tensor of `f32` with new numbers in each run.
///
/// Compiling adds a second input, the [run counter](crate::ir::State::is_run_counter). Each element
/// is then a hash of a key, the run's number and its own index. So a recording can be replayed, and
/// the numbers depend neither on the device nor on how the work is divided.
#[derive(Clone, Copy)]
pub(crate) struct Random {
    pub distribution: Distribution,
    /// Without one, the key is made from the sequence's own random bits and from `stream`.
    pub seed: Option<f32>,
    /// What sets it apart from the program's other random operators. Compiling numbers them.
    pub stream: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Distribution {
    /// The multiples of 2⁻²⁴ from 0 to below 1.
    Uniform,
    /// With the mean 0 and the variance 1.
    Normal,
}

impl Random {
    /// A mask for the sequence's random bits, and a word to combine with them, which give the key.
    pub fn key(&self) -> [u32; 2] {
        self.seed.map_or([!0, self.stream], |seed| [0, seed.to_bits()])
    }
}

impl Operator for Random {
    fn name(&self) -> &'static str {
        match self.distribution {
            Distribution::Uniform => "RandomUniformLike",
            Distribution::Normal => "RandomNormalLike",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.inputs = vec![Source::Node(Spelling::new("ConstantOfShape", vec![Source::Input(0)]))];
        self.seed.inspect(|&seed| _ = node.float("seed", seed));
        Ok(())
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::F32])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let sizes = inputs[0].list()?;
        check_sizes(&sizes, assume)?;
        Ok(vec![sizes])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Parameter } else { Role::Data }
    }

    fn kind(&self) -> Kind {
        Kind::Opaque
    }
}

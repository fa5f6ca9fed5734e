//! Cutting a program where a size or a branch depends on what the device computes.
//!
//! Each *piece* is an ordinary program, which is planned and replayed like any other. The host runs
//! the *stages* in turn, and reads back only the few values that decide what comes next. The rest
//! go from one piece to another in the device's memory.
//!
//! An operator is put in the latest piece that it can be in, so that few values cross a cut.

mod cutter;
mod piece;

use std::collections::HashMap;
use std::sync::Arc;

use cutter::Cutter;
pub(crate) use piece::Piece;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Dim, Program, ValueId};

/// What the host does to run a program. Values are named as in the whole program.
pub(crate) struct Stages {
    /// All that comes before the last piece, which gives the outputs and assigns to the states.
    pub list: Vec<Stage>,
    /// The constants that branches and loops read themselves.
    pub constants: HashMap<ValueId, Tensor>,
}

pub(crate) enum Stage {
    /// Runs the piece of this number.
    Piece(usize),
    Branch(Branch),
    Loop(Loop),
}

/// The stages of an arm or of a loop's body, after which the `results` are there.
pub(crate) struct Block {
    pub stages: Vec<Stage>,
    pub results: Vec<ValueId>,
}

/// An `If` that has a cut inside it. Any other is part of a piece.
pub(crate) struct Branch {
    pub label: Arc<str>,
    pub condition: ValueId,
    /// For false, and for true.
    pub arms: [Block; 2],
    pub outputs: Vec<ValueId>,
}

/// See [`crate::ops::Loop`].
pub(crate) struct Loop {
    pub label: Arc<str>,
    pub limit: ValueId,
    pub condition: ValueId,
    pub initial: Vec<ValueId>,
    /// The number of the iteration, and then what is carried into it.
    pub parameters: Vec<ValueId>,
    /// Tensors from outside, each with its slice for the iteration. The host copies that slice,
    /// since a piece would have to be given the whole tensor each time.
    pub slices: Vec<[ValueId; 2]>,
    pub body: Block,
    /// The dtype and what is known of the dimensions of each value that is stacked.
    pub stacked: Vec<(DType, Option<Vec<Dim>>)>,
    pub outputs: Vec<ValueId>,
}

impl Stages {
    /// Whether a size or a branch depends on what only the device can compute.
    pub fn are_needed_by(program: &Program) -> bool {
        Cutter::new(program).must_cut()
    }

    /// Takes a program that has been prepared.
    pub fn cut(program: &Program) -> Result<(Self, Vec<Piece>)> {
        Cutter::new(program).cut()
    }
}

//! Values of the type float64 that a model only casts.
//!
//! No node computes in float64, but exporters leave it around a model's edges: a NumPy constant
//! that is cast at once, or an input or output of NumPy's default type. Each such value is imported
//! as a stand-in of another dtype, and whatever could tell the difference is refused.

use std::collections::HashMap;
use std::rc::Rc;

use super::inline::Operation;
use super::node::Node;
use super::{proto, tensor};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure, unsupported};
use crate::graph::Var;
use crate::tensor::Tensor;

/// The operators that only rearrange their first input, so that a cast can come before them.
const MOVERS: [&str; 10] = [
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];

/// How well a stand-in holds its value.
#[derive(Clone)]
pub(super) enum StandIn {
    Exact,
    /// It is rounded to f32. The original is kept if it is a constant.
    Rounded(Option<Rc<[f64]>>),
}

/// A model's float64 values, by name.
#[derive(Default)]
pub(super) struct Float64s(HashMap<String, StandIn>);

impl Float64s {
    pub fn insert(&mut self, name: &str, stand_in: Option<StandIn>) {
        self.0.extend(stand_in.map(|it| (name.into(), it)));
    }

    /// Readies a node to work on stand-ins. If its result is a float64, says how that is held.
    pub fn adapt(&self, source: &proto::Node, node: &mut Node<'_>) -> Result<Option<StandIn>> {
        let input = |index: usize| self.0.get(source.inputs.get(index)?);
        match &*source.op_type {
            "Cast" | "CastLike" => {
                let Some(Some(x)) = node.inputs.first().cloned() else { return Ok(None) };
                let to = node.attributes.iter_mut().find(|it| it.name == "to");
                let dtype = match (to, node.inputs.get_mut(1)) {
                    (Some(to), _) if to.int == tensor::FLOAT64.into() => {
                        to.int = tensor::code(x.dtype());
                        None
                    }
                    (Some(to), _) => Some(tensor::dtype(to.int)?),
                    (_, Some(Some(like))) if input(1).is_some() => {
                        like.clone_from(&x);
                        None
                    }
                    (_, Some(Some(like))) => Some(like.dtype()),
                    _ => return Ok(None),
                };
                match (input(0), dtype) {
                    (stand_in, None) => return Ok(stand_in.cloned().or(Some(StandIn::Exact))),
                    (Some(StandIn::Rounded(original)), Some(dtype)) if !dtype.is_float() => {
                        let original = original.as_deref().ok_or_else(refusal)?;
                        node.inputs[0] = Some(truncated(&x, original, dtype)?);
                    }
                    _ => {}
                }
                Ok(None)
            }
            "Constant" | "ConstantOfShape" => {
                let value = node.attributes.iter_mut().find_map(|it| it.tensor.as_deref_mut());
                let stand_in = value.map_or(Ok(None), narrow)?;
                Ok(if source.inputs.is_empty() { stand_in } else { stand_in.as_ref().map(moved) })
            }
            "Shape" | "Size" => Ok(None),
            op_type => {
                let first_computed = usize::from(MOVERS.contains(&op_type));
                match (first_computed..source.inputs.len()).find_map(input) {
                    Some(_) => Err(refusal()),
                    None => Ok(input(0).map(moved)),
                }
            }
        }
    }

    /// What a run gives for the output `name`, whose value or stand-in is `var`.
    pub fn output(&self, name: &str, var: Var) -> Result<Var> {
        let var = match self.0.get(name) {
            None => return Ok(var),
            Some(StandIn::Rounded(_)) => {
                return Err(refusal().within(format_args!("the output {name:?}")));
            }
            // An f32 holds every value of the narrower dtypes.
            Some(StandIn::Exact) if var.dtype().size() < 4 => var.cast(DType::F32)?,
            Some(StandIn::Exact) => var,
        };
        log::warn!("the float64 output {name:?} is given as {}, with no loss", var.dtype());
        Ok(var)
    }
}

/// Turns a tensor of float64 into its stand-in, and leaves any other as it is.
pub(super) fn narrow(tensor: &mut proto::Tensor) -> Result<Option<StandIn>> {
    if tensor.data_type != tensor::FLOAT64 || tensor.data_location == proto::EXTERNAL {
        return Ok(None);
    }
    let values = match tensor.raw_data.take() {
        Some(raw) => {
            let len = tensor::layout(tensor)?.bytes();
            ensure!(raw.len() == len, "it takes {len} bytes, not {}", raw.len());
            raw.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect()
        }
        None => std::mem::take(&mut tensor.double_data),
    };
    tensor.data_type = tensor::code(DType::F32) as i32;
    tensor.float_data = values.iter().map(|&it| it as f32).collect();
    let is_exact = values.iter().all(|&it| f64::from(it as f32) == it || it.is_nan());
    Ok(Some(if is_exact { StandIn::Exact } else { StandIn::Rounded(Some(values.into())) }))
}

/// The dtype in which runs give a float64 input: the one that the model casts it to, or else f32.
pub(super) fn input(name: &str, operations: &[Operation]) -> (DType, StandIn) {
    let nodes = operations.iter().map(|it| &it.node);
    let readers = nodes.filter(|node| node.inputs.iter().any(|it| it == name));
    let mut targets = readers.filter(|node| node.op_type != "Shape").map(|node| {
        let to = node.attributes.iter().find(|it| node.op_type == "Cast" && it.name == "to")?;
        tensor::dtype(to.int).ok()
    });
    match targets.next().flatten() {
        Some(dtype) if !dtype.is_float() && targets.all(|it| it == Some(dtype)) => {
            (dtype, StandIn::Exact)
        }
        _ => (DType::F32, StandIn::Rounded(None)),
    }
}

/// The stand-in of the same elements in other places.
fn moved(stand_in: &StandIn) -> StandIn {
    match stand_in {
        StandIn::Exact => StandIn::Exact,
        StandIn::Rounded(_) => StandIn::Rounded(None),
    }
}

/// An i64 constant that holds what casting `original` to an integer or a bool gives.
fn truncated(stand_in: &Var, original: &[f64], dtype: DType) -> Result<Var> {
    let cast = |&x: &f64| match dtype {
        DType::Bool => i64::from(x != 0.0),
        DType::U8 => i64::from(x as u8),
        DType::I8 => i64::from(x as i8),
        DType::I16 => i64::from(x as i16),
        DType::I32 => i64::from(x as i32),
        DType::U32 => i64::from(x as u32),
        _ => x as i64,
    };
    let shape = stand_in.static_shape().ok_or_else(refusal)?;
    stand_in.graph().constant(Tensor::from_vec(shape, original.iter().map(cast).collect())?)
}

fn refusal() -> Error {
    unsupported!("the element type float64 is supported only where it is just cast")
}

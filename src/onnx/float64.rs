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
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, ensure, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;

/// The operators that only rearrange their first input, so that a cast can come before them.
pub(super) const MOVERS: [&str; 10] = [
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
#[derive(Clone, PartialEq)]
pub(super) enum StandIn {
    Exact,
    /// It is rounded to f32. The original is kept if it is a constant.
    Rounded(Option<Rc<[f64]>>),
    /// It is already cast to this integer or bool, and can stand for nothing else.
    Cast(DType),
}

/// A model's float64 values, by name.
#[derive(Default)]
pub(super) struct Float64s {
    held: HashMap<String, StandIn>,
    /// For a value of any type, the loosest stand-in that would serve all its uses.
    needed: HashMap<String, StandIn>,
}

impl Float64s {
    /// Finds what each value is cast to in the end, by going back from the outputs. `declared`
    /// gives the code of a value's element type, if the model states it.
    pub fn survey(
        operations: &[Operation],
        outputs: &[proto::ValueInfo],
        declared: impl Fn(&str) -> Option<i32>,
    ) -> Self {
        let mut needed = HashMap::new();
        outputs.iter().for_each(|it| _ = needed.insert(it.name.clone(), StandIn::Exact));
        for Operation { node, .. } in operations.iter().flat_map(Operation::with_nested).rev() {
            let ([input, others @ ..], [output, ..]) = (&*node.inputs, &*node.outputs) else {
                continue;
            };
            let to = match &*node.op_type {
                "Cast" => node.attributes.iter().find(|it| it.name == "to").map(|it| it.int),
                "CastLike" => declared(output).or_else(|| declared(others.first()?)).map(i64::from),
                op_type if MOVERS.contains(&op_type) => Some(tensor::FLOAT64.into()),
                _ => continue,
            };
            let need = match to.map(tensor::dtype) {
                _ if to == Some(i64::from(tensor::FLOAT64)) => needed.get(output).cloned(),
                Some(Ok(dtype)) if dtype.is_float() => Some(StandIn::Rounded(None)),
                Some(Ok(dtype)) => Some(StandIn::Cast(dtype)),
                _ => Some(StandIn::Exact),
            };
            if let Some(need) = need {
                let agrees = needed.get(input).is_none_or(|other| *other == need);
                needed.insert(input.clone(), if agrees { need } else { StandIn::Exact });
            }
        }
        Self { held: HashMap::new(), needed }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.held.contains_key(name)
    }

    /// Whether a value that runs give can serve all the uses of `name`.
    pub fn may_vary(&self, name: &str) -> bool {
        self.needed.get(name) != Some(&StandIn::Exact)
    }

    /// Notes that runs give the float64 `name`, and says in which dtype: the integer or bool that
    /// the model casts it to, or else f32.
    pub fn add_input(&mut self, name: &str) -> DType {
        let (dtype, stand_in) = match self.needed.get(name) {
            Some(&StandIn::Cast(dtype)) => (dtype, StandIn::Cast(dtype)),
            _ => (DType::F32, StandIn::Rounded(None)),
        };
        self.insert(name, Some(stand_in));
        dtype
    }

    /// Turns the constant `name` into its stand-in if it is a float64, and says how that is held.
    pub fn narrow(&self, name: &str, tensor: &mut proto::Tensor) -> Result<Option<StandIn>> {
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
        if let Some(&StandIn::Cast(dtype)) = self.needed.get(name) {
            tensor.data_type = tensor::code(dtype) as i32;
            tensor.raw_data = Some(truncated(&values, dtype).into());
            return Ok(Some(StandIn::Cast(dtype)));
        }
        tensor.data_type = tensor::code(DType::F32) as i32;
        tensor.float_data = values.iter().map(|&it| it as f32).collect();
        let is_exact = values.iter().all(|&it| f64::from(it as f32) == it || it.is_nan());
        Ok(Some(if is_exact { StandIn::Exact } else { StandIn::Rounded(Some(values.into())) }))
    }

    pub fn insert(&mut self, name: &str, stand_in: Option<StandIn>) {
        self.held.extend(stand_in.map(|it| (name.into(), it)));
    }

    /// Readies a node to work on stand-ins. If its result is a float64, says how that is held.
    pub fn adapt(&self, source: &proto::Node, node: &mut Node<'_>) -> Result<Option<StandIn>> {
        let input = |index: usize| self.held.get(source.inputs.get(index)?);
        match &*source.op_type {
            "Cast" | "CastLike" => {
                let Some(Some(x)) = node.inputs.first().cloned() else { return Ok(None) };
                let to = node.attributes.iter_mut().find(|it| it.name == "to");
                let dtype = match (to, node.inputs.get_mut(1)) {
                    (Some(to), _) if to.int == i64::from(tensor::FLOAT64) => {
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
                    (None | Some(StandIn::Exact), _) => {}
                    (Some(StandIn::Cast(own)), Some(dtype)) if *own == dtype => {}
                    (Some(StandIn::Rounded(_)), Some(dtype)) if dtype.is_float() => {}
                    (Some(StandIn::Rounded(Some(original))), Some(dtype)) => {
                        let shape = x.static_shape().ok_or_else(refusal)?;
                        let cast = Tensor::from_bytes(dtype, &shape, &truncated(original, dtype))?;
                        node.inputs[0] = Some(x.graph().constant(cast)?);
                    }
                    (_, Some(dtype)) => {
                        return Err(unsupported!(
                            "this float64 is held as {}, so its cast to {dtype} would not be \
                             exact; a Cast to {dtype} would have to be its only use",
                            x.dtype()
                        ));
                    }
                }
                Ok(None)
            }
            "Constant" | "ConstantOfShape" => {
                let value = node.attributes.iter_mut().find_map(|it| it.tensor.as_deref_mut());
                let name = source.outputs.first().map_or("", String::as_str);
                let stand_in = value.map_or(Ok(None), |it| self.narrow(name, it))?;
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
        let var = match self.held.get(name) {
            None => return Ok(var),
            Some(StandIn::Rounded(_) | StandIn::Cast(_)) => {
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

/// The stand-in of the same elements in other places.
fn moved(stand_in: &StandIn) -> StandIn {
    match stand_in {
        StandIn::Rounded(_) => StandIn::Rounded(None),
        other => other.clone(),
    }
}

/// The bytes of what casting `original` to an integer or a bool gives.
fn truncated(original: &[f64], dtype: DType) -> Vec<u8> {
    let cast = |&x: &f64| match dtype {
        DType::Bool => i64::from(x != 0.0),
        DType::U8 => i64::from(x as u8),
        DType::I8 => i64::from(x as i8),
        DType::I16 => i64::from(x as i16),
        DType::I32 => i64::from(x as i32),
        DType::U32 => i64::from(x as u32),
        DType::I64 => x as i64,
        DType::F32 | DType::F16 | DType::BF16 => unreachable!("a float is not truncated"),
    };
    let mut bytes = Vec::new();
    original.iter().for_each(|x| bytes.extend_from_slice(&cast(x).to_le_bytes()[..dtype.size()]));
    bytes
}

fn refusal() -> Error {
    unsupported!("the element type float64 is supported only where it is just cast")
}

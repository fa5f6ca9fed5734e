//! Inputs for a model that is only to be timed, planned or compared.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use compnode::{DType, Dim, InputInfo, Tensor, f16};

use super::named;

pub type Inputs = Vec<(String, Tensor)>;

pub fn borrowed(inputs: &Inputs) -> impl Iterator<Item = (&String, &Tensor)> {
    inputs.iter().map(|(name, tensor)| (name, tensor))
}

#[derive(Args)]
pub struct MadeUp {
    /// The shape of an input to make up; several for one name are taken in turn
    #[arg(long, value_name = "NAME=1x128", value_parser = named::<Shape>)]
    shape: Vec<(String, Shape)>,
}

#[derive(Clone)]
struct Shape(Vec<usize>);

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // As people write it, or as NumPy and we print it.
        let sizes =
            text.trim_matches(['(', ')', '[', ']', ' ']).split_terminator(['x', 'X', '×', ',']);
        let sizes = sizes.map(|size| size.trim().parse()).collect::<Result<_, _>>();
        sizes.map(Self).map_err(|_| "expected sizes such as 1x128")
    }
}

impl MadeUp {
    /// The inputs of each turn: those `given`, and the rest made up.
    pub fn turns<'a>(
        &self,
        given: Inputs,
        declared: impl Iterator<Item = &'a InputInfo>,
    ) -> Result<Vec<Inputs>> {
        let declared: Vec<_> = declared.collect();
        let mut shapes = BTreeMap::<&str, Vec<&[usize]>>::new();
        for (name, shape) in &self.shape {
            let known: Vec<_> = declared.iter().map(ToString::to_string).collect();
            let is_known = declared.iter().any(|input| input.name == *name);
            ensure!(is_known, "there is no input {name:?}; the inputs are: {}", known.join(", "));
            ensure!(
                given.iter().all(|(other, _)| other != name),
                "{name:?} has both a file and a shape"
            );
            shapes.entry(name).or_default().push(&shape.0);
        }

        let turn = |turn: usize| {
            let stated = |name: &str| {
                let from_file =
                    given.iter().find(|(other, _)| other == name).map(|(_, it)| it.shape());
                from_file.or_else(|| shapes.get(name).map(|shapes| shapes[turn % shapes.len()]))
            };
            let mut sizes = HashMap::new();
            for input in &declared {
                for (dim, &size) in
                    input.dims.iter().flatten().zip(stated(&input.name).unwrap_or_default())
                {
                    sizes.insert(dim.to_string(), size);
                }
            }
            let mut inputs = given.clone();
            for input in declared.iter().filter(|it| given.iter().all(|(name, _)| *name != it.name))
            {
                let shape = stated(&input.name)
                    .map_or_else(|| complete(input, &sizes), |it| Ok(it.to_vec()))?;
                inputs.push((input.name.clone(), make_up(input.dtype, &shape)?));
            }
            Ok(inputs)
        };
        (0..shapes.values().map(Vec::len).max().unwrap_or(1)).map(turn).collect()
    }

    /// The same, for a command that has one turn.
    pub fn only_turn<'a>(
        &self,
        given: Inputs,
        declared: impl Iterator<Item = &'a InputInfo>,
    ) -> Result<Inputs> {
        let mut turns = self.turns(given, declared)?;
        ensure!(turns.len() == 1, "this command takes one shape of each input");
        Ok(turns.remove(0))
    }
}

/// An input's shape, from the sizes that other inputs gave to named dimensions; the rest are 1.
fn complete(input: &InputInfo, sizes: &HashMap<String, usize>) -> Result<Vec<usize>> {
    let Some(dims) = &input.dims else { bail!("give the shape of {:?} with --shape", input.name) };
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => *size,
        Dim::Named(name) if sizes.contains_key(name) => sizes[name],
        _ => {
            log::warn!("taking 1 for {dim} in {input}; --shape sets it");
            1
        }
    };
    Ok(dims.iter().map(size).collect())
}

/// Floats spread over -1 to 1; integers of 1, which suit masks, indices and divisors alike.
fn make_up(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let len = Tensor::zeros(dtype, shape)?.as_bytes().len();
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).with_context(|| format!("cannot make up {dtype}{shape:?}"))?;
    for index in 0..len / dtype.size() {
        let float = (index as u32).wrapping_mul(0x9e37_79b9) as i32 as f32 / i32::MAX as f32;
        match dtype {
            DType::F32 => bytes.extend(float.to_le_bytes()),
            DType::F16 => bytes.extend(f16::from_f32(float).to_le_bytes()),
            _ => bytes.extend(&1u64.to_le_bytes()[..dtype.size()]),
        }
    }
    Ok(Tensor::from_bytes(dtype, shape, &bytes)?)
}

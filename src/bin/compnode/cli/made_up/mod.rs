//! Inputs for a model that is only to be timed, planned or compared.

mod decoder;
mod sizes;
mod values;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use compnode::{DType, Error, InputInfo, PlanInput, Sequence};

use super::inputs::Inputs;
use super::named;
use super::text::some_of;
use decoder::Decoder;
use sizes::{Guess, Sizes};
use values::Recipe;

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
    /// The inputs of each turn: those `given`, and recipes for the rest. Notes the sizes that it
    /// had to choose.
    pub fn turns<'a>(
        &self,
        given: Inputs,
        declared: impl Iterator<Item = &'a InputInfo>,
    ) -> Result<Vec<Turn>> {
        let declared = Vec::from_iter(declared);
        let mut shapes = BTreeMap::<&str, Vec<&[usize]>>::new();
        for (name, shape) in &self.shape {
            ensure!(
                declared.iter().any(|input| input.name == *name),
                "there is no input {name:?}; the inputs are: {}",
                Vec::from_iter(declared.iter().map(ToString::to_string)).join(", ")
            );
            ensure!(
                given.iter().all(|(other, _)| other != name),
                "{name:?} has both a file and a shape"
            );
            shapes.entry(name).or_default().push(&shape.0);
        }

        let turn = |turn: usize| {
            let stated = shapes.iter().map(|(&name, shapes)| (name, shapes[turn % shapes.len()]));
            Turn::new(&declared, &given, stated)
        };
        let count = shapes.values().map(Vec::len).max().unwrap_or(1);
        let turns = (0..count).map(turn).collect::<Result<Vec<_>>>()?;
        // Every turn states the same inputs, so the same sizes are left open in each.
        if let Some(guesses) = turns[0].guesses_and_remedy() {
            log::warn!("{guesses}");
        }
        Ok(turns)
    }

    /// The same, for a command that has one turn.
    pub fn only_turn<'a>(
        &self,
        given: Inputs,
        declared: impl Iterator<Item = &'a InputInfo>,
    ) -> Result<Turn> {
        let mut turns = self.turns(given, declared)?;
        ensure!(turns.len() == 1, "this command takes one shape of each input");
        Ok(turns.remove(0))
    }
}

/// The inputs of one run. Those that are made up take no memory until they are asked for.
pub struct Turn {
    given: Inputs,
    made_up: Vec<(String, Recipe)>,
    guesses: Vec<Guess>,
}

impl Turn {
    fn new<'a>(
        declared: &[&InputInfo],
        given: &'a Inputs,
        stated: impl Iterator<Item = (&'a str, &'a [usize])>,
    ) -> Result<Self> {
        let files: HashMap<_, _> = given.iter().map(|(name, it)| (&**name, it.shape())).collect();
        let known = files.clone().into_iter().chain(stated).collect();
        let decoder = Decoder::find(declared);
        let Sizes { shapes, guesses } = Sizes::solve(declared, &known, decoder.as_ref())?;
        let lengths = decoder.map(|it| it.lengths(&shapes)).unwrap_or_default();
        let made_up = declared.iter().zip(shapes).filter(|(it, _)| !files.contains_key(&*it.name));
        let made_up = made_up.map(|(it, shape)| (it.name.clone(), Recipe::new(it, shape, lengths)));
        Ok(Self { given: given.clone(), made_up: made_up.collect(), guesses })
    }

    pub fn tensors(&self) -> Result<Inputs> {
        let made_up = self.made_up.iter().map(|(name, it)| Ok((name.clone(), it.tensor()?)));
        self.given.iter().cloned().map(Ok).chain(made_up).collect()
    }

    /// What planning needs: only shapes, except of the inputs whose values decide one.
    pub fn for_planning(&self, sequence: &Sequence) -> Result<Vec<(&str, PlanInput)>> {
        let sources = sequence.static_sources().filter(|it| it.needs_values);
        let needs_values: HashSet<_> = sources.map(|it| &it.input.name).collect();
        let given = self.given.iter().map(|(name, tensor)| Ok((&**name, tensor.into())));
        let made_up = self.made_up.iter().map(|(name, recipe)| match needs_values.contains(name) {
            true => Ok((&**name, recipe.tensor()?.into())),
            false => Ok((&**name, recipe.shape.clone().into())),
        });
        given.chain(made_up).collect()
    }

    /// Adds to a failure what was made up that could have caused it, and how to give that instead.
    pub fn explain(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let error = error.into();
        if !matches!(error.downcast_ref(), Some(Error::Invalid(_) | Error::Execution(_))) {
            return error;
        }
        // Integers serve as indices and sizes, where not every value will do.
        let is_integer = |dtype: DType| !dtype.is_float() && dtype != DType::Bool;
        let integers = self.made_up.iter().filter(|(_, recipe)| is_integer(recipe.dtype));
        let integers = some_of(integers.map(|(name, _)| name), ", ");
        let values = (!integers.is_empty()).then(|| {
            format!("made up the values of {integers}; --input or --inputs gives real ones")
        });
        let causes = self.guesses_and_remedy().into_iter().chain(values);
        causes.fold(error, |error, cause| anyhow!("{error:#}\nthe command {cause}"))
    }

    fn guesses_and_remedy(&self) -> Option<String> {
        let mut seen = HashSet::new();
        let options = self.guesses.iter().map(|it| &it.option).filter(|&it| seen.insert(it));
        let names = some_of(self.guesses.iter().map(|it| &it.name), ", ");
        let options = some_of(options, " ");
        (!names.is_empty())
            .then(|| format!("made up a size of 1 for {names}; choose with {options}"))
    }
}

//! One node of a model, as an operator's importer sees it.

use super::proto::{self, Kind};
use super::tensor;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::{Graph, Var};
use crate::ops::Keyword;

/// Reading an input or an attribute takes it. One that is left over would change the meaning in a
/// way that the importer does not know, so [`finish`](Self::finish) refuses it.
pub(super) struct Node<'a> {
    pub graph: &'a Graph,
    pub opset: i64,
    pub inputs: Vec<Option<Var>>,
    pub attributes: Vec<proto::Attribute>,
    /// What the model says of each input and output, where it says anything.
    pub input_types: Vec<Option<&'a proto::TensorType>>,
    pub output_types: Vec<Option<&'a proto::TensorType>>,
    /// For an importer with more results than the one that it returns.
    pub further_outputs: Vec<Var>,
}

impl Node<'_> {
    pub fn finish(&self) -> Result<()> {
        if let Some(attribute) = self.attributes.first() {
            return Err(unsupported!(
                "the attribute {:?} is not supported at opset {}",
                attribute.name,
                self.opset
            ));
        }
        ensure!(
            self.inputs.iter().all(Option::is_none),
            "there are too many inputs for opset {}",
            self.opset
        );
        Ok(())
    }

    pub fn optional_input(&mut self, index: usize) -> Option<Var> {
        self.inputs.get_mut(index)?.take()
    }

    pub fn input(&mut self, index: usize) -> Result<Var> {
        self.optional_input(index).ok_or_else(|| invalid!("input {index} is missing"))
    }

    pub fn all_inputs(&mut self) -> Result<Vec<Var>> {
        (0..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// A list of integers that was the attribute `name` until it became an input at `opset`.
    pub fn moved(&mut self, name: &str, opset: i64, input: usize) -> Result<Option<Var>> {
        if self.opset >= opset {
            return Ok(self.optional_input(input));
        }
        let values = self.ints(name)?;
        values
            .map(|values| self.graph.constant(Tensor::from_vec([values.len()], values)?))
            .transpose()
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Kind::Float)?.map(|it| it.float))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Int)?.map(|it| it.int))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn string(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.attribute(name, Kind::String)?.map(|it| String::from_utf8_lossy(&it.string).into()))
    }

    /// A setting that is one of a few words, or else the first of them.
    pub fn keyword<T: Keyword>(&mut self, name: &str) -> Result<T> {
        let words: Vec<_> = T::ALL.iter().map(|&(word, _)| word).collect();
        Ok(T::ALL[self.choice(name, &words)?].1)
    }

    fn choice(&mut self, name: &str, words: &[&str]) -> Result<usize> {
        let Some(given) = self.string(name)? else { return Ok(0) };
        let unknown = || unsupported!("the {name} {given:?} is none of {}", words.join(", "));
        words.iter().position(|&word| word == given).ok_or_else(unknown)
    }

    pub fn size(&mut self, name: &str) -> Result<Option<usize>> {
        let Some(value) = self.int(name)? else { return Ok(None) };
        let wrong = |_| invalid!("the attribute {name:?} must be a size, not {value}");
        usize::try_from(value).map(Some).map_err(wrong)
    }

    /// A string attribute that need not be text.
    pub fn bytes(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.attribute(name, Kind::String)?.map(|it| it.string))
    }

    pub fn strings(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Ok(self.attribute(name, Kind::Strings)?.map(|it| it.strings.iter().map(text).collect()))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let attribute = self.attribute(name, Kind::Tensor)?;
        attribute.map(|it| tensor::decode(*it.tensor.unwrap_or_default())).transpose()
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.attribute(name, Kind::Floats)?.map(|it| it.floats))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|it| it.ints))
    }

    pub fn sizes(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        let Some(values) = self.ints(name)? else { return Ok(None) };
        let sizes: Result<_, _> = values.iter().map(|&value| usize::try_from(value)).collect();
        sizes
            .map(Some)
            .map_err(|_| invalid!("the attribute {name:?} must hold sizes, not {values:?}"))
    }

    /// Takes attributes that have no bearing on what is supported.
    pub fn ignore(&mut self, names: &[&str]) {
        self.attributes.retain(|attribute| !names.contains(&&*attribute.name));
    }

    fn attribute(&mut self, name: &str, kind: Kind) -> Result<Option<proto::Attribute>> {
        let Some(index) = self.attributes.iter().position(|it| it.name == name) else {
            return Ok(None);
        };
        let attribute = self.attributes.remove(index);
        ensure!(attribute.reference.is_empty(), "the attribute {name:?} refers to no function's");
        ensure!(
            attribute.kind == kind as i32,
            "the attribute {name:?} must be {}",
            kind.in_words()
        );
        Ok(Some(attribute))
    }
}

/// Insists on an attribute or an input.
pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| invalid!("{name:?} is missing"))
}

//! What goes into a run and what comes out.

use std::collections::HashMap;
use std::fmt;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use crate::base::error::{Error, Result, ensure, invalid, listed, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{InputInfo, InputKey, Program};
use crate::node::DeviceTensor;
use crate::platform::sort_by_key;

/// An input of a run. Tensors, and references to them, convert into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Input {
    /// In host memory.
    Host(Tensor),
    /// On any node.
    Device(DeviceTensor),
}

macro_rules! inputs_from {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Input {
            fn from(tensor: $type) -> Self {
                Self::$variant(tensor)
            }
        }

        impl From<&$type> for Input {
            fn from(tensor: &$type) -> Self {
                Self::$variant(tensor.clone())
            }
        }
    )*};
}

inputs_from!(Host(Tensor), Device(DeviceTensor));

impl Input {
    pub(super) fn ty(&self) -> &TensorType {
        match self {
            Self::Host(tensor) => tensor.ty(),
            Self::Device(tensor) => tensor.ty(),
        }
    }
}

/// An input for [`Sequence::plan`](crate::Sequence::plan). Shapes and tensors convert into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PlanInput {
    /// Only its shape.
    Shape(Vec<usize>),
    /// The tensor, for an input whose values decide a shape.
    Tensor(Tensor),
}

impl<const N: usize> From<[usize; N]> for PlanInput {
    fn from(shape: [usize; N]) -> Self {
        Self::Shape(shape.into())
    }
}

impl From<&[usize]> for PlanInput {
    fn from(shape: &[usize]) -> Self {
        Self::Shape(shape.into())
    }
}

impl From<Vec<usize>> for PlanInput {
    fn from(shape: Vec<usize>) -> Self {
        Self::Shape(shape)
    }
}

impl From<Tensor> for PlanInput {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<&Tensor> for PlanInput {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

/// The outputs of a run, by name and in the order that they were compiled in. Indexing by a name
/// that is not among them panics, as for a map.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::I32, [2])?;
/// let mut sequence = graph.compile([("abs", x.abs()?), ("neg", x.neg()?)])?;
///
/// let mut outputs = sequence.run_blocking([("x", Tensor::from_slice([2], &[1, -2])?)])?;
/// assert_eq!(outputs["abs"].as_slice::<i32>()?, [1, 2]);
/// assert_eq!(outputs.take("neg").expect("it is an output").into_vec::<i32>()?, [-1, 2]);
/// assert_eq!(outputs.len(), 1);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Outputs<T = Tensor> {
    /// One that has been taken keeps its place.
    all: Vec<(Arc<str>, Option<T>)>,
    taken: usize,
    places: Places,
}

impl<T> Outputs<T> {
    pub(super) fn new(all: Vec<(Arc<str>, T)>) -> Self {
        let all = all.into_iter().map(|(name, output)| (name, Some(output))).collect();
        Self { all, taken: 0, places: Places::default() }
    }

    /// The output called `name`, if there is one.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.all[self.places.find(&self.all, name)?].1.as_ref()
    }

    /// Removes and returns the output called `name`, if there is one.
    pub fn take(&mut self, name: &str) -> Option<T> {
        let index = self.places.find(&self.all, name)?;
        self.all[index].1.take().inspect(|_| self.taken += 1)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.all.len() - self.taken
    }

    /// Whether there are none, as after a [fake run](crate::Sequence::fake_next_exec).
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        let mut left = self.all.iter().filter_map(|(name, it)| Some((&**name, it.as_ref()?)));
        (0..self.len()).map(move |_| left.next().expect("they were counted"))
    }
}

/// Where each name is in a list whose names never change. It is filled by the first search among many.
#[derive(Clone, Default)]
pub(super) struct Places(OnceLock<HashMap<Arc<str>, usize>>);

impl Places {
    pub fn find<T>(&self, list: &[(Arc<str>, T)], name: &str) -> Option<usize> {
        const FEW: usize = 32;
        if list.len() <= FEW {
            return list.iter().position(|(other, _)| &**other == name);
        }
        let places = || list.iter().map(|(name, _)| name.clone()).zip(0..).collect();
        self.0.get_or_init(places).get(name).copied()
    }
}

impl<T> Index<&str> for Outputs<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, name: &str) -> &T {
        let Some(output) = self.get(name) else {
            panic!("there is no output {name:?}, only {}", listed(self.iter().map(|(it, _)| it)));
        };
        output
    }
}

impl<T: fmt::Debug> fmt::Debug for Outputs<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// An input that shape inference reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StaticSource<'a> {
    /// Its declaration.
    pub input: &'a InputInfo,
    /// Whether its values are read too, and not only its shape.
    pub needs_values: bool,
}

/// What a program takes.
#[derive(Clone)]
pub(super) struct Signature {
    /// Each with what the program needs of it.
    inputs: Vec<(InputInfo, Need)>,
    /// Their numbers, in the order of their names.
    by_name: Vec<usize>,
    /// What each holds if a run does not give it.
    defaults: Vec<Option<Tensor>>,
    /// Those that it takes only once it has been compiled again.
    folded: Vec<InputInfo>,
    /// As [`Program::omitted_inputs`].
    omitted: Vec<(String, Option<&'static str>)>,
    dim_names_are_hints: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nothing,
    AtRunTime,
    AtPlanTime,
}

impl Signature {
    pub fn new(program: &Program) -> Self {
        Self::needing(program, &program.decides_shapes())
    }

    /// For a program that is cut into stages, whose device computes some of what decides shapes.
    pub fn of_stages(program: &Program) -> Self {
        Self::needing(program, &program.read_by_host())
    }

    fn needing(program: &Program, decides_shapes: &[bool]) -> Self {
        let uses = program.use_counts();
        let need = |id: usize| match uses[id] {
            0 => Need::Nothing,
            _ if decides_shapes[id] => Need::AtPlanTime,
            _ => Need::AtRunTime,
        };
        let mut by_name: Vec<_> = (0..program.inputs.len()).collect();
        sort_by_key(&mut by_name, |&index| &program.inputs[index].0.name);
        let default = |id| program.defaults.iter().find(|it| it.0 == id).map(|it| it.1.clone());
        Self {
            inputs: program.inputs.iter().map(|(info, id)| (info.clone(), need(*id))).collect(),
            by_name,
            defaults: program.inputs.iter().map(|&(_, id)| default(id)).collect(),
            folded: program.overridable.iter().map(|(info, _)| info.clone()).collect(),
            omitted: program.omitted_inputs.clone(),
            dim_names_are_hints: program.dim_names_are_hints,
        }
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        let found = self.by_name.binary_search_by_key(&name, |&index| &self.inputs[index].0.name);
        Some(self.by_name[found.ok()?])
    }

    pub fn required(&self) -> impl Iterator<Item = &InputInfo> {
        let entries = self.inputs.iter().zip(&self.defaults);
        let required = entries.filter(|((_, need), it)| *need != Need::Nothing && it.is_none());
        required.map(|((info, _), _)| info)
    }

    pub fn optional(&self) -> impl Iterator<Item = &InputInfo> {
        let unfolded = self.inputs.iter().zip(&self.defaults).filter(|(_, it)| it.is_some());
        unfolded.map(|((info, _), _)| info).chain(&self.folded)
    }

    pub fn ignored(&self) -> impl Iterator<Item = &str> {
        self.omitted.iter().filter(|(_, refusal)| refusal.is_none()).map(|(name, _)| &**name)
    }

    /// The place of the input that a run calls `name`, unless that is to be ignored.
    fn look_up(&self, name: &str) -> Result<Option<usize>> {
        if let Some(index) = self.index_of(name) {
            return Ok(Some(index));
        }
        ensure!(!self.is_folded(name), "the input {name:?} is frozen at its default value");
        match self.omitted.iter().find(|(other, _)| other == name) {
            Some((_, None)) => Ok(None),
            Some((_, Some(why))) => Err(unsupported!("the input {name:?} cannot be given: {why}")),
            None => Err(invalid!(
                "there is no input {name:?}; the inputs are: {}",
                listed(self.required())
            )),
        }
    }

    /// The names among those `given` that a run may override, but that were compiled as constants.
    pub fn folded_among<T>(&self, given: &[(impl AsRef<str>, T)]) -> Vec<String> {
        let names = given.iter().map(|(name, _)| name.as_ref());
        names.filter(|name| self.is_folded(name)).map(String::from).collect()
    }

    fn is_folded(&self, name: &str) -> bool {
        self.folded.iter().any(|info| info.name == name) && self.index_of(name).is_none()
    }

    /// Adds to a failure to plan its likely cause, if the inputs disagree on a named dimension.
    pub fn explain(&self, error: Error, arranged: &[Option<Input>]) -> Error {
        let mut bound = HashMap::new();
        let given = self.inputs.iter().zip(arranged);
        let mut given = given.filter_map(|((info, _), input)| Some((info, input.as_ref()?.ty())));
        match (error, given.try_for_each(|(info, ty)| info.bind(ty, &mut bound))) {
            (Error::Invalid(why), Err(conflict)) => invalid!("{why}; {conflict}"),
            (error, _) => error,
        }
    }

    pub fn static_sources(&self) -> impl Iterator<Item = StaticSource<'_>> {
        self.inputs.iter().filter_map(|(input, need)| {
            let needs_values = *need == Need::AtPlanTime;
            let varies = *need == Need::AtRunTime && !matches!(input.fixed_type(), Ok(Some(_)));
            (needs_values || varies).then_some(StaticSource { input, needs_values })
        })
    }

    /// For each input, whether planning reads its elements.
    pub fn needs_values(&self) -> impl Iterator<Item = bool> {
        self.inputs.iter().map(|(_, need)| *need == Need::AtPlanTime)
    }

    /// The key of every run, if they all have the same.
    pub fn fixed_key(&self) -> Result<InputKey> {
        let open = listed(self.static_sources().map(|source| source.input));
        ensure!(open.is_empty(), "shapes are not fixed, but depend on {open}");
        self.key_for_shapes([] as [(&str, PlanInput); 0])
    }

    /// Fails unless a run's inputs have the key `frozen`.
    pub fn check_frozen(&self, frozen: &InputKey, arranged: &[Option<Input>]) -> Result<()> {
        for (((info, _), frozen), given) in self.inputs.iter().zip(frozen).zip(self.key(arranged)?)
        {
            let (Some((ty, values)), Some((given, given_values))) = (frozen, given) else {
                continue;
            };
            let name = &info.name;
            ensure!(*ty == given, "the input {name:?} is frozen as {ty}, so cannot be {given}");
            ensure!(
                *values == given_values,
                "the values of the input {name:?} decide a shape, and are frozen as others"
            );
        }
        Ok(())
    }

    /// Checks a run's inputs, and puts them in the program's order.
    pub fn arrange(
        &self,
        given: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Vec<Option<Input>>> {
        let typed = |_: &InputInfo, input: Input| Ok((input.ty().clone(), input));
        let arranged = self.place(given.into_iter().map(|(name, it)| (name, it.into())), typed)?;
        self.check_complete(&arranged)?;
        Ok(arranged)
    }

    pub fn key(&self, arranged: &[Option<Input>]) -> Result<InputKey> {
        self.key_of(arranged.iter().map(|input| match input.as_ref()? {
            Input::Host(tensor) => Some((tensor.ty().clone(), Some(tensor))),
            Input::Device(tensor) => Some((tensor.ty().clone(), None)),
        }))
    }

    /// The key that a run with inputs of these shapes would have.
    pub fn key_for_shapes(
        &self,
        given: impl IntoIterator<Item = (impl AsRef<str>, impl Into<PlanInput>)>,
    ) -> Result<InputKey> {
        let typed = |info: &InputInfo, input: PlanInput| {
            let (ty, value) = match input {
                PlanInput::Shape(shape) => (TensorType::new(info.dtype, &shape)?, None),
                PlanInput::Tensor(tensor) => (tensor.ty().clone(), Some(tensor)),
            };
            Ok((ty.clone(), (ty, value)))
        };
        let mut arranged =
            self.place(given.into_iter().map(|(name, it)| (name, it.into())), typed)?;
        for ((info, _), entry) in
            self.inputs.iter().zip(&mut arranged).filter(|(_, it)| it.is_none())
        {
            *entry = info.fixed_type()?.map(|ty| (ty, None));
        }
        self.check_complete(&arranged)?;
        self.key_of(arranged.iter().map(|it| it.as_ref().map(|(ty, it)| (ty.clone(), it.as_ref()))))
    }

    /// Checks each input's name and type, which `typed` gives along with what to keep of it.
    /// An input that is not given gets its default, if it has one.
    fn place<I: From<Tensor>, T>(
        &self,
        given: impl Iterator<Item = (impl AsRef<str>, I)>,
        typed: impl Fn(&InputInfo, I) -> Result<(TensorType, T)>,
    ) -> Result<Vec<Option<T>>> {
        let mut arranged: Vec<_> = self.inputs.iter().map(|_| None).collect();
        let mut bound = HashMap::new();
        for (name, input) in given {
            let name = name.as_ref();
            let Some(index) = self.look_up(name)? else { continue };
            let (ty, input) = typed(&self.inputs[index].0, input)?;
            self.inputs[index].0.check(&ty)?;
            if !self.dim_names_are_hints {
                self.inputs[index].0.bind(&ty, &mut bound)?;
            }
            ensure!(arranged[index].replace(input).is_none(), "the input {name:?} is given twice");
        }
        for (index, default) in self.defaults.iter().enumerate() {
            if let (None, Some(default)) = (&arranged[index], default) {
                arranged[index] = Some(typed(&self.inputs[index].0, default.clone().into())?.1);
            }
        }
        Ok(arranged)
    }

    fn check_complete<T>(&self, arranged: &[Option<T>]) -> Result<()> {
        let entries = self.inputs.iter().zip(arranged);
        let absent = entries.filter(|((_, need), it)| *need != Need::Nothing && it.is_none());
        let missing = listed(absent.map(|((info, _), _)| info));
        ensure!(missing.is_empty(), "missing input: {missing}");
        Ok(())
    }

    fn key_of<'a>(
        &self,
        inputs: impl Iterator<Item = Option<(TensorType, Option<&'a Tensor>)>>,
    ) -> Result<InputKey> {
        let entries =
            self.inputs.iter().zip(inputs).map(|((info, need), input)| match (need, input) {
                (Need::Nothing, _) | (_, None) => Ok(None),
                (Need::AtRunTime, Some((ty, _))) => Ok(Some((ty, None))),
                (Need::AtPlanTime, Some((ty, Some(value)))) => Ok(Some((ty, Some(value.clone())))),
                (Need::AtPlanTime, Some((_, None))) => Err(unsupported!(
                    "the values of the input {:?} decide a shape, so it must be a host tensor",
                    info.name
                )),
            });
        entries.collect()
    }
}

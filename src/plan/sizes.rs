//! Working out a run's sizes from a program's [`ShapeTable`].

use crate::base::error::{Error, Result, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{
    Corrections, Elements, EntryId, Expr, Guard, InputKey, Operand, Prediction, Program,
    ShapeCheck, ShapeEntry, ShapeStep, ShapeTable, TensorInfo, Typed, ValueId, infer,
};
use crate::lower::evaluate;
use crate::ops::If;

/// The most elements that [`Effort::Light`] computes for one value.
const LIGHT: usize = 1 << 16;

/// How much may be computed to learn a shape.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// Only small tensors, for a plan that is not about to run.
    Light,
    Any,
}

/// The size of each symbol in one run, and the type of each entry.
pub(crate) struct Sizes {
    pub symbols: Vec<i64>,
    operands: Vec<Option<Operand>>,
}

pub(crate) enum Solution {
    Sizes(Sizes),
    /// The program must be specialised again, with these.
    Mispredicted(Corrections),
}

impl Sizes {
    pub fn solve(program: &Program, key: &InputKey, effort: Effort) -> Result<Solution> {
        let table = &*program.shapes;
        let sizes =
            Self { symbols: vec![UNSET; table.symbols], operands: vec![None; table.entries.len()] };
        let mut solver = Solver { table, sizes, corrections: None };
        let given = |index: usize| key[index].clone().expect("an input that is used is given");
        for &(index, value) in &table.ranks_to_learn {
            solver.corrections().ranks.insert(value, Some(given(index).0.rank()));
        }
        for (index, prediction) in &table.inputs {
            let (ty, value) = given(*index);
            solver.observe(prediction, Operand { value, ..Operand::unknown(ty) });
        }
        for check in &table.checks {
            let outcome = match check {
                _ if solver.corrections.is_some() => break,
                ShapeCheck::Step(step) => solver.take(step, effort),
                ShapeCheck::Guard(guard) => solver.check(guard),
            };
            outcome.map_err(|error| on_node(error, program))?;
        }
        if let Some(corrections) = solver.corrections {
            return Ok(Solution::Mispredicted(corrections));
        }
        for (entry, &is_used) in program.used_entries.iter().enumerate() {
            if is_used {
                solver.operand(&Typed::Varying(entry)).map_err(|error| on_node(error, program))?;
            } else {
                solver.sizes.operands[entry] = None;
            }
        }
        Ok(Solution::Sizes(solver.sizes))
    }

    pub fn get<'a>(&'a self, typed: &'a Typed) -> &'a Operand {
        match typed {
            Typed::Fixed(operand) => operand,
            Typed::Varying(entry) => self.entry(*entry),
        }
    }

    pub fn entry(&self, entry: EntryId) -> &Operand {
        self.operands[entry].as_ref().expect("the program uses the entry")
    }

    pub fn of<'a>(&'a self, program: &'a Program, id: ValueId) -> &'a Operand {
        let value = &program.values[id];
        value
            .entry
            .map_or_else(|| value.known.as_ref().expect("the value is typed"), |it| self.entry(it))
    }

    /// Each entry that the program uses, with its operand.
    pub fn entries(&self) -> impl Iterator<Item = (EntryId, &Operand)> {
        self.operands.iter().enumerate().filter_map(|(entry, it)| Some((entry, it.as_ref()?)))
    }
}

pub(super) fn on_node(error: Error, program: &Program) -> Error {
    error.within(format_args!("on {}", program.sites[0].node))
}

const UNSET: i64 = -1;

struct Solver<'a> {
    table: &'a ShapeTable,
    sizes: Sizes,
    corrections: Option<Corrections>,
}

impl Solver<'_> {
    fn check(&mut self, Guard { label, value, condition, holds }: &Guard) -> Result<()> {
        let actual = self.operand(condition)?.parameter().and_then(If::holds);
        if actual.map_err(|error| error.within(label))? != *holds {
            let corrections = self.corrections.insert(self.table.corrections.clone());
            corrections.branches.insert(*value, !holds);
        }
        Ok(())
    }

    fn take(&mut self, step: &ShapeStep, effort: Effort) -> Result<()> {
        let ShapeStep { operator, label, inputs, outputs, computes } = step;
        let inputs: Vec<_> = inputs.iter().map(|it| self.operand(it)).collect::<Result<_>>()?;
        let types = infer(&**operator, &inputs).map_err(|error| error.within(label))?;
        if !computes {
            outputs
                .iter()
                .zip(types)
                .for_each(|(prediction, ty)| self.observe(prediction, Operand::unknown(ty)));
            return Ok(());
        }
        if let Some(ty) = types
            .iter()
            .find(|ty| effort == Effort::Light && ty.len() > LIGHT && !operator.is_free())
        {
            return Err(unsupported!(
                "{label}: a shape depends on this {ty}, which only a run computes"
            ));
        }
        let results = evaluate(&**operator, label, &inputs, &types)?;
        outputs
            .iter()
            .zip(results)
            .for_each(|(prediction, it)| self.observe(prediction, Operand::known(it)));
        Ok(())
    }

    /// An entry's type, and its elements if they are expressions, from the symbols so far.
    fn operand(&mut self, typed: &Typed) -> Result<Operand> {
        let entry = match *typed {
            Typed::Fixed(ref operand) => return Ok(operand.clone()),
            Typed::Varying(entry) => entry,
        };
        if let Some(operand) = &self.sizes.operands[entry] {
            return Ok(operand.clone());
        }
        let (ShapeEntry { info, label, .. }, symbols) =
            (&self.table.entries[entry], &self.sizes.symbols);
        let TensorInfo { dtype, shape, elements } =
            info.as_ref().expect("a step has given any other");
        let size = |len: &Expr| {
            len.evaluate(symbols).and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)
        };
        let ty = TensorType::new(*dtype, &Vec::from_iter(shape.iter().map(size)))
            .map_err(|it| it.within(label))?;
        let operand = match elements {
            Elements::Symbolic(exprs) => {
                Operand::known(Tensor::of_integers(ty, exprs.iter().map(|it| it.wrapped(symbols))))
            }
            _ => Operand::unknown(ty),
        };
        Ok(self.sizes.operands[entry].insert(operand).clone())
    }

    /// Compares what a value turns out to be with its prediction, and sets the symbols that are new.
    fn observe(&mut self, &Prediction { value, ref typed }: &Prediction, actual: Operand) {
        let fixed;
        let predicted = match *typed {
            Typed::Fixed(ref operand) => {
                fixed = TensorInfo::from(operand);
                Some(&fixed)
            }
            Typed::Varying(entry) => self.table.entries[entry].info.as_ref(),
        };
        if let Some(TensorInfo { shape, elements, .. }) = predicted {
            let mut is_alike = shape.len() == actual.ty.rank();
            for (axis, (len, &size)) in
                shape.iter().zip(actual.shape()).enumerate().filter(|_| is_alike)
            {
                if let Some(symbol) =
                    len.as_symbol().map(|it| &mut self.sizes.symbols[usize::from(it) - 1])
                    && *symbol == UNSET
                {
                    *symbol = size as i64;
                } else if len.evaluate(&self.sizes.symbols) != Some(size as i64) {
                    self.corrections()
                        .sizes
                        .entry((value, axis))
                        .and_modify(|it| *it = None)
                        .or_insert(Some(size));
                }
            }
            if let (Elements::Symbolic(exprs), Some(tensor), None) =
                (elements, &actual.value, &self.corrections)
            {
                let agrees = |(index, it): (usize, &Expr)| {
                    *it == Expr::Unknown || it.wrapped(&self.sizes.symbols) == tensor.integer(index)
                };
                is_alike = is_alike && exprs.iter().enumerate().all(agrees);
            }
            if !is_alike {
                self.corrections().ranks.insert(value, None);
            }
        }
        if let Typed::Varying(entry) = *typed {
            let value = actual.value.filter(|_| self.table.entries[entry].has_elements);
            if predicted.is_none() || value.is_some() {
                self.sizes.operands[entry] = Some(Operand { value, ..actual });
            }
        }
    }

    fn corrections(&mut self) -> &mut Corrections {
        let earlier = &self.table.corrections;
        self.corrections
            .get_or_insert_with(|| Corrections { rounds: earlier.rounds + 1, ..earlier.clone() })
    }
}

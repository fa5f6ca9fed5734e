//! Finding a program's [caches](Cache), and what would keep each from staying where it is.
//!
//! Whether a cache is used in place also depends on where a run's tensors are, so that is settled for
//! each run, and the plan is made to match.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::base::dtype::DType::{F16, F32};
use crate::base::error::Result;
use crate::ir::{Cache, Expr, Growth, Identity, Node, Operator, Program, Role, Usage, ValueId};
use crate::ops::{Attention, Cast, Comparison, Concat, If, Logic, Range, ReplaceSlice, axis};

/// For each output of a program that still has its branches, the input that an arm passes on as it.
pub(super) fn passed_on_by_an_arm(program: &Program) -> Vec<Option<usize>> {
    let mut inputs = HashMap::new();
    for node in program.nodes.iter().filter(|node| node.operator.is::<If>()) {
        for arm in [false, true].map(|holds| If::arm(&node.inputs, holds)) {
            for (&result, &given) in node.outputs.iter().zip(arm) {
                let input = program.index_of_input(given).or_else(|| inputs.get(&given).copied());
                inputs.extend(input.map(|input| (result, input)));
            }
        }
    }
    program.outputs.iter().map(|(_, id)| inputs.get(id).copied()).collect()
}

/// Widening has made a cache of `f16` into one of `f32` for attention, which would copy it twice in
/// each run. Attention reads `f16` too, so the new part is narrowed instead.
pub(super) fn keep_narrow(program: &mut Program) -> Result<()> {
    let uses = Uses::new(program);
    let widened = (0..program.outputs.len()).filter_map(|output| uses.widened(output));
    let widened = HashSet::<ValueId>::from_iter(widened.flatten());
    if widened.is_empty() {
        return Ok(());
    }
    program.rewrite(|program, node| {
        let output = node.outputs[0];
        let is_cache = widened.contains(&output);
        let narrows_cache =
            node.operator.downcast() == Some(&Cast(F16)) && widened.contains(&node.inputs[0]);
        if narrows_cache || is_cache && node.operator.is::<Cast>() {
            program.replace(output, node.inputs[0]);
            return false;
        }
        if is_cache {
            program.values[output] = program.with_dtype(output, F16);
            let serves = node.clone();
            for (input, (_, role)) in node.inputs.iter_mut().zip(serves.roles()) {
                if role == Role::Data && program.values[*input].dtype == F32 {
                    let (narrow, inputs) = (program.with_dtype(*input, F16), vec![*input]);
                    *input = program.values.len();
                    program.values.push(narrow);
                    let (operator, outputs) = (Arc::new(Cast(F16)), vec![*input]);
                    program.nodes.push(Node { operator, inputs, outputs, ..serves.clone() });
                }
            }
        }
        true
    });
    Ok(())
}

/// It comes after attention has been recognised, and before fusion hides the other operators.
pub(super) fn find(program: &Program, passed_on_by_an_arm: &[Option<usize>]) -> Vec<Cache> {
    let uses = Uses::new(program);
    let of_output = |output| {
        let started = || uses.started(output, passed_on_by_an_arm[output]?);
        uses.passed_on(output).or_else(|| uses.appended(output)).or_else(started)
    };
    let mut caches = Vec::from_iter((0..program.outputs.len()).filter_map(of_output));

    // Only in a decoder are keys and values likely to be the same tensors from run to run.
    let is_decoder = caches.iter().any(|it| matches!(it.usage, Usage::Appended(..)));
    for (input, &(_, value)) in program.inputs.iter().enumerate() {
        let is_cache = is_decoder || caches.iter().any(|it| it.value == value);
        if is_cache && uses.attended(value, None).is_ok_and(|it| !it.is_empty()) {
            caches.push(Cache { input, value, usage: Usage::Attended, obstacle: None });
        }
    }
    if let Some(option) = contrary_option(program) {
        caches.iter_mut().for_each(|it| it.obstacle = Some(option.into()));
    }
    caches
}

fn contrary_option(Program { options, .. }: &Program) -> Option<&'static str> {
    let reasons = [
        (options.force_dynamic_alloc, "force_dynamic_alloc is on"),
        (options.enable_memory_swap, "enable_memory_swap is on"),
        (options.enable_sublinear_memory_opt, "enable_sublinear_memory_opt is on"),
        (!options.seq_opt.enable_mem_plan_opt, "enable_mem_plan_opt is off"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

fn is_key_or_value(reader: &Node, input: usize) -> bool {
    reader.operator.is::<Attention>() && matches!(input, 1 | 2) && reader.site == 0
}

struct Uses<'a> {
    program: &'a Program,
    producers: Vec<Option<usize>>,
    /// For each value, the operators that read its elements, each with the number of that input.
    readers: Vec<Vec<(&'a Node, usize)>>,
    /// How often each is among the program's roots.
    as_root: Vec<usize>,
    suits_host: Vec<bool>,
}

/// How an output is made from an input.
struct Joining {
    /// The input, and each value on the way that holds all of it.
    copies: Vec<ValueId>,
    axis: i64,
    added: Vec<ValueId>,
    starts: Option<ValueId>,
}

impl<'a> Uses<'a> {
    fn new(program: &'a Program) -> Self {
        let count = program.values.len();
        let (mut readers, mut as_root) = (vec![Vec::new(); count], vec![0; count]);
        for node in &program.nodes {
            for (input, (id, role)) in node.roles().enumerate() {
                readers[id].extend((role != Role::ShapeOnly).then_some((node, input)));
            }
        }
        program.roots().for_each(|id| as_root[id] += 1);
        let (producers, suits_host) = (program.producers(), program.suits_host());
        Self { program, producers, readers, as_root, suits_host }
    }

    fn passed_on(&self, output: usize) -> Option<Cache> {
        let value = self.viewed(self.program.outputs[output].1);
        let input = self.program.index_of_input(value)?;
        // What is appended to a cache must not be in that cache's memory, as a prefix of it would be.
        let is_joined = |it: &Node| it.operator.is::<Concat>() || it.operator.is::<ReplaceSlice>();
        let readers = self.readers_through_views(value);
        let is_read = !readers.is_empty() && !readers.into_iter().any(is_joined);
        Some(Cache { input, value, usage: Usage::PassedOn { output, is_read }, obstacle: None })
    }

    fn started(&self, output: usize, input: usize) -> Option<Cache> {
        let value = self.program.outputs[output].1;
        let cache = Cache { input, value, usage: Usage::Started(output), obstacle: None };
        (self.producer(self.viewed(value))?.site == 0).then_some(cache)
    }

    /// If an output is a cache of `f16` that is widened only for attention: the values that hold all
    /// of it in `f32`.
    fn widened(&self, output: usize) -> Option<Vec<ValueId>> {
        let (program, present) = (self.program, self.program.outputs[output].1);
        (program.values[present].dtype == F16).then_some(())?;
        let (mut holders, mut forms) = if self.joining(present).is_some() {
            let widens = |it: &&Node| it.operator.downcast() == Some(&Cast(F32));
            let casts = self.readers[present].iter().map(|it| it.0).filter(widens);
            (Vec::new(), casts.map(|it| it.outputs[0]).collect())
        } else {
            self.joined_wide(present).map(|(copies, joined)| (copies, vec![joined]))?
        };
        while let Some(form) = forms.pop() {
            for &(node, input) in self.readers[form].iter().filter(|it| it.0.outputs[0] != present)
            {
                if node.operator.is_free() && input == 0 {
                    forms.push(node.outputs[0]);
                } else if !is_key_or_value(node, input) {
                    return None;
                }
            }
            holders.push(Some(form).filter(|&it| self.as_root[it] == 0)?);
        }
        let has_shape = |&id: &ValueId| program.info(id).is_some();
        let are_typed =
            |&id: &ValueId| self.producer(id).is_some_and(|it| it.inputs.iter().all(has_shape));
        holders.iter().all(|id| has_shape(id) && are_typed(id)).then_some(holders)
    }

    /// If a cache is widened, added to and narrowed again: its wide copies, and what is narrowed.
    fn joined_wide(&self, present: ValueId) -> Option<(Vec<ValueId>, ValueId)> {
        let (Cast(_), &[joined]) = self.made_by(present)? else { return None };
        let copies = self.joining(joined)?.copies;
        let (&Cast(F32), &[past]) = self.made_by(copies[0])? else { return None };
        // A cast that is the model's own has its own label. Attention then gets unrounded keys.
        let is_implied = self.producer(present)?.label == self.producer(joined)?.label;
        let is_private = |&id: &ValueId| self.readers[id].len() + self.as_root[id] == 1;
        (is_implied && self.program.values[past].dtype == F16 && copies.iter().all(is_private))
            .then(|| self.program.index_of_input(past))??;
        Some((copies, joined))
    }

    fn appended(&self, output: usize) -> Option<Cache> {
        let (program, value) = (self.program, self.program.outputs[output].1);
        let uncast = |mut id| {
            while let Some((Cast(_), inputs)) = self.made_by(id) {
                id = inputs[0];
            }
            id
        };
        let Joining { copies, axis: along, added, starts } = self.joining(uncast(value))?;
        let input = program.index_of_input(uncast(copies[0]))?;
        let (past, shape) = (program.info(copies[0])?.shape, program.info(value)?.shape);
        let axis = axis(along, shape.len()).ok()?;
        // An output cannot be fed back to an input of a fixed length.
        past.get(axis).filter(|len| len.number().is_none())?;

        let is_contiguous = shape[..axis].iter().all(|&len| len == Expr::ONE);
        let attended = if (uncast(value), uncast(copies[0])) != (value, copies[0]) {
            Err("it is converted to another dtype".into())
        } else if copies.iter().any(|&id| self.readers[id].len() + self.as_root[id] > 1) {
            Err("the input has another use".into())
        } else if self.as_root[value] > 1 {
            Err("the output is given twice, or is a state too".into())
        } else if self.producer(value)?.site != 0 {
            Err("another node computes it".into())
        } else if starts.is_some_and(|it| !self.is_light(it)) {
            Err("only the device can compute where the new part goes".into())
        } else if is_contiguous {
            Ok(Vec::new())
        } else {
            self.attended(value, Some(axis))
        };
        let (obstacle, attended) = (attended.clone().err(), attended.unwrap_or_default());
        let growth = Growth { axis, added, starts, is_contiguous, attended };
        Some(Cache { input, value, usage: Usage::Appended(output, growth), obstacle })
    }

    fn joining(&self, id: ValueId) -> Option<Joining> {
        self.concatenation(id).or_else(|| self.replacement(id))
    }

    /// `concat(past, added…)`.
    fn concatenation(&self, id: ValueId) -> Option<Joining> {
        let (&Concat { axis }, [past, added @ ..]) = self.made_by(id)? else { return None };
        Some(Joining { copies: vec![*past], axis, added: added.into(), starts: None })
    }

    /// `replace_slice(where(position < starts, concat(past, _), _), added, starts)`, which is how
    /// GroupQueryAttention is imported.
    fn replacement(&self, id: ValueId) -> Option<Joining> {
        let (&ReplaceSlice { axis: 2 }, &[kept, added, starts]) = self.made_by(id)? else {
            return None;
        };
        let &[is_kept, grown, _] = self.inputs_of(kept, &Logic::Where)? else { return None };
        let &[positions, bounds] = self.inputs_of(is_kept, &Comparison::Less)? else { return None };
        let &[first, _, step] = self.inputs_of(self.viewed(positions), &Range)? else {
            return None;
        };
        let past = self.inputs_of(grown, &Concat { axis: 2 })?[0];
        let integer = |id| Some(self.program.constant(id).filter(|it| it.len() == 1)?.integer(0));
        let shape = |id| Some(self.program.info(id)?.shape);
        let is_alike = (integer(first), integer(step)) == (Some(0), Some(1))
            && self.viewed(bounds) == self.viewed(starts)
            && matches!(shape(positions)?[..], [_, Expr::ONE])
            && shape(grown)?.len() == 4
            && shape(grown) == shape(kept);
        let (copies, added) = (vec![past, grown, kept], vec![added]);
        is_alike.then_some(Joining { copies, axis: 2, added, starts: Some(starts) })
    }

    /// The value, and those of its views, that attention takes as keys or values; or else what reads
    /// it otherwise. If an axis `grows`, views must leave it and the later ones alone, and each form
    /// comes with its own number for that axis.
    fn attended(
        &self,
        id: ValueId,
        grows: Option<usize>,
    ) -> Result<Vec<(ValueId, usize)>, Arc<str>> {
        let mut forms = Vec::new();
        for &(node, input) in &self.readers[id] {
            let refusal = || format!("{} reads it, and is not attention", node.label).into();
            if is_key_or_value(node, input) {
                forms.push((id, grows.unwrap_or(0)));
            } else if node.operator.is_free() && input == 0 {
                let view = node.outputs[0];
                let same_axis = |axis| self.axis_in_view(id, axis, view).ok_or_else(refusal);
                forms.extend(self.attended(view, grows.map(same_axis).transpose()?)?);
            } else {
                return Err(refusal());
            }
        }
        Ok(forms)
    }

    fn readers_through_views(&self, id: ValueId) -> Vec<&'a Node> {
        let (mut readers, mut forms) = (Vec::new(), vec![id]);
        while let Some(form) = forms.pop() {
            for &(node, _) in &self.readers[form] {
                if node.operator.is_free() {
                    forms.push(node.outputs[0])
                } else {
                    readers.push(node)
                }
            }
        }
        readers
    }

    fn axis_in_view(&self, id: ValueId, axis: usize, view: ValueId) -> Option<usize> {
        let (own, other) = (self.program.info(id)?.shape, self.program.info(view)?.shape);
        let leading = other.strip_suffix(&own[axis..])?;
        (self.as_root[view] == 0).then_some(leading.len())
    }

    /// Whether the host may compute a value, as it does sizes.
    fn is_light(&self, id: ValueId) -> bool {
        self.producers[id].is_none_or(|index| self.suits_host[index])
    }

    /// What a value is a view of, or else the value.
    fn viewed(&self, mut id: ValueId) -> ValueId {
        let is_view = |it: &&Node| it.operator.is_free() && it.operator.role(0) == Role::Data;
        while let Some(view) = self.producer(id).filter(is_view) {
            id = view.inputs[0];
        }
        id
    }

    fn producer(&self, id: ValueId) -> Option<&'a Node> {
        Some(&self.program.nodes[self.producers[id]?])
    }

    fn made_by<T: Operator>(&self, id: ValueId) -> Option<(&'a T, &'a [ValueId])> {
        let node = self.producer(id)?;
        Some((node.operator.downcast()?, &node.inputs))
    }

    fn inputs_of(&self, id: ValueId, wanted: &dyn Identity) -> Option<&'a [ValueId]> {
        let node = self.producer(id)?;
        node.operator.identity()?.equals(wanted).then_some(&node.inputs)
    }
}

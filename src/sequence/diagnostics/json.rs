//! A sequence as JSON. It is written by hand, to keep a serialiser out of the browser build.

use std::fmt::{Display, Write};

use crate::base::error::{Result, listed};
use crate::ir::Program;
use crate::plan::{Place, Plan};
use crate::sequence::Sequence;

impl Sequence {
    /// Describes the sequence as a JSON object.
    ///
    /// `operator`, `var` and `mem_chunk` map ids to descriptions, and `comp_seq` lists the
    /// operators' ids in order. An operator's id is its step, and a value's is its
    /// [`Var::id`](crate::Var::id). The chunks are those of the latest plan; before any, there are
    /// some only if the inputs' shapes are fixed.
    pub fn to_json(&self) -> Result<String> {
        let planned = match (self.instance.latest(), self.signature.fixed_key()) {
            (None, Ok(key)) if self.staged.is_none() => Some(self.plan_for(&key)?),
            _ => None,
        };
        let (program, plan) = match &planned {
            Some((program, plan)) => (&**program, Some(plan)),
            None => (&self.program, self.instance.latest()),
        };
        let chunks = plan.map_or(Vec::new(), |plan| chunks(program, plan));
        let by_id = |entries: Vec<(usize, String)>| {
            format!("{{{}}}", listed(entries.iter().map(|(id, it)| format!("\"{id}\": {it}"))))
        };
        Ok(object(&[
            ("operator", by_id(operators(program))),
            ("var", by_id(vars(program))),
            ("mem_chunk", by_id(chunks)),
            ("comp_seq", array((0..program.nodes.len()).map(text))),
        ]))
    }
}

fn operators(program: &Program) -> Vec<(usize, String)> {
    let described = program.nodes.iter().map(|node| {
        object(&[
            ("type", text(node.operator.name())),
            ("name", text(&node.label)),
            ("comp_node", text(&program.sites[node.site].node)),
            ("input", array(node.inputs.iter().map(text))),
            ("output", array(node.outputs.iter().map(text))),
        ])
    });
    described.enumerate().collect()
}

fn vars(program: &Program) -> Vec<(usize, String)> {
    let (uses, producers) = (program.use_counts(), program.producers());
    let mut outputs = vec![Vec::new(); uses.len()];
    program.outputs.iter().for_each(|(name, id)| outputs[*id].push(text(name)));
    let describe = |id: usize| {
        let (value, known) = (&program.values[id], program.values[id].known.as_ref());
        let input = program.index_of_input(id).map(|index| &program.inputs[index]);
        object(&[
            ("dtype", text(value.dtype)),
            ("shape", or_null(known.map(|it| array(it.shape())))),
            ("constant", known.is_some_and(|it| it.memory().is_some()).to_string()),
            ("operator", or_null(producers[id].map(text))),
            ("input", or_null(input.map(|(info, _)| text(&info.name)))),
            ("output", array(&outputs[id])),
        ])
    };
    let present = (0..uses.len()).filter(|&id| uses[id] > 0 || producers[id].is_some());
    present.map(|id| (id, describe(id))).collect()
}

fn chunks(program: &Program, plan: &Plan) -> Vec<(usize, String)> {
    let mut users = vec![[Vec::new(), Vec::new()]; plan.storages.len()];
    for task in &plan.tasks {
        let (reads, writes) = task.work.operands();
        for (side, ids) in [reads, writes].into_iter().enumerate() {
            ids.iter().for_each(|&id| users[id][side].extend(task.step));
        }
    }
    let described = plan.storages.iter().zip(users).map(|(storage, users)| {
        let [read_by, written_by] = users.map(|mut steps| {
            steps.dedup();
            array(steps.iter().map(text))
        });
        let span = storage.span().filter(|_| !program.options.force_dynamic_alloc);
        object(&[
            ("comp_node", text(&program.sites[storage.site].node)),
            ("size", storage.bytes.to_string()),
            ("constant", matches!(storage.place, Place::Constant(_) | Place::Table(_)).to_string()),
            ("arena", or_null(span.map(|it| it.chunk.to_string()))),
            ("offset", or_null(span.map(|it| it.offset.to_string()))),
            ("read_by", read_by),
            ("written_by", written_by),
        ])
    });
    described.enumerate().collect()
}

fn object(fields: &[(&str, String)]) -> String {
    format!("{{{}}}", listed(fields.iter().map(|(name, value)| format!("\"{name}\": {value}"))))
}

fn array(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", listed(items))
}

fn or_null(value: Option<String>) -> String {
    value.unwrap_or_else(|| "null".into())
}

/// Names come from models, so they are also kept from being markup in a page that embeds them.
fn text(value: impl Display) -> String {
    let mut quoted = String::from('"');
    for character in value.to_string().chars() {
        match character {
            '\0'..' '
            | '\x7f'..'\u{a0}'
            | '"'
            | '\\'
            | '<'
            | '>'
            | '&'
            | '\u{2028}'
            | '\u{2029}' => {
                _ = write!(quoted, "\\u{:04x}", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

//! Saving a branch or a loop, whose region becomes its subgraphs.

use std::mem::take;

use super::Exporter;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Dim, Node, Source, Spelling, ValueId};
use crate::onnx::proto::Kind;
use crate::onnx::writer::{self, Message};
use crate::ops::{If, Loop};

impl Exporter<'_> {
    pub(super) fn add_branch(&mut self, exit: &Node) -> Result<()> {
        let mut node = self.head("If", &[exit.inputs[If::CONDITION]], exit);
        for (name, condition) in [("then_branch", true), ("else_branch", false)] {
            let arm = self.subgraph(&[], If::arm(&exit.inputs, condition), &[])?;
            node.message(5, &attribute(name, &arm));
        }
        self.export.graph.message(1, &node);
        Ok(())
    }

    pub(super) fn add_loop(&mut self, operator: &Loop, exit: &Node) -> Result<()> {
        let (_, entry) = self.regions.entry(exit);
        let inputs = [&exit.inputs[Loop::LIMIT..=Loop::FIRST_CONDITION], &entry.inputs].concat();
        let mut node = self.head("Loop", &inputs, exit);
        let dims = [vec![None; 1 + entry.inputs.len()], operator.stacked.clone()].concat();
        let body = self.subgraph(&entry.outputs, Loop::results(&exit.inputs), &dims)?;
        self.export.graph.message(1, node.message(5, &attribute("body", &body)));
        Ok(())
    }

    /// A node without its attributes.
    fn head(&mut self, op_type: &str, inputs: &[ValueId], exit: &Node) -> Message {
        let mut node = Message::default();
        inputs.iter().fold(&mut node, |node, &id| node.text(1, &self.name(id)));
        exit.outputs.iter().fold(&mut node, |node, &id| node.text(2, &self.name(id)));
        node.text(4, op_type);
        node
    }

    /// A graph that gives the `results`, whose `dims` may be known. A loop's has `parameters`.
    fn subgraph(
        &mut self,
        parameters: &[ValueId],
        results: &[ValueId],
        dims: &[Option<Vec<Dim>>],
    ) -> Result<Message> {
        let (program, outer) = (self.program, take(&mut self.export.graph));
        let is_there = |id| self.is_defined[id] || parameters.contains(&id);
        let nodes = self.regions.certain(results, &is_there);
        let outputs = nodes.iter().flat_map(|&index| &program.nodes[index].outputs);
        let own = Vec::from_iter(parameters.iter().chain(outputs).copied());
        // One of these may be needed outside too, and is then saved again under another name.
        let is_output = |id| program.outputs.iter().any(|it| it.1 == id);
        let outer_name = |&id: &ValueId| is_output(id).then(|| take(&mut self.names[id]));
        let outer_names = Vec::from_iter(own.iter().map(outer_name));

        for (index, &id) in parameters.iter().enumerate() {
            let name = self.name(id);
            self.is_defined[id] = true;
            self.describe(11, &name, id, (index == 0).then_some(&[]));
            if index == 0 {
                let condition = writer::value_info(&self.fresh_name(), DType::Bool, Some(&[]));
                self.export.graph.message(11, &condition);
            }
        }
        self.add_operators(&nodes)?;
        for (index, &id) in results.iter().enumerate() {
            // An output must be a value of the subgraph's own, and no two may be the same.
            let (from, name) = (self.name(id), self.fresh_name());
            let copy = Spelling::new("Identity", vec![Source::Input(0)]);
            self.add_node(&copy, &[from], std::slice::from_ref(&name));
            self.describe(12, &name, id, dims.get(index).and_then(Option::as_deref));
        }

        for (id, name) in own.into_iter().zip(outer_names) {
            (self.is_defined[id], self.names[id]) = (false, name.unwrap_or_default());
        }
        self.export.graph.text(2, "region");
        Ok(std::mem::replace(&mut self.export.graph, outer))
    }
}

fn attribute(name: &str, graph: &Message) -> Message {
    let mut attribute = Message::default();
    attribute.text(1, name).message(6, graph).int(20, Kind::Graph as i64);
    attribute
}

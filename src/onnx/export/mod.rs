//! From a graph to an encoded model.

mod control;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io::Write;

use super::four_bit::{self, Initializer};
use super::import::{KEEP, UNROUNDED};
use super::state::{self, Pair, STATE};
use super::tensor::four_bit_code;
use super::writer::{self, Message};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, ensure, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::{Graph, Var};
use crate::ir::{Attribute, Dim, Node, Program, Role, Source, Spelling, ValueId};
use crate::ops::{If, Narrow, NonZero, Prefix, Repeat, Reshape, Softmax};
use crate::passes::Regions;

/// The version of the format that came with [`Spelling::OPSET`].
const IR_VERSION: i64 = 11;

/// What protobuf's readers take.
const MAX_BYTES: u64 = i32::MAX as u64;

/// A model that is encoded but for its weights, which are not copied until they are written.
#[derive(Default)]
pub(super) struct Export {
    /// The model's fields other than the graph.
    model: Message,
    /// The graph's fields other than the initializers.
    graph: Message,
    /// Each initializer's name and type, and its data.
    pub weights: Vec<(Message, Tensor)>,
}

/// A file, as messages with a weight's bytes after each.
pub(super) struct Pieces<'a>(Vec<(Message, &'a [u8])>);

/// `stated` has what a model said of the outputs' dimensions, and `names` what it called its values.
pub(super) fn export(
    graph: &Graph,
    outputs: Vec<(String, Var)>,
    stated: &[Option<Vec<Dim>>],
    names: &HashMap<String, Var>,
) -> Result<Export> {
    let (mut program, mut stated) = (graph.extract(outputs)?, stated.to_vec());
    let states = state::unfold(&mut program, &mut stated);
    let four_bits = four_bit::restore(&mut program);
    // An overridable constant is written as an initializer that is listed as an input too.
    let overridable = program.overridable.iter().filter(|it| program.values[it.1].known.is_some());
    program.inputs.extend(overridable.cloned());
    let (built, program) = (&program, &without_counts(program.clone()));
    let mut exporter = Exporter {
        program,
        built,
        regions: Regions::new(program),
        is_defined: vec![false; program.values.len()],
        names: vec![String::new(); program.values.len()],
        taken: HashSet::new(),
        ranks: OnceCell::new(),
        opset: Spelling::OPSET,
        uses_own_domain: false,
        export: Export::default(),
    };
    exporter.name_values(names)?;
    exporter.add_constants();
    four_bits.into_iter().for_each(|it| exporter.add_four_bits(it));
    let roots = Vec::from_iter(program.roots());
    exporter.add_operators(&exporter.regions.certain(&roots, &|_| false))?;
    exporter.add_signature(&stated);
    for Pair { input, output, initial } in states {
        exporter.export.model.message(14, &writer::entry(&format!("{STATE}{input}"), &output));
        exporter.export.weights.push((writer::tensor_type(&input, initial.ty()), initial));
    }
    Ok(exporter.finish())
}

/// Drops what counts the sizes that depend on data, since ONNX's operators find those themselves.
fn without_counts(mut program: Program) -> Program {
    let takes_count =
        |node: &&mut Node| node.operator.is::<NonZero>() || node.operator.is::<Prefix>();
    program.nodes.iter_mut().filter(takes_count).for_each(|node| node.inputs.truncate(1));
    program.keep_needed();
    program
}

struct Exporter<'a> {
    program: &'a Program,
    /// The same with its counts, which its shape rules need.
    built: &'a Program,
    regions: Regions<'a>,
    /// For each value, whether the graph that is being written, or one around it, has computed it.
    is_defined: Vec<bool>,
    /// Of each value; empty until it has one.
    names: Vec<String>,
    taken: HashSet<String>,
    ranks: OnceCell<Vec<Option<usize>>>,
    opset: i64,
    uses_own_domain: bool,
    export: Export,
}

impl Exporter<'_> {
    /// In ONNX, inputs, outputs and all that is between share one set of names.
    fn name_values(&mut self, given: &HashMap<String, Var>) -> Result<()> {
        let inputs = self.program.inputs.iter().map(|(info, id)| (&*info.name, *id));
        let outputs = self.program.outputs.iter().map(|(name, id)| (&**name, *id));
        for (name, id) in inputs.chain(outputs) {
            ensure!(!name.is_empty(), "ONNX has no input or output with an empty name");
            ensure!(
                self.taken.insert(name.into()) || self.names[id] == name,
                "in ONNX, the output {name:?} cannot have the name of an input"
            );
            if self.names[id].is_empty() {
                self.names[id] = name.into();
            }
        }
        let is_open: Vec<_> = self.names.iter().map(String::is_empty).collect();
        for (name, var) in given {
            // The least of a value's names, so that a model is always saved as the same bytes.
            let own = &mut self.names[var.id()];
            if self.taken.insert(name.clone())
                && is_open[var.id()]
                && (own.is_empty() || name < own)
            {
                own.clone_from(name);
            }
        }
        Ok(())
    }

    fn name(&mut self, id: ValueId) -> String {
        if self.names[id].is_empty() {
            self.names[id] = self.fresh_name();
        }
        self.names[id].clone()
    }

    fn fresh_name(&mut self) -> String {
        let mut name = format!("v{}", self.taken.len());
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    fn add_constants(&mut self) {
        for (id, value) in self.program.values.iter().enumerate() {
            if let Some(tensor) = value.known.as_ref().and_then(|it| it.value.clone()) {
                let name = self.name(id);
                self.export.weights.push((writer::tensor_type(&name, tensor.ty()), tensor));
            }
        }
    }

    fn add_four_bits(&mut self, Initializer { id, unpacked, bytes }: Initializer) {
        let ty =
            writer::coded_type(&self.name(id), four_bit_code(unpacked.dtype()), unpacked.shape());
        self.export.weights.push((ty, bytes));
    }

    fn add_operators(&mut self, indices: &[usize]) -> Result<()> {
        self.regions.check_scope(indices)?;
        for node in indices.iter().map(|&index| &self.program.nodes[index]) {
            let added = match node.operator.downcast() {
                Some(operator) => self.add_loop(operator, node),
                None if node.operator.is::<If>() => self.add_branch(node),
                None => self.add_operator(node),
            };
            added.map_err(|error| error.within(&node.label))?;
            node.outputs.iter().for_each(|&id| self.is_defined[id] = true);
        }
        Ok(())
    }

    fn add_operator(&mut self, node: &Node) -> Result<()> {
        let sources = (0..node.inputs.len()).map(|index| self.source(node, index)).collect();
        let mut spelling = Spelling::new(node.operator.name(), sources);
        match node.operator.downcast() {
            // On the last axis, the old meaning is the new one, which runtimes recognise in attention.
            Some(&Softmax { axis, through_last: true, .. })
                if axis == -1
                    || self.rank(node.inputs[0]).is_some_and(|it| it as i64 - 1 == axis) =>
            {
                spelling.int("axis", axis);
            }
            _ => node.operator.spell(&mut spelling)?,
        }
        self.opset = self.opset.max(self.least_opset(&spelling, node));
        let inputs: Vec<_> = node.inputs.iter().map(|&id| self.name(id)).collect();
        let outputs: Vec<_> = node.outputs.iter().map(|&id| self.name(id)).collect();
        if !spelling.domain.is_empty() {
            // No reader can infer these.
            self.uses_own_domain = true;
            for (&id, name) in node.outputs.iter().zip(&outputs) {
                self.describe(13, name, id, self.fixed_dims(id).as_deref());
            }
        }
        if node.operator.is::<Narrow>() {
            let key = format!("{UNROUNDED}{}", outputs[0]);
            self.export.model.message(14, &writer::entry(&key, ""));
        }
        self.add_node(&spelling, &inputs, &outputs);
        Ok(())
    }

    /// Later opsets only let these operators take more, so the other nodes keep their meaning.
    fn least_opset(&self, spelling: &Spelling, node: &Node) -> i64 {
        let is_fmod =
            || spelling.attributes.iter().any(|it| matches!(it, ("fmod", Attribute::Int(1))));
        let takes_bf16 = || self.program.values[node.inputs[0]].dtype == DType::BF16;
        match spelling.op_type {
            "Mod" if self.program.values[node.inputs[0]].dtype.is_float() && !is_fmod() => 28,
            "BitCast" | "CumProd" => 26,
            "BitShift" if self.program.values[node.inputs[0]].dtype.limits().0 < 0 => 28,
            "Einsum" | "Unique" if takes_bf16() => 28,
            "TopK" if takes_bf16() => 24,
            "Expm1" | "Log1p" | "LogCumSumExp" => 29,
            "TensorScatter" => 24,
            "Range" if self.program.values[node.inputs[0]].dtype.is_narrow_float() => 27,
            "Gemm" if self.rank(node.inputs[0]).is_some_and(|rank| rank != 2) => 29,
            _ => Spelling::OPSET,
        }
    }

    fn rank(&self, id: ValueId) -> Option<usize> {
        self.ranks.get_or_init(|| self.built.ranks_of_values())[id]
    }

    /// Sizes may be `i32` here, but must be `i64` in ONNX.
    fn source(&self, node: &Node, index: usize) -> Source {
        let is_sizes = node.operator.role(index) == Role::Parameter
            && (node.operator.is::<Repeat>() || node.operator.is::<Reshape>());
        if !is_sizes || self.program.values[node.inputs[index]].dtype != DType::I32 {
            return Source::Input(index);
        }
        let mut cast = Spelling::new("Cast", vec![Source::Input(index)]);
        cast.set("to", Attribute::DType(DType::I64));
        Source::Node(cast)
    }

    fn add_node(&mut self, spelling: &Spelling, inputs: &[String], outputs: &[String]) {
        let mut node = Message::default();
        for source in &spelling.inputs {
            let name = match source {
                Source::Input(index) => inputs[*index].clone(),
                Source::Omitted => String::new(),
                Source::Node(earlier) => {
                    let name = self.fresh_name();
                    self.add_node(earlier, inputs, std::slice::from_ref(&name));
                    name
                }
            };
            node.text(1, &name);
        }
        if spelling.skips_first_output {
            node.text(2, &self.fresh_name());
        }
        outputs.iter().fold(&mut node, |node, name| node.text(2, name));
        node.text(4, spelling.op_type);
        for (name, value) in &spelling.attributes {
            node.message(5, &writer::attribute(name, value));
        }
        self.export.graph.message(1, node.text(7, spelling.domain));
    }

    fn add_signature(&mut self, stated: &[Option<Vec<Dim>>]) {
        let program = self.program;
        for (info, id) in &program.inputs {
            self.describe(11, &info.name, *id, info.dims.as_deref());
        }
        for (index, (name, id)) in program.outputs.iter().enumerate() {
            if self.names[*id] != **name {
                let copy = Spelling::new("Identity", vec![Source::Input(0)]);
                self.add_node(&copy, &[self.names[*id].clone()], &[name.to_string()]);
            }
            let dims = self
                .fixed_dims(*id)
                .or_else(|| stated.get(index)?.clone())
                .or_else(|| Some(vec![Dim::Any; self.rank(*id)?]));
            self.describe(12, name, *id, dims.as_deref());
        }
    }

    fn fixed_dims(&self, id: ValueId) -> Option<Vec<Dim>> {
        let shape = self.program.values[id].known.as_ref()?.shape();
        Some(shape.iter().map(|&size| Dim::Fixed(size)).collect())
    }

    /// Adds a value info to a field of the graph.
    fn describe(&mut self, field: u8, name: &str, id: ValueId, dims: Option<&[Dim]>) {
        let info = writer::value_info(name, self.program.values[id].dtype, dims);
        self.export.graph.message(field, &info);
    }

    fn finish(mut self) -> Export {
        let Export { model, graph, .. } = &mut self.export;
        graph.text(2, "main");
        model.int(1, IR_VERSION).text(2, "compnode").text(3, env!("CARGO_PKG_VERSION"));
        model.message(8, &writer::opset("", self.opset));
        if self.uses_own_domain {
            model.message(8, &writer::opset(Spelling::OWN_DOMAIN, 1));
        }
        for &id in &self.program.kept {
            // Taking the name leaves out a value that is kept twice.
            let name = std::mem::take(&mut self.names[id]);
            if !name.is_empty() {
                model.message(14, &writer::entry(&format!("{KEEP}{name}"), ""));
            }
        }
        self.export
    }
}

impl Export {
    /// The file, unless it would be too large. `apart` gives the description of a weight that is
    /// to be in another.
    pub fn pieces(
        &self,
        apart: &mut dyn FnMut(&Message, &Tensor) -> Option<Message>,
    ) -> Result<Pieces<'_>> {
        let mut pieces = Pieces(vec![(Message::default(), &self.graph.0[..])]);
        for (ty, tensor) in &self.weights {
            let (head, data) = match apart(ty, tensor) {
                Some(whole) => (whole, &[][..]),
                None => (writer::tensor_head(ty, tensor), tensor.as_bytes()),
            };
            let mut field = Message::default();
            field.open(5, head.0.len() as u64 + data.len() as u64).0.extend(head.0);
            pieces.0.push((field, data));
        }
        let mut start = Message(self.model.0.clone());
        start.open(7, pieces.len());
        pieces.0[0].0 = start;
        match pieces.len() {
            ..=MAX_BYTES => Ok(pieces),
            len => Err(unsupported!(
                "the model takes {len} bytes, and one ONNX file holds {MAX_BYTES}; Rust's \
                 `save_onnx` puts the weights in a second"
            )),
        }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let pieces = self.pieces(&mut |_, _| None)?;
        let (mut bytes, len) = (Vec::new(), pieces.len() as usize);
        bytes
            .try_reserve_exact(len)
            .map_err(|_| Error::out_of_memory(len, "the system refused"))?;
        pieces.write(&mut bytes)?;
        Ok(bytes)
    }
}

impl Pieces<'_> {
    fn len(&self) -> u64 {
        self.0.iter().map(|(head, data)| head.0.len() as u64 + data.len() as u64).sum()
    }

    pub fn write(&self, to: &mut impl Write) -> Result<()> {
        for (head, data) in &self.0 {
            to.write_all(&head.0)?;
            to.write_all(data)?;
        }
        Ok(())
    }
}

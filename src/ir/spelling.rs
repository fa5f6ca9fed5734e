//! Operators as ONNX nodes, for saving.

use crate::base::dtype::DType;

/// An ONNX node of opset [`OPSET`](Self::OPSET), whose outputs are the operator's.
pub(crate) struct Spelling {
    /// Empty for ONNX's own.
    pub domain: &'static str,
    pub op_type: &'static str,
    pub inputs: Vec<Source>,
    pub attributes: Vec<(&'static str, Attribute)>,
    /// Whether the node has one more output, before the operator's.
    pub skips_first_output: bool,
}

/// What a node takes as one of its inputs.
pub(crate) enum Source {
    /// The operator's input of this number.
    Input(usize),
    /// An optional input that is left out.
    Omitted,
    /// The only output of another node, for an operator that takes several to spell.
    Node(Spelling),
}

pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    /// Text, or any other bytes.
    String(Vec<u8>),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<String>),
    /// An integer that is the format's code for the dtype.
    DType(DType),
}

impl Spelling {
    pub const OPSET: i64 = 23;
    /// The domain of the operators that ONNX lacks.
    pub const OWN_DOMAIN: &str = "compnode";

    pub fn new(op_type: &'static str, inputs: Vec<Source>) -> Self {
        Self { domain: "", op_type, inputs, attributes: Vec::new(), skips_first_output: false }
    }

    /// Leaves out the optional input at `index`, so that the later ones move up by one.
    pub fn omit(&mut self, index: usize) -> &mut Self {
        if index < self.inputs.len() {
            self.inputs.insert(index, Source::Omitted);
        }
        self
    }

    /// Casts the input at `index` to `i64`, where this opset takes no other integer.
    pub fn widen(&mut self, index: usize) -> &mut Self {
        let mut cast = Self::new("Cast", vec![self.inputs.remove(index)]);
        cast.set("to", Attribute::DType(DType::I64));
        self.inputs.insert(index, Source::Node(cast));
        self
    }

    pub fn set(&mut self, name: &'static str, value: Attribute) -> &mut Self {
        self.attributes.push((name, value));
        self
    }

    pub fn float(&mut self, name: &'static str, value: f32) -> &mut Self {
        self.set(name, Attribute::Float(value))
    }

    pub fn int(&mut self, name: &'static str, value: i64) -> &mut Self {
        self.set(name, Attribute::Int(value))
    }

    pub fn flag(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.int(name, value.into())
    }

    pub fn string(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.set(name, Attribute::String(value.into()))
    }

    pub fn ints(&mut self, name: &'static str, values: &[i64]) -> &mut Self {
        self.set(name, Attribute::Ints(values.into()))
    }

    /// No sizes stand for the default, and set nothing.
    pub fn sizes(&mut self, name: &'static str, sizes: &[usize]) -> &mut Self {
        if !sizes.is_empty() {
            self.set(name, Attribute::Ints(sizes.iter().map(|&size| size as i64).collect()));
        }
        self
    }
}

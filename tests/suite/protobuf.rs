//! Just enough of ONNX's encoding to write small models, valid or not.

use crate::harness::*;

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn int(self, tag: u64, value: i64) -> Self {
        self.varint(tag << 3).varint(value as u64)
    }

    pub fn float(self, tag: u64, value: f32) -> Self {
        let mut message = self.varint(tag << 3 | 5);
        message.0.extend(value.to_le_bytes());
        message
    }

    pub fn ints(self, tag: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(tag, value))
    }

    pub fn bytes(self, tag: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(tag << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    pub fn each(self, tag: u64, items: &[impl AsRef<[u8]>]) -> Self {
        items.iter().fold(self, |message, item| message.bytes(tag, item))
    }

    /// Gives a node an attribute that is a list of integers.
    pub fn with_ints(self, name: &str, values: &[i64]) -> Self {
        self.bytes(5, message().bytes(1, name).ints(8, values).int(20, 7))
    }

    pub fn with_int(self, name: &str, value: i64) -> Self {
        self.bytes(5, message().bytes(1, name).int(3, value).int(20, 2))
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value > 0x7f {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Message {
    Message::default()
}

pub fn node(operator: &str, inputs: &[&str], output: &str) -> Message {
    message().each(1, inputs).bytes(2, output).bytes(4, operator)
}

pub fn initializer(name: &str, tensor: &Tensor) -> Message {
    let code = if tensor.dtype() == DType::I64 { 7 } else { 1 };
    let dims = Vec::from_iter(tensor.shape().iter().map(|&dim| dim as i64));
    message().ints(1, &dims).int(2, code).bytes(8, name).bytes(9, tensor.as_bytes())
}

/// A graph with the f32 input `x`, of any shape.
pub fn graph(nodes: &[Message], outputs: &[&str]) -> Message {
    let outputs = Vec::from_iter(outputs.iter().map(|name| message().bytes(1, name)));
    message().each(1, nodes).bytes(11, float_input("x")).each(12, &outputs)
}

pub fn float_input(name: &str) -> Message {
    message().bytes(1, name).bytes(2, message().bytes(1, message().int(1, 1)))
}

/// An input whose element type has this code, and whose dimensions have these names.
pub fn input(name: &str, code: i64, dims: &[&str]) -> Message {
    let shape = message().each(1, &Vec::from_iter(dims.iter().map(|it| message().bytes(2, it))));
    message().bytes(1, name).bytes(2, message().bytes(1, message().int(1, code).bytes(2, shape)))
}

pub fn model(opset: i64, graph: Message) -> Vec<u8> {
    message().int(1, 7).bytes(7, graph).bytes(8, message().int(2, opset)).0
}

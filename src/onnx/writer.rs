//! Encoding ONNX's messages, by their fields' numbers in the format.
//!
//! The messages of `proto` could encode themselves, but they would copy every weight, leave out the
//! zeros that other readers look for, and be a larger download.

use super::proto::Kind;
use super::tensor::code;
use crate::base::dtype::DType;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Attribute, Dim};

#[derive(Clone, Default)]
pub(super) struct Message(pub Vec<u8>);

impl Message {
    pub fn int(&mut self, field: u8, value: i64) -> &mut Self {
        self.key(field, 0).varint(value as u64)
    }

    pub fn text(&mut self, field: u8, text: &str) -> &mut Self {
        self.bytes(field, text.as_bytes())
    }

    pub fn message(&mut self, field: u8, message: &Self) -> &mut Self {
        self.bytes(field, &message.0)
    }

    /// Starts a field whose `len` bytes are to follow.
    pub fn open(&mut self, field: u8, len: u64) -> &mut Self {
        self.key(field, 2).varint(len)
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) -> &mut Self {
        self.open(field, bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }

    fn float(&mut self, field: u8, value: f32) -> &mut Self {
        self.key(field, 5).0.extend_from_slice(&value.to_le_bytes());
        self
    }

    fn key(&mut self, field: u8, wire_type: u64) -> &mut Self {
        self.varint(u64::from(field) << 3 | wire_type)
    }

    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value > 0x7f {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

fn message(fill: impl FnOnce(&mut Message) -> &mut Message) -> Message {
    let mut message = Message::default();
    fill(&mut message);
    message
}

pub(super) fn opset(domain: &str, version: i64) -> Message {
    message(|it| it.text(1, domain).int(2, version))
}

pub(super) fn entry(key: &str, value: &str) -> Message {
    message(|it| it.text(1, key).text(2, value))
}

pub(super) fn value_info(name: &str, dtype: DType, dims: Option<&[Dim]>) -> Message {
    let mut ty = message(|it| it.int(1, code(dtype)));
    if let Some(dims) = dims {
        let mut shape = Message::default();
        for dim in dims {
            let dim = message(|it| match dim {
                Dim::Fixed(size) => it.int(1, *size as i64),
                Dim::Named(name) => it.text(2, name),
                Dim::Any => it,
            });
            shape.message(1, &dim);
        }
        ty.message(2, &shape);
    }
    message(|it| it.text(1, name).message(2, &message(|it| it.message(1, &ty))))
}

/// All of a tensor but its bytes, which must come next.
pub(super) fn tensor_head(ty: &Message, tensor: &Tensor) -> Message {
    let mut head = ty.clone();
    head.open(9, tensor.as_bytes().len() as u64);
    head
}

#[cfg(not(target_family = "wasm"))]
pub(super) fn external_tensor(
    ty: &Message,
    tensor: &Tensor,
    location: &str,
    offset: u64,
) -> Message {
    let mut whole = ty.clone();
    whole
        .message(13, &entry("location", location))
        .message(13, &entry("offset", &offset.to_string()))
        .message(13, &entry("length", &tensor.as_bytes().len().to_string()))
        .int(14, super::proto::EXTERNAL.into());
    whole
}

/// The fields of a tensor that give its name and its type.
pub(super) fn tensor_type(name: &str, ty: &TensorType) -> Message {
    coded_type(name, code(ty.dtype()), ty.shape())
}

/// The same, for an element type that need not be a dtype.
pub(super) fn coded_type(name: &str, code: i64, shape: &[usize]) -> Message {
    let mut ty = Message::default();
    shape.iter().fold(&mut ty, |ty, &dim| ty.int(1, dim as i64));
    ty.int(2, code).text(8, name);
    ty
}

pub(super) fn attribute(name: &str, value: &Attribute) -> Message {
    message(|it| {
        it.text(1, name);
        let (it, kind) = match value {
            Attribute::Float(value) => (it.float(2, *value), Kind::Float),
            Attribute::Int(value) => (it.int(3, *value), Kind::Int),
            Attribute::DType(dtype) => (it.int(3, code(*dtype)), Kind::Int),
            Attribute::String(bytes) => (it.bytes(4, bytes), Kind::String),
            Attribute::Floats(all) => (all.iter().fold(it, |it, &x| it.float(7, x)), Kind::Floats),
            Attribute::Ints(all) => (all.iter().fold(it, |it, &x| it.int(8, x)), Kind::Ints),
            Attribute::Strings(all) => (all.iter().fold(it, |it, x| it.text(9, x)), Kind::Strings),
        };
        it.int(20, kind as i64)
    })
}

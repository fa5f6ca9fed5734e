//! Counting a file's parts as it is read, since the decoder allocates for each without a limit.

use crate::base::error::{Result, invalid, unsupported};
use crate::base::limits::MAX_FILE_PARTS;

/// The messages that hold others.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
}

impl Holder {
    /// What its field `tag` is, as in [`proto`](super::proto).
    fn field(self, tag: u64) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Graph | Self::Attribute, 5) | (Self::SparseTensor, 1) => Self::Tensor,
            (Self::Graph, 15) => Self::SparseTensor,
            (Self::Graph, 11..=13) => Self::ValueInfo,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::ValueInfo, 2) => Self::Type,
            (Self::Type, 1) => Self::TensorType,
            (Self::TensorType, 2) => Self::Shape,
            _ => return None,
        })
    }
}

/// Follows the wire format just far enough. What is malformed is the decoder's to refuse.
pub(super) struct Census {
    /// The messages around the position, each with where it ends.
    open: Vec<(Holder, u64)>,
    position: u64,
    /// The bytes before this position are data.
    data_end: u64,
    /// The key of the field whose number or length is being read.
    key: Option<u64>,
    /// A varint so far, and how many bits of it.
    varint: (u64, u32),
    parts: usize,
}

impl Census {
    pub fn of(message: Holder) -> Self {
        let open = vec![(message, u64::MAX)];
        Self { open, position: 0, data_end: 0, key: None, varint: (0, 0), parts: 0 }
    }

    /// Takes the file's next bytes.
    pub fn count(&mut self, bytes: &[u8]) -> Result<()> {
        let (start, end) = (self.position, self.position + bytes.len() as u64);
        while self.position.max(self.data_end) < end {
            self.position = self.position.max(self.data_end) + 1;
            let (byte, (low, bits)) = (bytes[(self.position - 1 - start) as usize], self.varint);
            let value = low | u64::from(byte & 0x7f).unbounded_shl(bits);
            self.varint = if byte < 0x80 { (0, 0) } else { (value, bits.saturating_add(7)) };
            if byte < 0x80 {
                self.take(value)?;
            }
        }
        self.position = end;
        if self.parts > MAX_FILE_PARTS {
            return Err(unsupported!(
                "the file has over {MAX_FILE_PARTS} nodes, attributes, names and other parts"
            ));
        }
        Ok(())
    }

    /// Takes bytes that are known to be data.
    pub fn pass_over(&mut self, len: usize) {
        self.position += len as u64;
    }

    fn take(&mut self, varint: u64) -> Result<()> {
        const NUMBER: u64 = 0;
        const SIZED: u64 = 2;
        const GROUP: u64 = 3;
        let after = |len| self.position.saturating_add(len);
        match (self.key.take(), varint & 7) {
            (None, NUMBER | SIZED) => self.key = Some(varint),
            (None, 1) => self.data_end = after(8),
            (None, 5) => self.data_end = after(4),
            // The decoder would skip it, by rules that would have to be followed here too.
            (None, GROUP) => return Err(invalid!("it has a protobuf group")),
            (Some(key), _) if key & 7 == SIZED => {
                self.parts += 1;
                while self.open.pop_if(|(_, end)| *end < self.position).is_some() {}
                match self.open.last().and_then(|(holder, _)| holder.field(key >> 3)) {
                    Some(inner) => self.open.push((inner, after(varint))),
                    None => self.data_end = after(varint),
                }
            }
            _ => {}
        }
        Ok(())
    }
}

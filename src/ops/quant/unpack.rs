//! 4-bit integers. They are a form of storage and not a dtype: bytes, behind an [`Unpack`].

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::tensor::TensorType;
use crate::ir::{
    Assumptions, Attribute, Identity, Operator, Shapes, Source, Spelling, TensorInfo, exprs,
};

/// Makes two elements of each byte, the low half first. The bytes may have any shape.
///
/// It seldom runs: what reads a weight reads the bytes, as a [`Weight`](super::Weight) describes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Unpack(
    /// Of the result, which is `i8` or `u8`.
    pub TensorType,
);

impl Unpack {
    /// The half of some bytes at `index`, unsigned.
    #[inline(always)]
    pub fn nibble(bytes: &[u8], index: usize) -> u8 {
        bytes[index / 2] >> (index % 2 * 4) & 0xf
    }

    /// The value of a nibble that is signed.
    #[inline(always)]
    pub fn sign_extended(nibble: u8) -> i8 {
        (nibble << 4).cast_signed() >> 4
    }
}

impl Operator for Unpack {
    fn name(&self) -> &'static str {
        "Unpack"
    }

    /// As arithmetic, for bytes that a run gives. Constant ones are saved as a 4-bit tensor.
    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if self.0.dtype() != DType::U8 || self.0.len() % 2 == 1 {
            return Err(unsupported!("4-bit values of {} can be saved only as a constant", self.0));
        }
        let with_list = |op_type, first, values: &[i64]| {
            let mut list = Spelling::new("Constant", Vec::new());
            list.ints("value_ints", values);
            Spelling::new(op_type, vec![first, Source::Node(list)])
        };
        let mut column = with_list("Reshape", Source::Input(0), &[-1, 1]);
        column.widen(0);
        let shifted = with_list("Div", Source::Node(column), &[1, 16]);
        let halves = with_list("Mod", Source::Node(shifted), &[16]);
        let shape = Vec::from_iter(self.0.shape().iter().map(|&len| len as i64));
        let mut shaped = with_list("Reshape", Source::Node(halves), &shape);
        shaped.flag("allowzero", true);
        *node = Spelling::new("Cast", vec![Source::Node(shaped)]);
        node.set("to", Attribute::DType(DType::U8));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs[0] == DType::U8, "4-bit values are packed in u8, not in {}", inputs[0]);
        Ok(vec![self.0.dtype()])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (shape, bytes) = (self.0.shape(), self.0.len().div_ceil(2));
        ensure!(
            assume.equal(inputs[0].len(), bytes.into()),
            "4-bit values of {shape:?} take {bytes} bytes, not {}",
            inputs[0]
        );
        Ok(vec![exprs(shape)])
    }
}

//! Importers of Pack and Unpack, as arithmetic on `i64`.
//!
//! Both work along the middle axis of `[outer, len, inner]`, and go by way of single bits.

use super::movement::reshaped;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::onnx::tensor;
use crate::ops::PadMode;

/// A number as so many digits in some base, the least significant first.
#[derive(Clone, Copy)]
struct Digits {
    base: i64,
    count: u32,
}

pub(super) fn pack(n: &mut Node<'_>) -> Result<Var> {
    let (codes, [group, group_bits]) = (n.input(0)?, grouping(n)?);
    ensure!(codes.dtype() == DType::U8, "expected u8, not {}", codes.dtype());
    let dtype = n.int("output_type")?.map_or(Ok(DType::U8), tensor::dtype)?;
    let word = bits_of(dtype)?;
    along_axis(n, &codes, &|codes| word.join(&group_bits.split(&group.join(codes)?)?))?.cast(dtype)
}

pub(super) fn unpack(n: &mut Node<'_>) -> Result<Var> {
    let (words, [group, group_bits]) = (n.input(0)?, grouping(n)?);
    let [zero, one] = [0, 1].map(|it| n.graph.scalar(DType::I64, it));
    let (word, wanted) = (bits_of(words.dtype())?, Var::range(&zero?, &n.input(1)?, &one?)?);
    let codes =
        |words: &Var| group.split(&group_bits.join(&word.split(words)?)?)?.gather(&wanted, 1);
    along_axis(n, &words, &codes)?.cast(DType::U8)
}

/// A group of codes as its digits, and as its bits.
fn grouping(n: &mut Node<'_>) -> Result<[Digits; 2]> {
    let (base, count) = match (n.int("bits")?, n.int("radix")?, n.int("group_size")?) {
        (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
        (None, Some(radix @ 2..=256), Some(size @ 1..=62)) => (radix, size as u32),
        _ => {
            return Err(invalid!(
                "expected \"bits\" of 1 to 8, or a \"radix\" of 2 to 256 and a \"group_size\""
            ));
        }
    };
    let limit = i64::checked_pow(base, count);
    let limit = limit.ok_or_else(|| invalid!("{count} digits in base {base} do not fit an i64"))?;
    Ok([Digits { base, count }, Digits { base: 2, count: (limit - 1).ilog2() + 1 }])
}

fn bits_of(word: DType) -> Result<Digits> {
    ensure!(matches!(word, DType::U8 | DType::U32), "a word must be u8 or u32, not {word}");
    Ok(Digits { base: 2, count: 8 * word.size() as u32 })
}

/// Applies `convert`, which may change the length of the node's axis.
fn along_axis(n: &mut Node<'_>, x: &Var, convert: &dyn Fn(&Var) -> Result<Var>) -> Result<Var> {
    let axis = n.int("axis")?.unwrap_or(-1);
    let next = if axis == -1 { i64::MAX } else { axis.saturating_add(1) };
    let (outer, inner) = (x.sizes(0, axis)?, x.sizes(next, i64::MAX)?);
    let len = x.shape()?.gather(&x.integers(vec![axis])?, 0)?;
    let lines = reshaped(x, &[&outer.product([0], true)?, &len, &inner.product([0], true)?])?;
    let converted = convert(&lines.cast(DType::I64)?)?;
    reshaped(&converted, &[&outer, &converted.sizes(1, 2)?, &inner])
}

impl Digits {
    /// Puts each number's digits in its place.
    fn split(self, numbers: &Var) -> Result<Var> {
        let digits = numbers.unsqueeze([2])?.div(&self.powers(numbers)?)?.rem(self.base)?;
        let len = numbers.sizes(1, 2)?.mul(self.count)?;
        reshaped(&digits, &[&numbers.sizes(0, 1)?, &len, &numbers.sizes(2, 3)?])
    }

    /// The reverse. The last number may lack its highest digits.
    fn join(self, digits: &Var) -> Result<Var> {
        let (given, count) = (digits.sizes(1, 2)?, digits.integers(vec![self.count.into()])?);
        let len = given.add(self.count - 1)?.div(&count)?;
        let amounts = Var::concat([&digits.integers(vec![0])?, &len.mul(&count)?.sub(&given)?], 0)?;
        let whole =
            digits.pad_by(&amounts, PadMode::Constant, None, Some(&digits.integers(vec![1])?))?;
        let grouped =
            reshaped(&whole, &[&digits.sizes(0, 1)?, &len, &count, &digits.sizes(2, 3)?])?;
        grouped.mul(&self.powers(digits)?)?.sum([2], false)
    }

    /// What each digit counts in, as a column in the graph of `beside`.
    fn powers(self, beside: &Var) -> Result<Var> {
        beside.integers((0..self.count).map(|it| self.base.pow(it)).collect())?.unsqueeze([1])
    }
}

//! A constant as the file stores it, with what the graph does to turn that into floats.

use crate::base::dtype::DType;
use crate::base::fingerprint::Fingerprint;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::Encoding;

#[derive(Clone)]
pub(crate) struct Weight {
    pub elements: Tensor,
    /// If those are bytes of two 4-bit elements each, what they [unpack](super::Unpack) to.
    pub unpacked: Option<TensorType>,
    /// Whether the elements are a matrix, and the weight is its transpose.
    pub is_transposed: bool,
    pub scales: Option<Scales>,
}

/// A value is `(element - zero) × scale`, rounded. The elements are cut into blocks along each of
/// their axes, and each list has one entry for every block, in row-major order, or one for all.
#[derive(Clone)]
pub(crate) struct Scales {
    /// The length of a block along each axis, from 1 to the axis's own. The last may be cut short.
    pub block: Vec<usize>,
    /// In `f32`.
    pub scales: Tensor,
    /// In the elements' dtype, or in `f32`.
    pub zeros: Option<Tensor>,
    pub rounding: DType,
}

impl Scales {
    /// The number of blocks along each axis of `shape`.
    pub fn grid(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().zip(&self.block).map(|(len, &block)| len.div_ceil(block)).collect()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let lists =
            (Fingerprint::of_tensor(&self.scales), self.zeros.as_ref().map(Fingerprint::of_tensor));
        Fingerprint::of(&(&self.block, lists, self.rounding))
    }
}

impl Weight {
    pub fn plain(elements: Tensor) -> Self {
        Self { elements, unpacked: None, is_transposed: false, scales: None }
    }

    /// The type of the elements, in the order in which they are stored.
    pub fn stored(&self) -> &TensorType {
        self.unpacked.as_ref().unwrap_or(self.elements.ty())
    }

    pub fn encoding(&self) -> Option<Encoding> {
        match self.unpacked.as_ref().map(TensorType::dtype) {
            None => Encoding::of(self.elements.dtype()),
            Some(DType::I8) => Some(Encoding::I4),
            Some(_) => Some(Encoding::U4),
        }
    }

    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.stored().shape().to_vec();
        if self.is_transposed {
            shape.reverse();
        }
        shape
    }

    /// Gives the elements another shape, if the blocks are still boxes in that.
    pub fn with_elements_as(&self, shape: &[usize]) -> Option<Self> {
        let mut weight = self.clone();
        match &mut weight.unpacked {
            Some(ty) => {
                *ty = TensorType::new(ty.dtype(), shape).ok().filter(|it| it.len() == ty.len())?
            }
            None => weight.elements = self.elements.reshape(shape).ok()?,
        }
        if let Some(Scales { block, .. }) = &mut weight.scales {
            *block = reshaped_block(self.stored().shape(), block, shape)?;
        }
        Some(weight)
    }
}

/// Goes from the innermost axis out, merging the old axes until a new one can be split off. No
/// length is zero.
fn reshaped_block(shape: &[usize], block: &[usize], new_shape: &[usize]) -> Option<Vec<usize>> {
    let mut axes = shape.iter().zip(block).rev();
    // What is left of the old axes that have been merged, and the length of a block along that.
    let (mut rest, mut along) = (1, 1);
    let mut new_block = vec![1; new_shape.len()];
    for (&len, new) in new_shape.iter().zip(&mut new_block).rev() {
        while rest % len != 0 {
            let (&outer, &outer_block) = axes.next()?;
            if along == rest {
                along *= outer_block;
            } else if outer_block > 1 || outer > 1 && rest % along != 0 {
                return None;
            }
            rest *= outer;
        }
        rest /= len;
        (*new, along) = match along % len {
            0 => (len, along / len),
            _ if rest == 1 || len % along == 0 => (along, 1),
            _ => return None,
        };
    }
    Some(new_block)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of each element's block.
    fn numbers(shape: &[usize], block: &[usize]) -> Vec<usize> {
        shape.iter().zip(block).fold(vec![0], |outer, (&len, &block)| {
            let inner = |number| (0..len).map(move |at| number * len.div_ceil(block) + at / block);
            outer.into_iter().flat_map(inner).collect()
        })
    }

    #[test]
    fn reshaping_keeps_each_element_in_its_block() {
        let shapes: [&[usize]; 8] =
            [&[24], &[4, 6], &[6, 4], &[2, 12], &[2, 3, 4], &[1, 24], &[4, 1, 6], &[12, 2, 1]];
        for shape in shapes {
            let blocks = shape.iter().fold(vec![Vec::new()], |outer, &len| {
                let longer =
                    |it: Vec<usize>| (1..=len).map(move |last| [&it[..], &[last]].concat());
                outer.into_iter().flat_map(longer).collect()
            });
            for (block, new_shape) in blocks.iter().flat_map(|it| shapes.map(|new| (it, new))) {
                match reshaped_block(shape, block, new_shape) {
                    Some(new) => assert_eq!(numbers(new_shape, &new), numbers(shape, block)),
                    None => assert!(new_shape != shape && block != shape, "{block:?} of {shape:?}"),
                }
            }
        }
    }
}

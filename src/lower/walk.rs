//! Walking a row-major index space while tracking offsets into strided operands.

use std::ops::Range;

use crate::base::limits::MAX_RANK;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis<const N: usize> {
    pub len: usize,
    /// In elements, for each operand.
    pub strides: [isize; N],
}

/// An index space, outermost axis first, with axes merged wherever every operand allows.
#[derive(Clone, Debug)]
pub(crate) struct Walk<const N: usize> {
    /// Never empty.
    axes: Vec<Axis<N>>,
}

impl<const N: usize> Walk<N> {
    pub fn new(axes: impl IntoIterator<Item = (usize, [isize; N])>) -> Self {
        let mut merged: Vec<Axis<N>> = Vec::new();
        for (len, strides) in axes.into_iter().filter(|&(len, _)| len != 1) {
            match merged.last_mut() {
                Some(outer) if outer.strides == strides.map(|it| it.wrapping_mul(len as isize)) => {
                    *outer = Axis { len: outer.len * len, strides };
                }
                _ => merged.push(Axis { len, strides }),
            }
        }
        if merged.is_empty() {
            merged.push(Axis { len: 1, strides: [1; N] });
        }
        Self { axes: merged }
    }

    /// Walks `shape`, to which each of the operands broadcasts.
    pub fn broadcasting(shape: &[usize], operands: [&[usize]; N]) -> Self {
        let strides = operands.map(|operand| {
            let mut all = vec![0; shape.len() - operand.len()];
            let own = operand.iter().zip(strides(operand));
            all.extend(own.map(|(&len, stride)| if len == 1 { 0 } else { stride }));
            all
        });
        Self::new((0..shape.len()).map(|axis| (shape[axis], strides.each_ref().map(|it| it[axis]))))
    }

    /// The same walk, over operands whose elements are blocks of the given sizes.
    pub fn scaled(mut self, sizes: [usize; N]) -> Self {
        for axis in &mut self.axes {
            axis.strides = std::array::from_fn(|i| axis.strides[i] * sizes[i] as isize);
        }
        self
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    pub fn axes(&self) -> &[Axis<N>] {
        &self.axes
    }

    /// The strides within a run.
    pub fn inner_strides(&self) -> [isize; N] {
        self.axes[self.axes.len() - 1].strides
    }

    /// Whether the whole walk is one run.
    pub fn is_flat(&self) -> bool {
        self.axes.len() == 1
    }

    /// The walk over the starts of the runs, and the axis along them.
    pub fn split_inner(&self) -> (Self, Axis<N>) {
        let (inner, outer) = self.axes.split_last().expect("a walk has an axis");
        (Self::new(outer.iter().map(|axis| (axis.len, axis.strides))), *inner)
    }

    pub fn offsets(&self, index: usize) -> [isize; N] {
        // Most batches have one matrix, and this is asked for each of its panels.
        if index == 0 { [0; N] } else { self.seek(index).1 }
    }

    /// Covers `range` with runs along the innermost axis. Calls `visit(run, offsets)` with each
    /// run's place relative to the range, and the offsets at which it starts.
    #[inline(always)]
    pub fn for_each_run(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(Range<usize>, [isize; N]),
    ) {
        if range.is_empty() {
            return;
        }
        let (inner, outer) = self.axes.split_last().expect("a walk has an axis");
        let (mut position, mut offsets) = self.seek(range.start);
        let (mut skipped, mut done) = (position[outer.len()], 0);
        loop {
            let end = range.len().min(done + inner.len - skipped);
            visit(done..end, offsets);
            if end == range.len() {
                return;
            }
            done = end;
            advance(&mut offsets, inner, -(std::mem::take(&mut skipped) as isize));
            for (axis, at) in outer.iter().zip(&mut position[..outer.len()]).rev() {
                *at += 1;
                if *at < axis.len {
                    advance(&mut offsets, axis, 1);
                    break;
                }
                *at = 0;
                advance(&mut offsets, axis, 1 - axis.len as isize);
            }
        }
    }

    fn seek(&self, mut index: usize) -> ([usize; MAX_RANK], [isize; N]) {
        let (mut position, mut offsets) = ([0; MAX_RANK], [0; N]);
        for (axis, at) in self.axes.iter().zip(&mut position[..self.axes.len()]).rev() {
            if index == 0 {
                break;
            }
            (index, *at) = (index / axis.len, index % axis.len);
            advance(&mut offsets, axis, *at as isize);
        }
        (position, offsets)
    }

    /// Appends this to a kernel's parameters, as the `Walk` of `walk.wgsl`.
    pub fn append_to(&self, mut params: Vec<u32>) -> Vec<u32> {
        params.resize(params.len().next_multiple_of(4), 0);
        params.extend([self.axes.len() as u32, 0, 0, 0]);
        for axis in self.axes.iter().rev() {
            // A negative stride wraps, and so does the kernel's arithmetic.
            let stride = |operand: usize| axis.strides.get(operand).map_or(0, |&it| it as u32);
            params.extend([stride(0), stride(1), axis.len as u32, stride(2)]);
        }
        params
    }
}

impl Walk<1> {
    /// Fills `offsets` with the walk's, from index `first` on. None may be negative.
    #[inline(always)]
    pub fn list(&self, first: usize, offsets: &mut [usize]) {
        let [stride] = self.inner_strides();
        self.for_each_run(
            first..first + offsets.len(),
            #[inline(always)]
            |run, [start]| {
                (0..)
                    .zip(&mut offsets[run])
                    .for_each(|(step, offset)| *offset = (start + step * stride) as usize);
            },
        );
    }
}

#[inline(always)]
fn advance<const N: usize>(offsets: &mut [isize; N], axis: &Axis<N>, steps: isize) {
    for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
        *offset += stride * steps;
    }
}

/// The strides of a row-major tensor.
pub(crate) fn strides(shape: &[usize]) -> Vec<isize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize).collect()
}

/// The shape that two shapes are known to broadcast to.
pub(crate) fn joint_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    let pairs = shape.iter_mut().rev().zip(short.iter().rev());
    pairs.filter(|(len, _)| **len == 1).for_each(|(len, &other)| *len = other);
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contiguous_axes_merge() {
        let walk = Walk::broadcasting(&[2, 3, 1, 4], [&[2, 3, 1, 4], &[4]]);
        assert_eq!(walk.axes, [Axis { len: 6, strides: [4, 0] }, Axis { len: 4, strides: [1, 1] }]);
    }

    #[test]
    fn runs_cover_any_range() {
        let walk = Walk::new([(3, [1]), (2, [-20]), (4, [3])]);
        let expected = |i: isize| i / 8 - i / 4 % 2 * 20 + i % 4 * 3;
        for start in 0..24 {
            for end in start..=24 {
                let mut seen = Vec::new();
                walk.for_each_run(start..end, |run, [offset]| {
                    assert_eq!(run.start, seen.len());
                    seen.extend((0..run.len() as isize).map(|step| offset + step * 3));
                });
                assert_eq!(seen, (start as isize..end as isize).map(expected).collect::<Vec<_>>());
            }
        }
    }
}

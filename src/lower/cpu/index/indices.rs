//! Indices that are data: checking them, and turning them into offsets.

use bytemuck::cast_slice;

use crate::base::error::Result;
use crate::lower::common::index::{Tuples, out_of_range};
use crate::platform::simd::vectorised;

impl Tuples {
    /// The indices of a run, once all are known to be in range.
    pub fn checked<'a>(&'a self, bytes: &'a [u8]) -> Result<Indices<'a>> {
        let (wide, narrow) = match self.are_wide {
            true => (cast_slice(bytes), &[][..]),
            false => (&[][..], cast_slice(bytes)),
        };
        let indices = Indices { wide, narrow, lens: &self.lens };
        // A quick look settles it for tuples of one.
        let shortest = self.lens.iter().min().map_or(0, |&len| len as u64);
        let is_within = |so_far, index: i64| so_far & (((index ^ (index >> 63)) as u64) < shortest);
        let all = || wide.iter().copied().chain(narrow.iter().map(|&index| index.into()));
        if vectorised(
            #[inline(always)]
            || all().fold(true, is_within),
        ) {
            return Ok(indices);
        }
        for (first, &len) in self.lens.iter().enumerate() {
            let all = (first..wide.len() + narrow.len()).step_by(self.lens.len());
            let valid = -(len as i64)..len as i64;
            if let Some(index) = all.map(|at| indices.get(at)).find(|it| !valid.contains(it)) {
                return Err(out_of_range(index, len));
            }
        }
        Ok(indices)
    }
}

/// One of the two lists is empty.
pub(crate) struct Indices<'a> {
    wide: &'a [i64],
    narrow: &'a [i32],
    lens: &'a [usize],
}

impl Indices<'_> {
    /// The row-major position, among the indexed axes, that a tuple names.
    #[inline(always)]
    pub fn locate(&self, tuple: usize) -> usize {
        let within = |at: usize, len: usize| match self.get(at) as isize {
            index @ ..0 => len.wrapping_add_signed(index),
            index => index as usize,
        };
        if let [len] = *self.lens {
            return within(tuple, len);
        }
        let axes = (tuple * self.lens.len()..).zip(self.lens);
        axes.fold(0, |position, (at, &len)| position * len + within(at, len))
    }

    #[inline(always)]
    fn get(&self, at: usize) -> i64 {
        self.wide.get(at).copied().unwrap_or_else(|| self.narrow[at].into())
    }
}

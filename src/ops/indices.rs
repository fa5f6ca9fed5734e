//! Indices that are data: checking them, and turning them into offsets.

use std::sync::Arc;

use bytemuck::cast_slice;

use super::Lowering;
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::{FaultSite, Template, wgsl};
use crate::platform::simd::vectorised;

/// What a kernel's parameters have room for, beside a walk.
const LONGEST_TUPLE: usize = 8;

/// An operator's second input, as tuples of indices into consecutive axes. An index may count from
/// the end, and one that is out of range is an error.
#[derive(Clone)]
pub(super) struct Tuples {
    /// The length of each axis.
    lens: Vec<usize>,
    dtype: DType,
}

impl Tuples {
    pub fn new(cx: &Lowering<'_>, lens: &[usize]) -> Result<Self> {
        if lens.len() > LONGEST_TUPLE {
            return Err(unsupported!("at most {LONGEST_TUPLE} axes can be indexed at once"));
        }
        Ok(Self { lens: lens.into(), dtype: cx.inputs[1].ty.dtype() })
    }

    /// The indices of a run, once all are known to be in range.
    pub fn checked<'a>(&'a self, bytes: &'a [u8]) -> Result<Indices<'a>> {
        let (wide, narrow) = match self.dtype {
            DType::I64 => (cast_slice(bytes), &[][..]),
            _ => (&[][..], cast_slice(bytes)),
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

    /// Binds the indices, and provides `indices.wgsl`.
    pub fn bind(&self, template: Template) -> Template {
        let index = match self.dtype {
            DType::I64 => "load_indices(i)",
            _ => "bitcast<vec2<u32>>(vec2(load_indices(i), load_indices(i) >> 31u))",
        };
        template
            .input("indices", self.dtype)
            .constant("TUPLE", format_args!("{}u", self.lens.len()))
            .include(&format!("fn wide_index(i: u32) -> vec2<u32> {{ return {index}; }}"))
            .include(wgsl!("lib/indices"))
    }

    /// Appends the site of the fault and the lengths to three of a kernel's parameters.
    pub fn append_to(&self, cx: &Lowering<'_>, params: &mut Vec<u32>) -> Arc<FaultSite> {
        let fault =
            cx.fault(|[low, high, len, _]| out_of_range(bytemuck::cast([low, high]), len as _));
        params.push(fault.id);
        params.extend((0..LONGEST_TUPLE).map(|at| self.lens.get(at).map_or(0, |&len| len as u32)));
        fault
    }
}

/// One of the two lists is empty.
pub(super) struct Indices<'a> {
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

fn out_of_range(index: i64, len: usize) -> Error {
    Error::Execution(format!("the index {index} is out of range for an axis of length {len}"))
}

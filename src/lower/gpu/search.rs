//! Sorting and selecting, with a binary search for each element of the result.

use super::launch::{Launch, words};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::limits::MAX_RANK;
use crate::kernel::{Template, wgsl};
use crate::lower::common::reduce::along;
use crate::lower::common::search::widest_input;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{NonZero, TopK};

pub(crate) fn non_zero(_: &NonZero, cx: &mut Lowering<'_>) -> Result<()> {
    let (input, output) = (&cx.inputs[0].ty, cx.output());
    let mut params = words([output.len(), output.shape()[1], input.len(), input.rank()]);
    params.extend((0..MAX_RANK).map(|axis| input.shape().get(axis).map_or(1, |&it| it as u32)));
    let template = Template::new("NonZero", DType::I64).input("running", DType::I64);
    let launch = Launch::new(template.include(wgsl!("search/non_zero")), 0, params);
    cx.map(Launch { inputs: vec![Slot::Input(1)], ..launch });
    Ok(())
}

/// A merge sort of each line's positions, whose last pass gives only the first `k`.
pub(crate) fn top_k(&TopK { axis, largest }: &TopK, cx: &mut Lowering<'_>) -> Result<()> {
    let ([outer, len, inner], (data, dtype)) = (along(&cx.inputs[0], axis)?, widest_input(cx)?);
    let key = match dtype.is_float() {
        true => "i64_from_i32(select(rank(x), 0x7fffffff, is_nan(x)))",
        false => "x",
    };
    let mut order = None;
    for width in (0..len.next_power_of_two().ilog2().max(1)).map(|pass| 1 << pass) {
        let (output, count) = match 2 * width >= len {
            true => (Slot::Output(0), cx.output().len()),
            false => (cx.scratch(cx.inputs[0].ty.len() * size_of::<i64>()), cx.inputs[0].ty.len()),
        };
        let template = Template::new("TopK", DType::I64).input("data", dtype);
        let (template, position) = match order {
            Some(_) => (template.input("order", DType::I64), "load_order(offset).x"),
            None => (template, "at"),
        };
        let template = template.library(wgsl!("elementwise/order")).include(&format!(
            "fn key(offset: u32) -> vec2<u32> {{ let x = load_data(offset); return {key}; }}
            fn position(at: u32, offset: u32) -> u32 {{ return {position}; }}"
        ));
        let params = words([count, count / (outer * inner), len, inner, width, largest.into()]);
        let launch = Launch::new(template.include(wgsl!("search/merge")), 0, params);
        cx.map(Launch { inputs: [data].into_iter().chain(order).collect(), output, ..launch });
        order = Some(output);
    }
    Ok(())
}

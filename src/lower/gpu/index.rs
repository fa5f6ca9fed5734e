//! Gathers and scatters. An index that is out of range raises a fault.

use std::sync::Arc;

use super::launch::{Launch, words};
use super::scatter_lists::{link_in_any_order, link_in_order};
use super::weights::bind_floats;
use crate::backend::Op;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{FaultSite, Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::index::{
    Gathering, LONGEST_TUPLE, RowBlocks, Tuples, out_of_range, scatter_slots,
};
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Gather, ReplaceSlice, Scatter, ScatterMode};

pub(crate) fn gather(operator: &Gather, cx: &mut Lowering<'_>) -> Result<()> {
    let Gathering { walk, tuples, inner, period } = Gathering::new(operator, cx)?;
    let (dtype, format) = (cx.output().dtype(), cx.inputs[0].format());
    let template = match format.filter(|it| it.scaling.is_some() || it.encoding.dtype() != dtype) {
        Some(_) => bind_floats(Template::new("Gather", dtype), "data", format),
        None => Template::new("Gather", dtype.bits()).input("data", dtype.bits()),
    };
    let template = tuples.bind(template).include(wgsl!("lib/walk")).include(wgsl!("index/gather"));
    let mut params = words([cx.output().len(), inner, period]);
    let fault = Some(tuples.append_to(cx, &mut params));
    cx.map(Launch { fault, ..Launch::new(template, 2, walk.append_to(params)) });
    Ok(())
}

/// One kernel lists each slot's updates, and another gathers them. No two invocations then
/// write one word, whatever the indices and however narrow the elements.
pub(crate) fn scatter(&Scatter(mode): &Scatter, cx: &mut Lowering<'_>) -> Result<()> {
    let (tuples, [slots, inner]) = scatter_slots(cx)?;
    let count = cx.inputs[2].ty.len() / inner;
    let replaces = mode == ScatterMode::Replace;
    let lists = cx.scratch((slots + count) * size_of::<u32>());
    cx.push(Op::Fill { to: lists, byte: 0 });
    // Only sums and products of floats depend on the order of the updates.
    if matches!(mode, ScatterMode::Add | ScatterMode::Mul) && cx.output().dtype().is_float() {
        link_in_order(cx, &tuples, [count, slots], lists);
    } else {
        link_in_any_order(cx, &tuples, [count, slots], replaces, lists);
    }

    let dtype = if replaces { cx.output().dtype().bits() } else { cx.output().dtype() };
    let mut template = Template::new("ScatterND", dtype)
        .input("data", dtype)
        .input("updates", dtype)
        .input("lists", DType::U32)
        .with_faults()
        .include(&format!(
            "fn combine(x: Out, y: Out) -> Out {{ return {}; }}",
            combination(mode, dtype)
        ))
        .include(wgsl!("index/scatter"));
    if dtype == DType::I64 {
        template = template.include(wgsl!("elementwise/i64")).include(wgsl!("elementwise/order"));
    }
    let launch = Launch::new(template, 0, words([cx.output().len(), slots, inner]));
    cx.map(Launch { inputs: vec![Slot::Input(0), Slot::Input(2), lists], ..launch });
    Ok(())
}

fn combination(mode: ScatterMode, dtype: DType) -> &'static str {
    match (mode, dtype.is_float()) {
        (ScatterMode::Add, true) => "x + y",
        (ScatterMode::Mul, true) => "x * y",
        (ScatterMode::Max, true) => "select(x, y, !is_nan(x) && (is_nan(y) || y > x))",
        (ScatterMode::Min, true) => "select(x, y, !is_nan(x) && (is_nan(y) || y < x))",
        (ScatterMode::Add, false) => "i64_add(x, y)",
        (ScatterMode::Mul, false) => "i64_mul(x, y)",
        (ScatterMode::Max, false) => "select(x, y, i64_order(x, y) < 0)",
        (ScatterMode::Min, false) => "select(x, y, i64_order(x, y) > 0)",
        _ => "y",
    }
}

/// One kernel serves every dtype, by moving the widest pieces that a row is made of.
pub(crate) fn replace_slice(operator: &ReplaceSlice, cx: &mut Lowering<'_>) -> Result<()> {
    let blocks = RowBlocks::new(operator, cx)?;
    cx.start_from_input();
    let RowBlocks { per_start, len, rows, row_bytes } = blocks;
    let piece = 1usize << row_bytes.trailing_zeros().min(2);
    let (count, start_words) =
        (cx.inputs[1].ty.bytes() / piece, cx.inputs[2].ty.dtype().size() / 4);
    let fault = cx.fault(move |[low, high, ..]| blocks.misfit(bytemuck::cast([low, high])));
    let mut params =
        words([count, 4 / piece, row_bytes / piece, rows, len, per_start, start_words]);
    params.push(fault.id);
    let template = Template::new("TensorScatter", DType::U32)
        .input("values", DType::U32)
        .input("starts", DType::U32)
        .atomic()
        .include(wgsl!("index/replace_slice"));
    let inputs = vec![Slot::Input(1), Slot::Input(2)];
    let launch = Launch { inputs, fault: Some(fault), ..Launch::new(template, 0, params) };
    cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));
    Ok(())
}

impl Tuples {
    /// Binds the indices, and provides `indices.wgsl`.
    pub(super) fn bind(&self, template: Template) -> Template {
        let (dtype, index) = match self.are_wide {
            true => (DType::I64, "load_indices(i)"),
            false => {
                (DType::I32, "bitcast<vec2<u32>>(vec2(load_indices(i), load_indices(i) >> 31u))")
            }
        };
        template
            .input("indices", dtype)
            .constant("TUPLE", format_args!("{}u", self.lens.len()))
            .include(&format!("fn wide_index(i: u32) -> vec2<u32> {{ return {index}; }}"))
            .include(wgsl!("lib/indices"))
    }

    /// Appends the site of the fault and the lengths to a kernel's parameters.
    pub(super) fn append_to(&self, cx: &Lowering<'_>, params: &mut Vec<u32>) -> Arc<FaultSite> {
        let fault =
            cx.fault(|[low, high, len, _]| out_of_range(bytemuck::cast([low, high]), len as _));
        params.push(fault.id);
        params.resize(params.len().next_multiple_of(4), 0);
        params.extend((0..LONGEST_TUPLE).map(|at| self.lens.get(at).map_or(0, |&len| len as u32)));
        fault
    }
}

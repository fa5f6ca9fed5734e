//! Picking slices of a tensor by index.

use bytemuck::Pod;

use super::lowering::{Launch, words};
use super::{Identity, Lowering, Operand, Operator, Spelling, around, axis, data_and_integers};
use crate::backend::cpu::Args;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::{Template, wgsl};

/// Takes the data and the indices, which may count from the end. One out of range is an error.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Gather {
    pub axis: i64,
}

impl Operator for Gather {
    fn name(&self) -> &'static str {
        "Gather"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let data = inputs[0].shape();
        let axis = axis(self.axis, data.len())?;
        Ok(vec![[&data[..axis], inputs[1].shape(), &data[axis + 1..]].concat()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (data, indices) = (&cx.inputs[0].ty, &cx.inputs[1].ty);
        let axis = axis(self.axis, data.rank())?;
        let [_, len, inner] = around(data.shape(), axis..axis + 1);
        let is_wide = indices.dtype() == DType::I64;
        if cx.on_cpu() {
            let bytes = inner * data.dtype().size();
            let gather = if is_wide { gather::<i64> } else { gather::<i32> };
            cx.host(2, move |args| gather(args, len, bytes));
            return Ok(());
        }

        let dtype = data.dtype().bits();
        let index = match is_wide {
            true => "load_indices(i)",
            false => "bitcast<vec2<u32>>(vec2(load_indices(i), load_indices(i) >> 31u))",
        };
        let template = Template::new(self.name(), dtype)
            .input("data", dtype)
            .input("indices", indices.dtype())
            .include(&format!("fn wide_index(i: u32) -> vec2<u32> {{ return {index}; }}"))
            .include(wgsl!("gather"));
        let fault = cx.fault(move |[low, high, ..]| out_of_range(bytemuck::cast([low, high]), len));
        let params = words([cx.output().len(), fault.id as usize, len, indices.len(), inner]);
        cx.map(Launch { fault: Some(fault), ..Launch::new(template, 2, params) });
        Ok(())
    }
}

fn out_of_range(index: i64, len: usize) -> Error {
    Error::Execution(format!("the index {index} is out of range for an axis of length {len}"))
}

/// Gathers slices of `bytes` from an axis of `len`.
fn gather<I: Pod + Sync + Into<i64>>(args: &mut Args<'_>, len: usize, bytes: usize) -> Result<()> {
    let (data, indices) = (args.input::<u8>(0), args.input::<I>(1));
    let valid = -(len as i64)..len as i64;
    if let Some(index) = indices.iter().map(|&index| index.into()).find(|it| !valid.contains(it)) {
        return Err(out_of_range(index, len));
    }
    args.threads.split(args.output::<u8>(0), bytes, |start, out| {
        for (slice, to) in (start / bytes..).zip(out.chunks_exact_mut(bytes)) {
            let index: i64 = indices[slice % indices.len()].into();
            let index = if index < 0 { index + len as i64 } else { index } as usize;
            to.copy_from_slice(&data[(slice / indices.len() * len + index) * bytes..][..bytes]);
        }
    });
    Ok(())
}

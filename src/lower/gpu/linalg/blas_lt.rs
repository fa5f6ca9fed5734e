//! Products by cuBLASLt: of `f32` with a bias, and on tensor cores by weights of `f16` or `bf16`.
//!
//! Its activations are not used: its GELU is an approximation, and its ReLU may lose a NaN.

use super::{has_narrow_weights, suits_blas, whole_gemm};
use crate::backend::{Features, Gemm, Op};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::context::{Lowering, Slot};
use crate::lower::gpu::launch::{Launch, words};
use crate::ops::{Binary, MatMul};

pub(crate) fn suits(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    let Gemm { sizes: [batches, rows, columns, depth], transposed, .. } = whole_gemm(operator, cx);
    // The rows' two parts, and their sums, are indexed with 32 bits.
    let fits = rows.saturating_mul(columns.max(depth)) < 1 << 28;
    suits_blas(operator, cx)
        && batches == 1
        && match halves(cx) {
            Some(_) => !transposed[0] && rows > 1 && depth.is_multiple_of(2) && fits,
            None => !has_narrow_weights(cx) && bias(cx, columns).is_some(),
        }
}

/// The dtype of weights that the library can read as they are stored.
fn halves(cx: &Lowering<'_>) -> Option<DType> {
    let dtype = cx.inputs[1].format().filter(|it| it.scaling.is_none())?.encoding.dtype();
    let has_bf16 = cx.device.features.contains(Features::BLAS_BF16);
    (dtype == DType::F16 || dtype == DType::BF16 && has_bf16).then_some(dtype)
}

/// The row that the epilogue adds, if that is all that it does.
fn bias(cx: &Lowering<'_>, columns: usize) -> Option<Slot> {
    let ([add], [_, row]) = (cx.epilogue.members, &cx.epilogue.sources[..]) else { return None };
    let is_row = row.ty.len() == columns && row.shape().last() == Some(&columns);
    let is_sum =
        add.operator.downcast() == Some(&Binary::Add) && add.operands[0] != add.operands[1];
    (is_row && is_sum).then(|| cx.epilogue.slots[1])
}

pub(crate) fn multiply(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let mut gemm = whole_gemm(operator, cx);
    let [_, rows, columns, depth] = gemm.sizes;
    let Some(dtype) = halves(cx) else {
        gemm.inputs.extend(bias(cx, columns));
        cx.push(Op::Gemm(gemm));
        return Ok(());
    };
    let parts = cx.scratch(TensorType::new(DType::U32, &[rows, depth + 1])?.bytes());
    let sums = cx.scratch(TensorType::new(DType::F32, &[2, rows, columns])?.bytes());

    let split = wgsl!("linalg/split_rows").replace("HALF", &dtype.to_string());
    let template = Template::new(cx.name, DType::U32).array("a", "vec2<f32>").computing_in(dtype);
    let template = (template.constant("TOP", if dtype == DType::F16 { "14u" } else { "1u" }))
        .with_faults()
        .trusted()
        .include(wgsl!("lib/tree_combine"))
        .include(&split);
    let launch = Launch::new(template, 1, words([rows, depth / 2, WORKGROUP_SIZE]));
    cx.dispatch(Launch { output: parts, ..launch }, rows);

    (gemm.inputs[0], gemm.dtype, gemm.output, gemm.sizes[1]) = (parts, dtype, sums, 2 * rows);
    cx.push(Op::Gemm(gemm));

    let template = Template::new(cx.name, DType::F32).array("sums", "f32").array("parts", "f32");
    let launch = Launch::new(template, 0, words([rows * columns, columns, rows * depth]));
    let (launch, workgroups) =
        (Launch { inputs: vec![sums, parts], ..launch }, (rows * columns).div_ceil(WORKGROUP_SIZE));
    cx.epilogue.dispatch(cx, launch, wgsl!("linalg/join_rows"), workgroups);
    Ok(())
}

//! Quantized tensors.

use super::elementwise::shader::{Expression, GpuArithmetic};
use super::launch::{Launch, words};
use crate::backend::Features;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::Operand;
use crate::kernel::{Template, as_rounded, wgsl};
use crate::lower::common::matmul_integer::IntegerProduct;
use crate::lower::common::quant::{FromRange, Spread};
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Linear, MatMulInteger, Unpack};

impl GpuArithmetic for Linear {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        if !self.quantizes {
            return Expression::new("f32(i32(x) - i32(z)) * y");
        }
        let quotient = match as_rounded("divide(x, y)", self.divides_in) {
            Some(rounded) => rounded,
            None => "quotient_to_round(x, y)".into(),
        };
        let dtype = inputs[2].ty.dtype();
        let (lowest, highest) = dtype.limits();
        Expression::new(format!("Num(quantized({quotient}, i32(z), {lowest}, {highest}))"))
            .generic_over(dtype)
            .computing_in(self.divides_in)
            .using(wgsl!("elementwise/rounded"))
            .using(wgsl!("elementwise/quantize"))
    }
}

impl GpuArithmetic for FromRange {
    fn in_wgsl(&self, _: &[Operand]) -> Expression {
        Expression::new(match self {
            Self::Scale => "scale_of_range(x, y)",
            Self::Zero => "u32(quantized(quotient_to_round(-x, y), 0, 0, 255))",
        })
        .using(wgsl!("elementwise/rounded"))
        .using(wgsl!("elementwise/quantize"))
    }
}

pub(crate) fn spread(
    cx: &mut Lowering<'_>,
    Spread { dtype, sizes, block }: Spread,
    from: Slot,
    to: Slot,
) {
    let [outer, len, inner] = sizes;
    let template =
        Template::new(cx.name, dtype).input("values", dtype).include(wgsl!("quant/spread"));
    let params = words([outer * len * inner, len, inner, block.min(len), len.div_ceil(block)]);
    cx.map(Launch { inputs: vec![from], output: to, ..Launch::new(template, 0, params) });
}

pub(crate) fn unpack(Unpack(ty): &Unpack, cx: &mut Lowering<'_>) -> Result<()> {
    let template = Template::new(cx.name, ty.dtype()).input("bytes", DType::U8);
    cx.map(Launch::new(template.include(wgsl!("quant/unpack")), 1, words([ty.len()])));
    Ok(())
}

pub(crate) fn matmul_integer(_: &MatMulInteger, cx: &mut Lowering<'_>) -> Result<()> {
    let IntegerProduct { batches, rows, right, zeros: [a, b], .. } = IntegerProduct::new(cx.inputs);
    let mut template = Template::new(cx.name, DType::I32);
    for (name, input) in ["a", "b", "a_zero", "b_zero"].into_iter().zip(cx.inputs) {
        template = template.array(name, "u32").include(&wgsl!("quant/bytes").replace("NAME", name));
        let flip = if input.ty.dtype() == DType::U8 { "0x80808080u" } else { "0u" };
        template = template.constant(&format!("FLIP_{name}"), flip);
    }
    let template = template.with_faults().include(wgsl!("lib/walk")).include(
        match cx.uses.contains(Features::DOT_PRODUCTS) {
            true => {
                "fn spread(word: u32) -> u32 { return word; }
                fn dot_of(x: u32, y: u32) -> i32 { return dot4I8Packed(x, y); }"
            }
            false => {
                "fn spread(word: u32) -> vec4<i32> {
                    return bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
                }
                fn dot_of(x: vec4<i32>, y: vec4<i32>) -> i32 { return dot(x, y); }"
            }
        },
    );
    let sizes = words([batches.len(), rows, right.columns, right.depth, a[0], a[1], b[0], b[1]]);
    cx.dispatch(
        Launch::new(template.include(wgsl!("quant/matmul_integer")), 4, batches.append_to(sizes)),
        batches.len() * rows.div_ceil(64) * right.columns.div_ceil(64),
    );
    Ok(())
}

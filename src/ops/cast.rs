//! Conversion between dtypes.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::elementwise::{self, Elementwise, Expression, Loop};
use super::{Attribute, Identity, Lowering, Operand, Operator, Spelling, with_number};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::wgsl;

/// Floats round to nearest even. A float becomes an integer by truncating and saturating, with NaN
/// as 0. An integer that does not fit another keeps its low bits, as ONNX specifies.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Cast(pub DType);

impl Operator for Cast {
    fn name(&self) -> &'static str {
        "Cast"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.set("to", Attribute::DType(self.0));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![self.0])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].shape().to_vec()])
    }

    fn elementwise(&self) -> Option<&dyn Elementwise> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        if cx.inputs[0].ty.dtype() == self.0 {
            cx.view();
            return Ok(());
        }
        elementwise::lower(self, cx)
    }
}

impl Elementwise for Cast {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        conversion(inputs[0].ty.dtype(), self.0)
    }

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        use DType::{Bool, F16, F32, I8, I16, I32, I64};
        let to = self.0;
        let text = match (inputs[0].ty.dtype(), to) {
            (F32 | F16, Bool) => "u32((bitcast<u32>(x) << 1u) != 0u)",
            (I64, Bool) => "u32((x.x | x.y) != 0u)",
            (_, Bool) => "u32(x != 0)",
            (F32 | F16, F32 | F16) | (I64, I64) => "x",
            (F32 | F16, I64) => "i64_from_f32(x)",
            (F32 | F16, _) => {
                let (lowest, highest) = to.limits();
                let call = format!("Num_from_f32(x, {lowest}, {highest}, {})", highest + 1);
                return Expression::new(call).using(wgsl!("lib/saturate")).generic_over(to);
            }
            (I64, F32 | F16) => "i64_to_f32(x)",
            (_, F32 | F16) => "f32(x)",
            (I64, _) => "bitcast<Num>(x.x)",
            (I32 | I16 | I8, I64) => "i64_from_i32(x)",
            (_, I64) => "vec2(x, 0u)",
            _ => "bitcast<Num>(x)",
        };
        Expression::new(text).generic_over(to)
    }
}

pub(super) fn conversion(from: DType, to: DType) -> Loop {
    match (from, to) {
        (DType::F16, DType::F32) => Loop::of_slices(<[f16]>::convert_to_f32_slice),
        (DType::F32, DType::F16) => {
            Loop::of_slices(|from, to: &mut [f16]| to.convert_from_f32_slice(from))
        }
        (_, DType::Bool) => {
            with_number!(from, T => Loop::unary(|x: T| u8::from(x.widen().is_nonzero())))
        }
        _ => {
            with_number!(from, T => with_number!(to, U => Loop::unary(|x: T| U::narrow(x.widen()))))
        }
    }
}

/// Any element, without loss.
#[derive(Clone, Copy)]
enum Wide {
    Float(f32),
    Integer(i64),
}

impl Wide {
    #[inline(always)]
    fn is_nonzero(self) -> bool {
        match self {
            Self::Float(x) => x != 0.0,
            Self::Integer(x) => x != 0,
        }
    }
}

trait Convert {
    fn widen(self) -> Wide;
    fn narrow(value: Wide) -> Self;
}

macro_rules! primitives {
    ($($type:ty: $kind:ident),*) => {$(
        impl Convert for $type {
            #[inline(always)]
            fn widen(self) -> Wide {
                Wide::$kind(self.into())
            }

            #[inline(always)]
            fn narrow(value: Wide) -> Self {
                match value {
                    Wide::Float(x) => x as Self,
                    Wide::Integer(x) => x as Self,
                }
            }
        }
    )*};
}

primitives!(f32: Float, i64: Integer, i32: Integer, u32: Integer, i16: Integer, i8: Integer, u8: Integer);

impl Convert for f16 {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Float(self.into())
    }

    #[inline(always)]
    fn narrow(value: Wide) -> Self {
        // An integer that `f32` has to round is infinite in `f16` anyway.
        Self::from_f32(f32::narrow(value))
    }
}

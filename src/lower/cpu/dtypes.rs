//! From a dtype to the Rust type of its elements.

/// Evaluates `$body` with `$T` as the Rust type of a dtype. A `bool` is a `u8`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::lower::cpu::dtypes::with_types!($dtype, $T => $body;
            F32 => f32, F16 => half::f16, BF16 => half::bf16, I64 => i64, I32 => i32, U32 => u32,
            I16 => i16, I8 => i8, U8 | Bool => u8)
    };
}

/// Evaluates `$body` with `$T` as an integer of the dtype's size.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::lower::cpu::dtypes::with_types!($dtype, $T => $body;
            I64 => i64, F32 | I32 | U32 => u32, F16 | BF16 | I16 => i16, I8 | U8 | Bool => u8)
    };
}

macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr; $($($name:ident)|+ => $type:ty),*) => {
        match $dtype {
            $($($crate::base::dtype::DType::$name)|+ => { type $T = $type; $body })*
        }
    };
}

pub(crate) use {with_bits, with_number, with_types};

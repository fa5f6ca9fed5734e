//! What becomes of an integer product's sums on their way out of the registers.

use std::ops::Range;

use crate::backend::cpu::Inputs;
use crate::base::dtype::DType;

/// The most columns of a panel.
const MAX_WIDTH: usize = if cfg!(target_family = "wasm") { 8 } else { 32 };

/// What is stored for each sum.
#[derive(Clone, Copy)]
enum Form {
    Sum,
    /// The sum, scaled.
    Float,
    /// That, rounded to a step between these bounds and added to the zero point.
    Byte {
        bounds: [f32; 2],
        zero: i32,
    },
}

/// The operator's inputs that are about the columns, as [`MatMulInteger`](crate::ops::MatMulInteger)
/// has them. Those that it lacks are empty.
pub(super) struct Scaling<'a> {
    form: Form,
    offsets: &'a [i32],
    factors: &'a [f32],
    terms: &'a [f32],
}

impl<'a> Scaling<'a> {
    pub const NONE: Self = Self { form: Form::Sum, offsets: &[], factors: &[], terms: &[] };

    /// For a result of `dtype`, from a task's inputs that start with `first`.
    pub fn new(dtype: DType, inputs: Inputs<'a>, first: usize) -> Self {
        let form = match dtype.size() {
            1 => {
                let (byte, (low, high)) = (inputs.get(first + 3)[0], dtype.limits());
                let zero = if low < 0 { byte.cast_signed().into() } else { i32::from(byte) };
                Form::Byte { bounds: [low, high].map(|it| it as f32 - zero as f32), zero }
            }
            _ if dtype.is_float() => Form::Float,
            _ => return Self::NONE,
        };
        let [factors, terms] = [1, 2].map(|it| bytemuck::cast_slice(inputs.get(first + it)));
        Self { form, offsets: bytemuck::cast_slice(inputs.get(first)), factors, terms }
    }

    pub fn element_bytes(&self) -> usize {
        if let Form::Byte { .. } = self.form { 1 } else { size_of::<i32>() }
    }

    /// For one panel, whose columns have these zero points.
    #[cfg_attr(for_size, optimize(speed))]
    pub fn finish(&self, columns: Range<usize>, zero: impl Fn(usize) -> i32) -> Finish {
        #[inline(always)]
        fn padded<T: Copy + Default>(list: &[T], columns: &Range<usize>) -> [T; MAX_WIDTH] {
            let (mut padded, own) = ([T::default(); _], list.get(columns.clone()).unwrap_or(&[]));
            // A copy of unknown length is a call, which WebAssembly makes out of the module.
            match own.first_chunk() {
                Some(whole) => padded = *whole,
                None if own.is_empty() => {}
                None => padded[..own.len()].copy_from_slice(own),
            }
            padded
        }
        let mut zeros = [0; MAX_WIDTH];
        zeros.iter_mut().zip(columns.clone()).for_each(|(to, column)| *to = zero(column));
        Finish {
            zeros,
            offsets: padded(self.offsets, &columns),
            factors: padded(self.factors, &columns),
            terms: padded(self.terms, &columns),
            form: self.form,
            columns: columns.len(),
            row_bytes: columns.len() * self.element_bytes(),
        }
    }
}

#[repr(C, align(64))]
pub(crate) struct Finish {
    /// The right operand's zero points.
    zeros: [i32; MAX_WIDTH],
    offsets: [i32; MAX_WIDTH],
    factors: [f32; MAX_WIDTH],
    terms: [f32; MAX_WIDTH],
    form: Form,
    /// How many are stored.
    pub columns: usize,
    pub row_bytes: usize,
}

impl Finish {
    /// Stores one row of the product of a packed row, which `left` ends with, and a `panel`. The zero
    /// points are allowed for here: `Σ(a - p)(b - q) = Σab - pΣb - qΣ(a - p)`.
    ///
    /// # Safety
    /// `out` must have room for the stored columns.
    // Indexed loops of constant length become whole vectors.
    #[inline(always)]
    pub unsafe fn store<const W: usize>(
        &self,
        panel: &[i32],
        left: &[i32],
        mut sums: [i32; W],
        out: *mut u8,
    ) {
        /// Adding this leaves the nearest integer in the low bits.
        const SHIFT: f32 = (3 << 22) as f32;
        let column_sums: &[i32; W] = panel.first_chunk().expect("a panel has its sums");
        let &[zero, row_sum] = left.last_chunk().expect("a row has its sums");
        let mut floats = [0.0; W];
        for c in 0..W {
            let excess =
                zero.wrapping_mul(column_sums[c]).wrapping_add(row_sum.wrapping_mul(self.zeros[c]));
            sums[c] = sums[c].wrapping_sub(excess).wrapping_add(self.offsets[c]);
            floats[c] = sums[c] as f32 * self.factors[c] + self.terms[c];
        }
        // SAFETY: the caller's contract is the same.
        unsafe {
            match self.form {
                Form::Sum => self.put(sums, out),
                Form::Float => self.put(floats, out),
                Form::Byte { bounds: [low, high], zero } => {
                    let mut bytes = [0; W];
                    for c in 0..W {
                        let raised = if floats[c] > low { floats[c] } else { low };
                        let step = (if raised < high { raised } else { high } + SHIFT).to_bits();
                        bytes[c] = step.wrapping_add_signed(zero) as u8;
                    }
                    self.put(bytes, out);
                }
            }
        }
    }

    /// # Safety
    /// As for [`store`](Self::store).
    #[inline(always)]
    unsafe fn put<T: Copy, const W: usize>(&self, row: [T; W], out: *mut u8) {
        // SAFETY: the caller vouches for so many columns.
        unsafe {
            if self.columns == W {
                return out.cast::<[T; W]>().write_unaligned(row);
            }
            // A copy of its own, so that whole rows need not go through memory.
            let row = std::hint::black_box(row);
            out.copy_from_nonoverlapping(row.as_ptr().cast(), self.row_bytes);
        }
    }
}

//! An operator's arithmetic on the CPU.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use rten_simd::SimdUnaryOp;

use super::cast::conversion;
use crate::backend::HostFn;
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::Operand;
use crate::lower::common::elementwise::MAX_OPERANDS;
use crate::platform::simd::{self, vectorised, vectorised_for};

pub(crate) trait CpuArithmetic {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop;
}

/// A function that fills its output, on one thread, from inputs of the same length.
pub(crate) struct Loop {
    pub run: Arc<HostFn>,
    /// How many of the operator's inputs it takes.
    pub arity: usize,
    /// Whether an input may also be a single element, which stands for all.
    pub takes_scalars: bool,
    /// The simple operations that an element costs.
    pub weight: usize,
}

impl Loop {
    pub fn unary<T: Pod, U: Pod>(apply: impl Fn(T) -> U + Send + Sync + 'static) -> Self {
        Self::of_slices(move |from: &[T], to: &mut [U]| {
            vectorised_for(
                to.len(),
                #[inline(always)]
                || to.iter_mut().zip(from).for_each(|(to, &from)| *to = apply(from)),
            );
        })
    }

    /// For a function of one input that has vector code of its own.
    pub fn of_slices<T: Pod, U: Pod>(
        apply: impl Fn(&[T], &mut [U]) + Send + Sync + 'static,
    ) -> Self {
        let run = move |args: &mut Args<'_>| {
            let from = args.input(0);
            apply(from, args.output(0));
            Ok(())
        };
        Self { run: Arc::new(run), arity: 1, takes_scalars: false, weight: 1 }
    }

    /// For one of the vector library's functions, or its like.
    pub fn of_vectors(apply: impl SimdUnaryOp<f32> + Send + Sync + 'static) -> Self {
        Self::of_slices(move |from, to| simd::map(&apply, from, to)).weighing(8)
    }

    /// For a function of one float that has no vector code. All share one loop.
    pub fn of_function(apply: fn(f32) -> f32) -> Self {
        let each = move |from: &[f32], to: &mut [f32]| {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = apply(from));
        };
        Self::of_slices(each).weighing(32)
    }

    pub fn binary<T: Pod, U: Pod>(apply: impl Fn(T, T) -> U + Send + Sync + 'static) -> Self {
        let run = move |args: &mut Args<'_>| {
            let (a, b) = (args.input::<T>(0), args.input::<T>(1));
            let out = args.output::<U>(0);
            vectorised_for(
                out.len(),
                #[inline(always)]
                || match (a, b) {
                    (&[x], _) => out.iter_mut().zip(b).for_each(|(out, &y)| *out = apply(x, y)),
                    (_, &[y]) => out.iter_mut().zip(a).for_each(|(out, &x)| *out = apply(x, y)),
                    _ => {
                        out.iter_mut().zip(a).zip(b).for_each(|((out, &x), &y)| *out = apply(x, y))
                    }
                },
            );
            Ok(())
        };
        Self { run: Arc::new(run), arity: 2, takes_scalars: true, weight: 1 }
    }

    /// For a function of two inputs that no vector instruction computes. All share one loop.
    pub fn of_calls<T: Pod>(apply: fn(T, T) -> Result<T>) -> Self {
        let run = move |args: &mut Args<'_>| {
            let (a, b) = (args.input::<T>(0), args.input::<T>(1));
            for (index, out) in args.output(0).iter_mut().enumerate() {
                let [x, y] = [a, b].map(|it| it[index.min(it.len() - 1)]);
                *out = apply(x, y)?;
            }
            Ok(())
        };
        Self { run: Arc::new(run), arity: 2, takes_scalars: true, weight: 16 }
    }

    pub fn ternary<X: Pod, Y: Pod, Z: Pod, U: Pod>(
        apply: impl Fn(X, Y, Z) -> U + Send + Sync + 'static,
    ) -> Self {
        let run = move |args: &mut Args<'_>| {
            let operands = args.input(0).iter().zip(args.input(1)).zip(args.input(2));
            let out = args.output::<U>(0).iter_mut().zip(operands);
            vectorised(
                #[inline(always)]
                || out.for_each(|(out, ((&x, &y), &z))| *out = apply(x, y, z)),
            );
            Ok(())
        };
        Self { run: Arc::new(run), arity: 3, takes_scalars: false, weight: 1 }
    }

    /// As [`ternary`](Self::ternary), where the second and the third input are single elements.
    pub fn with_scalars<X: Pod, Y: Pod, Z: Pod, U: Pod>(
        apply: impl Fn(X, Y, Z) -> U + Send + Sync + 'static,
    ) -> Self {
        let run = move |args: &mut Args<'_>| {
            let (from, y, z) = (args.input(0), args.input(1)[0], args.input(2)[0]);
            let out = args.output::<U>(0).iter_mut().zip(from);
            vectorised(
                #[inline(always)]
                || out.for_each(|(out, &x)| *out = apply(x, y, z)),
            );
            Ok(())
        };
        Self { run: Arc::new(run), arity: 3, takes_scalars: true, weight: 1 }
    }

    /// Lets a loop over `f32` or `i64` take a narrower dtype of its kind. Its result is of `to`:
    /// that dtype again, or `bool`. A loop for each dtype would weigh on a page's download.
    pub fn widened(self, from: DType, to: DType) -> Self {
        const PIECE: usize = 256;
        let wide = from.widest();
        if from == wide {
            return self;
        }
        let (inner, arity) = (self.run, self.arity);
        let widen = conversion(from, wide).run;
        let narrow = (to != DType::Bool).then(|| conversion(wide, to).run);
        let run = move |args: &mut Args<'_>| {
            let (inputs, threads) = (args.inputs(), args.threads);
            let (mut rooms, mut result) = ([[0i64; PIECE]; MAX_OPERANDS], [0i64; PIECE]);
            for (piece, out) in args.output::<u8>(0).chunks_mut(PIECE * to.size()).enumerate() {
                let len = out.len() / to.size();
                let mut operands: [&[u8]; MAX_OPERANDS] = [&[]; _];
                for (index, room) in rooms[..arity].iter_mut().enumerate() {
                    let given = match inputs.get(index) {
                        scalar if scalar.len() == from.size() => scalar,
                        all => &all[piece * PIECE * from.size()..][..len * from.size()],
                    };
                    let room = &mut cast_slice_mut(room)[..given.len() / from.size() * wide.size()];
                    Args::call(&*widen, [given], room, threads)?;
                    operands[index] = room;
                }
                let Some(narrow) = &narrow else {
                    Args::call(&*inner, operands, out, threads)?;
                    continue;
                };
                let result = &mut cast_slice_mut(&mut result)[..len * wide.size()];
                Args::call(&*inner, operands, result, threads)?;
                Args::call(&**narrow, [result], out, threads)?;
            }
            Ok(())
        };
        Self { run: Arc::new(run), weight: self.weight + 3, ..self }
    }

    /// Marks it as slow enough to be shared between threads sooner.
    pub fn weighing(self, weight: usize) -> Self {
        Self { weight, ..self }
    }
}

//! One core's arithmetic peak, which `scripts/bench` holds each model's time against.
//!
//! `cargo bench --bench peak` prints it in GFLOP/s: the best rate of `f32` multiply-adds that wait
//! for nothing, in the widest vectors.

#![expect(clippy::disallowed_methods, reason = "this is native")]

use std::hint::black_box;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
use web_time::Instant;

/// Enough to hide the latency, and few enough for 16 registers.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 20;

/// Gives the number of operations done.
struct Burst;

impl SimdOp for Burst {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let ops = isa.f32();
        let (x, y) = black_box((ops.splat(0.5), ops.splat(1.0)));
        let mut sums = [ops.zero(); CHAINS];
        for sum in &mut sums {
            *sum = ops.splat(black_box(0.0));
        }
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = ops.mul_add(*sum, x, y);
            }
        }
        black_box(sums.into_iter().fold(y, |total, sum| ops.add(total, sum)));
        2 * ops.len() * CHAINS * STEPS
    }
}

fn main() {
    let rate = |_| {
        let start = Instant::now();
        Burst.dispatch() as f64 / start.elapsed().as_secs_f64()
    };
    println!("{:.1}", (0..50).map(rate).fold(0.0, f64::max) / 1e9);
}

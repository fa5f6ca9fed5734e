//! The processor's limits, which `scripts/bench` holds each model's time against.
//!
//! `cargo bench --bench peak` prints one core's GFLOP/s: the best rate of `f32` multiply-adds that
//! wait for nothing, in the widest vectors. With `-- THREADS`, it prints the GB/s at which so many
//! threads read memory.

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

/// Sums some stretches side by side, which keeps more reads in flight than one does.
struct Read<'a>(&'a [f32], usize);

impl SimdOp for Read<'_> {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        let (Self(values, streams), ops) = (self, isa.f32());
        let (len, mut sum) = (values.len() / streams, ops.zero());
        for at in (0..len).step_by(4 * ops.len()) {
            for stream in 0..streams {
                let [a, b, c, d] = ops.load_many(&values[stream * len + at..]);
                sum = ops.add(sum, ops.add(ops.add(a, b), ops.add(c, d)));
            }
        }
        ops.sum(sum)
    }
}

/// The most units of work that were done in a nanosecond, in some tries.
fn best_rate(tries: usize, work: impl Fn(usize) -> usize) -> f64 {
    let rate = |index| {
        let start = Instant::now();
        work(index) as f64 / start.elapsed().as_secs_f64()
    };
    (0..tries).map(rate).fold(0.0, f64::max) / 1e9
}

fn bandwidth(threads: usize) -> f64 {
    // Far more than any cache holds.
    let share = ((1 << 27) / threads).next_multiple_of(1 << 10);
    let values = vec![1f32; share * threads];
    best_rate(30, |index| {
        std::thread::scope(|scope| {
            for share in values.chunks(share) {
                scope.spawn(move || black_box(Read(share, 1 << (index % 3)).dispatch()));
            }
        });
        size_of_val(&values[..])
    })
}

fn main() {
    let threads = std::env::args().find_map(|argument| argument.parse().ok());
    println!("{:.1}", threads.map_or_else(|| best_rate(50, |_| Burst.dispatch()), bandwidth));
}

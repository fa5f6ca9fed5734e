//! The kernels of `loops.wgsl` in Rust, with the same roundings.

#![expect(clippy::disallowed_methods, reason = "this is native")]

use rten_simd::{Isa, SimdOp};

pub const FACTOR: f32 = 0.25;

/// Takes the side of the square that the input is, the input and the output.
pub type Reference = fn(usize, &[f32], &mut [f32]);

/// Compiles `work` for the widest vectors that the processor has.
fn vectorised(work: impl FnOnce()) {
    struct Call<F>(F);
    impl<F: FnOnce()> SimdOp for Call<F> {
        type Output = ();

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) {
            self.0();
        }
    }
    Call(work).dispatch();
}

pub fn saxpy(_: usize, input: &[f32], output: &mut [f32]) {
    vectorised(
        #[inline(always)]
        || output.iter_mut().zip(input).for_each(|(y, x)| *y += FACTOR * x),
    );
}

pub fn stencil<const EDGES: bool>(side: usize, input: &[f32], output: &mut [f32]) {
    let last = side - 1;
    vectorised(
        #[inline(always)]
        || {
            let row = |y: usize| &input[y.min(last) * side..][..side];
            for y in if EDGES { 0..side } else { 1..last } {
                let (above, here, below) = (row(y.saturating_sub(1)), row(y), row(y + 1));
                let point = |left: f32, right: f32, above: f32, below: f32, here: f32| {
                    FACTOR * (left + right + above + below) - here
                };
                let output = &mut output[y * side..][..side];
                let around = here.windows(3).zip(&above[1..]).zip(&below[1..]);
                for (result, ((here, &above), &below)) in output[1..].iter_mut().zip(around) {
                    *result = point(here[0], here[2], above, below, here[1]);
                }
                for (left, x, right) in
                    [(0, 0, 1), (last - 1, last, last)].into_iter().filter(|_| EDGES)
                {
                    output[x] = point(here[left], here[right], above[x], below[x], here[x]);
                }
            }
        },
    );
}

/// In the order that suits the caches, which the compiler vectorises.
pub fn matmul(side: usize, input: &[f32], output: &mut [f32]) {
    for (sums, left) in output.chunks_mut(side).zip(input.chunks(side)) {
        sums.fill(0.0);
        for (a, right) in left.iter().zip(input.chunks(side)) {
            sums.iter_mut().zip(right).for_each(|(sum, b)| *sum += a * b);
        }
    }
}

pub fn mandelbrot(side: usize, _: &[f32], output: &mut [f32]) {
    let scale = 3.0 / side as f32;
    for (row, results) in output.chunks_mut(side).enumerate() {
        for (column, result) in results.iter_mut().enumerate() {
            let c = (column as f32 * scale - 2.0, row as f32 * scale - 1.5);
            let (mut x, mut y, mut passes) = (0f32, 0f32, 0);
            while passes < 256 && x * x + y * y <= 4.0 {
                (x, y) = (x * x - y * y + c.0, 2.0 * x * y + c.1);
                passes += 1;
            }
            *result = passes as f32;
        }
    }
}

pub fn nbody(_: usize, input: &[f32], output: &mut [f32]) {
    let bodies = input.as_chunks::<4>().0;
    for (own, velocity) in bodies.iter().zip(output.chunks_mut(4)) {
        let mut pull = [0f32; 3];
        for other in bodies {
            let [x, y, z] = [0, 1, 2].map(|axis| other[axis] - own[axis]);
            let nearness = 1.0 / (x * x + y * y + z * z + 0.1).sqrt();
            let strength = other[3] * nearness * nearness * nearness;
            pull = [pull[0] + x * strength, pull[1] + y * strength, pull[2] + z * strength];
        }
        velocity.iter_mut().zip(pull).for_each(|(speed, pull)| *speed += FACTOR * pull);
    }
}

//! Random numbers, from the counter-based generator Threefry. `random/generate.wgsl` does the same.

use std::f32::consts::TAU;

use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Distribution, Random};
use crate::platform::simd::{self, vectorised};

/// How many numbers are made at a time, in the first-level cache.
const BLOCK: usize = 256;

/// The step between uniform numbers, all of which an `f32` holds exactly.
const STEP: f32 = 1.0 / (1 << f32::MANTISSA_DIGITS) as f32;

pub(crate) fn random(operator: &Random, cx: &mut Lowering<'_>) -> Result<()> {
    let ([mask, word], distribution) = (operator.key(), operator.distribution);
    cx.host_on(vec![Slot::Input(1)], Slot::Output(0), move |args| {
        let counter = args.input::<u32>(0);
        let key = threefry([counter[0] & mask ^ word, counter[1] & mask], [counter[2], counter[3]]);
        args.threads.split_weighted(args.output::<f32>(0), BLOCK, 16, |start, part| {
            for (number, block) in part.chunks_mut(BLOCK).enumerate() {
                generate(distribution, key, (start + number * BLOCK) as u64, block);
            }
        });
        Ok(())
    });
    Ok(())
}

/// Fills a block with the elements from the index `first` on.
fn generate(distribution: Distribution, key: [u32; 2], first: u64, block: &mut [f32]) {
    let angles = &mut [0.0; BLOCK][..block.len()];
    // A block is aligned, so its indices share their high word.
    let (low, high) = (first as u32, (first >> 32) as u32);
    vectorised(
        #[inline(always)]
        || {
            for (offset, (uniform, angle)) in block.iter_mut().zip(&mut *angles).enumerate() {
                let [a, b] = threefry(key, [low + offset as u32, high]);
                (*uniform, *angle) = ((a >> 8) as f32 * STEP, (b >> 8) as f32 * (STEP * TAU));
            }
        },
    );
    if distribution == Distribution::Normal {
        // The Box-Muller transform.
        block.iter_mut().for_each(|uniform| *uniform = 1.0 - *uniform);
        simd::map_in_place(&rten_vecmath::Ln {}, block);
        simd::map_in_place(&rten_vecmath::Cos::new(), angles);
        block.iter_mut().zip(angles).for_each(|(log, cosine)| {
            *log = (-2.0 * *log).sqrt() * *cosine;
        });
    }
}

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
/// It needs no wide multiplication, which WGSL lacks.
#[inline(always)]
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let (mut a, mut b) = (counter[0].wrapping_add(keys[0]), counter[1].wrapping_add(keys[1]));
    for group in 1..6 {
        for bits in ROTATIONS[(group - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(bits) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    [a, b]
}

#[cfg(test)]
mod tests {
    use super::threefry;

    #[test]
    fn threefry_gives_its_published_answers() {
        assert_eq!(threefry([0; 2], [0; 2]), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry([!0; 2], [!0; 2]), [0x1cb9_96fc, 0xbb00_2be7]);
        let (key, counter) = ([0x1319_8a2e, 0x0370_7344], [0x243f_6a88, 0x85a3_08d3]);
        assert_eq!(threefry(key, counter), [0xc492_3a9c, 0x483d_f7a0]);
    }
}

//! Determinants, by Gaussian elimination with partial pivoting.

use crate::base::error::Result;
use crate::lower::common::determinant::by_elimination;
use crate::lower::context::{Lowering, Slot};
use crate::ops::Determinant;

pub(crate) fn determinant(_: &Determinant, cx: &mut Lowering<'_>) -> Result<()> {
    by_elimination(cx, &|cx, side, work| {
        let len = side * side;
        cx.host_on(vec![Slot::Input(0)], work, move |args| {
            let from = args.input::<f32>(0);
            args.threads.split_weighted(args.output::<f32>(0), len, side, |start, part| {
                part.copy_from_slice(&from[start..][..part.len()]);
                part.chunks_mut(len).for_each(|matrix| matrix[0] = eliminate(matrix, side));
            });
            Ok(())
        });
    })
}

/// Gives the determinant of a matrix, which it overwrites.
fn eliminate(matrix: &mut [f32], side: usize) -> f32 {
    let mut product = 1.0;
    for step in 0..side {
        let (top, below) = matrix[step * side..].split_at_mut(side);
        // As bits, a NaN is the largest, and so reaches the product.
        let size = |row: &[f32]| row[step].abs().to_bits();
        let largest = below.chunks_mut(side).max_by_key(|row| size(row));
        if let Some(row) = largest.filter(|row| size(row) > size(top)) {
            top.swap_with_slice(row);
            product = -product;
        }
        product *= f64::from(top[step]);
        for row in below.chunks_mut(side).filter(|_| top[step] != 0.0) {
            let factor = row[step] / top[step];
            row.iter_mut().zip(&*top).skip(step).for_each(|(x, above)| *x -= factor * above);
        }
    }
    product as f32
}

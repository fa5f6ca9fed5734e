//! Keeping a triangle of each matrix.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::movement::triangle;
use crate::lower::context::Lowering;
use crate::ops::Trilu;

pub(crate) fn trilu(&Trilu { upper }: &Trilu, cx: &mut Lowering<'_>) -> Result<()> {
    let (([rows, columns], edge), size) = (triangle(upper, cx)?, cx.output().dtype().size());
    cx.host(1, move |args| keep(args, [rows, columns, size], edge, upper));
    Ok(())
}

fn keep(args: &mut Args<'_>, sizes: [usize; 3], edge: isize, upper: bool) -> Result<()> {
    let ([rows, columns, size], from) = (sizes, args.input::<u8>(0));
    let width = columns * size;
    args.threads.split(args.output::<u8>(0), width, |start, out| {
        let lines = out.chunks_exact_mut(width).zip(from[start..].chunks_exact(width));
        for (row, (to, from)) in (start / width..).zip(lines) {
            let edge = (row % rows).saturating_add_signed(edge).min(columns) * size;
            let (kept, zeroed) =
                if upper { (edge..width, 0..edge) } else { (0..edge, edge..width) };
            to[kept.clone()].copy_from_slice(&from[kept]);
            to[zeroed].fill(0);
        }
    });
    Ok(())
}

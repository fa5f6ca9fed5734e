//! Joining tensors along an axis.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::movement::{Addition, additions, concat_parts};
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Append, Concat};

pub(crate) fn concat(operator: &Concat, cx: &mut Lowering<'_>) -> Result<()> {
    let (size, (_, parts)) = (cx.output().dtype().size(), concat_parts(operator, cx)?);
    let (inputs, widths): (_, Vec<_>) = parts.map(|(slot, width)| (slot, width * size)).unzip();
    cx.host_on(inputs, Slot::Output(0), move |args| join(args, &widths));
    Ok(())
}

pub(crate) fn append(operator: &Append, cx: &mut Lowering<'_>) -> Result<()> {
    for Addition { input, width, start, pitch } in additions(operator, cx) {
        cx.host_on(vec![Slot::Input(input)], Slot::Output(0), move |args| {
            let added = args.input::<u8>(0).chunks_exact(width);
            for (from, run) in added.zip(args.output::<u8>(0).chunks_mut(pitch)) {
                run[start..][..width].copy_from_slice(from);
            }
            Ok(())
        });
    }
    Ok(())
}

fn join(args: &mut Args<'_>, widths: &[usize]) -> Result<()> {
    /// A shorter copy is over before another thread could start on it.
    const SHARE: usize = 1 << 16;
    let (parts, total) = (args.inputs(), widths.iter().sum::<usize>());
    args.threads.split(args.output::<u8>(0), SHARE, |start, mut out| {
        let (mut row, mut skipped) = (start / total, start % total);
        while !out.is_empty() {
            for (index, &width) in widths.iter().enumerate() {
                let (first, to);
                (first, skipped) = (skipped.min(width), skipped.saturating_sub(width));
                (to, out) = out.split_at_mut(out.len().min(width - first));
                to.copy_from_slice(&parts.get(index)[row * width + first..][..to.len()]);
            }
            row += 1;
        }
    });
    Ok(())
}

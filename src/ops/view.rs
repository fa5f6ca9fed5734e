//! Copying a strided view of a tensor.

use bytemuck::Pod;

use super::lowering::{Launch, words};
use super::walk::{Walk, strides};
use super::{Lowering, Slot, with_bits};
use crate::backend::cpu::Args;
use crate::kernel::{Template, wgsl};

/// A view of an operator's first input: where it starts, and each axis's length and stride.
pub(super) struct View {
    pub start: isize,
    pub axes: Vec<(usize, [isize; 1])>,
}

impl View {
    pub fn whole(shape: &[usize]) -> Self {
        let axes = shape.iter().zip(strides(shape)).map(|(&len, stride)| (len, [stride])).collect();
        Self { start: 0, axes }
    }

    pub fn shapes(self) -> Vec<Vec<usize>> {
        vec![self.axes.into_iter().map(|(len, _)| len).collect()]
    }

    /// Makes this the operator's only output, with no copy if it is the input as it lies.
    pub fn lower(self, cx: &mut Lowering<'_>) {
        let walk = Walk::new(self.axes.iter().copied());
        if walk.is_flat() && walk.inner_strides() == [1] && walk.len() == cx.inputs[0].ty.len() {
            cx.view();
        } else {
            self.copy_to(cx, Slot::Output(0));
        }
    }

    pub fn copy_to(self, cx: &mut Lowering<'_>, output: Slot) {
        let (start, walk) = (self.start, Walk::new(self.axes));
        let dtype = cx.output().dtype().bits();
        if cx.on_cpu() {
            let copy: fn(&mut Args<'_>, _, &_) = with_bits!(dtype, T => copy::<T>);
            cx.host_on(vec![Slot::Input(0)], output, move |args| {
                copy(args, start, &walk);
                Ok(())
            });
        } else {
            let template = Template::new("strided copy", dtype)
                .input("a", dtype)
                .include(wgsl!("lib/walk"))
                .include(wgsl!("strided"));
            let params = walk.append_to(words([walk.len(), start as usize]));
            cx.map(Launch { output, ..Launch::new(template, 1, params) });
        }
    }
}

fn copy<T: Pod + Send + Sync>(args: &mut Args<'_>, start: isize, walk: &Walk<1>) {
    let from = args.input::<T>(0);
    let [stride] = walk.inner_strides();
    args.threads.split(args.output::<T>(0), 16, |first, to| {
        walk.for_each_run(first..first + to.len(), |run, [offset]| {
            let (to, at) = (&mut to[run], start + offset);
            match stride {
                0 => to.fill(from[at as usize]),
                1 => to.copy_from_slice(&from[at as usize..][..to.len()]),
                _ => (0..).zip(to).for_each(|(step, to)| *to = from[(at + step * stride) as usize]),
            }
        });
    });
}

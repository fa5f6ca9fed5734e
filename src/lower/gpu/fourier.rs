//! The passes of the fast Fourier transform.

use super::launch::{Launch, words};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::fourier::{Butterflies, Passes, Samples, Transfer};
use crate::lower::context::Lowering;
use crate::ops::{Dft, Stft};

const PASSES: Passes = Passes { transfer, butterflies };

pub(crate) fn dft(operator: &Dft, cx: &mut Lowering<'_>) -> Result<()> {
    PASSES.dft(operator, cx)
}

pub(crate) fn stft(operator: &Stft, cx: &mut Lowering<'_>) -> Result<()> {
    PASSES.stft(operator, cx)
}

fn transfer(cx: &mut Lowering<'_>, Transfer { from, to, walk, factors, scale }: Transfer) {
    let (Samples { numbers, len, stride, period }, count) = (from, walk.len());
    let factor_parts = factors.map_or(0, |it| it.parts);
    let mut params = words([count, len, stride, period, numbers.parts, factor_parts, to.parts]);
    params.push(scale.to_bits());
    let template = template().include(wgsl!("lib/walk")).include(wgsl!("signal/transfer"));
    // Without factors, the binding for them is not read.
    let inputs = vec![numbers.slot, factors.unwrap_or(numbers).slot];
    let launch =
        Launch { template, inputs, output: to.slot, params: walk.append_to(params), fault: None };
    cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));
}

fn butterflies(cx: &mut Lowering<'_>, pass: Butterflies) {
    let Butterflies { from, to, twiddles, spacing, radix, done, run } = pass;
    let (template, count) = (template().include(wgsl!("signal/butterflies")), done * radix * run);
    let params = words([count, spacing, radix, done, run]);
    let launch = Launch { template, inputs: vec![from, twiddles], output: to, params, fault: None };
    cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));
}

fn template() -> Template {
    let template = Template::new("FFT", DType::F32).input("samples", DType::F32);
    template.input("factors", DType::F32).include(wgsl!("signal/complex"))
}

//! The filters of a mel spectrogram, which the host works out.

use crate::backend::Op;
use crate::base::error::{Result, ensure};
use crate::base::tensor::Tensor;
use crate::lower::context::{Lowering, Slot};
use crate::lower::table::table;
use crate::ops::MelWeights;

pub(crate) fn mel_weights(_: &MelWeights, cx: &mut Lowering<'_>) -> Result<()> {
    let (bins, bands) = (cx.output().shape()[0], cx.output().shape()[1]);
    let number = |input: usize| cx.inputs[input].parameter().map(|it| it.number(0));
    let [len, rate, lowest, highest] = [number(1)?, number(2)?, number(3)?, number(4)?];
    let bin = move |hertz: f64| ((len + 1.0) * hertz / rate).floor();
    ensure!(
        0.0 <= lowest && lowest <= highest && bin(highest) < bins as f64,
        "the frequencies from {lowest} to {highest} are not within half of the sample rate {rate}"
    );

    let weights = cx.table(cx.output().bytes(), move || {
        // The mel scale's own factor cancels. ONNX stops two steps short of the highest frequency.
        let [first, last] = [lowest, highest].map(|hertz| (hertz / 700.0).ln_1p());
        let step = (last - first) / (bands + 2) as f64;
        let edges = table(bands + 2, |it| bin(700.0 * (first + it as f64 * step).exp_m1()))?;
        let weight = |index: usize| {
            let (at, [low, peak, high]) =
                ((index / bands) as f64, [0, 1, 2].map(|it| edges[index % bands + it]));
            let foot = if at < peak { low } else { high };
            if at == peak {
                1.0
            } else if low < at && at < high {
                ((at - foot) / (peak - foot)) as f32
            } else {
                0.0
            }
        };
        Tensor::from_vec([bins, bands], table(bins * bands, weight)?)
    });
    cx.push(Op::Copy { from: weights, to: Slot::Output(0) });
    Ok(())
}

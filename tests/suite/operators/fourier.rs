//! Fourier transforms, against the sums that define them.

use std::f64::consts::TAU;

use super::from_floats;
use super::lone_node::{Lone, numbered};
use crate::harness::*;

conformance!(
    any_length_is_transformed,
    an_inverse_undoes_a_transform,
    a_half_spectrum_is_cut_or_padded,
    frames_are_windowed
);
tests!(bad_signals_are_refused, narrow_floats_are_transformed_in_f32);

/// The first `bins` of the spectrum of a signal whose numbers have so many `parts`.
fn spectrum(signal: &[f64], parts: usize, bins: usize) -> Vec<f64> {
    let len = signal.len() / parts;
    let bin = |k: usize| {
        signal.chunks(parts).enumerate().fold([0.0; 2], |[real, imaginary], (n, x)| {
            let (sin, cos) = (-TAU * (k * n % len) as f64 / len as f64).sin_cos();
            let [a, b] = [x[0], x.get(1).map_or(0.0, |&it| it)];
            [real + a * cos - b * sin, imaginary + a * sin + b * cos]
        })
    };
    (0..bins).flat_map(bin).collect()
}

/// Powers of two, mixed factors, and primes on both sides of the largest radix.
async fn any_length_is_transformed(node: CompNode) -> Result<()> {
    let mut sequence = Lone::new("DFT").load(&node, &[Some(&random(&[1, 1, 2], 0))], &["y"])?;
    for [batch, len] in
        [[1, 1], [3, 2], [2, 20], [5, 400], [1, 512], [2, 61], [3, 67], [1, 2 * 127], [0, 8]]
    {
        let x = random(&[batch, len, 2], 1);
        let expected =
            Vec::from_iter(floats(&x).chunks(2 * len).flat_map(|it| spectrum(it, 2, len)));
        assert_close(&sequence.run(numbered(&[Some(&x)])).await?["y"], &expected, 2e-6, len);
    }
    Ok(())
}

async fn an_inverse_undoes_a_transform(node: CompNode) -> Result<()> {
    for (len, parts) in [(30, 2), (71, 2), (9, 1), (134, 1)] {
        let (x, sizes) = (random(&[2, len, 3, parts], 1), [len as i64, 1].map(Tensor::scalar));
        let dft = || Lone::new("DFT").int("onesided", (parts == 1).into());
        let there = dft().run(&node, &[&x, &sizes[0], &sizes[1]]).await?;
        let back = dft().int("inverse", 1).run(&node, &[&there, &sizes[0], &sizes[1]]).await?;
        assert_eq!(back.shape(), x.shape());
        assert_close(&back, &floats(&x), 5e-6, len);
    }
    Ok(())
}

async fn a_half_spectrum_is_cut_or_padded(node: CompNode) -> Result<()> {
    let half = tensor(&[1, 3, 2], &[4f32, 9.0, 1.0, -2.0, 3.0, 0.5]);
    let inverse = Lone::new("DFT").int("onesided", 1).int("inverse", 1);
    // The conjugate of the whole spectrum has the inverse's real parts as its transform's.
    let wholes: [&[f64]; 2] = [
        &[4.0, 0.0, 1.0, 2.0, 1.0, -2.0],
        &[4.0, 0.0, 1.0, 2.0, 3.0, -0.5, 0.0, 0.0, 3.0, 0.5, 1.0, -2.0],
    ];
    for whole in wholes {
        let len = whole.len() / 2;
        let expected = spectrum(whole, 2, len).into_iter().step_by(2).map(|it| it / len as f64);
        let y = inverse.run(&node, &[&half, &Tensor::scalar(len as i64)]).await?;
        assert_close(&y, &Vec::from_iter(expected), 2e-6, len);
    }
    Ok(())
}

async fn frames_are_windowed(node: CompNode) -> Result<()> {
    let step = Tensor::scalar(5i64);
    let mut sequence = Lone::new("STFT").load(
        &node,
        &[&random(&[1; 3], 0), &step, &vector(&[0f32])].map(Some),
        &["y"],
    )?;
    for (samples, len) in [(20, 20), (53, 20), (61, 20), (90, 67)] {
        let (x, window) = (random(&[2, samples, 1], 1), random(&[len], 2));
        let mut expected = Vec::new();
        for signal in floats(&x).chunks(samples) {
            for frame in signal.windows(len).step_by(5) {
                let windowed =
                    Vec::from_iter(frame.iter().zip(floats(&window)).map(|(x, w)| x * w));
                expected.extend(spectrum(&windowed, 1, len / 2 + 1));
            }
        }
        let outputs = sequence.run(numbered(&[&x, &step, &window].map(Some))).await?;
        assert_close(&outputs["y"], &expected, 2e-6, samples);
        let flat = x.reshape([2, samples])?;
        let y = Lone::new("STFT").run(&node, &[&flat, &step, &window]).await?;
        assert_close(&y, &expected, 2e-6, (samples, "without the last axis"));
    }
    Ok(())
}

async fn narrow_floats_are_transformed_in_f32() -> Result<()> {
    let x = from_floats(DType::F16, [1.0, -2.0, 0.5, 3.0, 0.25]).reshape([1, 5, 1])?;
    let y = Lone::new("DFT").run(&CompNode::load("cpu0").await?, &[&x]).await?;
    assert_eq!(y.dtype(), DType::F16);
    assert_close(&y, &spectrum(&floats(&x), 1, 5), 5e-4, "f16");
    Ok(())
}

async fn bad_signals_are_refused() -> Result<()> {
    let (cpu, x, number) =
        (CompNode::load("cpu0").await?, random(&[1, 8, 2], 1), Tensor::scalar::<i64>);
    let (dft, stft) = (Lone::new("DFT"), Lone::new("STFT"));
    assert_fails!(dft.run(&cpu, &[&random(&[1, 8, 3], 1)]).await, Invalid, "last axis");
    assert_fails!(dft.run(&cpu, &[&x, &number(0)]).await, Invalid, "length 0");
    assert_fails!(dft.run(&cpu, &[&x, &number(8), &number(-1)]).await, Invalid, "last axis");
    // On 32 bits, such a result is too large to be addressed in the first place.
    #[cfg(target_pointer_width = "64")]
    assert_fails!(dft.run(&cpu, &[&x, &number(1 << 29)]).await, Unsupported, "at most");
    assert_fails!(dft.int("onesided", 1).run(&cpu, &[&x]).await, Invalid, "real signal");
    assert_fails!(stft.run(&cpu, &[&x, &number(0)]).await, Invalid, "steps of 0");
    assert_fails!(
        stft.run(&cpu, &[&x, &number(1), &random(&[9], 1)]).await,
        Invalid,
        "frames of 9"
    );
    let window = random(&[4], 1);
    assert_fails!(stft.run(&cpu, &[&x, &number(1), &window, &number(5)]).await, Invalid, "window");
    assert_fails!(Lone::new("HannWindow").run(&cpu, &[&number(-3)]).await, Invalid, "-3");
    let hertz = [0f32, 9000.0].map(Tensor::scalar);
    let inputs = [&number(8), &number(64), &number(16000), &hertz[0], &hertz[1]];
    assert_fails!(Lone::new("MelWeightMatrix").run(&cpu, &inputs).await, Invalid, "sample rate");
    Ok(())
}

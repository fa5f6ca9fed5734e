//! Winograd convolution rounds differently from a direct sum, but never where that would matter.

use crate::harness::*;

tests!(
    masks_and_whole_numbers_are_summed_directly,
    what_feeds_a_root_a_comparison_or_a_cast_is_summed_directly,
    zeros_and_small_values_survive_learned_filters,
    zeros_survive_filters_that_cancel_across_channels,
    learned_layers_use_it_whatever_the_threads,
);

const DATA: [usize; 4] = [1, 16, 16, 16];
const FILTERS: [usize; 4] = [16, 16, 3, 3];

type Stage = fn(&Var) -> Result<Var>;

/// The convolution of `x` in `f32`, through `after`. Level 1 never uses Winograd's method.
async fn convolve(
    locator: &str,
    level: i64,
    [x, filters]: [&Tensor; 2],
    after: Stage,
) -> Result<Tensor> {
    let graph = Graph::new(&CompNode::load(locator).await?);
    graph.set_option("graph_opt_level", level)?;
    let data = graph.input("x", x.dtype(), x.shape().to_vec())?.cast(DType::F32)?;
    let same = Window::new().with_padding(Padding::SameUpper);
    let y = after(&data.conv(&graph.constant(filters.clone())?, None, &same, 1)?)?;
    Ok(graph.compile([("y", y)])?.run([("x", x)]).await?["y"].clone())
}

async fn is_direct(operands: [&Tensor; 2], after: Stage) -> Result<bool> {
    let direct = convolve("cpu0", 1, operands, after).await?;
    Ok(convolve("cpu0", 2, operands, after).await?.as_bytes() == direct.as_bytes())
}

fn mapped<T: Element>(shape: &[usize], seed: u64, map: impl Fn(usize, f32) -> T) -> Tensor {
    let noise = floats(&random(shape, seed)).into_iter().enumerate();
    tensor(shape, &Vec::from_iter(noise.map(|(index, x)| map(index, x as f32))))
}

async fn masks_and_whole_numbers_are_summed_directly() -> Result<()> {
    let mask = mapped(&DATA, 1, |_, x| f32::from(x > 0.0));
    let counts = mapped(&DATA, 2, |_, x| (x * 100.0).round());
    for (index, operands) in [
        [&mask, &mapped(&FILTERS, 3, |_, _| 1.0f32)],
        [&mask, &mapped(&FILTERS, 3, |_, _| 1.0f32 / 144.0)],
        [&counts, &mapped(&FILTERS, 3, |_, x| (x * 100.0).round())],
        [&counts, &mapped(&FILTERS, 3, |_, x| (x * 100.0).round() / 1024.0)],
        [&mask, &mapped(&FILTERS, 3, |index, x| if index < 144 { 1.0 } else { x })],
        [&mapped(&DATA, 1, |_, x| x > 0.0), &random(&FILTERS, 3)],
    ]
    .into_iter()
    .enumerate()
    {
        assert!(is_direct(operands, |y| Ok(y.clone())).await?, "{index}");
    }
    Ok(())
}

async fn what_feeds_a_root_a_comparison_or_a_cast_is_summed_directly() -> Result<()> {
    // Each keeps all of the sums' bits in its result.
    let stages: [Stage; 6] = [
        |y| y.abs()?.sqrt(),
        |y| y.transpose([0, 2, 3, 1])?.relu()?.log(),
        |y| y.greater(&y.neg()?)?.select(y, y),
        |y| y.add(&y.arg_max(-1, true)?.cast(DType::F32)?),
        |y| y.add(&y.max([1], true)?.floor()?),
        |y| y.add(&y.cast(DType::I32)?.cast(DType::F32)?),
    ];
    for (index, after) in stages.into_iter().enumerate() {
        assert!(is_direct([&random(&DATA, 1), &random(&FILTERS, 2)], after).await?, "{index}");
    }
    Ok(())
}

async fn zeros_and_small_values_survive_learned_filters() -> Result<()> {
    // The second half of the filters reads only the second half of the channels.
    let is_read = |index: usize| index < 8 * 144 || index % 144 >= 72;
    let filters = mapped(&FILTERS, 1, |index, x| if is_read(index) { x.abs() } else { 0.0 });
    for faint in [0.0, 1e-12] {
        let edge = |index: usize| if index < 8 * 256 { 9 } else { 6 };
        let x = mapped(&DATA, 2, |at, x| x.abs() * if at % 16 < edge(at) { 1.0 } else { faint });
        let run = async |level| convolve("cpu0", level, [&x, &filters], |y| Ok(y.clone())).await;
        let (direct, actual) = (run(1).await?, run(2).await?);
        assert_ne!(direct, actual);
        for (index, (d, a)) in floats(&direct).into_iter().zip(floats(&actual)).enumerate() {
            assert!((a - d).abs() <= 1e-4 * d, "element {index} is {a}, not {d}");
        }
    }
    Ok(())
}

async fn zeros_survive_filters_that_cancel_across_channels() -> Result<()> {
    let mut weights = random(&FILTERS, 1).as_slice::<f32>()?.to_vec();
    for filter in weights.chunks_mut(144) {
        for tap in 0..9 {
            filter[135 + tap] = -filter[tap..135].iter().step_by(9).sum::<f32>();
        }
    }
    let x = mapped(&DATA, 2, |at, _| f32::from(at % 16 < 6));
    let y = convolve("cpu0", 2, [&x, &tensor(&FILTERS, &weights)], |y| Ok(y.clone())).await?;
    assert!(floats(&y).chunks(16).all(|row| row[7..] == [0.0; 9]));
    Ok(())
}

async fn learned_layers_use_it_whatever_the_threads() -> Result<()> {
    let stages: [Stage; 2] = [|y| y.elu(1.0), |y| y.mul(y)?.mean([1], true)?.sqrt()];
    for after in stages {
        assert!(!is_direct([&random(&DATA, 1), &random(&FILTERS, 2)], after).await?);
    }
    let one_dead = mapped(&FILTERS, 2, |index, x| if index < 144 { 0.0 } else { x });
    assert!(!is_direct([&random(&DATA, 1), &one_dead], |y| Ok(y.clone())).await?);
    // These sizes are on either side of where the method starts to pay.
    for (side, filters) in (7..=12).flat_map(|side| [(side, 16), (side, 72)]) {
        let operands = [&random(&[1, 16, side, side], 1), &random(&[filters, 16, 3, 3], 2)];
        let run = async |locator| convolve(locator, 2, operands, |y| Ok(y.clone())).await;
        let alone = run("cpu0").await?;
        for locator in ["multithread2", "multithread7"] {
            assert!(run(locator).await? == alone, "{side}, {filters}, {locator}");
        }
    }
    Ok(())
}

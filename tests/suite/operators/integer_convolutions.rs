//! ConvInteger with sizes that vary. Its attributes are among the variants.

use crate::harness::*;
use crate::protobuf::{graph, input, message, model, node};

conformance!(sums_are_exact_at_every_size);
tests!(zero_points_must_suit_the_filters);

/// Of `data` by `filters`, with one step of padding.
fn load(on: &CompNode) -> Result<Sequence> {
    let conv = node("ConvInteger", &["data", "filters", "zero", "zeros"], "y");
    let zero = message().int(2, 2).bytes(8, "zero").bytes(9, [3]);
    let inputs = [
        input("data", 2, &["images", "channels", "length"]),
        input("filters", 3, &["filters", "channels", "taps"]),
        input("zeros", 3, &["zeros"]),
    ];
    let body = graph(&[conv.with_ints("pads", &[1, 1])], &["y"]).bytes(5, zero).each(11, &inputs);
    Sequence::from_onnx(on, &model(13, body))
}

fn inputs(data: Tensor, filters: Tensor, zeros: &[i8]) -> [(&'static str, Tensor); 4] {
    [("x", vector(&[0f32])), ("data", data), ("filters", filters), ("zeros", vector(zeros))]
}

async fn sums_are_exact_at_every_size(node: CompNode) -> Result<()> {
    let (mut sequence, zeros) = (load(&node)?, [-128, 5]);
    // The first has sums above 2^24.
    for [images, channels, len] in [[1, 301, 5], [2, 3, 19], [2, 3, 20], [1, 0, 4], [0, 3, 4]] {
        let high = |len, seed| Vec::from_iter(pattern(len, seed).into_iter().map(|it| it | 0x70));
        let data = Vec::from_iter(high(images * channels * len, 1).into_iter().map(|it| it | 0x80));
        let filters =
            Vec::from_iter(high(2 * channels * 3, 2).into_iter().map(|it| it as i8 & 0x7f));
        let expected = Vec::from_iter((0..images * 2 * len).map(|at| {
            let (image, filter, place) = (at / len / 2, at / len % 2, at % len);
            let term = |k: usize| {
                let position = (place + k % 3).checked_sub(1).filter(|&it| it < len)?;
                let x = i32::from(data[(image * channels + k / 3) * len + position]) - 3;
                Some(x * (i32::from(filters[filter * channels * 3 + k]) - i32::from(zeros[filter])))
            };
            (0..channels * 3).filter_map(term).sum::<i32>()
        }));
        let data = tensor(&[images, channels, len], &data);
        let outputs =
            sequence.run(inputs(data, tensor(&[2, channels, 3], &filters), &zeros)).await?;
        assert_eq!(outputs["y"].as_slice::<i32>()?, expected, "{channels} channels of {len}");
    }
    Ok(())
}

async fn zero_points_must_suit_the_filters() -> Result<()> {
    let mut sequence = load(&CompNode::load("cpu:default").await?)?;
    let given = inputs(tensor(&[1, 1, 1], &[0u8]), tensor(&[2, 1, 1], &[0i8; 2]), &[0; 3]);
    assert_fails!(sequence.run(given).await, Invalid, "zero points of i8[3]");
    Ok(())
}

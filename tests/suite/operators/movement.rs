//! Operators that move elements without looking at them.

use super::{DTYPES, noise, offset, positions};
use crate::harness::*;

conformance!(
    transposes,
    slices,
    gathers,
    an_index_out_of_range_fails_the_run,
    any_number_of_parts_join,
    reshapes_keep_the_order,
);

/// The tensor of `shape` whose element at each position is the one that `source` points to.
pub fn picked<'a>(
    dtype: DType,
    shape: &[usize],
    source: impl Fn(Vec<usize>) -> (&'a Tensor, Vec<usize>),
) -> Tensor {
    let element = |position| {
        let (from, position) = source(position);
        &from.as_bytes()[offset(from.shape(), &position) * dtype.size()..][..dtype.size()]
    };
    let bytes = Vec::from_iter(positions(shape).into_iter().flat_map(element).copied());
    Tensor::from_bytes(dtype, shape, &bytes).unwrap()
}

async fn transposes(node: CompNode) -> Result<()> {
    let cases: [(&[usize], &[usize]); 7] = [
        (&[3, 70, 131], &[0, 2, 1]),
        (&[3, 5], &[1, 0]),
        (&[2, 3, 5, 7], &[0, 2, 3, 1]),
        (&[2, 3, 5, 7], &[0, 2, 1, 3]),
        (&[1, 4, 1], &[2, 1, 0]),
        (&[2, 0, 3], &[2, 0, 1]),
        (&[129, 3, 67], &[2, 1, 0]),
    ];
    for dtype in DTYPES {
        for (shape, order) in cases {
            let (x, axes) =
                (noise(dtype, shape, 1), Vec::from_iter(order.iter().map(|&it| it as i64)));
            let expected =
                picked(dtype, &Vec::from_iter(order.iter().map(|&it| shape[it])), |at| {
                    (
                        &x,
                        (0..order.len())
                            .map(|axis| at[order.iter().position(|&it| it == axis).unwrap()])
                            .collect(),
                    )
                });
            assert_eq!(
                compute(&node, &[&x], |v| v[0].transpose(axes)).await?,
                expected,
                "{order:?}"
            );
        }
    }
    Ok(())
}

async fn slices(node: CompNode) -> Result<()> {
    let cases: [([i64; 3], &[usize]); 9] = [
        ([1, 4, 1], &[1, 2, 3]),
        ([0, i64::MAX, 1], &[0, 1, 2, 3, 4]),
        ([-2, 100, 1], &[3, 4]),
        ([0, 5, 2], &[0, 2, 4]),
        ([-1, i64::MIN, -1], &[4, 3, 2, 1, 0]),
        ([100, 0, -3], &[4, 1]),
        ([3, 1, 1], &[]),
        ([2, 5, i64::MAX], &[2]),
        ([2, i64::MIN, i64::MIN], &[2]),
    ];
    for dtype in [DType::F32, DType::I64, DType::F16, DType::U8] {
        let x = noise(dtype, &[5, 5, 5], 1);
        for (axis, ([start, end, step], taken)) in (0..3).cycle().skip(dtype.size()).zip(cases) {
            let mut shape = [5; 3];
            shape[axis] = taken.len();
            let expected = picked(dtype, &shape, |mut at| {
                at[axis] = taken[at[axis]];
                (&x, at)
            });
            let result =
                compute(&node, &[&x], |v| v[0].slice(axis as i64, start, end, step)).await?;
            assert_eq!(result, expected, "{start}:{end}:{step} on axis {axis}");
        }
    }
    Ok(())
}

async fn gathers(node: CompNode) -> Result<()> {
    let picks = [2i32, -1, 0, -3, 2, 1];
    for dtype in DTYPES {
        let x = noise(dtype, &[3, 3, 3], 1);
        for (axis, indices) in [
            (0, tensor(&[2, 3], &picks)),
            (1, tensor(&[2, 3], &picks.map(i64::from))),
            (2, tensor(&[2, 3], &picks)),
        ] {
            let mut shape = vec![3; 4];
            shape[axis] = 2;
            let expected = picked(dtype, &shape, |mut at| {
                let second = at.remove(axis + 1);
                at[axis] = picks[at[axis] * 3 + second].rem_euclid(3) as usize;
                (&x, at)
            });
            assert_eq!(
                compute(&node, &[&x, &indices], |v| v[0].gather(&v[1], axis as i64)).await?,
                expected
            );
        }
    }
    let x = vector(&[5i16, 6, 7]);
    let gather = async |indices| compute(&node, &[&x, &indices], |v| v[0].gather(&v[1], -1)).await;
    assert_eq!(gather(Tensor::scalar(1i64)).await?, Tensor::scalar(6i16));
    assert_eq!(gather(vector::<i64>(&[])).await?, vector::<i16>(&[]));
    Ok(())
}

async fn an_index_out_of_range_fails_the_run(node: CompNode) -> Result<()> {
    let gather =
        async |x: &Tensor, indices| compute(&node, &[x, &indices], |v| v[0].gather(&v[1], 0)).await;
    let x = random(&[3, 4], 1);
    // The large ones would be in range if they lost their high words.
    for index in
        [3, -4, 1 << 32, (1 << 32) + 1, -(1 << 32), -(1 << 32) - 1, i64::MIN, u32::MAX.into()]
    {
        let message = format!("index {index} is out of range for an axis of length 3");
        assert_fails!(
            gather(&x, vector(&[0, index])).await,
            Execution,
            "Gather #0",
            &message,
            &node.to_string()
        );
    }
    assert_fails!(gather(&x, vector(&[i32::MIN])).await, Execution, "index -2147483648");
    assert_fails!(gather(&random(&[0, 4], 1), vector(&[0])).await, Execution, "length 0");
    assert_eq!(gather(&x, vector(&[0, 1, -1])).await?, x);
    Ok(())
}

async fn any_number_of_parts_join(node: CompNode) -> Result<()> {
    for dtype in [DType::F32, DType::I64, DType::I16, DType::Bool] {
        for (axis, count) in [(0, 2), (1, 5), (2, 23), (1, 1)] {
            let part = |index: usize| {
                let mut shape = [2, 3, 1];
                shape[axis] = (index + 1) % 4;
                noise(dtype, &shape, index as u64)
            };
            let parts = Vec::from_iter((0..count).map(part));
            let lines = Vec::from_iter(
                parts.iter().flat_map(|it| (0..it.shape()[axis]).map(move |line| (it, line))),
            );
            let mut shape = [2, 3, 1];
            shape[axis] = lines.len();
            let expected = picked(dtype, &shape, |mut at| {
                let part;
                (part, at[axis]) = lines[at[axis]];
                (part, at)
            });
            let result =
                compute(&node, &Vec::from_iter(&parts), |v| Var::concat(v, axis as i64 - 3))
                    .await?;
            assert_eq!(result, expected, "{count} parts");
        }
    }
    // Enough to be shared between threads, in the middle of rows.
    let (a, b) = (noise(DType::I64, &[3, 5001], 1), noise(DType::I64, &[3, 7002], 2));
    let expected = picked(DType::I64, &[3, 12003], |at| match at[1].checked_sub(5001) {
        Some(column) => (&b, vec![at[0], column]),
        None => (&a, at),
    });
    assert_eq!(compute(&node, &[&a, &b], |v| Var::concat(v, 1)).await?, expected);
    Ok(())
}

async fn reshapes_keep_the_order(node: CompNode) -> Result<()> {
    type View = fn(&Var) -> Result<Var>;
    let cases: [(View, &[usize]); 5] = [
        (|x| x.reshape([0, -1]), &[2, 12]),
        (|x| x.flatten(0), &[1, 24]),
        (|x| x.flatten(3), &[24, 1]),
        (|x| x.flatten(-1), &[6, 4]),
        (|x| x.unsqueeze([-1, 1]), &[2, 1, 3, 4, 1]),
    ];
    let x = noise(DType::I8, &[2, 3, 4], 1);
    for (view, shape) in cases {
        assert_eq!(compute(&node, &[&x], |v| view(&v[0])).await?, x.reshape(shape)?);
    }
    Ok(())
}

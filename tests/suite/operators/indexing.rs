//! Gathering and scattering by elements and by tuples.

use super::layouts::SIZES;
use super::movement::picked;
use super::{dtypes_on, from_floats, from_integers, noise, offset};
use crate::harness::*;

conformance!(
    gathers_elements,
    gathers_tuples,
    the_last_update_of_a_position_wins,
    updates_of_a_position_combine,
    a_scatter_may_read_its_own_data,
    bad_indices_fail,
);

/// Random indices for axes of `lens` in turn, some from the end; and each as it counts from 0.
fn indices(dtype: DType, shape: &[usize], lens: &[usize]) -> (Tensor, Vec<usize>) {
    let mut random = fastrand::Rng::with_seed(3);
    let lens = lens.iter().cycle().take(shape.iter().product()).map(|&len| len as i64);
    let (given, plain): (Vec<_>, _) = lens
        .map(|len| (random.i64(-len..len), len))
        .map(|(it, len)| (it, it.rem_euclid(len) as usize))
        .unzip();
    (from_integers(dtype, given).reshape(shape).unwrap(), plain)
}

async fn gathers_elements(node: CompNode) -> Result<()> {
    let cases = [(0, [9, 4, 5]), (1, [2, 1, 3]), (2, [3, 4, 1501]), (1, [3, 7, 5]), (0, [0, 4, 5])];
    for ((axis, shape), dtype) in cases.into_iter().zip(SIZES.into_iter().cycle()) {
        let x = noise(dtype, &[3, 4, 5], 1);
        let (given, plain) = indices(DType::I64, &shape, &x.shape()[axis..=axis]);
        let expected = picked(dtype, &shape, |mut at| {
            at[axis] = plain[offset(&shape, &at)];
            (&x, at)
        });
        let gather = |v: &[Var]| v[0].gather_elements(&v[1], axis as i64);
        assert_eq!(compute(&node, &[&x, &given], gather).await?, expected, "{shape:?}");
    }
    Ok(())
}

async fn gathers_tuples(node: CompNode) -> Result<()> {
    let cases: [(usize, &[usize]); 5] =
        [(0, &[6, 2]), (1, &[3, 2, 5, 2]), (0, &[4]), (2, &[3, 4, 2]), (0, &[0, 2])];
    for ((batch, shape), dtype) in cases.into_iter().zip(SIZES.into_iter().cycle()) {
        let (x, (&len, tuples)) = (noise(dtype, &[3, 4, 5, 3], 1), shape.split_last().unwrap());
        let (given, plain) = indices(DType::I32, shape, &x.shape()[batch..][..len]);
        let expected = picked(dtype, &[tuples, &x.shape()[batch + len..]].concat(), |at| {
            let (tuple, within) = at.split_at(tuples.len());
            (&x, [&at[..batch], &plain[offset(tuples, tuple) * len..][..len], within].concat())
        });
        let gather = |v: &[Var]| v[0].gather_nd(&v[1], batch);
        assert_eq!(compute(&node, &[&x, &given], gather).await?, expected, "{shape:?}");
    }
    Ok(())
}

async fn the_last_update_of_a_position_wins(node: CompNode) -> Result<()> {
    for dtype in SIZES {
        for (count, len) in [(700, 2), (9, 2), (3, 0), (0, 2)] {
            let x = noise(dtype, &[5, 7, 3], 1);
            let updates = noise(dtype, &[&[count], &x.shape()[len..]].concat(), 2);
            let (given, plain) = indices(DType::I64, &[count, len], &x.shape()[..len]);
            let expected = picked(dtype, x.shape(), |at| {
                match (0..count).rfind(|tuple| plain[tuple * len..][..len] == at[..len]) {
                    Some(tuple) => (&updates, [&[tuple], &at[len..]].concat()),
                    None => (&x, at),
                }
            });
            let scatter = |v: &[Var]| v[0].scatter_nd(&v[1], &v[2], ScatterMode::Replace);
            assert_eq!(compute(&node, &[&x, &given, &updates], scatter).await?, expected);
        }
    }
    Ok(())
}

async fn updates_of_a_position_combine(node: CompNode) -> Result<()> {
    use ScatterMode::*;
    let positions = tensor(&[4, 1], &[2i64, 0, -1, 2]);
    let scatter = async |x: Tensor, updates: Tensor, mode| {
        compute(&node, &[&x, &positions, &updates], |v| v[0].scatter_nd(&v[1], &v[2], mode)).await
    };
    let cases = [
        (Add, [8, 4, 12]),
        (Mul, [15, 4, 36]),
        (Max, [5, 4, 6]),
        (Min, [3, 4, 1]),
        (Mean, [4, 4, 3]),
    ];
    for dtype in dtypes_on(&node).filter(|&it| it != DType::Bool) {
        let of = |values: &[i64]| match dtype.is_float() {
            true => from_floats(dtype, values.iter().map(|&it| it as f32)),
            false => from_integers(dtype, values.iter().copied()),
        };
        for (mode, expected) in cases {
            assert_eq!(scatter(of(&[5, 4, 2]), of(&[6, 3, 1, 3]), mode).await?, of(&expected));
        }
    }
    let (x, updates) = (vector(&[-2i64, -7, 1 << 40]), vector(&[-1i64, -1, 1 << 32, 0]));
    assert_eq!(scatter(x.clone(), updates.clone(), Min).await?, vector(&[-2i64, -7, -1]));
    assert_eq!(scatter(x, updates, Mean).await?, vector(&[-2i64, -7, (257 << 30) - 1]));
    for mode in [Max, Min] {
        let (x, updates) = (vector(&[f32::NAN, 1.0, 2.0]), vector(&[0.0, 0.0, f32::NAN, 5.0]));
        assert_close(&scatter(x, updates, mode).await?, &[f64::NAN, 1.0, f64::NAN], 0.0, mode);
    }
    Ok(())
}

/// The data is a result that nothing else reads, so that it could be overwritten.
async fn a_scatter_may_read_its_own_data(node: CompNode) -> Result<()> {
    let (x, order) = (vector(&[1.0f32, 2.0, 3.0]), tensor(&[3, 1], &[1i64, 2, 0]));
    for (is_own, expected) in [(true, [6.0f32, 2.0, 4.0]), (false, [3.0, 1.0, 2.0])] {
        let permute = |v: &[Var]| {
            let data = v[0].add(&v[0])?;
            data.scatter_nd(&v[1], if is_own { &data } else { &v[0] }, ScatterMode::Replace)
        };
        assert_eq!(compute(&node, &[&x, &order], permute).await?, vector(&expected));
    }
    Ok(())
}

async fn bad_indices_fail(node: CompNode) -> Result<()> {
    type Build = fn(&[Var]) -> Result<Var>;
    let builds: [Build; 3] = [
        |v| v[0].gather_elements(&v[1], 1),
        |v| v[0].gather_nd(&v[1], 0),
        |v| v[0].scatter_nd(&v[1], &v[2], ScatterMode::Add),
    ];
    let (x, update) = (random(&[9, 4], 1), random(&[1], 2));
    for build in builds {
        for index in [4i64, -5, 1 << 32] {
            let result = compute(&node, &[&x, &tensor(&[1, 2], &[0, index]), &update], build).await;
            assert_fails!(
                result,
                Execution,
                &format!("{index} is out of range for an axis of length 4")
            );
        }
        let misshapen = Tensor::zeros(DType::I64, [10, 3])?;
        assert_fails!(compute(&node, &[&x, &misshapen, &update], build).await, Invalid, "not suit");
        assert_fails!(compute(&node, &[&x, &x, &update], build).await, Invalid, "i64 or i32");
    }
    Ok(())
}

//! Operators that repeat, cut and surround.

use super::movement::picked;
use super::{DTYPES, from_integers, noise};
use crate::harness::*;

conformance!(
    expands_and_tiles,
    splits,
    pads,
    triangles,
    ranges,
    shape_arithmetic_takes_no_commands,
    wrong_sizes_are_refused,
);

/// One of each size.
pub const SIZES: [DType; 4] = [DType::F32, DType::I64, DType::F16, DType::Bool];

async fn expands_and_tiles(node: CompNode) -> Result<()> {
    type Repeat = fn(&Var) -> Result<Var>;
    let cases: [(Repeat, &[usize]); 6] = [
        (|x| x.expand([2, 1, 7, 1]), &[2, 3, 7, 5]),
        (|x| x.expand([5]), &[3, 1, 5]),
        (|x| x.expand([0, 5]), &[3, 0, 5]),
        (|x| x.tile([2, 3, 1]), &[6, 3, 5]),
        (|x| x.tile([1, 41, 67]), &[3, 41, 335]),
        (|x| x.tile([1, 1, 0]), &[3, 1, 0]),
    ];
    for dtype in SIZES {
        let x = noise(dtype, &[3, 1, 5], 1);
        for (repeat, shape) in cases {
            let result = compute(&node, &[&x], |v| repeat(&v[0])).await?;
            assert_eq!(result, picked(dtype, shape, |at| (&x, at)));
        }
        let one = noise(dtype, &[], 2);
        let filled = compute(&node, &[&one], |v| v[0].expand([3, 11])).await?;
        assert_eq!(filled, picked(dtype, &[3, 11], |at| (&one, at)));
    }
    Ok(())
}

async fn splits(node: CompNode) -> Result<()> {
    for (dtype, axis) in SIZES.into_iter().zip([0, 1, 2, 1]) {
        let x = noise(dtype, &[7, 7, 7], 1);
        // Joined backwards, so that each part is used.
        let shuffle = |v: &[Var]| {
            let parts = v[0].split([3, 0, 1, 3], axis as i64 - 3)?;
            Var::concat(parts.iter().rev(), axis as i64)
        };
        let expected = picked(dtype, &[7, 7, 7], |mut at| {
            at[axis] = [4, 5, 6, 3, 0, 1, 2][at[axis]];
            (&x, at)
        });
        assert_eq!(compute(&node, &[&x], shuffle).await?, expected);
    }
    Ok(())
}

/// The sources of an axis of `len`, by cropping and then growing one element at a time.
fn padded(len: usize, [before, after]: [i64; 2], mode: PadMode) -> Vec<Option<usize>> {
    let kept = Vec::from_iter((-before).max(0) as usize..len - (-after).max(0) as usize);
    let grown = |line: Vec<usize>, count: i64| -> Vec<_> {
        let cycle = match mode {
            PadMode::Wrap => line,
            PadMode::Reflect if line.len() > 1 => {
                line.iter().rev().skip(1).chain(&line[1..]).copied().collect()
            }
            _ => vec![line[line.len() - 1]],
        };
        let cycle = cycle.into_iter().map(|it| (mode != PadMode::Constant).then_some(it));
        cycle.cycle().take(count.max(0) as usize).collect()
    };
    let left = grown(kept.iter().rev().copied().collect(), before).into_iter().rev();
    left.chain(kept.iter().copied().map(Some)).chain(grown(kept.clone(), after)).collect()
}

async fn pads(node: CompNode) -> Result<()> {
    let cases: [([usize; 3], [i64; 6]); 7] = [
        ([3, 4, 5], [0, 1, 2, 0, 3, 1]),
        ([3, 4, 5], [2, 0, 0, 1, 0, 0]),
        ([3, 4, 5], [-1, 0, 3, 2, 0, -2]),
        ([3, 4, 5], [0, -1, -1, 0, 0, 1]),
        ([1, 2, 3], [2, 7, 9, 1, 5, 8]),
        ([2, 3, 3], [0; 6]),
        ([9, 40, 61], [0, 2, 1, 0, 2, 1]),
    ];
    let modes = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
    for (index, (shape, amounts)) in cases.into_iter().enumerate() {
        for (mode, dtype) in modes.into_iter().zip(SIZES.into_iter().cycle().skip(index)) {
            let (x, constant) = (noise(dtype, &shape, 1), noise(dtype, &[], 2));
            let lines = [0, 1, 2].map(|it| padded(shape[it], [amounts[it], amounts[it + 3]], mode));
            let expected = picked(dtype, &lines.each_ref().map(Vec::len), |at| {
                let source: Option<_> = (0..3).map(|axis| lines[axis][at[axis]]).collect();
                source.map_or((&constant, at), |source| (&x, source))
            });
            let pad = |v: &[Var]| v[0].pad(amounts, mode, Some(&v[1]));
            assert_eq!(
                compute(&node, &[&x, &constant], pad).await?,
                expected,
                "{amounts:?} {mode:?}"
            );
        }
    }
    let x = vector(&[1i8, 2, 3]);
    let pad = async |amounts| compute(&node, &[&x], |v| v[0].pad(amounts, modes[0], None)).await;
    assert_eq!(pad([-1, 2]).await?, vector(&[2i8, 3, 0, 0]));
    assert_eq!(pad([5, -7]).await?, vector(&[0i8]));
    Ok(())
}

async fn triangles(node: CompNode) -> Result<()> {
    let diagonals = [0, 1, -1, 6, 7, -4, -5, i64::MAX, i64::MIN];
    for (diagonal, dtype) in diagonals.into_iter().zip(DTYPES) {
        let (x, zero) = (noise(dtype, &[3, 5, 7], 1), Tensor::zeros(dtype, [])?);
        for (keep, beyond) in [(Var::tril as fn(&Var, i64) -> _, 1), (Var::triu, -1)] {
            let expected = picked(dtype, x.shape(), |at| {
                let is_beyond = (at[2] as i64 - at[1] as i64).cmp(&diagonal) as i8 == beyond;
                (if is_beyond { &zero } else { &x }, at)
            });
            assert_eq!(compute(&node, &[&x], |v| keep(&v[0], diagonal)).await?, expected);
        }
    }
    Ok(())
}

async fn ranges(node: CompNode) -> Result<()> {
    let range = async |dtype, bounds: [i64; 3]| {
        let [start, limit, step] = bounds.map(|it| from_integers(dtype, [it]));
        compute(&node, &[&start, &limit, &step], |v| Var::range(&v[0], &v[1], &v[2])).await
    };
    assert_eq!(range(DType::I16, [5, -2, -3]).await?, vector(&[5i16, 2, -1]));
    assert_eq!(range(DType::I32, [5, 5, -1]).await?, vector::<i32>(&[]));
    assert_eq!(range(DType::I32, [0, 3000, 1]).await?, from_integers(DType::I32, 0..3000));
    let widest = range(DType::I64, [i64::MIN, i64::MAX, i64::MAX]).await?;
    assert_eq!(widest, vector(&[i64::MIN, -1, i64::MAX - 1]));
    assert_fails!(range(DType::I64, [0, 1, 0]).await, Invalid, "Range", "step");
    assert_fails!(range(DType::I64, [0, i64::MAX, 1]).await, Invalid, "address space");
    Ok(())
}

async fn shape_arithmetic_takes_no_commands(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, dims!["rows", "columns"])?;
    let number = |it: i64| graph.constant(Tensor::scalar(it));
    let [rows, columns] = &x.shape()?.split([1, 1], 0)?[..] else { panic!() };
    let order = Var::range(&number(1)?, &number(-1)?, &number(-1)?)?;
    let ones = number(1)?.expand([1])?.tile([3])?;
    let sizes = ones.scatter_nd(&number(0)?.expand([1])?, &rows.squeeze([])?, ScatterMode::Mul)?;
    let sizes = sizes.add(&columns.pad([1, 1], PadMode::Constant, None)?)?.sub(&number(1)?)?;
    let sizes = sizes.gather_elements(&order, 0)?.add(&order.neg()?.add(&number(1)?)?)?;
    let mut sequence = graph.compile([("y", x.reshape_to(&sizes)?)])?;
    let x = random(&[2, 3], 1);
    assert_eq!(sequence.run([("x", &x)]).await?["y"], x.reshape([3, 2])?);
    let commands = sequence.plan([("x", &x)])?.commands;
    assert_eq!(Vec::from_iter(commands.iter().map(|it| it.kind.name())), ["input", "output"]);
    Ok(())
}

async fn wrong_sizes_are_refused(node: CompNode) -> Result<()> {
    type Build = fn(&Var) -> Result<Var>;
    let cases: [(Build, &str); 13] = [
        (|x| x.expand([4]), "do not broadcast"),
        (|x| x.expand([-1, 3]), "negative"),
        (|x| x.tile([2]), "do not suit"),
        (|x| x.tile([i64::MAX, i64::MAX]), "address space"),
        (|x| x.squeeze([0]), "size 1"),
        (|x| Ok(x.split([1, 1], 1)?.remove(0)), "does not split"),
        (|x| Ok(x.split([], 1)?.remove(0)), "at least one"),
        (|x| x.pad([1, 1], PadMode::Edge, None), "cannot pad"),
        (|x| x.pad([0, -2, 0, -2], PadMode::Constant, None), "cannot pad"),
        (|x| x.pad([0, -3, 0, 1], PadMode::Wrap, None), "cannot pad"),
        (|x| x.pad([i64::MIN, 0, i64::MAX, 0], PadMode::Constant, None), "cannot pad"),
        (|x| x.pad([0; 4], PadMode::Constant, Some(x)), "one number"),
        (|x| x.reshape([6])?.tril(0), "matrices"),
    ];
    let x = random(&[2, 3], 1);
    for (build, words) in cases {
        assert_fails!(compute(&node, &[&x], |v| build(&v[0])).await, Invalid, words);
    }
    Ok(())
}

//! The operators on the bits of integers.

use super::{dtypes_on, from_integers, integers, noise};
use crate::harness::*;

conformance!(bits_of_every_integer);
tests!(only_integers_have_bits);

async fn bits_of_every_integer(node: CompNode) -> Result<()> {
    let distances = [0, 1, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, -1, -64, 1 << 32, i64::MIN];
    for dtype in dtypes_on(&node).filter(|&it| !it.is_float() && it != DType::Bool) {
        let (x, y) = (noise(dtype, &[9, 1], 1), from_integers(dtype, distances));
        let width = 8 * dtype.size() as i64;
        let fits = |y: i64| (0..width).contains(&y);
        let references: [&dyn Fn(i64, i64) -> i64; 5] = [
            &|x, y| !x & y,
            &|x, y| x | y,
            &|x, y| x ^ y,
            &|x, y| if fits(y) { x << y } else { 0 },
            &|x, y| if fits(y) { x >> y } else { -i64::from(x < 0) },
        ];
        let build = |v: &[Var]| {
            let (x, y) = (&v[0], &v[1]);
            let logic = [x.bitwise_not()?.bitwise_and(y)?, x.bitwise_or(y)?, x.bitwise_xor(y)?];
            Var::concat(logic.iter().chain(&[x.shift_left(y)?, x.shift_right(y)?]), 0)
        };
        let all = compute(&node, &[&x, &y], build).await?;
        let mut expected = Vec::new();
        for reference in references {
            for x in integers(&x) {
                expected.extend(integers(&y).into_iter().map(|y| reference(x, y)));
            }
        }
        assert_eq!(integers(&all), integers(&from_integers(dtype, expected)), "{dtype}");
    }
    Ok(())
}

async fn only_integers_have_bits() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let x = graph.input("x", DType::I32, [2])?;
    assert_fails!(x.cast(DType::F32)?.bitwise_not(), Invalid, "BitwiseNot", "not f32");
    assert_fails!(x.cast(DType::Bool)?.bitwise_or(true), Invalid, "not bool");
    assert_fails!(x.shift_left(&x.cast(DType::U8)?), Invalid, "BitShift", "differ");
    assert_fails!(x.is_inf(), Unsupported, "IsInf", "i32");
    Ok(())
}

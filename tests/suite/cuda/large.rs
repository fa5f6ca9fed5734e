//! Operands over 2 GiB, whose last bytes are beyond the reach of a signed 32-bit offset.

use crate::harness::*;

tests!(what_cannot_be_indexed_is_refused);

/// Of `f32`, a matrix of these sizes takes 2.06 GiB.
const ROWS: usize = 33 << 10;
const COLUMNS: usize = 16 << 10;

/// Only plans, and so allocates nothing.
async fn what_cannot_be_indexed_is_refused() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    let plan = |dtype, shape: [usize; 2], build: fn(&Var) -> Result<Var>| {
        let graph = Graph::new(&node);
        let x = graph.input("x", dtype, shape)?;
        graph.compile([("y", build(&x)?)])?.plan([("x", shape)]).map(drop)
    };
    plan(DType::F32, [ROWS, COLUMNS], |x| x.gather(&x.graph().scalar(DType::I64, -1)?, 0))?;
    let softmax = plan(DType::F32, [ROWS, COLUMNS], |x| x.softmax(1));
    assert_fails!(softmax, Unsupported, "Softmax", "2214592512 bytes");
    let bytes =
        plan(DType::U8, [62_000, 65_536], |x| x.gather(&x.graph().scalar(DType::I64, 0)?, 0));
    assert_fails!(bytes, Unsupported, "Gather", "4063232000 elements");
    Ok(())
}

/// Small whole numbers, so that every sum is exact.
fn element(row: usize, column: usize) -> f32 {
    ((row * 7 + column * 3) % 11) as f32 - 5.0
}

#[test]
#[ignore = "takes 10 GB and minutes; `scripts/test --full` runs it"]
fn gather_matmul_and_elementwise_operators_reach_the_end() {
    run_alone(from_scratch(async {
        let Some(node) = cuda().await else { return Ok(()) };
        let elements = (0..ROWS * COLUMNS).map(|at| element(at / COLUMNS, at % COLUMNS));
        let matrix = Tensor::from_vec([ROWS, COLUMNS], elements.collect())?;
        let picks = [0, ROWS - 1025, ROWS - 1];
        let indices = vector(&picks.map(|it| it as i64));
        let picked = |change: fn(f32) -> f32| {
            let row = |row| (0..COLUMNS).map(move |column| change(element(row, column)));
            tensor(&[3, COLUMNS], &Vec::from_iter(picks.into_iter().flat_map(row)))
        };

        let gathered = compute(&node, &[&matrix, &indices], |v| v[0].gather(&v[1], 0)).await?;
        assert!(gathered == picked(|x| x));
        let changed = |v: &[Var]| v[0].add(1.0)?.relu()?.gather(&v[1], 0);
        assert!(
            compute(&node, &[&matrix, &indices], changed).await? == picked(|x| (x + 1.0).max(0.0))
        );

        // As an input on the left, and as a weight on the right.
        let ones = vector(&[1f32; COLUMNS]);
        let sums = (0..ROWS).map(|row| (0..COLUMNS).map(|column| element(row, column)).sum());
        let sums = Tensor::from_vec([ROWS], sums.collect::<Vec<f32>>())?;
        assert!(compute(&node, &[&matrix, &ones], |v| v[0].matmul(&v[1])).await? == sums);
        let weighted =
            |v: &[Var]| v[0].matmul(&v[0].graph().constant(matrix.clone())?.transpose([1, 0])?);
        assert!(compute(&node, &[&ones], weighted).await? == sums);
        Ok(())
    }));
}

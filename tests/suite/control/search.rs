use super::*;

conformance!(top_k_is_a_stable_sort, non_zero_finds_any_number);
tests!(what_only_the_host_finds_is_shown_so);

async fn top_k_is_a_stable_sort(node: CompNode) -> Result<()> {
    for largest in [true, false] {
        let graph = Graph::new(&node);
        let x = graph.input("x", DType::F32, dims![2, "n", 3])?;
        let (_, indices) = x.top_k(&graph.input("k", DType::I64, [1])?, 1, largest)?;
        let mut sequence = graph.compile([("y", indices)])?;
        for (len, k) in [(1, 1), (2, 0), (5, 5), (37, 6), (64, 64), (300, 299)] {
            let choices = [f32::NAN, f32::INFINITY, -0.0, 0.0, 1.5, -2.0, 1e-40, f32::NEG_INFINITY];
            let x = Vec::from_iter(pattern(6 * len, 1).iter().map(|&it| choices[it as usize % 8]));
            let inputs = [("x", tensor(&[2, len, 3], &x)), ("k", vector(&[k as i64]))];
            let found = sequence.run(inputs).await?["y"].clone().into_vec::<i64>()?;
            for (block, column) in (0..6).map(|line| (line / 3, line % 3)) {
                let key = |at: i64| x[(block * len + at as usize) * 3 + column] + 0.0;
                let order = |a, b| key(a).total_cmp(&key(b));
                let mut expected = Vec::from_iter(0..len as i64);
                expected.sort_by(|&a, &b| if largest { order(b, a) } else { order(a, b) });
                let line = Vec::from_iter((0..k).map(|at| found[(block * k + at) * 3 + column]));
                assert_eq!(line, expected[..k], "{k} of {len}");
            }
        }
        for k in [-1i64, 3] {
            let inputs = [("x", random(&[2, 2, 3], 1)), ("k", vector(&[k]))];
            assert_fails!(sequence.run(inputs).await, Invalid, "does not have");
        }
    }
    Ok(())
}

async fn non_zero_finds_any_number(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, dims!["rows", 7])?;
    let cutoff = graph.input("cutoff", DType::F32, [1])?;
    for mut sequence in
        built_and_loaded(Some("non_zero"), &[("y", &x.sub(&cutoff)?.relu()?.non_zero()?)])?
    {
        for (rows, cutoff) in [(3, 0.0), (3, 2.0), (0, 0.0), (90, -2.0), (90, 0.9), (80, 0.8)] {
            let x = random(&[rows, 7], 1);
            let above = floats(&x).into_iter().zip(0..).filter(|&(it, _)| it > cutoff);
            let (rows, columns): (Vec<i64>, Vec<i64>) =
                above.map(|(_, at)| (at / 7, at % 7)).unzip();
            let outputs = sequence.run([("x", x), ("cutoff", vector(&[cutoff as f32]))]).await?;
            assert_eq!(outputs["y"], tensor(&[2, rows.len()], &[rows, columns].concat()));
        }
    }
    Ok(())
}

async fn what_only_the_host_finds_is_shown_so() -> Result<()> {
    let Some(node) = gpu().await else { return Ok(()) };
    let graph = Graph::new(&node);
    let mut sequence = graph.compile([("y", list(&graph)?.neg()?.unique(0, true)?.values)])?;
    let plan = sequence.plan([("x", [4])])?;
    let fallbacks = Vec::from_iter(plan.commands.iter().filter(|it| it.is_fallback));
    assert!(matches!(&fallbacks[..], [only] if only.label.starts_with("Unique")), "{plan:?}");
    assert_eq!(plan.later_stages, 1);
    assert_eq!(y_of(&mut sequence, &[1.0, 3.0, 1.0, 2.0]).await?, [-3.0, -2.0, -1.0]);
    Ok(())
}

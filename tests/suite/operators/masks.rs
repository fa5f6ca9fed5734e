//! Attention is one step however its masks are spelt, and whether or not its heads share keys.

use crate::harness::*;

conformance!(
    every_spelling_of_a_mask_is_recognised,
    a_capped_band_is_recognised,
    grouped_heads_share_their_keys,
    the_largest_values_do_not_overflow
);
tests!(
    long_attention_holds_no_scores,
    a_triangle_that_a_later_mask_broadcasts_stays_a_mask,
    a_triangle_of_one_row_stays_a_mask
);

/// What a mask is made from.
struct Parts {
    scores: Var,
    /// Whether each key is padding.
    is_padding: Var,
    /// A 1 for each pair of a query and a key.
    ones: Var,
}

type Masking = fn(&Parts) -> Result<Var>;

impl Parts {
    fn number(&self, value: f32) -> Result<Var> {
        self.scores.graph().constant(Tensor::scalar(value))?.cast(self.scores.dtype())
    }

    fn never(&self) -> Result<Var> {
        self.number(f32::NEG_INFINITY)
    }
}

/// The first four read the padding.
const SPELLINGS: [Masking; 10] = [
    |it| it.is_padding.select(&it.never()?, &it.scores),
    |it| it.is_padding.not()?.select(&it.scores, &it.number(-1e4)?),
    |it| it.scores.add(&it.is_padding.select(&it.never()?, &it.number(0.0)?)?),
    |it| {
        let causal = it.ones.tril(0)?.cast(DType::Bool)?.select(&it.scores, &it.number(-1e4)?)?;
        it.is_padding.cast(causal.dtype())?.mul(&it.number(-1e4)?)?.add(&causal)
    },
    |it| it.ones.tril(2)?.cast(DType::Bool)?.select(&it.scores, &it.never()?),
    |it| it.ones.tril(0)?.equal(&it.number(0.0)?)?.select(&it.never()?, &it.scores),
    |it| it.ones.cast(DType::Bool)?.triu(1)?.unsqueeze([0, 1])?.select(&it.never()?, &it.scores),
    |it| it.scores.add(&it.ones.mul(&it.never()?)?.triu(1)?),
    |it| {
        it.scores.add(&it.ones.tril(0)?.cast(DType::Bool)?.select(&it.number(0.0)?, &it.never()?)?)
    },
    |it| it.ones.triu(-1)?.cast(DType::Bool)?.select(&it.scores, &it.number(-3.0)?),
];

/// Four heads of queries, over `4 / group` of keys and values.
fn attention(
    node: &CompNode,
    level: i64,
    dtype: DType,
    group: usize,
    masking: Masking,
) -> Result<Sequence> {
    let graph = Graph::new(node);
    graph.set_option("graph_opt_level", level)?;
    let input = |name, heads: usize, rows: &str| {
        graph.input(name, dtype, dims!["batch", heads, rows, "depth"])
    };
    let (q, k, v) =
        (input("q", 4, "queries")?, input("k", 4 / group, "keys")?, input("v", 4 / group, "keys")?);
    let size = |of: &Var, axis: i64| of.shape()?.slice(0, axis, axis + 1, 1);
    let (batch, keys, depth) = (size(&k, 0)?, size(&k, 2)?, size(&k, 3)?);
    // One head is doubled twice, as it is repeated twice where PyTorch exports ONNX's Attention.
    let doubled = |x: Var, heads: i64| {
        let heads = graph.constant(vector(&[heads]))?;
        let expanded = x.unsqueeze([2])?.expand([1, 1, 2, 1, 1])?;
        expanded.reshape_to(&Var::concat([&batch, &heads, &keys, &depth], 0)?)
    };
    let repeated = |x: &Var| [2, 4].into_iter().skip(2 - group / 2).try_fold(x.clone(), doubled);
    let one = graph.constant(Tensor::scalar(1.0f32))?.cast(dtype)?;
    let parts = Parts {
        scores: q.matmul(&repeated(&k)?.transpose([0, 1, 3, 2])?)?.div(&one.add(&one)?)?,
        is_padding: graph.input("is_padding", DType::Bool, dims!["batch", 1, 1, "keys"])?,
        ones: one.expand_to(&Var::concat([&size(&q, 2)?, &keys], 0)?)?,
    };
    graph.compile([(
        "y",
        masking(&parts)?.softmax(-1)?.matmul(&repeated(&v)?)?.transpose([0, 2, 1, 3])?,
    )])
}

/// Compares with the CPU's operators one by one, and gives the steps.
async fn check(
    node: &CompNode,
    dtype: DType,
    group: usize,
    masking: Masking,
    sizes: &[[usize; 3]],
) -> Result<Vec<String>> {
    let cpu = CompNode::load("cpu:default").await?;
    let (mut plain, mut fused) =
        (attention(&cpu, 1, dtype, group, masking)?, attention(node, 2, dtype, group, masking)?);
    let steps = Vec::from_iter(fused.steps().map(|it| it.operator.to_owned()));
    for &[queries, keys, depth] in sizes {
        let mut inputs = Vec::new();
        for (name, heads, rows) in
            [("q", 4, queries), ("k", 4 / group, keys), ("v", 4 / group, keys)]
        {
            let floats = random(&[2, heads, rows, depth], inputs.len() as u64);
            inputs.push((name, compute(&cpu, &[&floats], |it| it[0].cast(dtype)).await?));
        }
        inputs.push((
            "is_padding",
            tensor(&[2, 1, 1, keys], &Vec::from_iter((0..2 * keys).map(|it| it % keys % 3 == 1))),
        ));
        let (actual, expected) = (fused.run(inputs.clone()).await?, plain.run(inputs).await?);
        assert_eq!(actual["y"].shape(), [2, queries, 4, depth]);
        let tolerance = if dtype == DType::F32 { 1e-5 } else { 2e-3 };
        assert_close(&actual["y"], &floats(&expected["y"]), tolerance, (&steps, queries, keys));
    }
    Ok(steps)
}

async fn every_spelling_of_a_mask_is_recognised(node: CompNode) -> Result<()> {
    // On the CPU, the fourth is too deep for the blocks, and the last has few enough queries to decode.
    let sizes = [[5, 7, 8], [6, 6, 8], [70, 100, 8], [3, 4, 260], [3, 101, 16]];
    for (number, masking) in SPELLINGS.into_iter().enumerate() {
        let steps = check(&node, DType::F32, 1, masking, &sizes).await?;
        let is_whole =
            steps.last().unwrap() == "Attention" && !steps.iter().any(|it| it == "Trilu");
        assert!(is_whole && steps.len() <= 2, "spelling {number}: {steps:?}");
    }
    for masking in [SPELLINGS[0], SPELLINGS[7]] {
        let steps = check(&node, DType::F16, 1, masking, &sizes[..1]).await?;
        // The keys that come in and the result that goes out are transposed while they are narrow.
        let computes = |step: &&String| !["Cast", "Transpose"].contains(&step.as_str());
        assert_eq!(Vec::from_iter(steps.iter().filter(computes)), ["Attention"]);
    }
    Ok(())
}

/// Each query sees the keys from 40 before it to as many after it as its sequence has padding.
async fn a_capped_band_is_recognised(node: CompNode) -> Result<()> {
    let masking: Masking = |it| {
        let count = |axis| {
            let [zero, one] = [0, 1].map(|number| it.ones.graph().scalar(DType::I32, number));
            let len = it.ones.shape()?.slice(0, axis, axis + 1, 1)?.cast(DType::I32)?;
            Var::range(&zero?, &len, &one?)
        };
        let (queries, keys) = (count(0)?.unsqueeze([1])?, count(1)?);
        let ends = queries.add(&it.is_padding.cast(DType::I32)?.sum([-1], true)?)?;
        let capped = it.scores.div(0.7)?.tanh()?.mul(0.7)?;
        let early = keys.less(&queries.sub(40)?)?.select(&it.never()?, &capped)?;
        keys.less(&ends)?.select(&early, &it.never()?)
    };
    let steps =
        check(&node, DType::F32, 2, masking, &[[1, 7, 8], [70, 200, 8], [3, 4, 260], [4, 150, 16]])
            .await?;
    let is_apart = |step: &String| ["Where", "Tanh", "MatMul"].iter().any(|it| step.contains(it));
    assert!(steps.last().unwrap() == "Attention" && !steps.iter().any(is_apart), "{steps:?}");
    Ok(())
}

async fn grouped_heads_share_their_keys(node: CompNode) -> Result<()> {
    for (group, masking) in [(2, SPELLINGS[0]), (4, SPELLINGS[5])] {
        let sizes = [[1, 9, 8], [1, 10, 8], [20, 100, 8], [2, 3, 260], [1, 97, 208], [2, 48, 16]];
        assert_eq!(check(&node, DType::F32, group, masking, &sizes).await?, ["Attention"]);
    }
    Ok(())
}

async fn the_largest_values_do_not_overflow(node: CompNode) -> Result<()> {
    let mut sequence = attention(&node, 2, DType::F32, 1, |it| Ok(it.scores.clone()))?;
    assert_eq!(Vec::from_iter(sequence.steps().map(|it| it.operator)), ["Attention"]);
    for [queries, keys] in [[1, 1100], [20, 200]] {
        let inputs = [
            ("q", Tensor::zeros(DType::F32, [1, 4, queries, 16])?),
            ("k", random(&[1, 4, keys, 16], 1)),
            ("v", tensor(&[1, 4, keys, 16], &vec![3e38f32; 4 * keys * 16])),
            ("is_padding", Tensor::zeros(DType::Bool, [1, 1, 1, keys])?),
        ];
        assert_close(&sequence.run(inputs).await?["y"], &vec![3e38; queries * 64], 1e-5, queries);
    }
    Ok(())
}

async fn long_attention_holds_no_scores() -> Result<()> {
    let (node, shape) = (CompNode::load("cpu:default").await?, [1, 4, 10_000, 8]);
    for masking in SPELLINGS {
        let inputs = [("q", shape), ("k", shape), ("v", shape), ("is_padding", [1, 1, 1, 10_000])];
        let bytes =
            attention(&node, 2, DType::F32, 1, masking)?.plan(inputs)?.memory[0].arena_bytes;
        assert!(bytes < 6 << 20, "{bytes}");
    }
    Ok(())
}

async fn a_triangle_that_a_later_mask_broadcasts_stays_a_mask() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let q = graph.input("q", DType::F32, dims!["queries", 8])?;
    let (k, bias) =
        (graph.input("k", DType::F32, [4, 8])?, graph.input("bias", DType::F32, [4, 4])?);
    let scores = q.matmul(&k.transpose([1, 0])?)?;
    let triangle = graph.scalar(DType::F32, -1e4)?.expand_to(&scores.shape()?)?.triu(1)?;
    let scores = scores.add(&triangle)?.add(&bias)?;
    let mut sequence = graph.compile([("y", scores.softmax(-1)?.matmul(&k)?)])?;

    // The one query sees only the first key, in each of the four rows.
    let k = random(&[4, 8], 2);
    let inputs = [("q", random(&[1, 8], 1)), ("k", k.clone()), ("bias", random(&[4, 4], 3))];
    assert_close(&sequence.run(inputs).await?["y"], &floats(&k)[..8].repeat(4), 1e-6, "y");
    Ok(())
}

async fn a_triangle_of_one_row_stays_a_mask() -> Result<()> {
    let masking: Masking = |it| {
        it.ones.slice(0, 0, 1, 1)?.tril(2)?.cast(DType::Bool)?.select(&it.scores, &it.never()?)
    };
    let steps =
        check(&CompNode::load("cpu:default").await?, DType::F32, 1, masking, &[[5, 7, 8]]).await?;
    assert!(
        steps.iter().any(|it| it == "Trilu") && steps.last().unwrap() == "Attention",
        "{steps:?}"
    );
    Ok(())
}

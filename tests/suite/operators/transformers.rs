//! The fused layers of transformers, with symbolic sizes and with bad input. Their numbers are
//! checked by ONNX's node tests, and against ONNX Runtime by `scripts/python/variants`.

use crate::harness::*;
use crate::protobuf::{Message, initializer, message, node};

conformance!(a_decoder_continues_its_cache, only_masked_rows_become_zeros);
tests!(
    no_attention_holds_its_scores,
    layouts_need_not_be_declared,
    empty_sequences_give_empty_results,
    what_is_left_out_is_refused_by_name,
    bad_input_is_an_error,
);

/// Four heads of queries share two of keys, and each is of this size.
const HEAD: usize = 8;

/// A model of one node, under construction.
struct Layer {
    node: Message,
    graph: Message,
}

impl Layer {
    /// Its output is `y`.
    fn new(operator: &str, inputs: &[&str]) -> Self {
        let (domain, operator) = operator.rsplit_once("::").unwrap_or(("", operator));
        let graph = message().bytes(12, message().bytes(1, "y"));
        Self { node: node(operator, inputs, "y").bytes(7, domain), graph }
    }

    fn with(self, attribute: &str, value: i64) -> Self {
        Self { node: self.node.with_int(attribute, value), ..self }
    }

    fn output(self, name: &str) -> Self {
        let graph = self.graph.bytes(12, message().bytes(1, name));
        Self { node: self.node.bytes(2, name), graph }
    }

    /// Declares an input. Its dimensions have spaces between them, and `?` leaves even its rank open.
    fn input(self, name: &str, dtype: DType, dims: &str) -> Self {
        let code = match dtype {
            DType::I32 => 6,
            DType::I64 => 7,
            DType::Bool => 9,
            _ => 1,
        };
        let dim = |it: &str| it.parse().map_or(message().bytes(2, it), |len| message().int(1, len));
        let shape = message().each(1, &Vec::from_iter(dims.split_whitespace().map(dim)));
        let ty = message().int(1, code);
        let ty = message().bytes(1, if dims == "?" { ty } else { ty.bytes(2, shape) });
        Self { graph: self.graph.bytes(11, message().bytes(1, name).bytes(2, ty)), ..self }
    }

    fn floats(self, names: &[&str], dims: &str) -> Self {
        names.iter().fold(self, |layer, name| layer.input(name, DType::F32, dims))
    }

    fn constant(self, name: &str, value: &Tensor) -> Self {
        Self { graph: self.graph.bytes(5, initializer(name, value)), ..self }
    }

    fn load(self, node: &CompNode) -> Result<Sequence> {
        let opsets = [message().int(2, 25), message().bytes(1, "com.microsoft").int(2, 1)];
        let graph = self.graph.bytes(1, self.node);
        Sequence::from_onnx(node, &message().int(1, 10).bytes(7, graph).each(8, &opsets).0)
    }
}

/// GroupQueryAttention with packed inputs and rotary embeddings, and any `further` inputs.
fn decoder(further: &[&str]) -> Layer {
    let inputs = ["x", "", "", "past keys", "past values", "last", "total", "cos", "sin"];
    Layer::new("com.microsoft::GroupQueryAttention", &[&inputs, further].concat())
        .with("num_heads", 4)
        .with("kv_num_heads", 2)
        .with("do_rotary", 1)
        .floats(&["x"], "batch new 64")
        .floats(&["past keys", "past values"], "batch 2 past 8")
        .input("last", DType::I32, "batch")
        .input("total", DType::I32, "")
        .constant("cos", &random(&[4096, HEAD / 2], 1))
        .constant("sin", &random(&[4096, HEAD / 2], 2))
        .output("keys")
        .output("values")
}

/// The decoder's inputs for one sequence, which has `total` tokens with those of `x`.
fn step(x: Tensor, [keys, values]: [Tensor; 2], total: i32) -> [(&'static str, Tensor); 5] {
    let (last, total) = (vector(&[total - 1]), Tensor::scalar(total));
    [("x", x), ("past keys", keys), ("past values", values), ("last", last), ("total", total)]
}

fn cache(room: usize, filler: f32) -> [Tensor; 2] {
    [(); 2].map(|()| tensor(&[1, 2, room, HEAD], &vec![filler; 2 * room * HEAD]))
}

fn standard(further: &[&str]) -> Layer {
    Layer::new("Attention", &[&["q", "k", "v"], further].concat())
        .floats(&["q"], "batch 4 queries 8")
        .floats(&["k", "v"], "batch 2 keys 8")
}

fn operands(queries: usize, keys: usize) -> Vec<(&'static str, Tensor)> {
    let shared = [1, 2, keys, HEAD];
    let q = random(&[1, 4, queries, HEAD], 1);
    vec![("q", q), ("k", random(&shared, 2)), ("v", random(&shared, 3))]
}

/// Token by token, in a cache that grows and in one that has room and starts as NaN.
async fn a_decoder_continues_its_cache(node: CompNode) -> Result<()> {
    let mut sequence = decoder(&[]).with("local_window_size", 4).load(&node)?;
    let x = random(&[1, 7, 8 * HEAD], 3);
    let whole = floats(&sequence.run(step(x.clone(), cache(0, 0.0), 7)).await?["y"]);
    for room in [0, 9] {
        let mut past = cache(room, f32::NAN);
        for (start, end) in [(0, 3), (3, 4), (4, 5), (5, 7)] {
            let new = &x.as_slice::<f32>()?[start * 8 * HEAD..end * 8 * HEAD];
            let new = tensor(&[1, end - start, 8 * HEAD], new);
            let outputs = sequence.run(step(new, past, end as i32)).await?;
            let expected = &whole[start * 4 * HEAD..end * 4 * HEAD];
            assert_close(&outputs["y"], expected, 1e-5, (room, start));
            past = ["keys", "values"].map(|name| outputs[name].clone());
            assert_eq!(past[0].shape(), [1, 2, room.max(end), HEAD]);
        }
    }
    Ok(())
}

/// The first query sees no key, and the second is NaN, which must not be hidden as the first's is.
async fn only_masked_rows_become_zeros(node: CompNode) -> Result<()> {
    // The CPU has another implementation for long heads.
    for size in [2, 300] {
        let layer = Layer::new("Attention", &["q", "k", "v", "mask"])
            .floats(&["q", "k"], &format!("1 1 3 {size}"))
            .floats(&["v"], "1 1 3 1")
            .input("mask", DType::Bool, "3 3");
        let q = [0.0, f32::NAN, 0.0].map(|it| vec![it; size]).concat();
        let inputs = [
            ("q", tensor(&[1, 1, 3, size], &q)),
            ("k", random(&[1, 1, 3, size], 1)),
            ("v", tensor(&[1, 1, 3, 1], &[1f32, 2.0, 6.0])),
            ("mask", tensor(&[3, 3], &[[false; 3], [true; 3], [true; 3]].concat())),
        ];
        assert_close(
            &layer.load(&node)?.run(inputs).await?["y"],
            &[0.0, f64::NAN, 3.0],
            1e-6,
            size,
        );
    }
    Ok(())
}

async fn no_attention_holds_its_scores() -> Result<()> {
    const LEN: usize = 4096;
    let cpu = CompNode::load("cpu0").await?;
    let softcap = message().bytes(1, "softcap").float(2, 30.0).int(20, 1);
    let mut capped = standard(&["", "", "", "lens"]).input("lens", DType::I64, "batch");
    capped.node = capped.node.bytes(5, softcap);
    let merged =
        |operator, inputs: &[&str]| Layer::new(operator, inputs).floats(&["x"], "batch len 32");
    let padded = |layer: Layer| {
        layer.with("num_heads", 4).with("unidirectional", 1).input("mask", DType::I32, "batch len")
    };
    let x = ("x", random(&[1, LEN, 32], 1));
    let mask = ("mask", tensor(&[1, LEN], &[1; LEN]));
    let cases = [
        (standard(&[]).with("is_causal", 1), operands(LEN, LEN)),
        (
            capped.with("left_window_size", 9).with("right_window_size", 2),
            [operands(LEN, LEN), vec![("lens", vector(&[9i64]))]].concat(),
        ),
        (
            merged("Attention", &["x"; 3]).with("q_num_heads", 4).with("kv_num_heads", 4),
            vec![x.clone()],
        ),
        (
            padded(merged("com.microsoft::MultiHeadAttention", &["x", "x", "x", "", "mask"])),
            vec![x.clone(), mask.clone()],
        ),
        (
            padded(merged("com.microsoft::Attention", &["x", "w", "", "mask"]))
                .constant("w", &random(&[32, 96], 2)),
            vec![x, mask],
        ),
        (
            decoder(&[]).with("local_window_size", 100),
            step(random(&[1, LEN, 64], 1), cache(0, 0.0), LEN as i32).into(),
        ),
    ];
    for (index, (layer, inputs)) in cases.into_iter().enumerate() {
        let plan = layer.load(&cpu)?.plan(inputs.iter().map(|(name, it)| (name, it)))?;
        // Even a mask of one byte for each pair would take twice this.
        assert!(plan.memory[0].arena_bytes < LEN * LEN / 2, "{index}: {:?}", plan.memory);
    }
    Ok(())
}

/// The ranks are known only in a run, and each run may have either.
async fn layouts_need_not_be_declared() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let attention =
        Layer::new("Attention", &["x"; 3]).with("q_num_heads", 4).with("kv_num_heads", 4);
    let rotary = Layer::new("RotaryEmbedding", &["x", "cos", "sin"])
        .with("num_heads", 4)
        .constant("cos", &random(&[2, 3, HEAD / 2], 1))
        .constant("sin", &random(&[2, 3, HEAD / 2], 2));
    let merge = async |x: &Tensor| {
        compute(&cpu, &[x], |v| v[0].transpose([0, 2, 1, 3])?.reshape([2, 3, -1])).await
    };
    for layer in [attention, rotary] {
        let (mut sequence, x) =
            (layer.floats(&["x"], "?").load(&cpu)?, random(&[2, 4, 3, HEAD], 3));
        let expected = merge(&sequence.run([("x", &x)]).await?["y"]).await?;
        let merged = &sequence.run([("x", merge(&x).await?)]).await?["y"];
        assert_eq!(merged.shape(), expected.shape());
        assert_close(merged, &floats(&expected), 1e-6, "merged heads");
    }
    Ok(())
}

async fn empty_sequences_give_empty_results() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let mut sequence = standard(&[]).with("is_causal", 1).load(&cpu)?;
    assert_eq!(sequence.run(operands(0, 3)).await?["y"].shape(), [1, 4, 0, HEAD]);
    let keyless = sequence.run(operands(2, 0)).await?;
    assert_eq!(keyless["y"], Tensor::zeros(DType::F32, [1, 4, 2, HEAD])?);

    let outputs =
        decoder(&[]).load(&cpu)?.run(step(random(&[1, 0, 64], 1), cache(3, 1.0), 3)).await?;
    assert_eq!((outputs["y"].shape(), &outputs["keys"]), (&[1, 0, 32][..], &cache(3, 1.0)[0]));
    Ok(())
}

async fn what_is_left_out_is_refused_by_name() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let microsoft = |operator: &str, inputs: &[&str]| {
        let layer = Layer::new(&format!("com.microsoft::{operator}"), inputs);
        layer.with("num_heads", 2).floats(&["x"], "?").input("mask", DType::I32, "?")
    };
    let cases = [
        (decoder(&["", "", "", "x"]), "k_scale"),
        (decoder(&["", "", "", "", "", "", "", "last"]), "query_seqlens"),
        (decoder(&[]).with("sliding_window_cache", 1), "sliding_window_cache"),
        (decoder(&[]).with("qk_output", 1), "qk_output"),
        (microsoft("MultiHeadAttention", &["x"]), "packed"),
        (microsoft("MultiHeadAttention", &["x", "x", "x", "", "mask"]), "padding mask"),
        (microsoft("MultiHeadAttention", &["x"; 3]).output("a").output("b").output("c"), "qk"),
        (microsoft("Attention", &["x"; 2]).with("do_rotary", 1), "do_rotary"),
        (
            microsoft("RotaryEmbedding", &["x"; 4]).with("is_packed_batching", 1),
            "is_packed_batching",
        ),
    ];
    for (layer, name) in cases {
        assert_fails!(layer.load(&cpu), Unsupported, name);
    }
    Ok(())
}

async fn bad_input_is_an_error() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let of_x = |operator, count| Layer::new(operator, &vec!["x"; count]).floats(&["x"], "a b c");
    for (layer, words) in [
        (of_x("Attention", 3), "q_num_heads"),
        (standard(&["", "k"]), "together"),
        (standard(&[]).with("left_window_size", -2), "left_window_size"),
        (standard(&[]).with("qk_matmul_output_mode", 4), "qk_matmul_output_mode"),
        (decoder(&[]).with("causal", 0).with("local_window_size", 3), "causal"),
        (of_x("GroupNormalization", 3).with("num_groups", 0), "num_groups"),
        (of_x("LpNormalization", 1).with("p", 3), "1 or 2"),
    ] {
        assert_fails!(layer.load(&cpu), Invalid, words);
    }
    for heads in [3, isize::MAX as i64] {
        for layer in [
            of_x("Attention", 3).with("q_num_heads", heads).with("kv_num_heads", heads),
            of_x("com.microsoft::MultiHeadAttention", 3).with("num_heads", heads),
            of_x("RotaryEmbedding", 3).with("num_heads", heads),
            of_x("GroupNormalization", 3).with("num_groups", heads),
        ] {
            assert!(layer.load(&cpu)?.run([("x", random(&[1, 2, 8], 1))]).await.is_err());
        }
    }

    let mut masked = standard(&["mask"]).floats(&["mask"], "rows columns").load(&cpu)?;
    for shape in [[2, 4], [3, 3]] {
        let inputs = [operands(2, 3), vec![("mask", random(&shape, 4))]].concat();
        assert_fails!(masked.run(inputs).await, Invalid);
    }
    // The sequence is said to be longer than the cache.
    let mut inputs = step(random(&[1, 1, 64], 1), cache(3, 0.0), 4);
    inputs[3].1 = vector(&[6]);
    assert_fails!(decoder(&[]).load(&cpu)?.run(inputs).await, Execution, "does not fit");
    Ok(())
}

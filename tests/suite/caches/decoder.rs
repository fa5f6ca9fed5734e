//! One layer of a decoder, in each of the ways that files spell its cache.

use crate::harness::*;
use crate::protobuf::{Message, initializer, message, node};

/// Two sequences each have four heads of queries, which share two of keys.
pub const BATCH: usize = 2;
const HEADS: usize = 2;
const HEAD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Concat,
    Attention,
    GroupQueryAttention,
}

pub const SPELLINGS: [Spelling; 3] =
    [Spelling::Concat, Spelling::Attention, Spelling::GroupQueryAttention];

/// The bytes of the keys, or of the values, of so many tokens.
pub fn cache_bytes(tokens: usize) -> usize {
    BATCH * HEADS * tokens * HEAD * size_of::<f32>()
}

pub fn random_cache(tokens: usize, seed: u64) -> [Tensor; 2] {
    [seed, !seed].map(|seed| random(&[BATCH, HEADS, tokens, HEAD], seed))
}

/// The inputs for some `new` tokens after a cache of the `past`.
pub fn inputs(past: [Input; 2], len: usize, new: usize, seed: u64) -> Vec<(&'static str, Input)> {
    let [keys, values] = past;
    let merged = |heads, salt| random(&[BATCH, new, heads * HEAD], 3 * seed + salt).into();
    let mask = tensor(&[BATCH, len + new], &vec![1i64; BATCH * (len + new)]);
    vec![
        ("mask", mask.into()),
        ("q", merged(2 * HEADS, 0)),
        ("k", merged(HEADS, 1)),
        ("v", merged(HEADS, 2)),
        ("past.key", keys),
        ("past.value", values),
    ]
}

/// Its outputs are `y`, `present.key` and `present.value`.
pub fn model(spelling: Spelling) -> Vec<u8> {
    model_of(spelling, 1)
}

/// The same with floats of this ONNX type.
pub fn model_of(spelling: Spelling, float: i64) -> Vec<u8> {
    let cached = |it: Message| it.each(2, &["present.key", "present.value"]);
    let nodes = match spelling {
        Spelling::Concat => spelt_out(),
        Spelling::Attention => vec![
            cached(node("Attention", &["q", "-k", "-v", "", "past.key", "past.value"], "y"))
                .with_int("q_num_heads", 4)
                .with_int("kv_num_heads", 2),
        ],
        Spelling::GroupQueryAttention => {
            let inputs = ["q", "-k", "-v", "past.key", "past.value", "last", "total"];
            vec![
                node("ReduceSum", &["mask", "one"], "lens"),
                node("Sub", &["lens", "one"], "wide last"),
                node("Cast", &["wide last"], "last").with_int("to", 6),
                node("Shape", &["mask"], "wide total").with_int("start", 1),
                node("Cast", &["wide total"], "total").with_int("to", 6),
                cached(node("GroupQueryAttention", &inputs, "y").bytes(7, "com.microsoft"))
                    .with_int("num_heads", 4)
                    .with_int("kv_num_heads", 2),
            ]
        }
    };
    // As in a whole decoder, the new keys and values are computed.
    let computed = [node("Neg", &["k"], "-k"), node("Neg", &["v"], "-v")];
    let constants = [
        ("one", &[1i64][..]),
        ("two", &[2]),
        ("heads apart", &[0, 0, -1, 32]),
        ("twice", &[1, 1, 2, 1, 1]),
        ("all heads", &[0, 4, -1, 32]),
    ];
    let declared = [
        declare("mask", 7, "batch total"),
        declare("q", float, "batch new 128"),
        declare("k", float, "batch new 64"),
        declare("v", float, "batch new 64"),
        declare("past.key", float, "batch 2 past 32"),
        declare("past.value", float, "batch 2 past 32"),
    ];
    let graph = (message().each(1, &computed).each(1, &nodes).each(11, &declared))
        .each(5, &constants.map(|(name, values)| initializer(name, &vector(values))))
        .each(12, &["y", "present.key", "present.value"].map(|name| message().bytes(1, name)));
    let opsets = [message().int(2, 23), message().bytes(1, "com.microsoft").int(2, 1)];
    message().int(1, 10).bytes(7, graph).each(8, &opsets).0
}

/// As PyTorch exports it.
fn spelt_out() -> Vec<Message> {
    let mut nodes = Vec::new();
    for name in ["q", "-k", "-v"] {
        let (split, first) = (format!("{name} split"), format!("{name} first"));
        nodes.push(node("Reshape", &[name, "heads apart"], &split));
        nodes.push(node("Transpose", &[&split], &first).with_ints("perm", &[0, 2, 1, 3]));
    }
    for (name, new) in [("key", "-k first"), ("value", "-v first")] {
        let [past, present, lone, twice] =
            ["past", "present", "lone", "twice"].map(|it| format!("{it}.{name}"));
        nodes.extend([
            node("Concat", &[&past, new], &present).with_int("axis", -2),
            node("Unsqueeze", &[&present, "two"], &lone),
            node("Expand", &[&lone, "twice"], &twice),
            node("Reshape", &[&twice, "all heads"], name),
        ]);
    }
    nodes.extend([
        node("Transpose", &["key"], "turned").with_ints("perm", &[0, 1, 3, 2]),
        node("MatMul", &["q first", "turned"], "scores"),
        node("Softmax", &["scores"], "weights"),
        node("MatMul", &["weights", "value"], "y"),
    ]);
    nodes
}

fn declare(name: &str, code: i64, dims: &str) -> Message {
    let dim = |it: &str| it.parse().map_or(message().bytes(2, it), |len| message().int(1, len));
    let shape = message().each(1, &Vec::from_iter(dims.split(' ').map(dim)));
    message().bytes(1, name).bytes(2, message().bytes(1, message().int(1, code).bytes(2, shape)))
}

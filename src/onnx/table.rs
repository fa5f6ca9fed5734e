//! The table of operators in `docs/onnx.md`, made by offering each importer every dtype.

use std::collections::BTreeMap;
use std::{env, fs};

use super::node::Node;
use super::operators::{Importer, MICROSOFT, OPERATORS};
use super::proto::{self, Kind};
use super::support::NEWEST_OPSET;
use super::tensor::code;
use crate::base::dtype::DType::{self, *};
use crate::base::error::listed;
use crate::graph::Graph;
use crate::ir::{Dim, InputInfo};
use crate::node::CompNode;

const DTYPES: [DType; 10] = DType::ALL;
const HEAD: &str = "| Operators | Dtypes |\n|---|---|\n";

/// The inputs of the operators that a search among short lists would miss or misjudge.
///
/// `T` is of the dtype that is being offered, and `-` is omitted. The others are `f32`, `i32`, `i64`
/// (`l`), `u8` and `bool`. None has a shape, but for `U`, which is a matrix of `u8`.
fn signature(name: &str) -> Option<&'static str> {
    Some(match name {
        "ConstantOfShape" => "l",
        "Where" => "bTT",
        "Multinomial" => "f",
        "BlackmanWindow" | "HammingWindow" | "HannWindow" => "l",
        "MelWeightMatrix" => "lllff",
        "EmbedLayerNormalization" => "iiTTTTT",
        "GroupQueryAttention" => "TTTTTii",
        "GatherBlockQuantized" => "UlT",
        "MatMulNBits" => "TuT",
        "DynamicQuantizeLSTM" => "Tuu-----fufu",
        "DynamicQuantizeMatMul" => "TuT",
        "MatMulIntegerToFloat" => "TTff",
        "QGemm" => "TfTTfT",
        "QLinearConcat" => "fTTfT",
        "QLinearWhere" => "bTfTTfTfT",
        "QLinearAdd" | "QLinearMul" | "QLinearConv" | "QLinearMatMul" => "TfTTfTfT",
        _ if name.starts_with("QLinear") => "TfTfT",
        _ => return None,
    })
}

/// Every attribute that some operator insists on, or that says which dtype it gives. The others
/// leave them untouched.
fn attributes(operator: &str, dtype: DType) -> Vec<proto::Attribute> {
    let of_kind = |name: &str, kind: Kind| proto::Attribute {
        name: name.into(),
        kind: kind as i32,
        ..Default::default()
    };
    let int = |name, int| proto::Attribute { int, ..of_kind(name, Kind::Int) };
    let list = |name| proto::Attribute { ints: vec![1], ..of_kind(name, Kind::Ints) };
    let text =
        |name, text: &str| proto::Attribute { string: text.into(), ..of_kind(name, Kind::String) };
    let value = proto::Tensor {
        dims: vec![1],
        data_type: code(dtype) as i32,
        raw_data: Some(vec![0; dtype.size()].into()),
        ..Default::default()
    };

    let mut all = match operator {
        "BitShift" => vec![text("direction", "LEFT")],
        "Einsum" => vec![text("equation", "i,i,i,i,i")],
        "MatMulNBits" => vec![int("K", 16), int("N", 1), int("block_size", 16)],
        "Pack" | "Unpack" => vec![int("bits", 1)],
        _ => Vec::new(),
    };
    let counts = ["axis", "blocksize", "kv_num_heads", "num_groups", "num_heads", "q_num_heads"];
    all.extend(counts.into_iter().chain(["opset", "size"]).map(|name| int(name, 1)));
    all.extend(["dtype", "output_datatype", "to"].map(|name| int(name, code(dtype))));
    all.extend(["kernel_shape", "shape"].map(list));
    all.push(proto::Attribute { tensor: Some(value.into()), ..of_kind("value", Kind::Tensor) });
    all
}

fn takes(
    cpu: &CompNode,
    (name, importer): (&str, Importer),
    signature: &str,
    dtype: DType,
) -> bool {
    let graph = Graph::new(cpu);
    let input = |(index, letter): (usize, char)| {
        let dtype = match letter {
            'T' => dtype,
            'f' => F32,
            'i' => I32,
            'l' => I64,
            'u' | 'U' => U8,
            'b' => Bool,
            _ => return None,
        };
        let dims = (letter == 'U').then(|| vec![Dim::Fixed(64); 2]);
        Some(graph.declare(InputInfo::new(index.to_string(), dtype, dims)).unwrap())
    };
    let mut node = Node {
        graph: &graph,
        opset: NEWEST_OPSET,
        inputs: signature.chars().enumerate().map(input).collect(),
        attributes: attributes(name, dtype),
        input_types: vec![None; signature.len()],
        output_types: vec![None],
        further_outputs: Vec::new(),
    };
    importer(&mut node).is_ok()
}

/// The most dtypes that any arrangement of the other inputs lets the data have. Inputs are omitted
/// only if need be, since an operator that is left with nothing to do may check nothing.
fn dtypes(cpu: &CompNode, name: &str, importer: Importer) -> Vec<DType> {
    let name = name.trim_start_matches("com.microsoft::");
    let letters = ['T', 'l', 'f', 'b', '-'];
    let arrangement =
        |n: usize| String::from_iter([0, n % 5, n / 5 % 5, n / 25, n / 25].map(|it| letters[it]));
    let signatures = match signature(name) {
        Some(only) => vec![only.into()],
        None => Vec::from_iter((0..125).map(arrangement)),
    };
    let taken = signatures.iter().map(|it| {
        let dtypes = DTYPES.into_iter().filter(|&dtype| takes(cpu, (name, importer), it, dtype));
        (Vec::from_iter(dtypes), !it.contains('-'))
    });
    let best = taken.max_by_key(|(dtypes, is_full)| (*is_full && !dtypes.is_empty(), dtypes.len()));
    best.unwrap().0
}

fn table() -> String {
    let (cpu, mut rows) = (CompNode::host().unwrap(), BTreeMap::<_, Vec<_>>::new());
    for &(name, importer) in OPERATORS.iter().chain(MICROSOFT) {
        let dtypes = dtypes(&cpu, name, importer);
        let cell = match dtypes.len() {
            len if len == DTYPES.len() => format!("All: {}", listed(DTYPES)),
            _ if dtypes == DTYPES[..DTYPES.len() - 1] => "All but bool".into(),
            _ => listed(&dtypes),
        };
        rows.entry((DTYPES.len() - dtypes.len(), cell)).or_default().push(name);
    }
    if let Some(names) = rows.get(&(DTYPES.len(), String::new())) {
        panic!("{names:?} take no dtype; do they need a signature, or another attribute?");
    }
    let rows =
        rows.into_iter().map(|((_, cell), names)| format!("| {} | {cell} |\n", listed(names)));
    rows.collect()
}

#[test]
fn the_docs_have_the_current_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/onnx.md");
    let page = fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once(HEAD).unwrap();
    let current = format!("{before}{HEAD}{}\n{}", table(), rest.split_once("\n\n").unwrap().1);
    if env::var_os("COMPNODE_TEST_UPDATE").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(
        page == current,
        "run `COMPNODE_TEST_UPDATE=1 cargo test --lib table` to update {path}"
    );
}

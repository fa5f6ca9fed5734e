//! The table of operators in `docs/onnx.md`, made by offering each importer every dtype.

use std::collections::BTreeMap;
use std::{env, fs};

use super::node::Node;
use super::operators::{Importer, OPERATORS};
use super::proto::{self, Kind};
use super::support::NEWEST_OPSET;
use super::tensor::code;
use crate::base::dtype::DType::{self, *};
use crate::base::error::listed;
use crate::graph::Graph;
use crate::ir::InputInfo;
use crate::node::CompNode;

const DTYPES: [DType; 10] = DType::ALL;
const HEAD: &str = "| Operators | Dtypes |\n|---|---|\n";

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    /// Of the dtype that is being offered.
    Data,
    Of(DType),
    Omitted,
}

/// Every attribute that some operator insists on. The others leave them untouched.
fn attributes(dtype: DType) -> Vec<proto::Attribute> {
    let of_kind = |name: &str, kind: Kind| proto::Attribute {
        name: name.into(),
        kind: kind as i32,
        int: 1,
        ints: vec![1],
        tensor: Some(Box::new(proto::Tensor {
            dims: vec![1],
            data_type: code(dtype) as i32,
            raw_data: Some(vec![0; dtype.size()].into()),
            ..Default::default()
        })),
        ..Default::default()
    };
    let ints =
        ["axis", "bits", "blocksize", "num_groups", "to"].map(|name| of_kind(name, Kind::Int));
    let others = [of_kind("kernel_shape", Kind::Ints), of_kind("value", Kind::Tensor)];
    let text = |(name, text): (&str, &str)| proto::Attribute {
        string: text.into(),
        ..of_kind(name, Kind::String)
    };
    let texts = [("direction", "LEFT"), ("equation", "i,i,i,i,i")].map(text);
    let result = |name| proto::Attribute { int: code(dtype), ..of_kind(name, Kind::Int) };
    let results = [result("to"), result("dtype"), of_kind("shape", Kind::Ints)];
    results.into_iter().chain(ints).chain(others).chain(texts).collect()
}

fn takes(cpu: &CompNode, importer: Importer, slots: &[Slot], dtype: DType) -> bool {
    let graph = Graph::new(cpu);
    let input = |(index, slot): (usize, Slot)| {
        let dtype = match slot {
            Slot::Data => dtype,
            Slot::Of(other) => other,
            Slot::Omitted => return None,
        };
        Some(graph.declare(InputInfo::new(index.to_string(), dtype, None)).unwrap())
    };
    let mut node = Node {
        graph: &graph,
        opset: NEWEST_OPSET,
        inputs: slots.iter().copied().enumerate().map(input).collect(),
        attributes: attributes(dtype),
        input_types: vec![None; slots.len()],
        output_types: vec![None],
        further_outputs: Vec::new(),
    };
    importer(&mut node).is_ok()
}

/// The most dtypes that any arrangement of the other inputs lets the data have. Inputs are omitted
/// only if need be, since an operator that is left with nothing to do may check nothing.
fn dtypes(cpu: &CompNode, name: &str, importer: Importer) -> Vec<DType> {
    if name.starts_with("QLinear") {
        let (data, scale) = (Slot::Data, Slot::Of(F32));
        let slots = [data, scale, data, data, scale, data, scale, data];
        return DTYPES.into_iter().filter(|&dtype| takes(cpu, importer, &slots, dtype)).collect();
    }
    let first = match name {
        "ConstantOfShape" => Slot::Of(I64),
        "Where" => Slot::Of(Bool),
        "Multinomial" => Slot::Of(F32),
        _ => Slot::Data,
    };
    let kinds = [Slot::Data, Slot::Of(I64), Slot::Of(F32), Slot::Of(Bool), Slot::Omitted];
    let arrangements =
        (0..125).map(|n| [first, kinds[n % 5], kinds[n / 5 % 5], kinds[n / 25], kinds[n / 25]]);
    let taken = arrangements.map(|slots| {
        let dtypes = DTYPES.into_iter().filter(|&dtype| takes(cpu, importer, &slots, dtype));
        (Vec::from_iter(dtypes), !slots.contains(&Slot::Omitted))
    });
    let best = taken.max_by_key(|(dtypes, is_full)| (*is_full && !dtypes.is_empty(), dtypes.len()));
    best.unwrap().0
}

fn table() -> String {
    let (cpu, mut rows) = (CompNode::host().unwrap(), BTreeMap::<_, Vec<_>>::new());
    for &(name, importer) in OPERATORS {
        let dtypes = dtypes(&cpu, name, importer);
        assert!(!dtypes.is_empty(), "{name} takes no dtype; does it need another attribute?");
        let cell = match dtypes.len() {
            len if len == DTYPES.len() => format!("All: {}", listed(DTYPES)),
            _ if dtypes == DTYPES[..DTYPES.len() - 1] => "All but bool".into(),
            _ => listed(&dtypes),
        };
        rows.entry((DTYPES.len() - dtypes.len(), cell)).or_default().push(name);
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

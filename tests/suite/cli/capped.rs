//! The command with 2 GiB of address space, and small files that ask for far more.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Output;

use super::{DIGITS, Scratch, npy};
use crate::harness::*;
use crate::protobuf::{Message, graph, initializer, message, model, node};

tests!(
    real_work_fits,
    planning_makes_up_no_values,
    vast_tensors_are_refused,
    vast_tables_are_refused,
    files_of_too_many_parts_are_refused,
    protobuf_groups_are_refused,
);

/// A terabyte of floats is over the limit, and the other sizes only over the cap.
const LENGTHS: [(i64, &str); 3] =
    [(1 << 38, "limit of 512 GiB"), (1 << 34, "out of memory"), (1 << 30, "out of memory")];

impl Scratch {
    fn run_capped(&self, line: &str) -> Output {
        let cap = || {
            let limit = libc::rlimit { rlim_cur: 2 << 30, rlim_max: 2 << 30 };
            // SAFETY: the call only reads `limit`.
            match unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        };
        let mut command = self.command(line);
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(cap) }.output().unwrap()
    }

    /// Running the model ends in one short message that has `reason`, and not in a signal.
    #[track_caller]
    fn refuses(&self, what: &str, model: &[u8], arguments: &str, reason: &str) {
        self.write("model.onnx", model);
        let output = self.run_capped(&format!("bench model.onnx --on cpu0 {arguments}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{what}: {said}");
        assert!(said.contains(reason) && said.len() < 400, "{what}: {said}");
    }
}

async fn real_work_fits() -> Result<()> {
    let scratch = Scratch::new();
    std::fs::copy(&*DIGITS, scratch.0.path().join("digits.onnx"))?;
    for node in ["cpu:default", "multithread4"] {
        let output =
            scratch.run_capped(&format!("plan digits.onnx --on {node} --trace trace.json"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}

async fn planning_makes_up_no_values() -> Result<()> {
    let scratch = Scratch::new();
    let negating = |input| giving_y(&[node("Neg", &[input], "y")], &[]);
    scratch.write("open.onnx", model(18, negating("x")));
    scratch.write("fixed.onnx", model(18, negating("a").bytes(11, declared("a", &[1 << 30]))));
    for arguments in ["fixed.onnx", "open.onnx --shape x=32768x32768"] {
        let output = scratch.run_capped(&format!("plan --on cpu0 {arguments}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}

fn ints(name: &str, values: &[i64]) -> Message {
    initializer(name, &vector(values))
}

fn float(name: &str, value: f32) -> Message {
    initializer(name, &Tensor::scalar(value))
}

/// Floats of a stated shape.
fn declared(name: &str, dims: &[i64]) -> Message {
    let dims = Vec::from_iter(dims.iter().map(|&size| message().int(1, size)));
    let ty = message().int(1, 1).bytes(2, message().each(1, &dims));
    message().bytes(1, name).bytes(2, message().bytes(1, ty))
}

/// A graph that gives `y`, and has the weight `one`, which is a float of the shape `[1]`.
fn giving_y(nodes: &[Message], weights: &[Message]) -> Message {
    graph(nodes, &["y"]).bytes(5, initializer("one", &vector(&[1f32]))).each(5, weights)
}

async fn vast_tensors_are_refused() -> Result<()> {
    let scratch = Scratch::new();
    // The file is sparse, and takes no room.
    std::fs::File::create(scratch.0.path().join("data"))?.set_len(1 << 36)?;
    for (len, reason) in LENGTHS {
        let refuses = |what: &str, graph, reason| {
            scratch.refuses(&format!("{what} of {len}"), &model(18, graph), "", reason)
        };
        let (size, bounds) = (ints("size", &[len]), [float("0", 0.0), float("end", len as f32)]);
        for (operator, inputs, weights) in [
            ("ConstantOfShape", &["size"][..], vec![size.clone()]),
            ("Expand", &["one", "size"], vec![size.clone()]),
            ("Tile", &["one", "size"], vec![size.clone()]),
            ("Range", &["0", "end", "one"], bounds.into()),
        ] {
            refuses(operator, giving_y(&[node(operator, inputs, "y")], &weights), reason);
        }
        let square =
            [ints("pads", &[0, 0, 1 << 15, len >> 15]), ints("size", &[1 << 15, len >> 15])];
        for (operator, inputs) in [("Pad", &["m", "pads"][..]), ("Resize", &["m", "", "", "size"])]
        {
            let graph = giving_y(&[node(operator, inputs, "y")], &square);
            refuses(operator, graph.bytes(5, initializer("m", &random(&[1, 1], 0))), reason);
        }

        let shaping =
            [node("ConstantOfShape", &["size"], "a"), node("Resize", &["one", "", "a"], "y")];
        refuses("a computed shape", giving_y(&shaping, &[size]), reason);

        let name = |step| if step == len.ilog2() { "y".into() } else { format!("v{step}") };
        let mut doubling = vec![node("Identity", &["one"], "v0")];
        for step in 0..len.ilog2() {
            let (from, other) = (name(step), format!("n{step}"));
            doubling.push(node("Neg", &[&from], &other));
            doubling.push(node("Concat", &[&from, &other], &name(step + 1)).with_int("axis", 0));
        }
        refuses("folding", giving_y(&doubling, &[]), reason);

        let tensor = message().int(1, len).int(2, 1).bytes(8, "y");
        let short = if len == LENGTHS[0].0 { reason } else { "bytes, not 4" };
        refuses("an initializer", giving_y(&[], &[tensor.clone().bytes(9, [0; 4])]), short);
        let location = message().bytes(1, "location").bytes(2, "data");
        refuses("external data", giving_y(&[], &[tensor.bytes(13, location).int(14, 1)]), reason);

        let source = "@group(0) @binding(0) var<storage, read_write> y: array<f32>;
            @compute @workgroup_size(1) fn main() { y[0] = 1; }";
        let source = message().bytes(1, "source").bytes(4, source).int(20, 3);
        let kernel = node("Kernel", &[], "y").bytes(7, "compnode").bytes(5, source);
        let graph = giving_y(&[kernel.with_ints("workgroups", &[1])], &[]);
        let own = message().bytes(8, message().bytes(1, "compnode").int(2, 1));
        let bytes = [model(18, graph.bytes(13, declared("y", &[len]))), own.0].concat();
        // No buffer of a kernel may have 2 GiB, which may be the first reason that is met.
        scratch.refuses("a kernel's output", &bytes, "", "bytes");

        let relu = |input| giving_y(&[node("Relu", &[input], "y")], &[]);
        refuses("a made-up input", relu("a").bytes(11, declared("a", &[len])), reason);
        let bytes = model(18, relu("x"));
        scratch.refuses("a made-up shape", &bytes, &format!("--shape x={len}"), reason);
        scratch.write("x.npy", npy("<f4", "False", &format!("{len},"), &[0; 4]));
        scratch.refuses("a header", &bytes, "--input x=x.npy", "x.npy");
    }
    Ok(())
}

/// Each has an entry for every position along one axis.
async fn vast_tables_are_refused() -> Result<()> {
    let (scratch, len) = (Scratch::new(), 1 << 30);
    let weights = [ints("size", &[len]), ints("pads", &[0, len])];
    let expand = node("Expand", &["one", "size"], "long");
    for (what, nodes) in [
        ("Pad", vec![node("Pad", &["one", "pads"], "y")]),
        ("Resize", vec![node("Resize", &["one", "", "", "size"], "y")]),
        ("MatMul", vec![expand, node("MatMul", &["long", "long"], "y")]),
    ] {
        scratch.refuses(what, &model(18, giving_y(&nodes, &weights)), "", "out of memory");
    }
    Ok(())
}

/// Decoded, each would take over 2 GiB.
async fn files_of_too_many_parts_are_refused() -> Result<()> {
    let scratch = Scratch::new();
    let empty = |tag| Message(message().bytes(tag, []).0.repeat(20_000_000));
    scratch.refuses("initializers", &model(18, empty(5)), "", "over 4194304");
    scratch.refuses("attributes", &model(18, message().bytes(1, empty(5))), "", "over 4194304");
    let subgraph = message().bytes(1, message().bytes(5, message().bytes(6, empty(1))));
    scratch.refuses("a subgraph", &model(18, subgraph), "", "over 4194304");
    scratch.refuses("a function", &message().bytes(25, empty(7)).0, "", "over 4194304");

    let nodes = Message(message().bytes(1, []).0.repeat((1 << 19) + 1));
    scratch.refuses("nodes", &model(18, nodes), "", "524289 nodes; the limit is 524288");
    Ok(())
}

/// Groups could nest without end. One could also hide a length from the count of parts, which would
/// then pass over the rest of the file.
async fn protobuf_groups_are_refused() -> Result<()> {
    let (scratch, [opens, closes]) = (Scratch::new(), [3, 4].map(|wire| vec![3 << 3 | wire]));
    scratch.refuses("nesting", &opens.repeat(1 << 20), "", "protobuf group");

    let endless = [&[2 << 3 | 2][..], &[0xff; 9], &[1]].concat();
    let parts = Message(message().bytes(5, []).0.repeat(20_000_000));
    let file = [opens, message().bytes(7, endless).0, closes, model(18, parts)].concat();
    scratch.refuses("hiding", &file, "", "protobuf group");
    Ok(())
}

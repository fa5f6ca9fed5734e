//! How the time to compile grows with the size of a graph, from building it to its first result.
//!
//! `cargo bench --bench compile` fails if ten times the operators take over 15 times as long.

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
use native::main;

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::env;
    use std::process::{Command, ExitCode, Stdio};
    use std::time::Instant;

    use compnode::{CompNode, DType, Graph, Result, Sequence, Tensor, Var};

    const SIZES: [usize; 2] = [10_000, 100_000];
    const ROUNDS: usize = 7;
    const TARGET: f64 = 15.0;

    type Build = fn(&CompNode, usize) -> Result<Sequence>;

    const GRAPHS: [(&str, Build); 5] = [
        ("A chain", chain),
        ("A chain with duplicates and constants", wasteful),
        ("Branches of one input, concatenated", wide),
        ("An input and an output for each operator", many_ends),
        ("A chain in an ONNX file", onnx),
    ];

    fn chain(node: &CompNode, size: usize) -> Result<Sequence> {
        let graph = Graph::new(node);
        let x = graph.input("x", DType::F32, ["n"])?;
        graph.compile([("y", (0..size).try_fold(x.clone(), |sum, _| sum.add(&x))?)])
    }

    fn wasteful(node: &CompNode, size: usize) -> Result<Sequence> {
        let graph = Graph::new(node);
        let mut y = graph.input("x", DType::F32, ["n"])?;
        for _ in 0..size / 5 {
            let one = graph.constant(Tensor::scalar(1f32))?.sqrt()?;
            y = y.softmax(0)?.add(&y.mul(&one)?.softmax(0)?)?;
        }
        graph.compile([("y", y)])
    }

    fn wide(node: &CompNode, size: usize) -> Result<Sequence> {
        let graph = Graph::new(node);
        let x = graph.input("x", DType::F32, ["n"])?;
        let branch = |index| x.add(index as f32);
        let branches: Vec<_> = (0..size).map(branch).collect::<Result<_>>()?;
        graph.compile([("y", Var::concat(&branches, 0)?)])
    }

    fn many_ends(node: &CompNode, size: usize) -> Result<Sequence> {
        let graph = Graph::new(node);
        let output = |index: usize| {
            let name = index.to_string();
            Ok((name.clone(), graph.input(&name, DType::F32, [&*name])?.relu()?))
        };
        graph.compile((0..size).map(output).collect::<Result<Vec<_>>>()?)
    }

    /// One length-delimited field of a protocol buffer.
    fn field(tag: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
        let (mut bytes, mut len) = (vec![tag << 3 | 2], contents.as_ref().len());
        while len > 0x7f {
            bytes.push(len as u8 | 0x80);
            len >>= 7;
        }
        [&bytes, &[len as u8][..], contents.as_ref()].concat()
    }

    fn onnx(node: &CompNode, size: usize) -> Result<Sequence> {
        const FLOAT: [u8; 2] = [1 << 3, 1];
        const OPSET_17: [u8; 2] = [2 << 3, 17];
        let name = |index: usize| index.to_string();
        let add = |index| {
            let ends = [field(1, name(index)), field(1, name(0)), field(2, name(index + 1))];
            field(1, [ends.concat(), field(4, "Add")].concat())
        };
        let mut graph: Vec<_> = (0..size).flat_map(add).collect();
        graph.extend(field(11, [field(1, name(0)), field(2, field(1, FLOAT))].concat()));
        graph.extend(field(12, field(1, name(size))));
        Sequence::from_onnx(node, &[field(7, graph), field(8, OPSET_17)].concat())
    }

    fn milliseconds(build: Build, size: usize) -> Result<f64> {
        let (node, x) = (CompNode::load_blocking("cpu:default")?, Tensor::zeros(DType::F32, [4])?);
        let start = Instant::now();
        let mut sequence = build(&node, size)?;
        let inputs: Vec<_> = sequence.inputs().map(|input| (input.name.clone(), &x)).collect();
        sequence.run_blocking(inputs)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    /// In one process, a small graph would find its memory ready, where a large one has left it.
    fn in_new_process(graph: usize, size: usize) -> Result<f64> {
        let mut child = Command::new(env::current_exe()?);
        child.args([graph, size].map(|it| it.to_string())).stderr(Stdio::inherit());
        Ok(String::from_utf8_lossy(&child.output()?.stdout).parse().expect("it prints a time"))
    }

    pub fn main() -> Result<ExitCode> {
        let mut status = ExitCode::SUCCESS;
        let numbers: Vec<usize> = env::args().filter_map(|it| it.parse().ok()).collect();
        if let [graph, size] = numbers[..] {
            print!("{}", milliseconds(GRAPHS[graph].1, size)?);
            return Ok(status);
        }
        println!("| Graph | 10,000 operators | 100,000 | Ratio |\n|---|---|---|---|");
        for (graph, (name, _)) in GRAPHS.iter().enumerate() {
            let mut fastest = [f64::INFINITY; 2];
            for _ in 0..ROUNDS {
                for (fastest, size) in fastest.iter_mut().zip(SIZES) {
                    *fastest = fastest.min(in_new_process(graph, size)?);
                }
            }
            let [small, large] = fastest;
            println!("| {name} | {small:.0} ms | {large:.0} ms | {:.1} |", large / small);
            if large / small > TARGET {
                eprintln!("{name}: the ratio is above its target of {TARGET}");
                status = ExitCode::FAILURE;
            }
        }
        Ok(status)
    }
}

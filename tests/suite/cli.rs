//! The `compnode` command.

mod archives;
#[cfg(target_os = "linux")]
mod capped;
mod files;
mod generate;
mod made_up;
#[cfg(target_os = "linux")]
mod manual;
#[cfg(target_os = "linux")]
mod plugins;
mod tools;
mod tuning;
#[cfg(unix)]
mod writing;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::harness::*;
use crate::models::{cases, tensors};
use crate::protobuf::{graph, initializer, model, node};

static DIGITS: LazyLock<String> =
    LazyLock::new(|| crate_path("assets/digits.onnx").display().to_string());

tests!(
    the_demo_reads_digits_on_every_device,
    devices_and_locators_are_described,
    the_listing_is_printed_whole,
    the_vector_instructions_can_be_held_back,
    real_models_give_onnx_runtimes_outputs,
    bench_takes_shapes_in_turn,
    each_failure_is_one_message_and_no_file,
    usage_errors_exit_with_2,
);

/// A folder to run the command in.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// A command line whose arguments are separated by spaces.
    fn command(&self, line: &str) -> Command {
        let moved = env::var_os("CARGO_BIN_EXE_compnode");
        let mut command = Command::new(moved.unwrap_or(env!("CARGO_BIN_EXE_compnode").into()));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command
    }

    fn run(&self, line: &str, more: &[&str]) -> Output {
        self.command(line).args(more).output().unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str, more: &[&str]) -> Value {
        let output = self.run(&format!("{line} --json"), more);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn read_npy(&self, name: impl AsRef<Path>) -> Tensor {
        let file = npyz::NpyFile::new(fs::File::open(self.0.path().join(name)).unwrap()).unwrap();
        let shape = Vec::from_iter(file.shape().iter().map(|&dim| dim as usize));
        Tensor::from_vec::<f32>(shape, file.into_vec().unwrap()).unwrap()
    }
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.0.path().join(name)).unwrap()
}

fn errors(output: Output) -> String {
    String::from_utf8(output.stderr).unwrap()
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

async fn the_demo_reads_digits_on_every_device() -> Result<()> {
    let scratch = Scratch::new();
    let report = scratch.json("", &[]);
    let rows = report["devices"].as_array().unwrap();
    assert_eq!(rows.len(), devices().await.present.len());
    for row in rows {
        assert_eq!((&row["digits"], &row["agrees"]), (&report["labels"], &json!(true)));
    }
    assert!(
        String::from_utf8_lossy(&scratch.run("demo", &[]).stdout).contains("0 1 2 3 4 5 6 7 8 9")
    );
    assert!(fs::metadata(&*DIGITS)?.len() < 100_000);
    Ok(())
}

async fn the_listing_is_printed_whole() -> Result<()> {
    let (scratch, found) = (Scratch::new(), devices().await);
    let report = scratch.json("devices", &[]);
    let text = String::from_utf8(scratch.run("devices", &[]).stdout).unwrap();
    for (index, device) in found.present.iter().enumerate() {
        let printed = |key: &str| &report["devices"][index][key];
        let keys = ["label", "hardware_id", "memory", "warp_size", "max_grid", "max_block"];
        let DeviceInfo { hardware_id, memory, warp_size, max_grid, max_block, .. } = device;
        let facts = json!([device.label(), hardware_id, memory, warp_size, max_grid, max_block]);
        assert_eq!(json!(keys.map(printed)), facts);
        assert!(text.contains(&device.label()), "{text}");
    }
    let with_grids = found.present.iter().filter(|it| it.max_grid.is_some());
    assert_eq!(text.matches("largest grid").count(), with_grids.count());

    let again = scratch.json("devices", &[report["list"].as_str().unwrap()]);
    assert_eq!((&again["devices"], &again["absent"]), (&report["devices"], &json!([])));
    assert_eq!(scratch.json("devices 0:CPU-5", &[])["list"], "0:CPU-1");
    assert_eq!(scratch.run("devices 0:GPU-64", &[]).status.code(), Some(1));
    Ok(())
}

async fn the_vector_instructions_can_be_held_back() -> Result<()> {
    let scratch = Scratch::new();
    let listed = |cap: &str| {
        let output = scratch.command("devices").env("COMPNODE_SIMD", cap).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        ["AVX-512", "AVX2", "NEON", "portable code"]
            .into_iter()
            .find(|it| text.contains(it))
            .unwrap()
    };
    let expected = match listed("") {
        "AVX-512" | "AVX2" => ["AVX2", "portable code"],
        other => [other; 2],
    };
    assert_eq!(["avx2", "portable"].map(listed), expected);
    Ok(())
}

async fn devices_and_locators_are_described() -> Result<()> {
    let scratch = Scratch::new();
    let report = scratch.json("devices", &[]);
    assert_eq!(report["devices"][0]["locator"], resolve("cpu").await?.logical.to_string());
    let absent = report["absent"].as_array().unwrap();
    assert_eq!(
        absent.iter().any(|it| it["type"] == "rocm" && it["reason"].is_string()),
        device_count(DeviceType::Rocm).await == 0
    );
    assert_eq!(
        scratch.json("resolve cpux:2", &[]),
        json!({ "logical": "cpux:2", "physical": "cpu0:2" })
    );
    if gpu().await.is_some() && !delegated_without_cuda() {
        assert_eq!(scratch.json("resolve gpu0 --allow-software", &[])["physical"], "wgpu0:0");
        assert_eq!(
            scratch.json("resolve gpu0 --allow-software --no-fallback", &[])["physical"],
            "gpu0:0"
        );
    }
    Ok(())
}

async fn real_models_give_onnx_runtimes_outputs() -> Result<()> {
    let (Some(minilm), Some(resnet)) = (cases("minilm.tsv").await, cases("resnet18.tsv").await)
    else {
        return Ok(());
    };
    let locators = ["cpu0", "multithread2"]
        .into_iter()
        .chain(gpu().await.map(|_| "wgpu0"))
        .chain(cuda().await.map(|_| "gpu0"));
    for (locator, case) in
        locators.flat_map(|it| minilm.iter().chain(&resnet).map(move |case| (it, case)))
    {
        let mut arguments = vec![fixture_path(&case.model).display().to_string(), "--input".into()];
        arguments.extend(
            case.inputs
                .iter()
                .map(|(name, file)| format!("{name}={}", fixture_path(file).display())),
        );
        let scratch = Scratch::new();
        scratch.json(
            &format!("run --on {locator} --out out"),
            &Vec::from_iter(arguments.iter().map(String::as_str)),
        );
        for (name, expected) in tensors(&case.outputs).await? {
            let actual = scratch.read_npy(format!("out/{name}.npy"));
            assert_eq!(actual.shape(), expected.shape());
            assert_close(&actual, &floats(&expected), 1e-4, (locator, &case.model));
        }
    }
    Ok(())
}

async fn bench_takes_shapes_in_turn() -> Result<()> {
    let scratch = Scratch::new();
    let report = scratch
        .json("bench --on cpu0 --runs 6 --shape images=1x8x8 --shape images=3x8x8", &[&DIGITS]);
    assert_eq!((&report["runs"], &report["steps"]), (&json!(6), &json!(5)));
    let time = |key: &str| report[key].as_f64().unwrap();
    assert!(0.0 < time("min_ms") && time("min_ms") <= time("median_ms") && time("load_ms") > 0.0);
    // Only the second shape is wrong.
    assert_eq!(
        scratch.run("bench --shape images=1x8x8 --shape images=1x9x8", &[&DIGITS]).status.code(),
        Some(1)
    );
    Ok(())
}

async fn each_failure_is_one_message_and_no_file() -> Result<()> {
    let scratch = Scratch::new();
    let digits = fs::read(&*DIGITS)?;
    scratch.write("digits.onnx", &digits);
    scratch.write("cut.onnx", &digits[..9000]);
    scratch.write(
        "odd.onnx",
        model(17, graph(&[node("Momentum", &["x"], "a"), node("Adam", &["a"], "y")], &["y"])),
    );
    let gather = graph(&[node("Relu", &["x"], "a"), node("Gather", &["x", "i"], "y")], &["a", "y"]);
    scratch.write("gather.onnx", model(13, gather.bytes(5, initializer("i", &vector(&[64i64])))));
    let clash = [node("Relu", &["x"], "a/b"), node("Relu", &["x"], "a:b")];
    scratch.write("clash.onnx", model(13, graph(&clash, &["a/b", "a:b"])));
    let square = [node("Transpose", &["x"], "a"), node("Add", &["x", "a"], "y")];
    scratch.write("square.onnx", model(13, graph(&square, &["y"])));
    scratch.write("x.npy", npy("<f4", "False", "1, 8, 8", &[0; 256]));
    scratch.write("flat.npy", npy("<f4", "False", "64,", &[0; 256]));
    scratch.write("ints.npy", npy("<i4", "False", "1, 8, 8", &[0; 256]));
    scratch.write("short.npy", npy("<f4", "False", "1000000, 1000000", &[0; 256]));
    scratch.write("long.npy", npy("<f4", "False", "1, 2000000", &vec![0; 8_000_000]));

    let mut cases = vec![
        ("digits.onnx --on tpu0", "bad locator \"tpu0\""),
        ("digits.onnx --on rocm63", "the devices present are"),
        ("absent.onnx", "absent.onnx"),
        ("cut.onnx", "cut short"),
        ("x.npy", "x.npy: this is a NumPy array, not an ONNX model"),
        ("odd.onnx", "Adam (opset 17), Momentum (opset 17)"),
        ("digits.onnx", "missing input: images"),
        ("digits.onnx --input x=x.npy", "no input \"x\"; the inputs are: images"),
        ("digits.onnx --input images=flat.npy", "must be f32[batch, 8, 8], not f32[64]"),
        ("digits.onnx --input images=ints.npy", "holds int32, but the model wants f32"),
        ("digits.onnx --input images=short.npy", "short.npy"),
        ("digits.onnx --input images=digits.onnx", "not a .npy file"),
        ("clash.onnx --input x=x.npy", "a_b.npy"),
        ("gather.onnx --on cpu0 --input x=flat.npy", "index 64 is out of range"),
        ("square.onnx --on cpu0 --input x=long.npy", "out of memory"),
    ];
    if gpu().await.is_some() {
        cases.push(("gather.onnx --on wgpu0 --input x=flat.npy", "index 64 is out of range"));
        cases.push(("square.onnx --on wgpu0 --input x=long.npy", "out of memory"));
    }
    if cuda().await.is_some() {
        cases.push(("gather.onnx --on gpu0 --input x=flat.npy", "index 64 is out of range"));
        cases.push(("square.onnx --on gpu0 --input x=long.npy", "out of memory"));
    }
    for (arguments, words) in cases {
        let output = scratch.run(&format!("run --out out {arguments}"), &[]);
        let printed = String::from_utf8_lossy(&output.stderr);
        let message = printed.strip_prefix("error: ").unwrap_or_default();
        assert!(message.contains(words) && message.lines().count() == 1, "{arguments}: {printed}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{arguments}");
        assert!(!scratch.0.path().join("out").exists(), "{arguments}");
    }
    Ok(())
}

async fn usage_errors_exit_with_2() -> Result<()> {
    for line in [
        "frobnicate",
        "resolve",
        "run m.onnx",
        "run m.onnx --out o --input x",
        "bench m.onnx --shape x=1xa",
    ] {
        assert_eq!(Scratch::new().run(line, &[]).status.code(), Some(2), "{line}");
    }
    Ok(())
}

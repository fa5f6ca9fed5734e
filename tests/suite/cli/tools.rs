//! `--option`, `--trace`, `plan --svg` and `compare`.

use super::*;
use crate::protobuf::float_input;

tests!(
    options_take_effect,
    each_command_writes_a_trace,
    names_stay_text,
    devices_agree_on_minilm,
    a_fault_planted_in_minilm_is_found,
);

async fn options_take_effect() -> Result<()> {
    let scratch = Scratch::new();
    let plan = |option: &str| format!("plan --on cpu0 --shape images=9x8x8 --option {option}");
    let arena = |reuse: u8| {
        let line = plan(&format!("seq_opt.enable_mem_reuse_alloc={reuse}"));
        scratch.json(&line, &[&DIGITS])["memory"][0]["arena_bytes"].as_u64().unwrap()
    };
    assert!(arena(1) < arena(0));
    let log = |option: &str| errors(scratch.run(&plan(option), &[&DIGITS]));
    assert_eq!(log("graph_opt.jit=2") + &log("log_level=0"), "");
    assert!(log("log_level=2").starts_with("note: "));
    assert!(log("jit=1").contains("\"graph_opt.jit\""));
    assert_eq!(scratch.run(&plan("log_level=high"), &[&DIGITS]).status.code(), Some(2));

    for level in [1, 2] {
        let line = format!(
            "bench --on cpu0 --runs 3 --shape images=1x8x8 --shape images=2x8x8 --option comp_node_seq_record_level={level}"
        );
        assert_eq!(scratch.json(&line, &[&DIGITS])["frozen"], level == 2);
    }

    scratch.write("x.npy", npy("<f4", "False", "1, 8, 8", &[0; 256]));
    let faked = "run --on cpu0 --out out --input images=x.npy --option fake_next_exec=1";
    assert_eq!(scratch.json(faked, &[&DIGITS])["outputs"][0]["shape"][1], 10);
    Ok(())
}

async fn each_command_writes_a_trace() -> Result<()> {
    let scratch = Scratch::new();
    scratch.write("x.npy", npy("<f4", "False", "1, 8, 8", &[0; 256]));
    let steps = scratch.json("plan --on cpu0", &[&DIGITS])["steps"].take();
    let labels = Vec::from_iter(steps.as_array().unwrap().iter().map(|it| &it["label"]));
    for command in ["run --out out", "bench --runs 1", "plan", "compare --against cpu1"] {
        scratch.write("trace.json", "old");
        let line = format!("{command} --on cpu0 --trace trace.json --input images=x.npy");
        scratch.json(&line, &[&DIGITS]);
        let trace: Value = serde_json::from_str(&read(&scratch, "trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let spans = events.iter().filter(|it| it["ph"] == "X" && it["pid"] == 1);
        assert_eq!(Vec::from_iter(spans.map(|it| &it["name"])), labels);
        let tracks = events.iter().filter(|it| it["name"] == "thread_name").count();
        assert_eq!(tracks, 1 + usize::from(command.starts_with("compare")));
    }
    let failed = scratch.run("plan --on cpu0 --trace absent/trace.json", &[&DIGITS]);
    assert!(errors(failed).contains("cannot write absent/trace.json"));
    Ok(())
}

async fn names_stay_text() -> Result<()> {
    let (scratch, name) = (Scratch::new(), "</title><script>&\"\x1b[2J");
    let sum = graph(&[node("Add", &[name, name], "y")], &["y"]).bytes(11, float_input(name));
    scratch.write("m.onnx", model(13, sum));
    let line = "plan m.onnx --on cpu0 --svg plan.svg --trace trace.json --shape";
    let output = scratch.run(line, &[&format!("{name}=3")]);
    assert!(output.status.success() && !output.stdout.contains(&0x1b), "{output:?}");
    let svg = read(&scratch, "plan.svg");
    assert!(
        svg.contains("<title>&lt;/title&gt;&lt;script&gt;&amp;\"\u{fffd}[2J: 12 bytes"),
        "{svg}"
    );
    let trace: Value = serde_json::from_str(&read(&scratch, "trace.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|it| it["name"] == name));

    assert!(!scratch.run(line, &["other=3"]).status.success());
    assert_eq!(read(&scratch, "plan.svg"), svg);
    Ok(())
}

/// The arguments for MiniLM on a padded batch.
async fn minilm() -> Option<Vec<String>> {
    let case = cases("minilm.tsv").await?.remove(1);
    let path = |name: &str| fixture_path(name).display().to_string();
    let inputs = case.inputs.iter().map(|(name, file)| format!("--input={name}={}", path(file)));
    Some(inputs.chain([path(&case.model)]).collect())
}

async fn devices_agree_on_minilm() -> Result<()> {
    let Some(arguments) = minilm().await else { return Ok(()) };
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    for locator in [gpu().await.map(|_| "wgpu0"), cuda().await.map(|_| "gpu0")].iter().flatten() {
        let found =
            Scratch::new().json(&format!("compare --on {locator} --against cpu0"), &arguments);
        assert!(
            found["agreed"].as_u64().unwrap() > 200 && found["difference"].is_null(),
            "{found}"
        );
    }
    Ok(())
}

/// A cuBLAS that passes its calls on to the simulated one, but makes its 14th product 0.5% too large.
#[cfg(target_os = "linux")]
const FAULTY_CUBLAS: &str = r#"
    #include <dlfcn.h>
    #include <cstdlib>
    template <class... Arguments> long forward(const char* name, Arguments... arguments) {
      static void* sound = dlopen(getenv("SOUND_CUBLAS"), RTLD_NOW);
      return reinterpret_cast<long (*)(Arguments...)>(dlsym(sound, name))(arguments...);
    }
    #define FORWARD(name) extern "C" long name(long a, long b, long c) { return forward(#name, a, b, c); }
    FORWARD(cublasCreate_v2) FORWARD(cublasDestroy_v2) FORWARD(cublasSetStream_v2)
    FORWARD(cublasSetWorkspace_v2) FORWARD(cublasSetMathMode) FORWARD(cublasGetStatusString)
    extern "C" long cublasSgemmStridedBatched(
        void* handle, int ta, int tb, int m, int n, int k, const float* alpha, void* a, int lda,
        long sa, void* b, int ldb, long sb, void* beta, void* c, int ldc, long sc, int batches) {
      static int calls;
      float scale = *alpha * (++calls == 14 ? 1.005f : 1.0f);
      return forward(__func__, handle, ta, tb, m, n, k, &scale, a, lda, sa, b, ldb, sb, beta, c,
                     ldc, sc, batches);
    }"#;

async fn a_fault_planted_in_minilm_is_found() -> Result<()> {
    #[cfg(target_os = "linux")]
    if let (Some(simulator), Some(arguments)) = (Simulator::find().await, minilm().await) {
        let (scratch, folders) = (Scratch::new(), simulator.library_path(&[]));
        let files = env::split_paths(&folders).flat_map(fs::read_dir).flatten().flatten();
        let mut files = files.map(|file| (file.file_name().into_string().unwrap(), file.path()));
        let (name, sound) = files.find(|(name, _)| name.starts_with("libcublas.so.")).unwrap();
        scratch.write(&name, simulator.stand_in(FAULTY_CUBLAS));

        let mut command = scratch.command("compare --on gpu0 --against cpu0 --json");
        command.env("LD_LIBRARY_PATH", format!("{}:{folders}", scratch.0.path().display()));
        let output = command.env("SOUND_CUBLAS", sound).args(&arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let found = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["difference"];

        // The 14th follows the second layer's attention, in any order of execution.
        let model =
            Model::from_onnx_file(&CompNode::load("cpu0").await?, arguments.last().unwrap())?;
        model.graph().set_option("graph_opt_level", 0)?;
        let sequence = model.compile()?;
        let faulty = sequence.steps().filter(|step| step.operator == "MatMul").nth(13).unwrap();
        assert_eq!(found["label"], faulty.label);
        let [value, right] = ["value", "reference_value"].map(|it| found[it].as_f64().unwrap());
        assert!((value / right - 1.005).abs() < 1e-4, "{found}");
        assert!(errors(output).contains(faulty.label));
    }
    Ok(())
}

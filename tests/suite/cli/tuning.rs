//! `compnode check`, and what is kept on disk between processes.

use std::process::Stdio;

use super::*;

tests!(
    a_check_reports_each_case_and_speed,
    winners_outlive_the_process,
    processes_share_the_caches_and_rebuild_them,
);

async fn a_check_reports_each_case_and_speed() -> Result<()> {
    let report = Scratch::new().json("check --on cpu0", &[]);
    let [cases, speeds] = ["cases", "speeds"].map(|key| report[key].as_array().unwrap());
    assert!(cases.len() > 10 && cases.iter().all(|it| it["failure"].is_null()), "{report}");
    assert!(speeds.iter().any(|it| it["unit"] == "GFLOP/s"), "{report}");
    Ok(())
}

async fn winners_outlive_the_process() -> Result<()> {
    let Some(_) = gpu().await else { return Ok(()) };
    let scratch = Scratch::new();
    scratch.write("digits.onnx", fs::read(&*DIGITS)?);
    let run = |line: &str, tunes: &str| {
        let mut command = scratch.command(&format!("{line} digits.onnx --on wgpu0 --json"));
        let output = command.env("COMPNODE_CACHE", ".").env("COMPNODE_TUNE", tunes).output();
        serde_json::from_slice::<Value>(&output.unwrap().stdout).unwrap()
    };
    let uses_matvec = |tunes| {
        let plan = run("plan", tunes);
        plan["steps"].as_array().unwrap().iter().any(|it| it["candidate"] == "matvec")
    };
    run("bench", "1");
    let name = concat!("tuning-", env!("CARGO_PKG_VERSION"), ".txt");
    let decided = read(&scratch, name);
    assert!(decided.contains("Gemm by matvec/tiles"), "{decided}");
    run("bench", "1");
    assert_eq!(read(&scratch, name), decided);

    let with_winner = |winner: &str| {
        let keys = decided.lines().filter_map(|line| Some(line.split_once('\t')?.0));
        scratch.write(name, String::from_iter(keys.map(|key| format!("{key}\t{winner};\n"))));
    };
    with_winner("tiles");
    assert!(!uses_matvec("1") && uses_matvec("0"));
    with_winner("matv");
    assert!(uses_matvec("1"));
    Ok(())
}

/// The autotuner's file, the Vulkan driver's pipelines and CUDA's kernels.
async fn processes_share_the_caches_and_rebuild_them() -> Result<()> {
    let (Some(_), Some(_)) = (gpu().await, cuda().await) else { return Ok(()) };
    let (scratch, cache) = (Scratch::new(), tempfile::tempdir()?);
    scratch.write("digits.onnx", fs::read(&*DIGITS)?);
    // `compare` fails unless the device's results are the CPU's, and `bench` runs until it has tuned.
    let crowd = || {
        let lines = ["bench", "compare --against cpu"].into_iter().flat_map(|verb| {
            ["wgpu0", "gpu0"].map(|node| format!("{verb} digits.onnx --on {node}"))
        });
        let start = |line: String| {
            let mut command = scratch.command(&line);
            command.env("COMPNODE_CACHE", cache.path()).env("COMPNODE_TUNE", "1");
            command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for child in Vec::from_iter(lines.map(start)) {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    };
    crowd();

    let entries = fs::read_dir(&cache)?.chain(fs::read_dir(cache.path().join("kernels"))?);
    let paths = entries.map(|it| it.unwrap().path()).filter(|it| it.is_file());
    let damaged = Vec::from_iter(paths.map(|path| {
        let bytes = pattern(path.metadata().unwrap().len() as usize, 1);
        fs::write(&path, &bytes).unwrap();
        (path, bytes)
    }));
    crowd();
    for kind in ["tuning-", "wgpu_pipeline_cache", "kernels"] {
        let mut files = damaged.iter().filter(|(path, _)| path.to_string_lossy().contains(kind));
        assert!(
            files.any(|(path, bytes)| fs::read(path).unwrap() != *bytes),
            "{kind} stays damaged"
        );
    }
    Ok(())
}

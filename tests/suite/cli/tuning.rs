//! `compnode check`, and what the autotuner keeps between processes.

use super::*;

tests!(a_check_reports_each_case_and_speed, winners_outlive_the_process);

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
        scratch.write(name, String::from_iter(keys.map(|key| format!("{key}\t{winner}\n"))));
    };
    with_winner("tiles");
    assert!(!uses_matvec("1") && uses_matvec("0"));
    with_winner("matv");
    assert!(uses_matvec("1"));
    Ok(())
}

//! Finding NVIDIA's libraries, and cards, drivers and compilers of different ages. All simulated.

use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::{TempDir, tempdir};

use super::assert_absent;
use crate::harness::*;
use crate::vendors::tools::*;

tests!(
    libraries_are_found_in_toolkits_and_wheels,
    nvrtc_from_a_wheel_finds_its_builtins,
    nvrtc_without_its_builtins_is_refused,
    a_missing_nvrtc_is_explained_once,
    an_old_driver_is_explained_once,
    a_driver_that_does_not_start_is_explained_once,
    hidden_cards_get_no_warning,
    a_driver_for_cuda_12_0_works,
    an_older_driver_is_given_no_ptx,
    an_old_card_does_not_disable_the_rest,
    an_old_card_gets_an_older_nvrtc,
);

const DRIVER: &str = "COMPNODE_SIM_DRIVER_VERSION";
const FIRST_CARD: &str = "COMPNODE_SIM_CAPABILITY_0";
const WHEEL_13: &str = "lib/python3.12/site-packages/nvidia/cu13/lib";
const NVRTC_13: [&str; 2] = ["nvrtc-13/libnvrtc.so.13", "nvrtc-13/libnvrtc-builtins.so.13.0"];

/// A new folder with links to some of the simulator's `files` in its subfolder `place`.
fn install(place: &str, files: &[&str]) -> Result<TempDir> {
    let (root, simulator) = (tempdir()?, env::var_os("COMPNODE_SIM_LIBRARIES").unwrap());
    let folder = root.path().join(place);
    fs::create_dir_all(&folder)?;
    for file in files.iter().map(|file| Path::new(&simulator).join(file)) {
        std::os::unix::fs::symlink(&file, folder.join(file.file_name().unwrap()))?;
    }
    Ok(root)
}

/// Runs the current test with NVRTC and cuBLAS off the library path, and `variable` set to `root`.
fn run_with(simulator: &Simulator, (variable, root): (&str, &TempDir), more: &[(&str, &str)]) {
    let path = simulator.library_path(&["no-nvrtc", "no-cublas"]);
    let mut environment = vec![("LD_LIBRARY_PATH", &*path), ("COMPNODE_CUDA_SEARCH", "1")];
    environment
        .extend(["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].map(|it| (it, "")));
    // With nowhere to keep kernels, the compiler is always called.
    environment.extend([("COMPNODE_CACHE", "/dev/null"), ("COMPNODE_SIM_REAL_NVRTC", "")]);
    environment.extend([(variable, root.path().to_str().unwrap()), ("WGPU_BACKEND", "noop")]);
    run_in_child(&[&environment, more].concat());
}

/// Checks that there is no CUDA, and that the reason and exactly one warning have all the `words`.
async fn assert_explained_once(words: &[&str]) -> Result<()> {
    let log = Log::start();
    assert_absent(words).await?;
    let lines = log.take();
    let warnings = Vec::from_iter(lines.lines().filter(|line| line.contains("through CUDA")));
    let [warning] = warnings[..] else { panic!("not one warning in {lines:?}") };
    assert!(words.iter().all(|word| warning.contains(word)), "{warning}");
    Ok(())
}

async fn libraries_are_found_in_toolkits_and_wheels() -> Result<()> {
    let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
    if is_child() {
        let node = CompNode::load("auto").await?;
        assert_eq!(node.locator().device_type(), DeviceType::Cuda);
        assert_eq!(layered(&node, 1)?.run([("x", diagonal(2.0))]).await?["y"], diagonal(6.0));
        assert!(simulator.count("cublasSgemmStridedBatched") > 0);
        assert_eq!(cuda::library_paths()?, [PathBuf::from(env::var("EXPECTED").unwrap())]);
        return Ok(());
    }
    for (variable, place) in [
        ("CUDA_HOME", "lib64"),
        ("CUDA_PATH", "targets/x86_64-linux/lib"),
        ("CONDA_PREFIX", "lib"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
    ] {
        let root = install(place, &["lib/libnvrtc.so.12", "lib/libcublas.so.12"])?;
        let expected = root.path().join(place);
        let more = [("EXPECTED", expected.to_str().unwrap()), ("CUDA_BIN_PATH", "")];
        run_with(&simulator, (variable, &root), &more);
    }
    Ok(())
}

async fn nvrtc_from_a_wheel_finds_its_builtins() -> Result<()> {
    let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
    if is_child() {
        assert_eq!(cuda::version()?, 13000);
        return assert_doubles(&CompNode::load("gpu0").await?).await;
    }
    run_with(&simulator, ("VIRTUAL_ENV", &install(WHEEL_13, &NVRTC_13)?), &[(DRIVER, "13000")]);
    Ok(())
}

async fn nvrtc_without_its_builtins_is_refused() -> Result<()> {
    let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
    if is_child() {
        return assert_explained_once(&["libnvrtc-builtins.so.13.0", "nvidia-cuda-nvrtc>=13"])
            .await;
    }
    let root = install("", &NVRTC_13[..1])?;
    let path = format!("{}:{}", root.path().display(), simulator.library_path(&["no-nvrtc"]));
    run_in_child(&[("LD_LIBRARY_PATH", &*path), (DRIVER, "13000")]);
    Ok(())
}

async fn a_missing_nvrtc_is_explained_once() -> Result<()> {
    let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
    if is_child() {
        let install = "pip install \"nvidia-cuda-nvrtc-cu12>=12,<12.5\"";
        return assert_explained_once(&["libnvrtc.so.12", install, "CUDA_HOME"]).await;
    }
    let path = simulator.library_path(&["no-nvrtc"]);
    run_in_child(&[("LD_LIBRARY_PATH", &*path), (DRIVER, "12040")]);
    Ok(())
}

async fn an_old_driver_is_explained_once() -> Result<()> {
    let Some(_) = in_own_process(DeviceType::Cuda, &[(DRIVER, "11080")]) else { return Ok(()) };
    assert_explained_once(&["11.8", "12.0 or later", "install NVIDIA's driver"]).await
}

async fn a_driver_that_does_not_start_is_explained_once() -> Result<()> {
    const SYSTEM_DRIVER_MISMATCH: i32 = 803;
    let Some(simulator) = in_own_process(DeviceType::Cuda, &[]) else { return Ok(()) };
    simulator.fail("cuInit", 0, SYSTEM_DRIVER_MISMATCH);
    assert_explained_once(&["cuInit", "803", "nvidia-smi"]).await
}

async fn hidden_cards_get_no_warning() -> Result<()> {
    let hidden = [("CUDA_VISIBLE_DEVICES", ""), (DRIVER, "11080")];
    let Some(_) = in_own_process(DeviceType::Cuda, &hidden) else { return Ok(()) };
    let log = Log::start();
    assert_eq!((device_count(DeviceType::Cuda).await, &*log.take()), (0, ""));
    Ok(())
}

async fn a_driver_for_cuda_12_0_works() -> Result<()> {
    let Some(_) = in_own_process(DeviceType::Cuda, &[(DRIVER, "12000")]) else { return Ok(()) };
    assert_eq!(cuda::driver_version()?, 12000);
    tour(DeviceType::Cuda).await
}

/// NVRTC 12.8 does not know a card of sm_88, and the driver would refuse its PTX.
async fn an_older_driver_is_given_no_ptx() -> Result<()> {
    let environment = [(DRIVER, "12040"), (FIRST_CARD, "88"), ("COMPNODE_CACHE", "/dev/null")];
    let Some(simulator) = in_own_process(DeviceType::Cuda, &environment) else { return Ok(()) };
    assert_doubles(&CompNode::load("gpu0").await?).await?;
    assert_eq!(["nvrtcGetCUBIN", "nvrtcGetPTX"].map(|it| simulator.count(it)), [1, 0]);
    Ok(())
}

async fn an_old_card_does_not_disable_the_rest() -> Result<()> {
    let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
    if !is_child() {
        let path = simulator.library_path(&["nvrtc-13", "no-nvrtc"]);
        run_in_child(&[("LD_LIBRARY_PATH", &*path), (DRIVER, "13000"), (FIRST_CARD, "61")]);
        return Ok(());
    }
    let log = Log::start();
    assert_doubles(&CompNode::load("gpu1").await?).await?;
    assert_fails!(CompNode::load("gpu0").await, DeviceNotFound, "sm_61", "nvidia-cuda-nvrtc-cu12");
    let lines = log.take();
    assert!(lines.matches("through CUDA").count() == 1 && lines.contains("gpu0 ("), "{lines}");
    Ok(())
}

async fn an_old_card_gets_an_older_nvrtc() -> Result<()> {
    let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
    if !is_child() {
        let path = simulator.library_path(&["nvrtc-13"]);
        let old_card = ("COMPNODE_SIM_CAPABILITY_1", "61");
        run_in_child(&[("LD_LIBRARY_PATH", &*path), (DRIVER, "13000"), old_card]);
        return Ok(());
    }
    assert_eq!((cuda::version()?, &*cuda::gencode()?), (13000, "61 90"));
    for card in ["gpu0", "gpu1"] {
        assert_doubles(&CompNode::load(card).await?).await?;
    }
    Ok(())
}

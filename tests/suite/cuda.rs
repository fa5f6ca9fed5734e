//! What is particular to CUDA, on a real card or a simulated one.

mod installation;
mod large;
mod pieces;
mod simulated;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use compnode::cuda::ForkPolicy;
use tempfile::tempdir;

use crate::harness::*;
use crate::vendors::tools::*;

tests!(
    two_devices_exchange_data_and_wait_for_each_other,
    without_a_driver_nothing_panics,
    without_nvrtc_there_is_no_device,
    without_cublas_products_are_still_right,
    compiled_kernels_are_kept_on_disk_and_rebuilt_if_damaged,
    kernels_on_disk_are_kept_within_a_limit,
    memory_is_reserved_on_request,
    a_bad_reservation_is_refused,
    the_queries_describe_the_installation,
    without_devices_there_is_no_gencode,
    a_fork_is_ignored_logged_or_raised,
);

/// Runs the current test in a process that cannot open one of NVIDIA's libraries.
fn run_without(library: &str) -> Result<()> {
    // The loader gives up on a name at the first file that has it.
    let folder = tempdir()?;
    for version in ["", ".1", ".12", ".13", ".14"] {
        fs::write(folder.path().join(format!("lib{library}.so{version}")), "")?;
    }
    let rest = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let path = format!("{}:{rest}", folder.path().display());
    run_in_child(&[("LD_LIBRARY_PATH", &*path), ("COMPNODE_CUDA_SEARCH", "0")]);
    Ok(())
}

/// Checks that CUDA is absent for a reason that has each of some words, and that nothing else is.
async fn assert_absent(words: &[&str]) -> Result<()> {
    config::set_gpu_fallback(false);
    assert_eq!(device_count(DeviceType::Cuda).await, 0);
    for word in words {
        assert_fails!(CompNode::load("gpu0").await, DeviceNotFound, word);
    }
    assert!(!cuda::has_context());
    assert_doubles(&CompNode::load("auto").await?).await
}

async fn two_devices_exchange_data_and_wait_for_each_other() -> Result<()> {
    let Some(first) = cuda().await else { return Ok(()) };
    if device_count(DeviceType::Cuda).await < 2 {
        leave_out("there is only one CUDA device");
        return Ok(());
    }
    let second = CompNode::load("gpu1").await?;
    assert!(!first.shares_memory_with(&second));
    for (from, to) in [(&first, &second), (&second, &first)] {
        exchange(from, to).await?;

        let (bytes, here, there) = (pattern(70_001, 1), from.alloc(70_001)?, to.alloc(70_004)?);
        here.write(0, &bytes)?;
        there.copy_from(3, &here, ..)?;
        here.fill(0, ..)?;
        assert!(there.read(..).await?[3..] == bytes, "from {from} to {to}");

        let (gate, event) = (Gate::before(from).await?, from.create_event(EventFlags::empty())?);
        event.record()?;
        event.device_wait_by(to)?;
        let behind = to.sync();
        assert!(!behind.is_ready(), "{to} did not wait for {from}");
        gate.open();
        behind.await?;
        assert!(event.finished()?);
    }
    Ok(())
}

async fn without_a_driver_nothing_panics() -> Result<()> {
    if !is_child() {
        return run_without("cuda");
    }
    assert!(cuda::is_built());
    assert_fails!(cuda::driver_version(), Unsupported, "libcuda");
    assert_fails!(cuda::version(), Unsupported, "libcuda");
    assert_absent(&["libcuda.so.1"]).await
}

async fn without_nvrtc_there_is_no_device() -> Result<()> {
    if !is_child() {
        return if cuda_is_present().await { run_without("nvrtc") } else { Ok(()) };
    }
    assert!(cuda::driver_version()? >= 12000);
    assert_fails!(cuda::version(), Unsupported, "libnvrtc");
    assert_absent(&["libnvrtc.so.12"]).await
}

async fn without_cublas_products_are_still_right() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    let errors = product_errors(&node).await?;
    assert!(errors.iter().all(|&error| error < 1e-5), "{errors:?}");
    if !is_child() {
        return run_without("cublas");
    }
    assert!(!fs::read_to_string("/proc/self/maps")?.contains("libcublas"));
    Ok(())
}

async fn compiled_kernels_are_kept_on_disk_and_rebuilt_if_damaged() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    if is_child() {
        return assert_doubles(&node).await;
    }
    let cache = tempdir()?;
    // What is compiled is written to a new file, which then takes the old one's name.
    let run = || -> Result<(PathBuf, u64)> {
        run_in_child(&[("COMPNODE_CACHE", cache.path())]);
        let files = Result::<Vec<_>, _>::from_iter(fs::read_dir(cache.path().join("kernels"))?)?;
        let [file] = &files[..] else { panic!("one kernel gave {files:?}") };
        Ok((file.path(), file.metadata()?.ino()))
    };
    let (path, mut written) = run()?;
    assert_eq!(run()?.1, written, "a kept kernel was compiled again");

    let whole = fs::read(&path)?;
    let mut flipped = whole.clone();
    flipped[whole.len() - 100] ^= 1;
    for damaged in [&flipped, &whole[..whole.len() / 2], &[]] {
        fs::write(&path, damaged)?;
        assert_ne!(std::mem::replace(&mut written, run()?.1), written);
        assert_eq!(run()?.1, written, "a rebuilt kernel was compiled again");
    }
    Ok(())
}

async fn kernels_on_disk_are_kept_within_a_limit() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    if is_child() {
        return assert_doubles(&node).await;
    }
    let cache = tempdir()?;
    let kernels = cache.path().join("kernels");
    fs::create_dir(&kernels)?;
    // The files are sparse, so they take no room.
    let paths = ["00000000000000aa", "00000000000000bb"].map(|name| kernels.join(name));
    for (path, days) in paths.iter().zip([1, 2]) {
        let file = fs::File::create(path)?;
        file.set_len(600 << 20)?;
        file.set_modified(SystemTime::now() - Duration::from_hours(24 * days))?;
    }
    run_in_child(&[("COMPNODE_CACHE", cache.path())]);
    assert_eq!(paths.map(|path| path.exists()), [true, false]);
    assert_eq!(fs::read_dir(kernels)?.count(), 2);
    Ok(())
}

const RESERVE: &str = "MGB_CUDA_RESERVE_MEMORY";

async fn memory_is_reserved_on_request() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    let status = node.memory_status();
    match env::var(RESERVE).as_deref() {
        Ok("b:8388608") => assert_eq!((status.reserved, status.used), (8 << 20, 0)),
        Ok("1") => assert!(status.reserved > status.total.unwrap() / 2, "{status:?}"),
        _ => {
            assert_eq!(status.reserved, 0);
            run_in_child(&[(RESERVE, "b:8388608")]);
            run_in_child(&[(RESERVE, "1")]);
            return Ok(());
        }
    }
    let _buffer = node.alloc(8 << 20)?;
    assert_eq!(node.memory_status().reserved, status.reserved);
    Ok(())
}

async fn a_bad_reservation_is_refused() -> Result<()> {
    if is_child() {
        assert_fails!(CompNode::load("gpu0").await, Invalid, RESERVE, "lots");
    } else if cuda_is_present().await {
        run_in_child(&[(RESERVE, "b:lots")]);
    }
    Ok(())
}

async fn the_queries_describe_the_installation() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    if is_child() {
        assert_eq!(cuda::include_paths()?, ["/kit", "/kit/include"].map(Path::new));
        assert_eq!(cuda::library_paths()?, ["/kit", "/kit/lib64"].map(Path::new));
        return Ok(());
    }
    run_in_child(&[("CUDA_BIN_PATH", "/kit")]);
    if env::var_os("CUDA_BIN_PATH").is_none() {
        let [libraries] = &cuda::library_paths()?[..] else { panic!("not one folder") };
        let mut names = fs::read_dir(libraries)?.map(|file| file.unwrap().file_name());
        assert!(names.any(|name| name.to_string_lossy().starts_with("libnvrtc.so")));
        assert_eq!(cuda::include_paths()?, ["", "..", "../include"].map(|it| libraries.join(it)));
    }

    assert!(cuda::driver_version()? >= 12000);
    assert!((12..=cuda::driver_version()? / 1000).contains(&(cuda::version()? / 1000)));
    let capabilities = Vec::from_iter(cuda::gencode()?.split(' ').map(|it| it.parse().unwrap()));
    assert!(capabilities.is_sorted_by(|a: &u32, b| a < b) && capabilities[0] >= 50);

    // Each test has a thread of its own.
    assert_doubles(&node).await?;
    assert!(!cuda::has_context());
    node.activate()?;
    assert!(cuda::has_context());
    assert!(!std::thread::spawn(cuda::has_context).join().unwrap());
    assert_doubles(&node).await?;
    assert!(cuda::has_context());
    Ok(())
}

async fn without_devices_there_is_no_gencode() -> Result<()> {
    if !is_child() && !cuda_is_present().await || delegated_without_cuda() {
        return Ok(());
    }
    assert_eq!(cuda::gencode()?, "");
    assert_absent(&["gpu0"]).await
}

async fn a_fork_is_ignored_logged_or_raised() -> Result<()> {
    struct Warnings(AtomicUsize);
    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            let about_a_fork = record.args().to_string().contains("fork");
            self.0.fetch_add(about_a_fork.into(), Ordering::SeqCst);
        }
        fn flush(&self) {}
    }
    static WARNINGS: Warnings = Warnings(AtomicUsize::new(0));

    let Some(node) = cuda().await else { return Ok(()) };
    if !is_child() {
        run_in_child(&[] as &[(_, &str)]);
        run_in_child(&[("MGB_THROW_ON_FORK", "1")]);
        return Ok(());
    }
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let mut former = env::var("MGB_THROW_ON_FORK").map_or(ForkPolicy::Log, |_| ForkPolicy::Raise);
    for policy in [ForkPolicy::Ignore, ForkPolicy::Log, ForkPolicy::Raise] {
        assert_eq!(cuda::set_fork_policy(policy), std::mem::replace(&mut former, policy));
        // SAFETY: the child does nothing but exit.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(0),
                child => libc::waitpid(child, &mut 0, 0),
            }
        };
        let next = assert_doubles(&node).await;
        match policy {
            ForkPolicy::Raise => assert_fails!(next, Unsupported, "fork"),
            _ => next?,
        }
        assert_eq!(WARNINGS.0.swap(0, Ordering::SeqCst), usize::from(policy == ForkPolicy::Log));
        assert_doubles(&node).await?;
    }
    Ok(())
}

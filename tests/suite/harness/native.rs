//! The harness under an operating system.

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, Once, PoisonError, mpsc};

use compnode::{CompNode, DeviceType, EventFlags, Result, device_count, devices};

/// Nodes and settings belong to the process, so tests take turns.
pub fn run_alone(test: impl Future<Output = ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    pollster::block_on(test);
}

/// Says that the current test cannot run in full. Under `scripts/test` that is a failure.
pub fn leave_out(reason: &str) {
    refuse_if_strict(reason);
    report_left_out(std::thread::current().name().unwrap_or("a test"), reason);
}

/// The same for what many tests lack, which is said only once.
pub fn leave_out_once(said: &Once, reason: &str) {
    refuse_if_strict(reason);
    said.call_once(|| report_left_out("every test that needs it", reason));
}

fn refuse_if_strict(reason: &str) {
    assert!(env::var_os("COMPNODE_TEST_STRICT").is_none(), "cannot run: {reason}");
}

fn report_left_out(place: &str, reason: &str) {
    note(&format!("LEFT OUT of {place}: {reason}"));
}

/// Prints a line directly, because the test runner hides what passing tests print.
pub fn note(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// The vendors whose backends are built.
pub fn vendors() -> impl Iterator<Item = DeviceType> {
    [
        (DeviceType::Cuda, cfg!(feature = "cuda")),
        (DeviceType::Rocm, cfg!(feature = "rocm")),
        (DeviceType::Cambricon, cfg!(feature = "cambricon")),
        (DeviceType::Atlas, cfg!(feature = "atlas")),
    ]
    .into_iter()
    .filter_map(|(vendor, is_built)| is_built.then_some(vendor))
}

/// A vendor's first card, or the one that `COMPNODE_TEST_CARD` numbers, and never a fallback.
/// `None` once it has been said that the vendor is left out.
pub async fn card(vendor: DeviceType) -> Option<CompNode> {
    let locator = format!("{vendor}{}", env::var("COMPNODE_TEST_CARD").unwrap_or("0".into()));
    if is_present(vendor).await { Some(CompNode::load(&locator).await.unwrap()) } else { None }
}

/// The same, without loading a node.
pub async fn is_present(vendor: DeviceType) -> bool {
    static SAID: [Once; 16] = [const { Once::new() }; _];
    if device_count(vendor).await > 0 {
        return true;
    }
    let absent = devices().await.absent.into_iter().find(|it| it.device_type == vendor).unwrap();
    let reason = format!("{vendor:?} ({}); `scripts/simulate` simulates it", absent.reason);
    leave_out_once(&SAID[vendor.code() as usize], &reason);
    false
}

pub async fn cuda() -> Option<CompNode> {
    card(DeviceType::Cuda).await
}

pub async fn cuda_is_present() -> bool {
    is_present(DeviceType::Cuda).await
}

const CHILD: &str = "COMPNODE_TEST_CHILD";

/// Whether this process was started to run only the current test.
pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs the current test in a new process with more in its environment, checks that it succeeded,
/// and gives what it printed.
pub fn run_in_child(environment: &[(&str, impl AsRef<OsStr>)]) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env(CHILD, "1");
    child.arg("--include-ignored");
    let output =
        child.envs(environment.iter().map(|(name, value)| (name, value))).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && printed.contains("running 1 test"),
        "{}: {printed}",
        output.status
    );
    printed
}

/// In a child, `None`. In any other process, what a child printed.
pub fn delegated() -> Option<String> {
    (!is_child()).then(|| run_in_child(&[] as &[(_, &str)]))
}

/// Whether the current test has been run in another process, because vendors' cards must be absent.
pub fn delegated_without_cuda() -> bool {
    let variables = [
        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "MLU_VISIBLE_DEVICES",
        "ASCEND_RT_VISIBLE_DEVICES",
    ];
    (!is_child()).then(|| run_in_child(&variables.map(|name| (name, "-1")))).is_some()
}

/// A path in the crate. The variable is read again at run time, so that the suite can be moved.
pub fn crate_path(path: &str) -> PathBuf {
    let root = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    PathBuf::from(root).join(path)
}

pub fn fixture_path(name: &str) -> PathBuf {
    crate_path("target/fixtures").join(name)
}

/// A file that `scripts/test` generates.
pub async fn fixture(name: &str) -> Option<Vec<u8>> {
    let missing = |_: &_| leave_out(&format!("{name} is missing; scripts/test generates it"));
    std::fs::read(fixture_path(name)).inspect_err(missing).ok()
}

/// Leaves a saved model for `scripts/python/check_saved.py`, under the name of its original.
pub fn keep_for_peer(name: &str, model: &[u8]) {
    let path = crate_path("target/saved").join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, model).unwrap();
}

/// Holds back the work queued on a node from now on, until it is dropped.
pub struct Gate {
    _keep_shut: mpsc::Sender<()>,
}

impl Gate {
    pub async fn before(node: &CompNode) -> Result<Self> {
        let keeper = CompNode::load("cpu9:9").await?;
        let (sender, opened) = mpsc::channel();
        keeper.add_callback(move || _ = opened.recv())?;
        let event = keeper.create_event(EventFlags::empty())?;
        event.record()?;
        event.device_wait_by(node)?;
        Ok(Self { _keep_shut: sender })
    }

    pub fn open(self) {}
}

//! What a command's files may replace, and what is left when it is stopped.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

use super::files::listing;
use super::*;
use crate::external_data::adding;

tests!(
    separate_weights_are_not_replaced,
    no_file_is_written_twice,
    an_interrupt_leaves_the_former_outputs,
    the_next_run_clears_up_after_a_killed_one,
    runs_take_turns_at_a_folder,
    the_callers_lock_on_the_folder_is_not_waited_for,
    two_paths_may_lead_to_one_folder,
);

const RUN: &str = "run m.onnx --on cpu0 --input x=x.npy --out out";

async fn separate_weights_are_not_replaced() -> Result<()> {
    let (scratch, weights) = (Scratch::new(), vector(&[1f32, 2.0]));
    let at = |name: &str| scratch.0.path().join(name);
    scratch.write("m.onnx", adding(&[("location", "y.npy")]));
    scratch.write("x.npy", npy("<f4", "False", "", &[0; 4]));
    scratch.write("blob", weights.as_bytes());
    symlink("blob", at("y.npy"))?;
    symlink(".", at("here"))?;
    fs::hard_link(at("blob"), at("twin"))?;
    for line in [
        "plan m.onnx --svg y.npy",
        "plan m.onnx --svg blob",
        "bench m.onnx --trace here/blob",
        "compare m.onnx --trace twin",
        "run m.onnx --out .",
        "run m.onnx --out new/../here",
    ] {
        let said = errors(scratch.run(line, &["--on", "cpu0", "--input", "x=x.npy"]));
        assert!(said.contains("y.npy is to be read"), "{line}: {said}");
        assert_eq!(fs::read(at("y.npy"))?, weights.as_bytes(), "{line}");
    }
    Ok(())
}

/// A folder in which `RUN` gives the outputs `a` and `b` of `len` floats, where `out` has older ones.
fn with_former_outputs(len: i64) -> Scratch {
    let (scratch, names) = (Scratch::new(), ["a", "b"]);
    let nodes = names.map(|name| node("Expand", &["x", "len"], name));
    let body = graph(&nodes, &names).bytes(5, initializer("len", &vector(&[len])));
    scratch.write("m.onnx", model(13, body));
    scratch.write("x.npy", npy("<f4", "False", "", &2f32.to_le_bytes()));
    fs::create_dir(scratch.0.path().join("out")).unwrap();
    ["out/a.npy", "out/b.npy"].iter().for_each(|name| scratch.write(name, "former"));
    scratch
}

/// How many of the outputs are the former ones. Nothing else may be in their folder.
#[track_caller]
fn count_former(scratch: &Scratch) -> usize {
    let out = scratch.0.path().join("out");
    assert_eq!(listing(&out), ["a.npy", "b.npy"]);
    ["a.npy", "b.npy"].iter().filter(|it| fs::read(out.join(it)).unwrap() == b"former").count()
}

async fn no_file_is_written_twice() -> Result<()> {
    let scratch = with_former_outputs(1);
    symlink("out", scratch.0.path().join("link"))?;
    for line in [
        "plan m.onnx --on cpu0 --shape x=1 --svg new --trace ./new",
        &format!("{RUN} --trace link/b.npy"),
        "run m.onnx --on cpu0 --input x=x.npy --out new --trace new/a.npy",
    ] {
        assert!(errors(scratch.run(line, &[])).contains("would be written twice"), "{line}");
    }
    let report = fs::File::create(scratch.0.path().join("report"))?;
    let printing = scratch.command(RUN).args(["--trace", "report"]).stdout(report).output()?;
    assert!(errors(printing).contains("report would be written twice"));

    // A chart that cannot be written keeps the trace from being written.
    let both = "plan m.onnx --on cpu0 --shape x=1 --trace out/a.npy --svg absent/chart";
    assert!(errors(scratch.run(both, &[])).contains("cannot write absent/chart"));
    assert_eq!(count_former(&scratch), 2);
    scratch.json("plan m.onnx --on cpu0 --shape x=1 --svg /dev/null --trace /dev/null", &[]);
    Ok(())
}

/// Runs the command, sends it `signal` as soon as it has begun to write, and says what ended it.
fn signal_while_writing(scratch: &Scratch, signal: i32, action: libc::sighandler_t) -> Option<i32> {
    let mut command = scratch.command(RUN);
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, action))) };
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    while listing(&scratch.0.path().join("out")).len() == 2 {
        assert_eq!(child.try_wait().unwrap(), None, "it was never seen to write");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    // SAFETY: the child has not been waited for, so the number is still its own.
    unsafe { libc::kill(child.id() as i32, signal) };
    child.wait().unwrap().signal()
}

/// Outputs that take long enough to write for a test to see it happen.
const LONG: i64 = 1 << 23;

async fn an_interrupt_leaves_the_former_outputs() -> Result<()> {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let scratch = with_former_outputs(LONG);
        let ending = signal_while_writing(&scratch, signal, libc::SIG_DFL);
        // On a busy machine, the signal may come only when all is written.
        let former = count_former(&scratch);
        assert!(former == 0 || (former, ending) == (2, Some(signal)), "{former}, {ending:?}");
    }
    let scratch = with_former_outputs(LONG);
    assert_eq!(signal_while_writing(&scratch, libc::SIGHUP, libc::SIG_IGN), None);
    assert_eq!(count_former(&scratch), 0);
    Ok(())
}

async fn the_next_run_clears_up_after_a_killed_one() -> Result<()> {
    let scratch = with_former_outputs(LONG);
    signal_while_writing(&scratch, libc::SIGKILL, libc::SIG_DFL);
    // A container has another host name each time.
    fs::create_dir_all(scratch.0.path().join("out/.compnode-staged@elsewhere@1/new"))?;
    scratch.json(RUN, &[]);
    assert_eq!(count_former(&scratch), 0);
    Ok(())
}

/// Starts a command, and gives its first note, which is empty if it ends without one.
fn start(scratch: &Scratch, line: &str) -> Result<(Child, String)> {
    let mut child = scratch.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut note = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut note)?;
    Ok((child, note))
}

async fn runs_take_turns_at_a_folder() -> Result<()> {
    let scratch = with_former_outputs(1);
    let lock = scratch.0.path().join("out/.compnode.lock");
    let other_run = fs::File::create(&lock)?;
    other_run.lock()?;
    let [(mut patient, note), (mut stopped, _)] = [start(&scratch, RUN)?, start(&scratch, RUN)?];
    assert!(note.contains("waiting for another process"), "{note}");
    // SAFETY: the child has not been waited for, so the number is still its own.
    unsafe { libc::kill(stopped.id() as i32, libc::SIGTERM) };
    assert_eq!(stopped.wait()?.signal(), Some(libc::SIGTERM));
    assert_eq!(listing(&scratch.0.path().join("out")), [".compnode.lock", "a.npy", "b.npy"]);
    assert_eq!(fs::read(scratch.0.path().join("out/a.npy"))?, b"former");
    drop(other_run);
    assert!(patient.wait()?.success());
    assert_eq!(count_former(&scratch), 0);
    Ok(())
}

fn assert_runs_without_waiting(scratch: &Scratch, line: &str) -> Result<()> {
    let (mut child, note) = start(scratch, line)?;
    if !note.is_empty() {
        child.kill()?;
    }
    assert!(child.wait()?.success() && note.is_empty(), "{note}");
    Ok(())
}

async fn the_callers_lock_on_the_folder_is_not_waited_for() -> Result<()> {
    let scratch = with_former_outputs(1);
    // This is what `flock out compnode ...` does.
    let folder = fs::File::open(scratch.0.path().join("out"))?;
    folder.lock()?;
    assert_runs_without_waiting(&scratch, RUN)?;
    assert_eq!(count_former(&scratch), 0);
    Ok(())
}

async fn two_paths_may_lead_to_one_folder() -> Result<()> {
    let scratch = with_former_outputs(1);
    // Like a mount, a link to a folder that is yet to be made cannot be told from its path.
    symlink("new", scratch.0.path().join("link"))?;
    let line = "run m.onnx --on cpu0 --input x=x.npy --out new --trace link/t.json";
    assert_runs_without_waiting(&scratch, line)?;
    assert_eq!(listing(&scratch.0.path().join("new")), ["a.npy", "b.npy", "t.json"]);
    Ok(())
}

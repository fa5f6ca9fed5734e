//! The rendezvous between real processes, and its command.

use std::env;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use compnode::dist::Rendezvous;

use super::{LONG, SHORT, assert_io};
use crate::harness::*;

tests!(
    thirty_two_processes_pass_a_thousand_barriers,
    the_command_passes_a_barrier_or_says_why_not,
    a_killed_rank_no_longer_counts,
    a_killed_server_fails_those_who_wait,
    the_server_takes_all_the_descriptors_and_says_when_they_are_gone,
);

/// It is killed when it is dropped.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn rendezvous(line: &str) -> Self {
        let moved = env::var_os("CARGO_BIN_EXE_compnode");
        let mut command = Command::new(moved.unwrap_or(env!("CARGO_BIN_EXE_compnode").into()));
        Self::start(command.arg("rendezvous").args(line.split_whitespace()))
    }

    /// Its exit code, and all that it printed.
    fn end(mut self) -> (Option<i32>, String) {
        let mut printed = String::new();
        let mut pipes = self.0.stdout.take().unwrap().chain(self.0.stderr.take().unwrap());
        pipes.read_to_string(&mut printed).unwrap();
        (self.0.wait().unwrap().code(), printed)
    }

    #[track_caller]
    fn assert_ends(self, code: i32, words: &str) {
        let (actual, printed) = self.end();
        assert!(actual == Some(code) && printed.contains(words), "{actual:?}: {printed}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn serve(options: &str) -> (Process, String) {
    let (mut server, mut line) = (Process::rendezvous(&format!("serve {options}")), String::new());
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line.trim().into())
}

/// Returns once rank 0 of 2 is waiting at the barrier: of two such callers, the second is refused.
fn first_of_two(address: &str) -> Process {
    let line = format!("barrier --server {address} --size 2 --rank 0 --timeout 120");
    let mut twins = vec![Process::rendezvous(&line), Process::rendezvous(&line)];
    loop {
        if let Some(refused) = twins.iter_mut().position(|it| it.0.try_wait().unwrap().is_some()) {
            twins.remove(refused).assert_ends(1, "rank 0 is already there");
            return twins.remove(0);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

async fn thirty_two_processes_pass_a_thousand_barriers() -> Result<()> {
    const PLACE: &str = "COMPNODE_TEST_RANK";
    if let Ok(place) = env::var(PLACE) {
        let (rank, address) = place.split_once(' ').unwrap();
        let client = Rendezvous::new(address)?.with_timeout(LONG);
        return (0..1000).try_for_each(|_| client.barrier_blocking(32, rank.parse().unwrap()));
    }
    let (_server, address) = serve("");
    let ranks = Vec::from_iter((0..32).map(|rank| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]);
        Process::start(command.env(PLACE, format!("{rank} {address}")))
    }));
    ranks.into_iter().for_each(|rank| rank.assert_ends(0, "1 passed"));
    Ok(())
}

async fn the_command_passes_a_barrier_or_says_why_not() -> Result<()> {
    let (_server, address) = serve("--listen 127.0.0.1:0 --token sesame");
    let barrier = |rest: &str| Process::rendezvous(&format!("barrier --server {address} {rest}"));
    barrier("--size 1 --rank 0").assert_ends(1, "the token is wrong");
    barrier("--size 1 --rank 1").assert_ends(1, "no rank 1 among 1");
    barrier("--size 1 --rank 0 --timeout nan").assert_ends(2, "seconds");
    barrier("--size 2 --rank 0 --token sesame --timeout 0.3").assert_ends(1, "timed out");
    let first = barrier("--size 2 --rank 0 --token sesame");
    barrier("--size 2 --rank 1 --token sesame --json").assert_ends(0, "\"rank\": 1");
    first.assert_ends(0, "rank 0 of 2 has passed");
    Process::rendezvous(&format!("serve --listen {address}")).assert_ends(1, "cannot listen on");
    assert!(serve("--json").1.starts_with("{\"address\":\"127.0.0.1:"));
    Ok(())
}

async fn a_killed_rank_no_longer_counts() -> Result<()> {
    let (_server, address) = serve("");
    let client = Rendezvous::new(&address)?.with_timeout(LONG);
    drop(first_of_two(&address));
    assert_io(
        client.clone().with_timeout(SHORT).barrier(2, 1).await,
        ErrorKind::TimedOut,
        "timed out",
    );

    // Nor does it keep its place from its successor.
    drop(first_of_two(&address));
    let successor = first_of_two(&address);
    client.barrier(2, 1).await?;
    successor.assert_ends(0, "has passed");
    Ok(())
}

async fn a_killed_server_fails_those_who_wait() -> Result<()> {
    let (server, address) = serve("");
    let waiting = first_of_two(&address);
    drop(server);
    waiting.assert_ends(1, "the server has gone");
    Ok(())
}

async fn the_server_takes_all_the_descriptors_and_says_when_they_are_gone() -> Result<()> {
    let moved = env::var_os("CARGO_BIN_EXE_compnode");
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -Sn 32 && ulimit -Hn 96 && exec \"$0\" rendezvous serve"]);
    let mut server =
        Process::start(command.arg(moved.unwrap_or(env!("CARGO_BIN_EXE_compnode").into())));
    let (mut address, mut complaint) = (String::new(), String::new());
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut address)?;
    let connect = |_| TcpStream::connect(address.trim());

    // ZeroMQ greets each connection that it has accepted.
    let accepted = (0..50).map(connect).collect::<Result<Vec<_>, _>>()?;
    for mut stream in &accepted {
        stream.set_read_timeout(Some(LONG))?;
        stream.read_exact(&mut [0])?;
    }
    let _too_many = (0..50).map(connect).collect::<Result<Vec<_>, _>>()?;
    BufReader::new(server.0.stderr.as_mut().unwrap()).read_line(&mut complaint)?;
    assert!(complaint.contains("has used its 96 file descriptors"), "{complaint}");
    Ok(())
}

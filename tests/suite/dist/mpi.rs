//! Real processes under Open MPI. Each test runs again as every rank.

use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use compnode::dist::{Group, Reduction};

use super::collectives::{PACKINGS, check_all, packed_calls, summing_lookups};
use super::{LONG, SHORT, assert_io};
use crate::frozen::at;
use crate::harness::*;

tests!(
    ranks_agree_on_every_kind_of_node,
    ranks_that_disagree_all_fail_and_go_on,
    a_send_without_its_receive_ends_the_group,
    a_failed_run_is_not_replaced_by_the_next,
    a_rank_that_exits_fails_the_others,
    a_rank_that_never_comes_is_an_error,
    a_killed_rank_ends_the_job,
    another_launcher_is_refused,
);

pub fn is_rank() -> bool {
    env::var_os("OMPI_COMM_WORLD_SIZE").is_some()
}

/// Runs the current test as `size` ranks. Gives whether all succeeded, and what they printed; or
/// `None` once it has been said that something is left out.
pub fn launch(size: usize, environment: &[(&str, &str)]) -> Option<(bool, String)> {
    let mpirun = |size: usize| {
        let mut command = Command::new(crate_path("scripts/mpirun"));
        command.arg(size.to_string()).envs(environment.iter().copied());
        command
    };
    if !mpirun(1).arg("true").output().is_ok_and(|it| it.status.success()) {
        leave_out("scripts/mpirun does not work: it needs Open MPI, iproute2 and user namespaces");
        return None;
    }
    let mut command = mpirun(size);
    command.arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Some((output.status.success(), printed))
}

/// In a rank, its group. In any other process `None`, once `size` ranks have passed the test.
fn group_of(size: usize) -> Option<Group> {
    if !is_rank()
        && let Some((succeeded, printed)) = launch(size, &[])
    {
        assert!(succeeded && printed.matches("1 passed").count() == size, "{printed}");
    }
    is_rank().then(|| Group::mpi_blocking(LONG).unwrap())
}

async fn sum(group: &Group, x: Tensor) -> Result<Tensor> {
    compute(&CompNode::load("cpu0").await?, &[&x], |x| group.all_reduce(&x[0], Reduction::Sum))
        .await
}

async fn ranks_agree_on_every_kind_of_node() -> Result<()> {
    let Some(group) = group_of(4) else { return Ok(()) };
    let node = match group.rank() {
        0 => None,
        1 => gpu().await,
        2 if cfg!(feature = "rocm") => card(DeviceType::Rocm).await,
        _ => Some(CompNode::load("multithread2").await?),
    };
    let node = node.unwrap_or(CompNode::load("cpu:default").await?);
    check_all(&group, &node)?;
    for (options, calls) in PACKINGS {
        assert_eq!(packed_calls(&group, &node, options)?, calls, "{options:?}");
    }
    Ok(())
}

async fn ranks_that_disagree_all_fail_and_go_on() -> Result<()> {
    let Some(group) = group_of(3) else { return Ok(()) };
    let (rank, node) = (group.rank(), CompNode::load("cpu0").await?);
    for odd_one in [vector(&[1, 2, 3]), vector(&[1.0f32, 2.0]), tensor(&[2, 1], &[1, 2])] {
        let x = if rank == 1 { odd_one } else { vector(&[1, 2]) };
        assert_fails!(sum(&group, x).await, Invalid, "AllReduce", "the ranks disagree");
    }
    let x = vector(&[1]);
    assert_fails!(
        compute(&node, &[&x], |x| group.broadcast(&x[0], rank)).await,
        Invalid,
        "disagree"
    );
    assert_eq!(sum(&group, x).await?, vector(&[3]));
    Ok(())
}

/// As `group_of`, for a test that ends the group: the first rank to pass has `mpirun` end the other.
fn doomed_pair() -> Option<Group> {
    if !is_rank()
        && let Some((succeeded, printed)) = launch(2, &[])
    {
        let passed = printed.contains("1 passed") && !printed.contains("panicked");
        assert!(!succeeded && passed, "{printed}");
    }
    is_rank().then(|| Group::mpi_blocking(LONG).unwrap())
}

async fn a_send_without_its_receive_ends_the_group() -> Result<()> {
    let Some(group) = doomed_pair() else { return Ok(()) };
    let (node, x) = (CompNode::load("cpu0").await?, vector(&[1]));
    let both_send = compute(&node, &[&x], |x| group.send(&x[0], 1 - group.rank())).await;
    assert_fails!(both_send, Invalid, "a send to rank");
    assert_fails!(sum(&group, x).await, Invalid, "the group has ended");
    Ok(())
}

async fn a_failed_run_is_not_replaced_by_the_next() -> Result<()> {
    let Some(group) = doomed_pair() else { return Ok(()) };
    let mut sequence = summing_lookups(&group, &CompNode::load("cpu0").await?)?;
    let first_index = if group.rank() == 0 { 9 } else { 0 };
    let [first, second] = [first_index, 1].map(|index| sequence.run(at(&[index])));
    // Rank 1 gets no further than this wait.
    assert_fails!(first.await, Execution, "Gather");
    assert_fails!(second.await, Execution, "the group has ended", "Gather");
    Ok(())
}

async fn a_rank_that_exits_fails_the_others() -> Result<()> {
    let Some(group) = group_of(3) else { return Ok(()) };
    for _ in 0..group.rank() {
        assert_fails!(sum(&group, vector(&[1])).await, Execution, "a rank has exited");
    }
    Ok(())
}

async fn a_rank_that_never_comes_is_an_error() -> Result<()> {
    if !is_rank() {
        let Some((succeeded, printed)) = launch(2, &[]) else { return Ok(()) };
        assert!(!succeeded && printed.matches("1 passed").count() == 1, "{printed}");
        return Ok(());
    }
    let group = Group::mpi(SHORT).await?;
    if group.rank() == 1 {
        // The other's exit has `mpirun` end it.
        thread::sleep(LONG);
    }
    for _ in 0..2 {
        assert_io(sum(&group, vector(&[1])).await, ErrorKind::TimedOut, "the group has ended");
    }
    Ok(())
}

async fn a_killed_rank_ends_the_job() -> Result<()> {
    if !is_rank() {
        let Some((succeeded, printed)) = launch(2, &[]) else { return Ok(()) };
        assert!(
            !succeeded && printed.contains("signal 9") && !printed.contains("1 passed"),
            "{printed}"
        );
        return Ok(());
    }
    let group = Group::mpi(Duration::MAX).await?;
    if group.rank() == 1 {
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    sum(&group, vector(&[1])).await.map(drop)
}

async fn another_launcher_is_refused() -> Result<()> {
    match is_child() {
        true => assert_fails!(Group::mpi(LONG).await, Unsupported, "PMI_SIZE"),
        false => drop(run_in_child(&[("PMI_SIZE", "2")])),
    }
    Ok(())
}

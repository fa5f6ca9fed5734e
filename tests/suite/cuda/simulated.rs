//! What only the simulated driver shows: the calls that it gets, and failures on demand.

use crate::harness::*;
use crate::vendors::tools::*;

tests!(
    devices_copy_directly_if_they_are_peers,
    a_replay_is_one_graph_launch,
    a_spoilt_capture_is_made_again,
    a_graph_of_our_own_kernels_is_not_captured,
    a_stream_waits_for_another_on_the_device,
    a_failure_passes_between_streams_that_wait_on_the_device,
    a_batch_that_fails_to_launch_still_holds_back_its_stream,
    a_large_input_goes_through_pinned_memory,
    tf32_is_used_only_on_request,
    a_refused_launch_names_its_operator,
    a_fault_fails_every_wait_on_its_device,
    a_newer_driver_works,
);

const ILLEGAL_ADDRESS: i32 = 700;
const LAUNCH_OUT_OF_RESOURCES: i32 = 701;
const CAPTURE_INVALIDATED: i32 = 901;
const CUBLAS_EXECUTION_FAILED: i32 = 13;

/// The simulator, in a process that runs only the current test, with more in its environment.
async fn alone(environment: &[(&str, &str)]) -> Option<Simulator> {
    let simulator = Simulator::find().await?;
    if is_child() {
        return Some(simulator);
    }
    let printed = run_in_child(environment);
    assert!(!printed.contains("panicked"), "{printed}");
    None
}

async fn devices_copy_directly_if_they_are_peers() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let counts = || ["cuMemcpyPeerAsync", "cuMemcpyDtoHAsync"].map(|it| simulator.count(it));
    let (source, target) =
        (CompNode::load("gpu0").await?.alloc(64)?, CompNode::load("gpu1").await?.alloc(64)?);
    // The first copy is preceded by a test.
    target.copy_from(0, &source, ..)?;
    sync_all().await?;
    source.fill(5, ..)?;
    let [peer, to_host] = counts();
    target.copy_from(0, &source, ..)?;
    sync_all().await?;
    if is_child() {
        assert_eq!(simulator.count("cuCtxEnablePeerAccess"), 0);
    } else {
        assert_eq!(counts(), [peer + 1, to_host]);
        run_in_child(&[("COMPNODE_SIM_PEERS", "0")]);
    }
    assert_eq!(*target.read(..).await?, [5; 64]);
    Ok(())
}

async fn a_replay_is_one_graph_launch() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let mut sequence = layered(&CompNode::load("gpu0").await?, 3)?;
    sequence.run([("x", diagonal(0.0))]).await?;
    let counts = || {
        [
            "cuGraphLaunch",
            "kernels run",
            "cuLaunchKernel",
            "cublasSgemmStridedBatched",
            "cuMemAlloc",
        ]
        .map(|counter| simulator.count(counter))
    };
    for (x, y) in [(1.0, 42.0), (2.0, 1806.0), (-1.0, 0.0)] {
        let mut expected = counts();
        assert_eq!(sequence.run([("x", diagonal(x))]).await?["y"], diagonal(y));
        expected[0] += 1;
        expected[1] += 3;
        assert_eq!(counts(), expected);
    }
    Ok(())
}

/// Other code in the process can spoil one, by waiting for the whole context.
async fn a_spoilt_capture_is_made_again() -> Result<()> {
    let Some(simulator) = alone(&[]).await else { return Ok(()) };
    let mut sequence = layered(&CompNode::load("gpu0").await?, 1)?;
    simulator.fail("cuStreamEndCapture", 0, CAPTURE_INVALIDATED);
    for x in [1.0, 2.0, 3.0] {
        assert_eq!(sequence.run([("x", diagonal(x))]).await?["y"], diagonal(x * x + x));
    }
    assert_eq!(simulator.count("cuStreamEndCapture"), 2);
    assert!(simulator.count("cuGraphLaunch") >= 2);
    Ok(())
}

async fn a_graph_of_our_own_kernels_is_not_captured() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let node = CompNode::load("gpu0").await?;
    let counts = || ["cuStreamBeginCapture", "cuGraphLaunch"].map(|it| simulator.count(it));
    let [captures, launches] = counts();
    assert_doubles(&node).await?;
    assert_eq!(counts(), [captures, launches + 1]);
    Ok(())
}

async fn a_stream_waits_for_another_on_the_device() -> Result<()> {
    let Some(simulator) = alone(&[]).await else { return Ok(()) };
    let (first, second) = (CompNode::load("gpu0").await?, CompNode::load("gpu0:1").await?);
    let (source, target) = (first.alloc(64)?, second.alloc(64)?);
    simulator.hold(true);
    source.fill(5, ..)?;
    target.copy_from(0, &source, ..)?;
    // The copy is issued though the fill has yet to run.
    while simulator.count("cuMemcpyDtoDAsync") == 0 {
        std::thread::yield_now();
    }
    assert_eq!(simulator.count("cuStreamWaitEvent"), 1);
    simulator.hold(false);
    assert_eq!(*target.read(..).await?, [5; 64]);
    Ok(())
}

async fn a_failure_passes_between_streams_that_wait_on_the_device() -> Result<()> {
    let Some(simulator) = alone(&[]).await else { return Ok(()) };
    let (first, second) = (CompNode::load("gpu0").await?, CompNode::load("gpu0:1").await?);
    let graph = Graph::new(&first);
    let x = graph.input("x", DType::I32, [2])?;
    let (mut sequence, target) = (graph.compile([("y", x.div(&x)?)])?, second.alloc(8)?);
    let zeros = DeviceTensor::from_host(&first, &vector(&[0, 0]))?;
    simulator.hold(true);
    let outputs = sequence.execute([("x", &zeros)])?;
    target.copy_from(0, outputs["y"].buffer(), ..)?;
    while simulator.count("cuStreamWaitEvent") == 0 {
        std::thread::yield_now();
    }
    simulator.hold(false);
    assert_fails!(target.read(..).await, Execution, "divided by zero");
    Ok(())
}

async fn a_batch_that_fails_to_launch_still_holds_back_its_stream() -> Result<()> {
    const INVALID_VALUE: i32 = 1;
    let Some(simulator) = alone(&[]).await else { return Ok(()) };
    let (first, second) = (CompNode::load("gpu0").await?, CompNode::load("gpu0:1").await?);
    let (copy, shared) = (first.alloc(64)?, second.alloc(64)?);
    shared.fill(5, ..)?;
    first.sync().await.and(second.sync().await)?;
    simulator.hold(true);
    copy.copy_from(0, &shared, ..)?;
    simulator.fail("cuStreamWaitEvent", 0, INVALID_VALUE);
    shared.fill(6, ..)?;
    while simulator.count("cuStreamWaitEvent") == 0 {
        std::thread::yield_now();
    }
    let fills = simulator.count("cuMemsetD8Async");
    shared.fill(7, ..)?;
    // This gives a wrong launch its chance. A right one passes however long it is.
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!(simulator.count("cuMemsetD8Async"), fills);
    simulator.hold(false);
    assert_eq!(*copy.read(..).await?, [5; 64]);
    assert_fails!(second.sync().await, Execution, "cuStreamWaitEvent");
    assert_eq!(*shared.read(..).await?, [7; 64]);
    assert_eq!(simulator.count("cuMemsetD8Async"), fills + 1);
    Ok(())
}

async fn a_large_input_goes_through_pinned_memory() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let (node, bytes) = (CompNode::load("gpu0").await?, pattern((3 << 20) + 5, 1));
    let counts = || ["pageable copies", "cuMemcpyHtoDAsync"].map(|it| simulator.count(it));
    let (buffer, [pageable, copies]) = (node.alloc(bytes.len())?, counts());
    buffer.write(0, &bytes)?;
    node.sync().await?;
    assert_eq!(counts(), [pageable, copies + 4]);
    assert!(*buffer.read(..).await? == bytes);
    Ok(())
}

async fn tf32_is_used_only_on_request() -> Result<()> {
    let Some(_) = alone(&[]).await else { return Ok(()) };
    let exact = CompNode::load("gpu0").await?;
    assert!(!config::set_allow_tf32(true));
    let rounding = exact.change_stream(1).await?;
    for (node, bounds) in [(rounding, 1e-5..1e-2), (exact, 0.0..1e-5)] {
        let errors = product_errors(&node).await?;
        assert!(errors.iter().all(|error| bounds.contains(error)), "{node}: {errors:?}");
    }
    Ok(())
}

async fn a_refused_launch_names_its_operator() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let node = CompNode::load("gpu0").await?;
    for (function, status, operator) in [
        ("cuLaunchKernel", LAUNCH_OUT_OF_RESOURCES, "Add"),
        ("cublasSgemmStridedBatched", CUBLAS_EXECUTION_FAILED, "MatMul #0"),
    ] {
        let mut sequence = layered(&node, 1)?;
        simulator.fail(function, 0, status);
        assert_fails!(sequence.run([("x", diagonal(1.0))]).await, Execution, function, operator);
        assert_eq!(sequence.run([("x", diagonal(1.0))]).await?["y"], diagonal(2.0));
    }
    Ok(())
}

async fn a_fault_fails_every_wait_on_its_device() -> Result<()> {
    let Some(simulator) = alone(&[]).await else { return Ok(()) };
    let (node, cpu) = (CompNode::load("gpu0").await?, CompNode::load("cpu0").await?);
    let (mut host, buffer) = (node.alloc_host(4)?, node.alloc(4)?);
    host.fill(7);
    simulator.hold(true);
    simulator.fail("kernel", 0, ILLEGAL_ADDRESS);
    let run = layered(&node, 2)?.run([("x", diagonal(1.0))]);
    let (read, event) = (buffer.read(..), node.create_event(EventFlags::empty())?);
    event.record()?;
    event.device_wait_by(&cpu)?;
    simulator.hold(false);

    assert_fails!(run.await, DeviceLost, "gpu0", "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_fails!(read.await, DeviceLost);
    assert_fails!(event.host_wait().await, DeviceLost);
    assert_fails!(cpu.sync().await, DeviceLost);
    assert_fails!(node.alloc(4), DeviceLost);
    // The driver does not recover within the process.
    assert_fails!(CompNode::load("gpu0").await, DeviceLost, "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_eq!(*host, [7; 4]);
    assert_doubles(&cpu).await?;

    drop((host, buffer, event, node));
    finalize().await?;
    assert_eq!(simulator.count("live contexts"), 0);
    Ok(())
}

async fn a_newer_driver_works() -> Result<()> {
    let Some(_) = alone(&[("COMPNODE_SIM_DRIVER_VERSION", "13000")]).await else { return Ok(()) };
    assert_eq!((cuda::driver_version()?, &*cuda::gencode()?), (13000, "90"));
    tour(DeviceType::Cuda).await
}

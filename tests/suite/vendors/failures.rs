//! Every call to a vendor's library, made to fail once in turn.

use std::collections::BTreeSet;
use std::env;

use super::tools::*;
use crate::harness::*;

per_vendor!(
    each_call_fails_in_turn,
    a_failed_wait_is_reported_once_the_work_has_ended,
    each_call_of_discovery_fails_in_turn
);

mod a_blas_handle_outlives_the_streams_of_captures {
    #[cfg(feature = "cuda")]
    define_test!(cuda, super::capture_again_and_again(compnode::DeviceType::Cuda));
    #[cfg(feature = "rocm")]
    define_test!(rocm, super::capture_again_and_again(compnode::DeviceType::Rocm));
}

/// How a library's functions fail.
struct Refusal {
    /// A status that is neither final nor expected, and its text.
    status: i32,
    text: &'static str,
    out_of_memory: i32,
}

fn refusal(function: &str) -> Refusal {
    let libraries = [
        ("nvrtc", 11, "NVRTC_ERROR_INTERNAL_ERROR", 1),
        ("cublas", 13, "failed on the device", 3),
        ("cu", 999, "CUDA_ERROR_UNKNOWN", 2),
        ("hiprtc", 11, "HIPRTC_ERROR_INTERNAL_ERROR", 1),
        ("rocblas", 6, "rocblas_status_internal_error", 5),
        ("hip", 999, "hipErrorUnknown", 2),
        ("cn", 100_006, "invalid argument", 100_100),
        ("acl", 107_000, "EE9999", 207_001),
    ];
    let known = libraries.into_iter().find(|(prefix, ..)| function.starts_with(prefix));
    let (_, status, text, out_of_memory) = known.unwrap_or_else(|| panic!("whose is {function}?"));
    Refusal { status, text, out_of_memory }
}

/// Whether nobody need hear that `function` failed: it lets go of something, answers a question
/// that may go unanswered, or has a slower way round it.
fn may_go_unreported(function: &str) -> bool {
    let lets_go =
        ["destroy", "free", "unload", "unregister", "release", "reset", "finalize", "pop"];
    let optional = ["memgetinfo", "getmeminfo", "setcurrent"];
    let has_a_detour = ["hostregister", "hostmalloc", "mallochost", "peeraccess"];
    let function = function.to_lowercase();
    [&lets_go[..], &optional, &has_a_detour].concat().iter().any(|it| function.contains(it))
}

#[track_caller]
fn assert_describes(error: &Error, function: &str, Refusal { status, text, .. }: &Refusal) {
    let message = error.to_string();
    for part in [function, &status.to_string(), text] {
        assert!(message.contains(part), "{message:?} lacks {part:?}");
    }
}

/// The tour's outcome if call number `skip` to `function` gives `status`; `None` if it makes fewer.
async fn tour_with_failure(
    vendor: DeviceType,
    simulator: &Simulator,
    (function, skip, status): (&str, i32, i32),
) -> Option<Result<()>> {
    println!("call {skip} to {function} gives {status}");
    let injected = simulator.count("injected failures");
    simulator.fail(function, skip, status);
    let outcome = tour(vendor).await;
    _ = sync_all().await;
    finalize().await.unwrap();
    simulator.fail(function, 0, 0);
    for counter in
        ["live handles", "leaked handles", "bytes on device 0", "bytes on device 1", "pinned bytes"]
    {
        assert_eq!(simulator.count(counter), 0, "{counter}");
    }
    // HIP and CNRT keep a card's context to themselves.
    assert!(
        matches!(vendor, DeviceType::Rocm | DeviceType::Cambricon)
            || simulator.count("live contexts") == 0
    );
    (simulator.count("injected failures") > injected).then_some(outcome)
}

async fn each_call_fails_in_turn(vendor: DeviceType) -> Result<()> {
    // With nowhere to keep kernels, each tour calls the compiler.
    let environment = [("COMPNODE_CACHE", "/dev/null"), ("COMPNODE_SIM_REAL_NVRTC", "")];
    let Some(simulator) = in_own_process(vendor, &environment) else { return Ok(()) };
    assert!(is_present(vendor).await);
    simulator.take_calls();
    tour(vendor).await?;
    finalize().await?;
    let functions = BTreeSet::from_iter(simulator.take_calls());
    let seldom_called = match vendor {
        DeviceType::Cuda => "cuDevicePrimaryCtxSetFlags",
        DeviceType::Rocm => "hipSetDeviceFlags",
        DeviceType::Cambricon => "cnrtGetDevice",
        _ => "aclrtGetDevice",
    };
    assert!(functions.len() >= 15 && functions.contains(seldom_called), "{functions:?}");

    // Each call that fails must fail the tour, or be logged if the work could go on without it.
    let (log, mut ignored) = (Log::start(), Vec::new());
    for function in functions {
        let refusal = refusal(function);
        // A poll is made any number of times, and only after one does the waiter sleep.
        let is_wait = function.contains("Query")
            || ["EventSynchronize", "SynchronizeEvent", "WaitNotifier"]
                .iter()
                .any(|it| function.contains(it));
        for skip in 0..if is_wait { 10 } else { i32::MAX } {
            let failure = (function, skip, refusal.status);
            log.take();
            match tour_with_failure(vendor, &simulator, failure).await {
                None => break,
                Some(Ok(())) if is_wait || may_go_unreported(function) => {}
                Some(Ok(())) if log.take().contains(function) => {}
                Some(Ok(())) => ignored.push((function, skip)),
                Some(Err(error @ (Error::Execution(_) | Error::DeviceNotFound(_)))) => {
                    assert_describes(&error, function, &refusal);
                }
                Some(Err(other)) => panic!("{function} gave {other:?}"),
            }
        }

        let failure = (function, 0, refusal.out_of_memory);
        let outcome = tour_with_failure(vendor, &simulator, failure).await;
        assert!(
            matches!(outcome, None | Some(Ok(()) | Err(Error::OutOfMemory { .. }))),
            "{outcome:?}"
        );
    }
    assert!(ignored.is_empty(), "nobody hears if these calls fail: {ignored:?}");
    tour(vendor).await
}

/// The tour seldom sleeps on an event, and waits for a whole stream only after a failure.
async fn a_failed_wait_is_reported_once_the_work_has_ended(vendor: DeviceType) -> Result<()> {
    let Some(simulator) = in_own_process(vendor, &[]) else { return Ok(()) };
    let waits = match vendor {
        DeviceType::Cuda => ["cuEventSynchronize", "cuStreamSynchronize"],
        DeviceType::Rocm => ["hipEventSynchronize", "hipStreamSynchronize"],
        DeviceType::Cambricon => ["cnrtWaitNotifier", "cnrtQueueSync"],
        _ => ["aclrtSynchronizeEvent", "aclrtSynchronizeStream"],
    };
    let node = CompNode::load(&format!("{vendor}0")).await?;
    let buffer = node.alloc(64)?;
    node.sync().await?;
    for failing in [&waits[..1], &waits] {
        let injected = simulator.count("injected failures");
        simulator.hold(true);
        failing.iter().for_each(|wait| simulator.fail(wait, 0, refusal(wait).status));
        buffer.fill(1, ..)?;
        while simulator.count("injected failures") == injected {
            std::thread::yield_now();
        }
        simulator.hold(false);
        assert_describes(&node.sync().await.unwrap_err(), waits[0], &refusal(waits[0]));
        assert_eq!(simulator.count("injected failures") - injected, failing.len() as i64);
        buffer.fill(2, ..)?;
        assert_eq!(*buffer.read(..).await?, [2; 64]);
    }
    Ok(())
}

/// The simulator ends the process if a handle is found with a stream that was destroyed.
#[cfg(any(feature = "cuda", feature = "rocm"))]
async fn capture_again_and_again(vendor: DeviceType) -> Result<()> {
    let [set_stream, multiply] = match vendor {
        DeviceType::Cuda => ["cublasSetStream", "cublasSgemmStridedBatched"],
        _ => ["rocblas_set_stream", "rocblas_sgemm_strided_batched"],
    };
    let Some(simulator) = in_own_process(vendor, &[]) else { return Ok(()) };
    let node = CompNode::load(&format!("{vendor}0")).await?;
    let capture = async || {
        let outputs = layered(&node, 1)?.run([("x", diagonal(2.0))]).await;
        _ = node.sync().await;
        // The capture's stream is destroyed on another thread.
        while simulator.count("live streams") > 1 {
            std::thread::yield_now();
        }
        outputs.map(|it| assert_eq!(it["y"], diagonal(6.0)))
    };
    capture().await?;
    simulator.fail(multiply, 0, refusal(multiply).status);
    assert_fails!(capture().await, Execution, multiply);
    // The second call is the one that takes the stream back.
    simulator.fail(set_stream, 1, refusal(set_stream).status);
    capture().await?;
    capture().await?;
    assert_eq!([multiply, "injected failures"].map(|it| simulator.count(it)), [4, 2]);
    Ok(())
}

/// What is found is kept for good, so each failure needs a process.
async fn each_call_of_discovery_fails_in_turn(vendor: DeviceType) -> Result<()> {
    const CALL: &str = "COMPNODE_TEST_FAILING_CALL";
    let Some(simulator) = Simulator::of(vendor) else { return Ok(()) };
    let Ok(number) = env::var(CALL) else {
        // Nothing is gained by starting Vulkan each time.
        let run =
            |number: i32| run_in_child(&[(CALL, &*number.to_string()), ("WGPU_BACKEND", "noop")]);
        let calls: i32 = run(-1).split('#').nth(1).unwrap().parse().unwrap();
        assert!(calls >= 4);
        (0..calls).for_each(|number| drop(run(number)));
        return Ok(());
    };
    // The first process only counts.
    let Ok(skip @ 0..) = number.parse() else {
        assert_eq!(device_count(vendor).await, 2);
        println!("#{}#", simulator.take_calls().len());
        return Ok(());
    };
    config::set_gpu_fallback(false);
    let status = 999;
    simulator.fail("*", skip, status);
    let count = device_count(vendor).await;
    let failed = simulator.take_calls().into_iter().find_map(|call| call.strip_suffix('!'));
    let function = failed.expect("a call fails");
    if count == 0 {
        let loaded = CompNode::load(&format!("{vendor}0")).await;
        assert_fails!(loaded, DeviceNotFound, function, &status.to_string());
        return Ok(());
    }
    // A library of another name was tried, or the answer was not needed.
    tour(vendor).await
}

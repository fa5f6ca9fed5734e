//! Describing cards, sharing the libraries with other code, and letting go of them.

use std::ffi::c_void;

use super::{ATLAS, CAMBRICON, Npu, assert_triples, scale};
use crate::harness::*;

tests!(
    cambricon_cards_copy_directly_if_they_are_peers,
    ascend_is_shut_down_in_its_order,
    ascend_is_not_shut_down_from_an_exit_handler,
    ascend_queues_only_aligned_copies,
);

on_each_npu!(cards_are_described, an_older_library_works, only_activating_takes_a_threads_context,);

async fn cards(npu: &Npu) -> Vec<DeviceInfo> {
    let present = devices().await.present.into_iter();
    present.filter(|it| it.locator.device_type() == npu.vendor.device_type).collect()
}

async fn cards_are_described(npu: Npu) -> Result<()> {
    let cards = cards(&npu).await;
    assert_eq!(cards.len(), 2);
    assert_ne!(cards[0].hardware_id, cards[1].hardware_id);
    for (index, card) in cards.iter().enumerate() {
        assert!(card.api.starts_with(if npu.is_atlas() { "AscendCL " } else { "CNRT " }));
        assert_eq!(card.hardware_id.as_ref().map(String::len), Some(36), "{card:?}");
        assert_eq!((card.max_grid, card.warp_size), (Some([65_535; 3]), None));
        assert_eq!(card.memory, npu.node(index).await?.memory_status().total);
    }
    Ok(())
}

async fn an_older_library_works(npu: Npu) -> Result<()> {
    if !is_child() {
        let hidden = "cnrtMemcpyAsync_V3 aclrtGetDeviceInfo aclrtDeviceGetUuid";
        let path = npu.simulator.library_path(&["no-acl_rt"]);
        run_in_child(&[("COMPNODE_SIM_HIDE", hidden), ("LD_LIBRARY_PATH", &path)]);
        return Ok(());
    }
    let (card, node) = (cards(&npu).await.remove(1), npu.node(1).await?);
    assert_eq!(card.memory, node.memory_status().total);
    assert_eq!(card.hardware_id.is_none(), npu.is_atlas());
    assert_triples(&node, &scale(&npu)?).await
}

/// The calling thread's context, as other code would ask for it.
fn current_context(npu: &Npu) -> *mut c_void {
    let (library, function) = npu.vendor.current_context;
    let mut context = std::ptr::null_mut();
    // SAFETY: both vendors' functions have this signature.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let get: Option<extern "C" fn(*mut *mut c_void) -> i32> =
            std::mem::transmute(libc::dlsym(library, function.as_ptr()));
        assert_eq!(get.unwrap()(&mut context), 0);
    }
    context
}

async fn only_activating_takes_a_threads_context(npu: Npu) -> Result<()> {
    let second = npu.node(1).await?;
    second.activate()?;
    let activated = current_context(&npu);
    let first = npu.node(0).await?;
    assert_triples(&first, &scale(&npu)?).await?;
    assert!(first.memory_status().free.is_some());
    assert_eq!(current_context(&npu), activated);
    first.activate()?;
    assert!(![activated, std::ptr::null_mut()].contains(&current_context(&npu)));
    Ok(())
}

async fn cambricon_cards_copy_directly_if_they_are_peers() -> Result<()> {
    let test = async |npu: Npu| {
        let (source, target) = (npu.node(0).await?.alloc(64)?, npu.node(1).await?.alloc(64)?);
        let before = npu.simulator.count("cnrtMemcpyPeerAsync");
        source.fill(5, ..)?;
        target.copy_from(0, &source, ..)?;
        assert_eq!(*target.read(..).await?, [5; 64]);
        assert_eq!(npu.simulator.count("cnrtMemcpyPeerAsync") > before, !is_child());
        if !is_child() {
            run_in_child(&[("COMPNODE_SIM_PEERS", "0")]);
        }
        Ok(())
    };
    CAMBRICON.run(test).await
}

async fn ascend_queues_only_aligned_copies() -> Result<()> {
    let test = async |npu: Npu| {
        let (node, bytes) = (npu.node(0).await?, pattern(256, 1));
        let (source, target) = (node.alloc(256)?, node.alloc(256)?);
        source.write(0, &bytes)?;
        for (from, to, is_queued) in [(0, 0, true), (64, 128, true), (4, 0, false), (0, 32, false)]
        {
            node.sync().await?;
            npu.simulator.take_calls();
            target.copy_from(to, &source, from..from + 100)?;
            node.sync().await?;
            let calls = npu.simulator.take_calls();
            let made = ["aclrtMemcpyAsync", "aclrtMemcpy"].map(|it| calls.contains(&it));
            assert_eq!(made, [is_queued, !is_queued], "from {from} to {to}");
            assert_eq!(*target.read(to..to + 100).await?, bytes[from..from + 100]);
        }
        Ok(())
    };
    ATLAS.run(test).await
}

const LAST_CALLS: [&str; 3] = ["aclrtDestroyContext", "aclrtResetDevice", "aclFinalizeReference"];

async fn ascend_is_shut_down_in_its_order() -> Result<()> {
    let test = async |npu: Npu| {
        let scale = scale(&npu)?;
        let last_calls = || {
            let mut calls = npu.simulator.take_calls();
            calls.retain(|it| !it.contains("CurrentContext") && *it != "aclGetRecentErrMsg");
            calls.split_off(calls.len().saturating_sub(3))
        };
        for _ in 0..2 {
            let node = npu.node(0).await?;
            assert_triples(&node, &scale).await?;
            // The driver's pinned memory must outlive the node.
            let mut host = node.alloc_host(4)?;
            drop(node);
            finalize().await?;
            assert!(last_calls().iter().all(|it| !LAST_CALLS.contains(it)));
            host.fill(1);
            drop(host);
            finalize().await?;
            assert_eq!(last_calls(), LAST_CALLS);
            let count = |counter| npu.simulator.count(counter);
            assert_eq!(["live handles", "leaked handles", "pinned bytes"].map(count), [0; 3]);
            assert_eq!(count("aclInit"), count("aclFinalizeReference"));
        }
        Ok(())
    };
    if delegated().is_some() { Ok(()) } else { ATLAS.run(test).await }
}

async fn ascend_is_not_shut_down_from_an_exit_handler() -> Result<()> {
    extern "C" fn report() {
        let calls = Simulator::of(DeviceType::Atlas).unwrap().take_calls();
        let made = ["aclrtDestroyStream", "aclrtResetDevice", "aclFinalizeReference"];
        println!("at exit: {:?}", made.map(|it| calls.contains(&it)));
    }
    let test = async |npu: Npu| {
        if let Some(printed) = delegated() {
            assert!(printed.contains("at exit: [true, false, false]"), "{printed}");
            return Ok(());
        }
        // SAFETY: it is a plain function. Being the oldest handler, it runs last.
        unsafe { libc::atexit(report) };
        assert_triples(&npu.node(0).await?, &scale(&npu)?).await?;
        npu.simulator.take_calls();
        Ok(())
    };
    ATLAS.run(test).await
}

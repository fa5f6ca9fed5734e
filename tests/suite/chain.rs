//! Every backend at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

tests!(copies_and_waits_pass_through_every_backend);

const LOCATORS: [&str; 8] =
    ["cpu0", "gpu0", "rocm0", "cambricon0", "cambricon1", "atlas0", "atlas1", "wgpu0"];

async fn copies_and_waits_pass_through_every_backend() -> Result<()> {
    let (Some(simulator), Some(_)) = (Simulator::of_all(), gpu().await) else { return Ok(()) };
    if delegated().is_some() {
        return Ok(());
    }
    config::set_gpu_fallback(false);
    let mut nodes = Vec::new();
    for locator in LOCATORS {
        nodes.push(CompNode::load(locator).await?);
    }
    // The longest is past what is staged through pinned memory.
    for (seed, len) in (1..=12).zip([64, 70_001, (1 << 20) + 13].into_iter().cycle()) {
        simulator.delay(Some(seed));
        pass_along(&nodes, len, seed.into()).await?;
        fastrand::Rng::with_seed(seed.into()).shuffle(&mut nodes);
    }
    Ok(())
}

/// Each node takes the bytes from the one before, which then wipes its own, and leaves its mark on
/// them. Its second stream, which only an event orders, counts it off.
async fn pass_along(nodes: &[CompNode], len: usize, seed: u64) -> Result<()> {
    let (mut expected, turn) = (pattern(len, seed), Arc::new(AtomicUsize::new(0)));
    let gate = Gate::before(&nodes[0]).await?;
    let (mut buffer, mut start) = (nodes[0].alloc(len)?, 0);
    buffer.write(0, &expected)?;
    let mut former = nodes[0].clone();

    for (hop, node) in nodes.iter().cycle().skip(1).take(nodes.len()).enumerate() {
        // Aligned and not, in turn.
        let offset = [0, 3, 64][(hop + seed as usize) % 3];
        let next = node.alloc(offset + len)?;
        next.copy_from(offset, &buffer, start..)?;
        buffer.fill(0, ..)?;
        next.fill(hop as u8, offset + 7 * hop..offset + 7 * hop + 5)?;
        expected[7 * hop..][..5].fill(hop as u8);
        (buffer, start) = (next, offset);

        let (event, counter) =
            (former.create_event(EventFlags::empty())?, node.change_stream(1).await?);
        event.record()?;
        event.device_wait_by(&counter)?;
        let turn = turn.clone();
        counter.add_callback(move || assert_eq!(turn.fetch_add(1, Ordering::SeqCst), hop))?;
        former = counter;
    }

    let (read, counted) = (buffer.read(start..), former.sync());
    assert!(!read.is_ready() && !counted.is_ready() && turn.load(Ordering::SeqCst) == 0);
    gate.open();
    assert!(*read.await? == expected, "{len} bytes through {nodes:?}");
    counted.await?;
    assert_eq!(turn.load(Ordering::SeqCst), nodes.len());
    sync_all().await
}

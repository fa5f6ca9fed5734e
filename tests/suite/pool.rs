//! The memory pool.

use crate::harness::*;

const MIB: usize = 1 << 20;

tests!(chunks_follow_the_prealloc_settings);

conformance!(
    a_stream_reuses_its_memory_without_waiting,
    reserved_memory_stays_in_proportion_and_is_returned,
    an_impossible_allocation_is_an_error,
    a_limit_flushes_the_cache_before_it_fails,
    a_limit_takes_memory_from_other_streams_safely,
    reserving_serves_later_requests,
);

async fn chunks_follow_the_prealloc_settings() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let mut prealloc = Prealloc::default();
    (prealloc.min_request, prealloc.max_overhead, prealloc.alignment) = (MIB, 3 * MIB, 4096);
    assert_eq!(node.set_prealloc(prealloc)?, Prealloc::default());
    let mut held = Vec::new();
    // The least request; no new chunk; twice what is held; the request and the most overhead.
    for (size, reserved) in
        [(64, MIB), (MIB / 2, MIB), (MIB, 3 * MIB), (2 * MIB + 1, 8 * MIB + 4096)]
    {
        held.push(node.alloc(size)?);
        assert_eq!(node.memory_status().reserved, reserved as u64);
    }

    prealloc.alignment = 1000;
    assert_fails!(node.set_prealloc(prealloc), Invalid, "power of two");
    if let Some(gpu) = gpu().await {
        assert_fails!(gpu.set_prealloc(Prealloc::default()), Unsupported);
    }
    let status = node.memory_status();
    assert_eq!(
        status.total.is_some_and(|total| status.free <= Some(total)),
        !cfg!(target_family = "wasm")
    );
    Ok(())
}

async fn a_stream_reuses_its_memory_without_waiting(node: CompNode) -> Result<()> {
    let gate = Gate::before(&node).await?;
    let (mut reads, mut reserved) = (Vec::new(), None);
    for round in 0..20 {
        let buffer = node.alloc(4 * MIB)?;
        buffer.fill(round, ..4)?;
        reads.push(buffer.read(..4));
        let now = node.memory_status().reserved;
        assert_eq!(*reserved.get_or_insert(now), now);
    }
    gate.open();
    for (round, read) in (0..).zip(reads) {
        assert_eq!(*read.await?, [round; 4]);
    }
    Ok(())
}

async fn reserved_memory_stays_in_proportion_and_is_returned(node: CompNode) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut live, mut peak) = (Vec::<Buffer>::new(), 0);
    for round in 0..300 {
        // The sizes drift, so that what is cached stops being useful.
        live.push(node.alloc(random.usize(1..=(round + 1) * 10_000))?);
        peak = peak.max(live.iter().map(Buffer::len).sum());
        assert!(node.memory_status().reserved <= (4 * peak + 64 * MIB) as u64, "round {round}");
        if live.len() > 8 {
            live.swap_remove(random.usize(..live.len()));
            node.sync().await?;
        }
    }
    live.truncate(1);
    node.coalesce_memory().await?;
    live[0].fill(1, ..)?;
    live.clear();
    let before = node.memory_status();
    assert_eq!((before.used, node.coalesce_memory().await? as u64), (0, before.reserved));
    assert_eq!(node.memory_status().reserved, 0);
    Ok(())
}

async fn an_impossible_allocation_is_an_error(node: CompNode) -> Result<()> {
    for bytes in
        [usize::MAX, isize::MAX as usize + 1, usize::try_from(1u64 << 46).unwrap_or(3 << 30)]
    {
        let error = node.alloc(bytes).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { requested, .. } if requested == bytes as u64));
        assert_fails!(Err::<(), _>(error), OutOfMemory, &bytes.to_string(), &node.to_string());
        assert_fails!(node.alloc_host(bytes), OutOfMemory);
        assert_fails!(node.reserve_memory(bytes), OutOfMemory);
    }
    assert_eq!(*node.alloc(2)?.read(..).await?, [0, 0]);
    Ok(())
}

async fn a_limit_flushes_the_cache_before_it_fails(node: CompNode) -> Result<()> {
    assert_eq!(node.set_memory_limit(Some(8 * MIB as u64)), None);
    drop([node.alloc(3 * MIB)?, node.alloc(4 * MIB)?]);
    let large = node.alloc(7 * MIB)?;
    assert_fails!(node.alloc(2 * MIB), OutOfMemory, "2097152", "the limit is 8388608");
    assert_eq!(*node.alloc(2)?.read(..).await?, [0, 0]);
    let status = node.memory_status();
    assert!(
        (large.len() as u64..=8 << 20).contains(&status.reserved) && status.limit == Some(8 << 20)
    );
    Ok(())
}

/// After a buffer of whole MiB: Ascend's 32 bytes, and 32 more up to its alignment.
fn padding(node: &CompNode) -> usize {
    if node.locator().device_type() == DeviceType::Atlas { 64 } else { 0 }
}

async fn a_limit_takes_memory_from_other_streams_safely(node: CompNode) -> Result<()> {
    let others = other_nodes().await?;
    let sibling = others.iter().find(|other| other.shares_memory_with(&node)).unwrap();
    node.set_memory_limit(Some((MIB + padding(&node)) as u64));
    let gate = Gate::before(sibling).await?;
    let theirs = sibling.alloc(MIB)?;
    theirs.fill(1, ..)?;
    let late_read = theirs.read(..4);
    drop(theirs);

    let ours = node.alloc(MIB)?;
    ours.fill(2, ..)?;
    gate.open();
    assert_eq!((&*late_read.await?, &*ours.read(..4).await?), (&[1; 4][..], &[2; 4][..]));
    Ok(())
}

async fn reserving_serves_later_requests(node: CompNode) -> Result<()> {
    node.reserve_memory(4 * MIB)?;
    let taken = (4 * MIB + padding(&node)) as u64;
    assert_eq!((node.memory_status().used, node.memory_status().reserved), (0, taken));
    let _buffer = node.alloc(4 * MIB)?;
    assert_eq!((node.memory_status().used, node.memory_status().reserved), (taken, taken));
    Ok(())
}

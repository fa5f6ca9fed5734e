//! Buffers, and copies within and between nodes.

use std::sync::{Arc, Mutex};

use crate::harness::*;

conformance!(
    bytes_survive_a_round_trip,
    unaligned_transfers_leave_their_neighbours_alone,
    a_buffer_copies_within_itself,
    new_buffers_hold_no_leftovers,
    host_buffers_are_lent_and_given_back,
    ranges_outside_a_buffer_are_refused,
    copies_cross_between_any_two_nodes,
    another_stream_neither_reads_early_nor_overwrites_early,
    memory_freed_in_flight_is_not_reused_early,
    the_hook_sees_each_allocation_and_free,
    tensors_move_to_the_device_and_back,
);

async fn bytes_survive_a_round_trip(node: CompNode) -> Result<()> {
    for len in [0, 1, 3, 4, 255, 4097, (5 << 20) + 1] {
        let (buffer, bytes) = (node.alloc(len)?, pattern(len, 1));
        buffer.write(0, &bytes)?;
        assert!(*buffer.read(..).await? == bytes, "{len} bytes");
    }
    Ok(())
}

async fn unaligned_transfers_leave_their_neighbours_alone(node: CompNode) -> Result<()> {
    let (background, data) = (pattern(32, 1), pattern(32, 2));
    let (buffer, source) = (node.alloc(32)?, node.alloc(32)?);
    source.write(0, &data)?;
    for offset in 0..8 {
        let mut checks = Vec::new();
        for len in 0..=17 {
            let (range, from) = (offset..offset + len, (offset + len / 2) % 8);
            let part = &data[from..from + len];
            checks.push((source.read(from..from + len), part.to_vec()));
            let mut check = |change: &dyn Fn() -> Result<()>, bytes: &[u8]| {
                let mut expected = background.clone();
                expected[range.clone()].copy_from_slice(bytes);
                buffer.write(0, &background).and_then(|()| change())?;
                checks.push((buffer.read(..), expected));
                Ok::<_, Error>(())
            };
            check(&|| buffer.write(offset, part), part)?;
            check(&|| buffer.copy_from(offset, &source, from..from + len), part)?;
            for byte in [0, 0xa5] {
                check(&|| buffer.fill(byte, range.clone()), &vec![byte; len])?;
            }
        }
        for (index, (read, expected)) in checks.into_iter().enumerate() {
            assert_eq!(*read.await?, expected, "offset {offset}, check {index}");
        }
    }
    Ok(())
}

async fn a_buffer_copies_within_itself(node: CompNode) -> Result<()> {
    let mut expected = pattern(2000, 1);
    let buffer = node.alloc(expected.len())?;
    buffer.write(0, &expected)?;
    for (range, to) in [(0..1000, 1000), (0..1500, 4), (301..1999, 2), (5..5, 9), (0..2000, 0)] {
        buffer.copy_from(to, &buffer, range.clone())?;
        expected.copy_within(range, to);
        assert_eq!(*buffer.read(..).await?, expected);
    }
    Ok(())
}

async fn new_buffers_hold_no_leftovers(node: CompNode) -> Result<()> {
    for len in [1001, 1002, 1000] {
        let buffer = node.alloc(len)?;
        assert_eq!(*buffer.read(..).await?, vec![0; len]);
        buffer.fill(0xff, ..)?;
    }
    Ok(())
}

async fn host_buffers_are_lent_and_given_back(node: CompNode) -> Result<()> {
    let (buffer, mut host) = (node.alloc(6)?, node.alloc_host(3)?);
    assert_eq!(host.as_ptr().addr() % 32, 0);
    host.copy_from_slice(&[1, 2, 3]);
    let address = host.as_ptr().addr();
    let host = buffer.write_from(2, host).await?;
    let host = buffer.read_into(1, host).await?;
    assert_eq!((&*host, host.as_ptr().addr()), (&[0, 1, 2][..], address));

    // The write happens even if nobody waits for the buffer.
    drop(buffer.write_from(0, host));
    assert_eq!(*buffer.read(..).await?, [0, 1, 2, 2, 3, 0]);
    Ok(())
}

async fn ranges_outside_a_buffer_are_refused(node: CompNode) -> Result<()> {
    let buffer = node.alloc(8)?;
    assert_fails!(buffer.write(6, &[1; 3]), Invalid, "3 bytes at offset 6", "8 bytes");
    assert_fails!(buffer.write(usize::MAX, &[1]), Invalid);
    assert_fails!(buffer.read(..=8).await, Invalid);
    assert_fails!(buffer.read(9..).await, Invalid);
    assert_fails!(buffer.fill(1, ..=usize::MAX), Invalid);
    assert_fails!(buffer.copy_from(1, &buffer, ..), Invalid);
    assert_fails!(buffer.read_into(0, node.alloc_host(9)?).await, Invalid);
    assert_eq!(*buffer.read(..).await?, [0; 8]);
    Ok(())
}

async fn copies_cross_between_any_two_nodes(node: CompNode) -> Result<()> {
    let bytes = pattern(70_001, 1);
    let start = node.alloc(bytes.len())?;
    start.write(0, &bytes)?;
    for other in other_nodes().await? {
        let (away, back) = (other.alloc(bytes.len() + 3)?, node.alloc(bytes.len())?);
        away.copy_from(3, &start, ..)?;
        back.copy_from(0, &away, 3..)?;
        assert!(*back.read(..).await? == bytes, "by way of {other}");
    }
    Ok(())
}

async fn another_stream_neither_reads_early_nor_overwrites_early(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        for (held, free) in [(&node, &other), (&other, &node)] {
            let (written, read) = (held.alloc(64)?, free.alloc(64)?);
            let gate = Gate::before(held).await?;
            written.fill(1, ..)?;
            read.copy_from(0, &written, ..)?;
            let after_write = read.read(..);
            assert!(!after_write.is_ready());

            let late_copy = held.alloc(64)?;
            late_copy.copy_from(0, &read, ..)?;
            read.fill(2, ..)?;
            gate.open();
            assert_eq!(*after_write.await?, [1; 64], "{held} to {free}");
            assert_eq!(*late_copy.read(..).await?, [1; 64], "{free} to {held}");
            assert_eq!(*read.read(..).await?, [2; 64]);
        }
    }
    Ok(())
}

async fn memory_freed_in_flight_is_not_reused_early(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        let (source, copy) = (node.alloc(4096)?, other.alloc(4096)?);
        source.fill(7, ..)?;
        let gate = Gate::before(&other).await?;
        copy.copy_from(0, &source, ..)?;
        drop(source);
        let reused: Vec<_> = (0..4).map(|_| node.alloc(4096)).collect::<Result<_>>()?;
        reused.iter().try_for_each(|buffer| buffer.fill(9, ..))?;
        gate.open();
        assert_eq!(*copy.read(..).await?, [7; 4096], "copied by {other}");
    }
    Ok(())
}

async fn the_hook_sees_each_allocation_and_free(node: CompNode) -> Result<()> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    node.set_memory_hook(move |event| log.lock().unwrap().push(event));
    drop((node.alloc(10)?, node.alloc_host(0)?, node.alloc(20)?));
    CompNode::load("cpu3").await?.alloc(1)?;
    node.clear_memory_hook();
    node.alloc(30)?;

    use {MemoryAction::*, MemorySide::*};
    let events = events.lock().unwrap();
    let made = [(Device, 10), (Host, 0), (Device, 20)];
    let expected =
        [Allocated, Freeing].map(|action| made.map(|(side, bytes)| (action, side, bytes)));
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| (it.action, it.side, it.bytes))),
        expected.concat()
    );
    assert!((0..3).all(|index| events[index].address == events[index + 3].address));
    assert_ne!(events[0].address, events[2].address);
    Ok(())
}

async fn tensors_move_to_the_device_and_back(node: CompNode) -> Result<()> {
    for host in [
        vector(&[i64::MIN, 1 << 40]),
        vector(&[true, false, true]),
        random(&[3, 0], 1),
        Tensor::scalar(7i16),
    ] {
        assert_eq!(DeviceTensor::from_host(&node, &host)?.to_host().await?, host);
    }
    assert_fails!(DeviceTensor::new(node.alloc(7)?, DType::F32, [2]), Invalid, "8 bytes, not 7");
    assert_fails!(vector(&[1u8]).as_slice::<i8>(), Invalid, "u8", "i8");
    assert_fails!(Tensor::from_bytes(DType::Bool, [1], &[2])?.as_slice::<bool>(), Invalid);
    assert_fails!(Tensor::from_slice([2, 2], &[1, 2, 3]), Invalid, "4 values, not 3");
    assert_fails!(Tensor::zeros(DType::F32, [usize::MAX, 0, 2]), Invalid, "address space");
    Ok(())
}

//! Buffers and transfers that grow from run to run.

use super::Device;
use crate::node::Buffer;
use crate::{Error, Result};

tests_on!(wgpu0: growing_transfers_make_nothing, spare_capacity_is_given_up_for_a_limit);
#[cfg(feature = "cuda")]
tests_on!(gpu0: growing_transfers_make_nothing, spare_capacity_is_given_up_for_a_limit);

/// The lengths end at every place in a word, and stay between two powers of two.
async fn growing_transfers_make_nothing(device: Device) -> Result<()> {
    const CAPACITY: usize = 64 << 10;
    let bytes = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(CAPACITY));
    for (turn, len) in (CAPACITY / 2 + 1..CAPACITY).step_by(2001).enumerate() {
        let first = Buffer::with_capacity(&device.node, len, CAPACITY)?;
        let second = Buffer::with_capacity(&device.node, len, CAPACITY)?;
        first.write(0, &bytes[turn..][..len])?;
        // Each batch in flight has staging memory of its own, so their number must not be left to chance.
        device.node.sync().await?;
        second.copy_from(0, &first, ..)?;
        device.node.sync().await?;
        let read = crate::DeviceTensor::new(second, crate::DType::U8, [len])?.to_host().await?;
        assert!(read.as_slice::<u8>()? == &bytes[turn..][..len], "at {len}");
        let made = device.take_made();
        assert_eq!(made.is_empty(), turn > 0, "{made:?} at {len}");
    }
    Ok(())
}

async fn spare_capacity_is_given_up_for_a_limit(device: Device) -> Result<()> {
    device.node.set_memory_limit(Some(1 << 20));
    assert_eq!(Buffer::with_capacity(&device.node, 1000, 2 << 20)?.len(), 1000);
    let too_long = Buffer::with_capacity(&device.node, 2 << 20, 4 << 20);
    assert!(matches!(too_long, Err(Error::OutOfMemory { .. })));
    Ok(())
}

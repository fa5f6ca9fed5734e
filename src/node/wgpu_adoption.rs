//! Taking in wgpu's own objects from a program that has made them.

use super::{Buffer, CompNode, Resolution, at_once, registry};
use crate::backend::wgpu::adoption;
use crate::base::error::Result;
use crate::base::locator::{DeviceType, Locator};
use crate::platform;

impl CompNode {
    /// A node on an application's own device and queue. The same device gives the same node.
    ///
    /// It keeps within the limits and the features that the device was opened with. It never
    /// destroys the device, and sets none of its callbacks; but it does poll it, from a thread of
    /// its own. It holds a handle to the device until [`finalize`](crate::finalize).
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        platform::check_not_forked()?;
        let adopted = adoption::adopt(device, queue)?;
        let locator = Locator::new(DeviceType::Wgpu, adopted.number as i32, 0)?;
        at_once(registry::load(Resolution { logical: locator, physical: locator }))
    }
}

impl Buffer {
    /// Views all of an application's buffer, which must be of the device behind `node`. It needs the
    /// usages `STORAGE`, `COPY_SRC` and `COPY_DST`, and a whole number of 4-byte words.
    ///
    /// The memory stays outside the pool, and is never destroyed. Uses are ordered only between the
    /// clones of one `Buffer`, so wrap it once.
    pub fn from_wgpu(node: &CompNode, buffer: &wgpu::Buffer) -> Result<Self> {
        node.check_usable()?;
        Ok(Self::over(node, adoption::region_of(node.backend(), buffer)?))
    }
}

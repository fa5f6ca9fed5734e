//! Code that a kernel brings for one vendor's devices, to run in place of its WGSL.

use std::ffi::CString;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Limits;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::locator::DeviceType;

/// A function in a binary that was built with a vendor's tools, for
/// [`KernelBuilder::cambricon`](crate::KernelBuilder::cambricon) or
/// [`KernelBuilder::atlas`](crate::KernelBuilder::atlas).
#[derive(Clone, PartialEq, Eq)]
pub struct KernelBinary {
    pub(crate) image: Arc<[u8]>,
    pub(crate) entry: Arc<str>,
    pub(crate) cores: u32,
}

impl KernelBinary {
    /// The function whose symbol is `entry`, in a file whose contents are `image`.
    pub fn new(image: impl Into<Arc<[u8]>>, entry: &str) -> Self {
        Self { image: image.into(), entry: entry.into(), cores: 1 }
    }

    /// On Cambricon, gives each workgroup 4, 8, 16, 32 or 64 cores that run together, in place of
    /// one. These are the function types `Union1` to `Union16`.
    #[must_use]
    pub fn with_cores_per_workgroup(self, cores: u32) -> Self {
        Self { cores, ..self }
    }

    #[allow(dead_code, reason = "a build may have no backend that loads binaries")]
    pub(crate) fn symbol(&self) -> CString {
        CString::new(&*self.entry).expect("it was checked when its kernel was built")
    }

    fn check(&self, allowed_cores: &[u32]) -> Result<()> {
        let Self { image, entry, cores } = self;
        ensure!(!image.is_empty(), "it is empty");
        ensure!(!entry.is_empty() && !entry.contains('\0'), "{entry:?} is no symbol's name");
        ensure!(
            allowed_cores.contains(cores),
            "its cores per workgroup must be among {allowed_cores:?}, not {cores}"
        );
        Ok(())
    }

    /// Refuses a launch that is too long for a device. Only WGSL can be folded.
    pub(super) fn admit(&self, device: DeviceType, limits: &Limits, sizes: [u32; 3]) -> Result<()> {
        let [x, y, z] = sizes.map(u64::from);
        let [width, height, depth] = limits.workgroups;
        let wanted: &[_] = match device {
            DeviceType::Atlas => &[(x * y * z, "blocks", width)],
            _ => &[
                (x * u64::from(self.cores), "tasks along x", width),
                (y, "tasks along y", height),
                (z, "tasks along z", depth),
            ],
        };
        match wanted.iter().find(|(count, _, limit)| *count > u64::from(*limit)) {
            Some((count, what, limit)) => Err(unsupported!(
                "its binary would be launched on {count} {what}; the limit is {limit}"
            )),
            None => Ok(()),
        }
    }
}

/// Leaves out the image's bytes, since a shader is looked up at each launch.
impl Hash for KernelBinary {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.image.len(), &self.entry).hash(state);
    }
}

impl fmt::Debug for KernelBinary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelBinary({}, {} bytes)", self.entry, self.image.len())
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct NativeVariants {
    pub cuda: Option<Arc<str>>,
    pub hip: Option<Arc<str>>,
    pub cambricon: Option<KernelBinary>,
    pub atlas: Option<KernelBinary>,
}

impl NativeVariants {
    pub fn binary(&self, device: DeviceType) -> Result<&KernelBinary> {
        let binary = match device {
            DeviceType::Cambricon => self.cambricon.as_ref(),
            DeviceType::Atlas => self.atlas.as_ref(),
            _ => None,
        };
        binary.ok_or_else(|| unsupported!("it has no binary for {device}"))
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Some(binary) = &self.cambricon {
            binary.check(&[1, 4, 8, 16, 32, 64]).map_err(|it| it.within("the Cambricon binary"))?;
        }
        if let Some(binary) = &self.atlas {
            binary.check(&[1]).map_err(|it| it.within("the Atlas binary"))?;
        }
        Ok(())
    }
}

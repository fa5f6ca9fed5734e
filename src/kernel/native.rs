//! Code that a kernel brings for one vendor's devices, to run in place of its WGSL.

use std::ffi::CString;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Limits;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::locator::DeviceType;

/// A function in a binary that was built with a vendor's tools, for the methods of
/// [`KernelBuilder`](crate::KernelBuilder) that take one.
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
    fn admit(&self, rules: &BinaryRules, limits: &Limits, sizes: [u32; 3]) -> Result<()> {
        let [x, y, z] = sizes.map(u64::from);
        let [width, height, depth] = limits.workgroups;
        let wanted: &[_] = match rules.has_flat_grid {
            true => &[(x * y * z, "blocks", width)],
            false => &[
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

/// What one vendor's devices ask of a binary.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BinaryRules {
    /// For messages.
    pub vendor: &'static str,
    /// The numbers of cores that a workgroup may have.
    pub cores: &'static [u32],
    /// Whether a launch numbers all its workgroups along one axis.
    pub has_flat_grid: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Variant {
    /// For the device's run-time compiler.
    Source(Arc<str>),
    Binary(KernelBinary, &'static BinaryRules),
}

/// At most one variant for each type of device.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct NativeVariants(Vec<(DeviceType, Variant)>);

impl NativeVariants {
    pub(super) fn insert(&mut self, device: DeviceType, variant: Variant) {
        self.0.retain(|(other, _)| *other != device);
        self.0.push((device, variant));
    }

    #[allow(dead_code, reason = "a build may have no backend with a compiler")]
    pub fn source(&self, device: DeviceType) -> Option<&str> {
        if let Variant::Source(source) = self.get(device)? { Some(source) } else { None }
    }

    pub fn binary(&self, device: DeviceType) -> Result<&KernelBinary> {
        self.binary_and_rules(device).map(|(binary, _)| binary)
    }

    /// Checks that there is a binary for `device`, and that it can be launched with these `sizes`.
    pub(super) fn admit_binary(
        &self,
        device: DeviceType,
        limits: &Limits,
        sizes: [u32; 3],
    ) -> Result<()> {
        let (binary, rules) = self.binary_and_rules(device)?;
        binary.admit(rules, limits, sizes)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(|(_, variant)| match variant {
            Variant::Source(_) => Ok(()),
            Variant::Binary(binary, BinaryRules { vendor, cores, .. }) => {
                binary.check(cores).map_err(|it| it.within(format_args!("the {vendor} binary")))
            }
        })
    }

    fn get(&self, device: DeviceType) -> Option<&Variant> {
        self.0.iter().find(|(other, _)| *other == device).map(|(_, variant)| variant)
    }

    fn binary_and_rules(&self, device: DeviceType) -> Result<(&KernelBinary, &BinaryRules)> {
        match self.get(device) {
            Some(Variant::Binary(binary, rules)) => Ok((binary, rules)),
            Some(Variant::Source(_)) | None => Err(unsupported!("it has no binary for {device}")),
        }
    }
}

//! The most that a device lets a kernel ask for.

use naga::AddressSpace;

use super::{Module, Space};
use crate::base::error::{Result, unsupported};

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub workgroup_size: [u32; 3],
    /// In one workgroup.
    pub invocations: u32,
    pub workgroup_bytes: u32,
    /// In one dispatch, along each axis. A larger launch is folded to fit.
    pub workgroups: [u32; 3],
    pub groups: u32,
    pub storage_buffers: u32,
    pub uniform_buffers: u32,
    pub uniform_bytes: usize,
    pub f16: bool,
    pub subgroups: bool,
    /// Whether the driver compiles the WGSL itself, and so must be given core WGSL.
    pub takes_wgsl: bool,
    /// Whether the driver may silently end a long loop, as Mesa's software driver does.
    pub cuts_loops_short: bool,
}

impl Limits {
    /// The most on any device, so that what runs on the CPU is within reach of a large GPU.
    pub const WIDEST: Self = Self {
        workgroup_size: [1024, 1024, 64],
        invocations: 1024,
        workgroup_bytes: 64 << 10,
        workgroups: [u32::MAX; 3],
        groups: 8,
        storage_buffers: 32,
        uniform_buffers: 12,
        uniform_bytes: 64 << 10,
        f16: true,
        subgroups: true,
        takes_wgsl: false,
        cuts_loops_short: false,
    };

    /// Of a device that runs only binaries, where one core does the work of a whole workgroup.
    #[allow(dead_code, reason = "a build may have no such backend")]
    pub fn of_binaries(workgroups: [u32; 3]) -> Self {
        Self { workgroup_size: [1; 3], invocations: 1, workgroups, ..Self::WIDEST }
    }

    pub(super) fn admit(&self, module: &Module) -> Result<()> {
        let size = module.entry().workgroup_size.map(u64::from);
        let variables = module.ir.global_variables.iter().map(|(_, variable)| variable);
        let shared = variables.filter(|variable| variable.space == AddressSpace::WorkGroup);
        let shared =
            shared.map(|it| u64::from(module.ir.types[it.ty].inner.size(module.ir.to_ctx())));
        let bindings = || module.used_resources().map(|resource| resource.binding);
        let uniforms = bindings().filter(|binding| binding.space == Space::Uniform).count();
        // The check for loops that are cut short takes a storage buffer.
        let is_checked = self.cuts_loops_short && module.has_loop;

        for (what, wanted, limit) in [
            ("invocations along x in a workgroup", size[0], self.workgroup_size[0]),
            ("invocations along y in a workgroup", size[1], self.workgroup_size[1]),
            ("invocations along z in a workgroup", size[2], self.workgroup_size[2]),
            (
                "invocations in a workgroup",
                size.into_iter().fold(1, u64::saturating_mul),
                self.invocations,
            ),
            (
                "bytes of workgroup memory",
                shared.map(|it| it.next_multiple_of(16)).sum(),
                self.workgroup_bytes,
            ),
            (
                "groups of bindings",
                bindings().map(|it| u64::from(it.group) + 1).max().unwrap_or(0),
                self.groups,
            ),
            // WebGPU's thousand, less one for folding a launch.
            (
                "binding numbers",
                bindings().map(|it| u64::from(it.index) + 1).max().unwrap_or(0),
                999,
            ),
            (
                if is_checked {
                    "storage buffers, in a kernel with loops"
                } else {
                    "storage buffers"
                },
                (bindings().count() - uniforms) as u64,
                self.storage_buffers - u32::from(is_checked),
            ),
            ("uniform buffers", uniforms as u64, self.uniform_buffers),
        ] {
            if wanted > limit.into() {
                return Err(unsupported!("it needs {wanted} {what}; the limit is {limit}"));
            }
        }
        if module.enables_f16 && !self.f16 {
            return Err(unsupported!("it needs f16, which this device's shaders lack"));
        }
        if module.has_subgroups && !self.subgroups {
            return Err(unsupported!("it needs subgroups, which this device's shaders lack"));
        }
        Ok(())
    }
}

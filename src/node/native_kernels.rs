//! The methods by which users give a kernel one vendor's own code. Every build has them all, with or
//! without that vendor's backend.

use crate::base::locator::DeviceType;
use crate::kernel::{BinaryRules, KernelBinary, KernelBuilder, Variant};

static CAMBRICON: BinaryRules =
    BinaryRules { vendor: "Cambricon", cores: &[1, 4, 8, 16, 32, 64], has_flat_grid: false };
static ATLAS: BinaryRules = BinaryRules { vendor: "Atlas", cores: &[1], has_flat_grid: true };

impl KernelBuilder {
    /// Gives CUDA nodes C++ to compile in place of the WGSL, and to launch with the same sizes.
    /// A launch too long for the card's grid still runs the WGSL, which can be folded.
    ///
    /// It must define `extern "C" __global__ void compnode_main`, with two parameters for each
    /// buffer that the WGSL declares, by group and then by binding: a pointer, and its length in
    /// bytes as `unsigned long long`.
    ///
    /// # Safety
    /// Nothing checks it. It must stay within its buffers, and write only those that are `read_write`.
    pub unsafe fn cuda(self, source: &str) -> Self {
        self.native(DeviceType::Cuda, Variant::Source(source.into()))
    }

    /// Gives ROCm nodes HIP C++ to compile in place of the WGSL, on the terms of
    /// [`cuda`](Self::cuda).
    ///
    /// # Safety
    /// Nothing checks it. It must stay within its buffers, and write only those that are `read_write`.
    pub unsafe fn hip(self, source: &str) -> Self {
        self.native(DeviceType::Rocm, Variant::Source(source.into()))
    }

    /// Gives Cambricon nodes a fat binary from `cncc` to launch. Without one they run the kernel on
    /// the host.
    ///
    /// The function is an `__mlu_global__` one, with two parameters for each buffer that the WGSL
    /// declares, by group and then by binding: a pointer, and its length in bytes as `uint64_t`.
    ///
    /// A workgroup is one task of the type `Block`, which does the work of all its invocations:
    /// `taskIdX`, `taskIdY` and `taskIdZ` are its id. With
    /// [several cores](KernelBinary::with_cores_per_workgroup), it is that many neighbouring tasks along
    /// x. A launch past the device's largest task dimensions is refused.
    ///
    /// # Safety
    /// Nothing checks it. It must be a whole fat binary, whose function has those parameters, stays
    /// within its buffers, and writes only those that are `read_write`.
    pub unsafe fn cambricon(self, binary: KernelBinary) -> Self {
        self.native(DeviceType::Cambricon, Variant::Binary(binary, &CAMBRICON))
    }

    /// Gives Atlas nodes an object file from the Ascend C compiler to launch. Without one they run
    /// the kernel on the host.
    ///
    /// The function is a `__global__ __aicore__` one, with two parameters for each buffer that the
    /// WGSL declares, by group and then by binding: a `GM_ADDR`, and its length in bytes as
    /// `uint64_t`. Three more `uint64_t` follow: the workgroups along x, y and z.
    ///
    /// A workgroup is one block, which does the work of all its invocations. `GetBlockIdx()` numbers
    /// them, with x changing fastest. A launch of more than 65,535 is refused.
    ///
    /// # Safety
    /// Nothing checks it. Its function must have those parameters, stay within its buffers, and
    /// write only those that are `read_write`.
    pub unsafe fn atlas(self, binary: KernelBinary) -> Self {
        self.native(DeviceType::Atlas, Variant::Binary(binary, &ATLAS))
    }
}

impl KernelBinary {
    /// On Cambricon, gives each workgroup 4, 8, 16, 32 or 64 cores that run together, in place of
    /// one. These are the function types `Union1` to `Union16`.
    #[must_use]
    pub fn with_cores_per_workgroup(self, cores: u32) -> Self {
        Self { cores, ..self }
    }
}

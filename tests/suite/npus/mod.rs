//! What is particular to Cambricon and Atlas, on their simulated libraries.

/// Makes a test per vendor of each `async fn(Npu) -> Result<()>`.
macro_rules! on_each_npu {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::npus::{ATLAS, CAMBRICON};
            define_test!(cambricon, CAMBRICON.run(super::$test));
            define_test!(atlas, ATLAS.run(super::$test));
        }
    )*};
}

mod binaries;
mod libraries;

use std::ffi::CStr;

use crate::harness::*;

/// A vendor's names and numbers for the same things.
struct Vendor {
    device_type: DeviceType,
    /// The library, and its function.
    current_context: (&'static CStr, &'static CStr),
    load: &'static str,
    find: &'static str,
    launch: &'static str,
    begin_capture: &'static str,
    end_capture: &'static str,
    replay: &'static str,
    capture_invalidated: i32,
    /// The calls that making a graph takes, and what each says when something has run out.
    capture_shortages: &'static [(&'static str, i32)],
    kernel_fault: i32,
}

const CAMBRICON: Vendor = Vendor {
    device_type: DeviceType::Cambricon,
    current_context: (c"libcndrv.so", c"cnCtxGetCurrent"),
    load: "cnModuleLoadFatBinary",
    find: "cnModuleGetKernel",
    launch: "cnInvokeKernel",
    begin_capture: "cnrtQueueBeginCapture",
    end_capture: "cnrtQueueEndCapture",
    replay: "cnrtTaskTopoEntityInvoke",
    capture_invalidated: 100_361,
    capture_shortages: &[
        ("cnrtQueueCreate", 100_100),
        ("cnrtQueueBeginCapture", 100_010),
        ("cnrtQueueEndCapture", 100_010),
        ("cnrtTaskTopoInstantiate", 100_100),
    ],
    kernel_fault: 100_131,
};

const ATLAS: Vendor = Vendor {
    device_type: DeviceType::Atlas,
    current_context: (c"libacl_rt.so", c"aclrtGetCurrentContext"),
    load: "aclrtBinaryLoadFromFile",
    find: "aclrtBinaryGetFunction",
    launch: "aclrtLaunchKernelWithHostArgs",
    begin_capture: "aclmdlRICaptureBegin",
    end_capture: "aclmdlRICaptureEnd",
    replay: "aclmdlRIExecuteAsync",
    capture_invalidated: 507_903,
    capture_shortages: &[
        ("aclrtCreateStream", 207_008),
        ("aclmdlRICaptureBegin", 207_008),
        ("aclmdlRICaptureBegin", 207_010),
        ("aclmdlRICaptureEnd", 207_009),
    ],
    kernel_fault: 507_035,
};

impl Vendor {
    async fn run(self, test: impl AsyncFnOnce(Npu) -> Result<()>) -> Result<()> {
        let Some(simulator) = Simulator::of(self.device_type) else { return Ok(()) };
        test(Npu { vendor: self, simulator }).await
    }
}

struct Npu {
    vendor: Vendor,
    simulator: Simulator,
}

impl Npu {
    fn is_atlas(&self) -> bool {
        self.vendor.device_type == DeviceType::Atlas
    }

    async fn node(&self, device: usize) -> Result<CompNode> {
        CompNode::load(&format!("{}{device}", self.vendor.device_type)).await
    }

    /// The function `entry` of this vendor's one of two sources: BANG C, and Ascend C.
    fn compile(&self, sources: [&str; 2], entry: &str) -> KernelBinary {
        let source = sources[usize::from(self.is_atlas())];
        KernelBinary::new(
            self.simulator.stand_in(&format!("{source}\nSIM_EXPORT({entry});")),
            entry,
        )
    }

    fn kernel(&self, wgsl: &str, binary: KernelBinary) -> Result<Kernel> {
        let builder = Kernel::builder(wgsl);
        // SAFETY: the simulator rejects what is no binary, and the tests' kernels keep to their buffers.
        unsafe { if self.is_atlas() { builder.atlas(binary) } else { builder.cambricon(binary) } }
            .build()
    }
}

/// The blocks of code in one language in the manual's page.
fn samples(language: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../../docs/backends.md").split("```");
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The manual's kernel, which multiplies `x` by `a`.
fn scale(npu: &Npu) -> Result<Kernel> {
    npu.kernel(samples("wgsl")[0], npu.compile(samples("cpp").try_into().unwrap(), "scale"))
}

/// Triples 1,000 numbers with the manual's kernel.
async fn assert_triples(node: &CompNode, scale: &Kernel) -> Result<()> {
    let numbers = |step: f32| vector(&Vec::from_iter((0..1000).map(|it| it as f32 * step)));
    let x = DeviceTensor::from_host(node, &numbers(1.0))?;
    node.launch(scale, [4], [("a", Argument::value(&3.0f32)), ("x", (&x).into())])?;
    node.sync().await?;
    assert_eq!(x.to_host().await?, numbers(3.0));
    Ok(())
}

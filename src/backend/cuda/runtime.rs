//! The driver: its version, its errors, and the cards that it lists. Nothing here makes a context.

use std::cell::Cell;
use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    CUctx_flags, CUdevice, CUdevice_attribute as Attribute, CUresult, CUuuid,
};

use super::presence::{self, GET_A_DRIVER, MEND_THE_DRIVER};
use super::symbols::DriverApi;
use crate::backend::vendor::driver::{Card, Failure};
use crate::backend::vendor::guard_process;
use crate::backend::vendor::library::{self, Library, Status};
use crate::backend::vendor::listing::uuid_text;
use crate::kernel::Limits;

const OLDEST: Version = Version { major: 12, minor: 0 };
const MAX_GPUS: i32 = 64;

/// Of CUDA itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    fn from_number(number: u32) -> Self {
        Self { major: number / 1000, minor: number % 1000 / 10 }
    }

    pub fn number(self) -> u32 {
        self.major * 1000 + self.minor * 10
    }

    /// The major versions of the toolkits whose code a driver of this version runs, newest first.
    pub fn toolkits(self) -> impl Iterator<Item = u32> {
        (OLDEST.major..=self.major).rev()
    }

    /// The names that such toolkits give the library `stem`. On Windows, `windows` says how.
    pub fn library_names(self, stem: &str, windows: impl Fn(u32) -> String) -> Vec<String> {
        if cfg!(windows) {
            return self.toolkits().map(windows).collect();
        }
        let versioned = self.toolkits().map(|major| format!("lib{stem}.so.{major}"));
        versioned.chain([format!("lib{stem}.so")]).collect()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

pub(crate) struct Cuda {
    pub(super) api: DriverApi,
    pub(super) version: Version,
    gpus: OnceLock<Result<Vec<Gpu>, String>>,
}

/// The fixed facts about a card.
pub(super) struct Gpu {
    pub raw: CUdevice,
    /// The compute capability, such as 90 for 9.0.
    pub capability: u32,
    pub card: Card,
}

impl Cuda {
    /// Loads the driver, once, without initialising it.
    pub(super) fn get() -> Result<&'static Self, String> {
        static DRIVER: OnceLock<Result<Cuda, String>> = OnceLock::new();
        // The toolkit's stub has only the bare name, and a real driver always has the other.
        let names: &[&str] =
            if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };
        let open = || {
            let is_installed = Cell::new(false);
            // SAFETY: these are the names of NVIDIA's driver.
            let opened = unsafe { library::open_first(names, |it| Self::new(it, &is_installed)) };
            opened.map_err(|reason| {
                let reason = format!("no usable CUDA driver: {reason}");
                match is_installed.get() || presence::is_on_the_bus() {
                    true => presence::report(reason, GET_A_DRIVER),
                    false => reason,
                }
            })
        };
        DRIVER.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// Sets `is_installed` unless the library is only a stub, since that is a sign of a card.
    ///
    /// # Safety
    /// `library` must be the driver.
    unsafe fn new(library: &'static Library, is_installed: &Cell<bool>) -> Result<Self, String> {
        // The version comes first, since it is the better explanation of a missing symbol.
        let mut number = 0;
        // SAFETY: every version of the driver has this signature.
        let code = unsafe {
            let get: unsafe extern "C" fn(*mut i32) -> u32 =
                library::symbol(library, "cuDriverGetVersion")?;
            get(&mut number)
        };
        let version = Version::from_number(number as u32);
        is_installed.update(|it| it || code != STUB);
        match code {
            // SAFETY: the caller's contract is the same.
            0 if version >= OLDEST => unsafe {
                Ok(Self { api: DriverApi::resolve(library)?, version, gpus: OnceLock::new() })
            },
            0 => Err(format!("supports CUDA {version}, and {OLDEST} or later is needed")),
            STUB => Err(format!("is the toolkit's stub (CUDA_ERROR_STUB_LIBRARY, {STUB})")),
            _ => Err(format!("does not tell its version (cuDriverGetVersion failed with {code})")),
        }
    }

    /// Initialises the driver and lists its cards, once.
    pub(super) fn gpus(&self) -> Result<&[Gpu], String> {
        self.gpus.get_or_init(|| self.list()).as_deref().map_err(Clone::clone)
    }

    fn list(&self) -> Result<Vec<Gpu>, String> {
        let mut count = 0;
        // SAFETY: it takes only a number.
        let started = unsafe { self.api.cuInit(0) };
        self.check(started).map_err(|failure| {
            let is_chosen = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some();
            match started.code {
                NO_DEVICE if is_chosen || !presence::is_on_the_bus() => failure.into(),
                _ => presence::report(failure.into(), MEND_THE_DRIVER),
            }
        })?;
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.cuDeviceGetCount(&mut count) })?;
        if count <= 0 {
            return Err("the CUDA driver finds no device".into());
        }
        guard_process("CUDA");
        let gpus = (0..count.min(MAX_GPUS)).map(|index| self.describe(index));
        let mut gpus = gpus.collect::<Result<Vec<_>, _>>()?;
        let all = Vec::from_iter(gpus.iter().map(|gpu| gpu.raw));
        for gpu in &mut gpus {
            let others = (0..all.len()).filter(|&peer| all[peer] != gpu.raw);
            gpu.card.reachable = others.filter(|&it| self.can_reach(gpu.raw, all[it])).collect();
        }
        Ok(gpus)
    }

    fn describe(&self, index: i32) -> Result<Gpu, String> {
        let (mut raw, mut name, mut memory) = (0, [0; 256], 0);
        // SAFETY: the pointers are to locals, and the name keeps its last zero.
        let name = unsafe {
            self.check(self.api.cuDeviceGet(&mut raw, index))?;
            self.check(self.api.cuDeviceTotalMem_v2(&mut memory, raw))?;
            self.check(self.api.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, raw))?;
            library::text(name.as_ptr()).unwrap_or_default()
        };
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            let status = unsafe { self.api.cuDeviceGetAttribute(&mut value, attribute, raw) };
            self.check(status).map(|()| value as u32)
        };
        let alignment = get(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?
            .max(get(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?);
        let capability = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let card = Card {
            name,
            api: format!("CUDA {}", self.version),
            memory,
            // cuBLAS wants 256 for its workspace.
            alignment: alignment.max(256) as usize,
            tail_padding: 0,
            limits: Limits {
                workgroup_size: [
                    get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                    get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                    get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
                ],
                invocations: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                workgroup_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?
                    .max(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?),
                workgroups: [
                    get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                    get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                    get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
                ],
                // Buffers are plain pointers, and far more than these fit a kernel's arguments.
                ..Limits::WIDEST
            },
            warp_size: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?),
            unified_addressing: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)? != 0),
            hardware_id: self.uuid(raw),
            reachable: Vec::new(),
        };
        Ok(Gpu { raw, capability, card })
    }

    /// Whether the calling thread has a context, whoever made it.
    pub(super) fn has_context(&self) -> bool {
        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { self.api.cuCtxGetCurrent(&mut context) }.code == 0 && !context.is_null()
    }

    pub(super) fn current_gpu(&self) -> Result<Option<usize>, Failure> {
        let (mut context, mut raw) = (null_mut(), 0);
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.cuCtxGetCurrent(&mut context) })?;
        if context.is_null() {
            return Ok(None);
        }
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.cuCtxGetDevice(&mut raw) })?;
        Ok(self.gpus().map_err(Failure::Other)?.iter().position(|gpu| gpu.raw == raw))
    }

    pub(super) fn spin_and_keep_local_memory(&self, index: usize) -> Result<(), Failure> {
        use CUctx_flags::{CU_CTX_LMEM_RESIZE_TO_MAX, CU_CTX_SCHED_SPIN};
        let flags = CU_CTX_SCHED_SPIN as u32 | CU_CTX_LMEM_RESIZE_TO_MAX as u32;
        let gpu = &self.gpus().map_err(Failure::Other)?[index];
        // SAFETY: it takes only numbers.
        self.check(unsafe { self.api.cuDevicePrimaryCtxSetFlags_v2(gpu.raw, flags) })
    }

    /// On a card that is divided by MIG, that of the part.
    fn uuid(&self, gpu: CUdevice) -> Option<String> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.cuDeviceGetUuid_v2(&mut uuid, gpu) }).ok()?;
        uuid_text(bytemuck::cast(uuid.bytes))
    }

    fn can_reach(&self, gpu: CUdevice, peer: CUdevice) -> bool {
        let mut can = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.api.cuDeviceCanAccessPeer(&mut can, gpu, peer) }.code == 0 && can != 0
    }

    /// Describes a failure by the driver's code, name and text for it.
    pub(super) fn check(&self, Status { function, code }: Status) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        let [name, text] = [self.api.cuGetErrorName, self.api.cuGetErrorString].map(|get| {
            let mut text = null();
            // SAFETY: the driver gives a static string, or null for a code that it does not know.
            unsafe {
                get(code, &mut text);
                library::text(text).unwrap_or_else(|| "unknown".into())
            }
        });
        let message = format!("{function} failed: {text} ({name}, {code})");
        Err(match code {
            OUT_OF_MEMORY => Failure::OutOfMemory(message),
            code if is_sticky(code) => Failure::Lost(message),
            _ => Failure::Other(message),
        })
    }
}

const OUT_OF_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
const NO_DEVICE: u32 = CUresult::CUDA_ERROR_NO_DEVICE as u32;
const STUB: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;

/// Whether an error leaves the context unusable, so that every later call fails too.
fn is_sticky(code: u32) -> bool {
    use CUresult::*;
    [
        CUDA_ERROR_DEINITIALIZED,
        CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_NVLINK_UNCORRECTABLE,
        CUDA_ERROR_CONTAINED,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_CONTEXT_IS_DESTROYED,
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE,
        CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_TENSOR_MEMORY_LEAK,
        CUDA_ERROR_MPS_CLIENT_TERMINATED,
        CUDA_ERROR_EXTERNAL_DEVICE,
    ]
    .into_iter()
    .any(|sticky| sticky as u32 == code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_their_numbers() {
        for (number, text, supported) in
            [(11_080, "11.8", false), (12_000, "12.0", true), (12_080, "12.8", true)]
        {
            let version = Version::from_number(number);
            assert_eq!((version.number(), &*version.to_string()), (number, text));
            assert_eq!(version >= OLDEST, supported);
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_toolkit_newer_than_the_driver_is_not_looked_for() {
        let names = |number| Version::from_number(number).library_names("x", |_| String::new());
        assert_eq!(names(12_090), ["libx.so.12", "libx.so"]);
        assert_eq!(names(13_000), ["libx.so.13", "libx.so.12", "libx.so"]);
    }
}

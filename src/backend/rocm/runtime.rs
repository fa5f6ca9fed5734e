//! HIP's runtime: its version, its errors, and the cards that it lists.

use std::ffi::CStr;
use std::fmt;
use std::sync::OnceLock;

use super::symbols::{
    DeviceProperties, HipApi, KEEP_LOCAL_MEMORY, SCHEDULE_SPIN, UNIFIED_ADDRESSING, code,
};
use crate::backend::vendor::driver::{Card, Failure};
use crate::backend::vendor::guard_process;
use crate::backend::vendor::library::{self, Library, Status};
use crate::kernel::Limits;

/// Newest first. Another may lay its structures out differently.
const MAJOR_VERSIONS: [u32; 2] = [7, 6];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Version {
    pub major: u32,
    pub minor: u32,
    /// The number of the build.
    pub patch: u32,
}

impl Version {
    fn from_number(number: u32) -> Self {
        Self { major: number / 10_000_000, minor: number / 100_000 % 100, patch: number % 100_000 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

pub(crate) struct Rocm {
    pub(super) api: HipApi,
    pub(super) version: Version,
    gpus: OnceLock<Result<Vec<Gpu>, String>>,
}

/// The fixed facts about a card.
pub(super) struct Gpu {
    pub ordinal: i32,
    /// What to compile for, such as `gfx90a:sramecc+:xnack-`. It also settles the wave size.
    pub target: String,
    pub card: Card,
}

impl Rocm {
    /// Loads the runtime, once.
    pub(super) fn get() -> Result<&'static Self, String> {
        static ROCM: OnceLock<Result<Rocm, String>> = OnceLock::new();
        let open = || {
            let mut names = Vec::from(MAJOR_VERSIONS.map(|major| match cfg!(windows) {
                true => format!("amdhip64_{major}.dll"),
                false => format!("libamdhip64.so.{major}"),
            }));
            names.extend(cfg!(unix).then(|| "libamdhip64.so".into()));
            // SAFETY: these are the names of HIP's runtime.
            unsafe { library::open_first(&names, |library| Self::new(library)) }
                .map_err(|reason| format!("no usable HIP runtime: {reason}"))
        };
        ROCM.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// # Safety
    /// `library` must be the runtime.
    unsafe fn new(library: &'static Library) -> Result<Self, String> {
        // The version comes first, since it is the better explanation of a missing symbol.
        let (function, mut number) = ("hipRuntimeGetVersion", 0);
        // SAFETY: every version of the runtime has this signature.
        let code = unsafe {
            library::symbol::<unsafe extern "C" fn(*mut u32) -> u32>(library, function)?(
                &mut number,
            )
        };
        let version = Version::from_number(number);
        if code == 0 && !MAJOR_VERSIONS.contains(&version.major) {
            return Err(format!("is of ROCm {version}, and 6 or 7 is needed"));
        }
        // SAFETY: the caller's contract is the same.
        let api = unsafe { HipApi::resolve(library) }?;
        let rocm = Self { api, version, gpus: OnceLock::new() };
        rocm.check(Status { function, code }).map_err(|it| format!("cannot start: {it}"))?;
        Ok(rocm)
    }

    /// Initialises the runtime and lists its cards, once.
    pub(super) fn gpus(&self) -> Result<&[Gpu], String> {
        self.gpus.get_or_init(|| self.list()).as_deref().map_err(Clone::clone)
    }

    fn list(&self) -> Result<Vec<Gpu>, String> {
        let none = format!("ROCm {} finds no device", self.version);
        let check = |status: Status| {
            self.check(status).map_err(|failure| match status.code {
                code::NO_DEVICE => format!("{none} ({failure})"),
                _ => failure.into(),
            })
        };
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe {
            check(self.api.hipInit(0))?;
            check(self.api.hipGetDeviceCount(&mut count))?;
        }
        if count <= 0 {
            return Err(none);
        }
        guard_process("ROCm");
        (0..count).map(|ordinal| self.describe(ordinal, count)).collect()
    }

    fn describe(&self, ordinal: i32, count: i32) -> Result<Gpu, String> {
        // SAFETY: any bytes are valid properties, and the pointer is to a local.
        let it = unsafe {
            let mut properties: DeviceProperties = std::mem::zeroed();
            self.check(self.api.hipGetDevicePropertiesR0600(&mut properties, ordinal))?;
            properties
        };
        let reachable = (0..count).filter(|&peer| peer != ordinal && self.can_reach(ordinal, peer));
        let card = Card {
            name: text(&it.name),
            api: format!("ROCm {}", self.version),
            memory: it.memory,
            alignment: it.texture_alignment.max(256),
            tail_padding: 0,
            warp_size: Some(it.wave_size),
            unified_addressing: self.has_unified_addressing(ordinal),
            hardware_id: Some(hardware_id(&it)),
            reachable: reachable.map(|peer| peer as usize).collect(),
            limits: Limits {
                workgroup_size: it.max_block,
                invocations: it.max_threads_per_block,
                workgroup_bytes: it.shared_bytes_per_block as u32,
                // HIP counts an axis in threads, of which there must be fewer than 2³².
                workgroups: [0, 1, 2]
                    .map(|axis| it.max_grid[axis].min(u32::MAX / it.max_block[axis].max(1))),
                // Buffers are plain pointers, and far more than these fit a kernel's arguments.
                ..Limits::WIDEST
            },
        };
        Ok(Gpu { ordinal, target: text(&it.target), card })
    }

    /// The property of this name tells something else: whether the host can touch the card's managed
    /// memory in place.
    fn has_unified_addressing(&self, ordinal: i32) -> Option<bool> {
        let mut has = 0;
        // SAFETY: the pointer is to a local.
        let status =
            unsafe { self.api.hipDeviceGetAttribute(&mut has, UNIFIED_ADDRESSING, ordinal) };
        self.check(status).ok().map(|()| has != 0)
    }

    fn can_reach(&self, ordinal: i32, peer: i32) -> bool {
        let mut can = 0;
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.hipDeviceCanAccessPeer(&mut can, ordinal, peer) }).is_ok()
            && can != 0
    }

    /// Every thread has one, at first number 0.
    pub(super) fn current_gpu(&self) -> Result<i32, Failure> {
        let mut ordinal = 0;
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.hipGetDevice(&mut ordinal) }).map(|()| ordinal)
    }

    pub(super) fn spin_and_keep_local_memory(&self, ordinal: i32) -> Result<(), Failure> {
        let former = self.current_gpu()?;
        // SAFETY: these take only numbers.
        unsafe {
            self.check(self.api.hipSetDevice(ordinal))?;
            let set = self.check(self.api.hipSetDeviceFlags(SCHEDULE_SPIN | KEEP_LOCAL_MEMORY));
            // What the thread does next would go to the wrong card.
            let restore = || self.check(self.api.hipSetDevice(former));
            let warn = |failure: &Failure| log::warn!("{failure}; trying once more");
            set.and(restore().inspect_err(warn).or_else(|_| restore()))
        }
    }

    /// Describes a failure by the runtime's code, name and text for it.
    pub(super) fn check(&self, Status { function, code }: Status) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        self.forget_failure();
        let [name, text] = [self.api.hipGetErrorName, self.api.hipGetErrorString].map(|get| {
            // SAFETY: the runtime gives a static string for any code.
            unsafe { library::text(get(code)) }.unwrap_or_else(|| "unknown".into())
        });
        let message = format!("{function} failed: {text} ({name}, {code})");
        Err(match code {
            code::OUT_OF_MEMORY => Failure::OutOfMemory(message),
            code::DEINITIALIZED
            | code::ECC_NOT_CORRECTABLE
            | code::ILLEGAL_ADDRESS
            | code::LAUNCH_TIME_OUT
            | code::CONTEXT_IS_DESTROYED
            | code::ASSERT
            | code::LAUNCH_FAILURE => Failure::Lost(message),
            _ => Failure::Other(message),
        })
    }

    /// From ROCm 7, a thread's last error stays until it is asked for. Other code on the thread,
    /// rocBLAS too, would take it for its own.
    pub(super) fn forget_failure(&self) {
        // SAFETY: it touches only the runtime's own state.
        unsafe { (self.api.hipGetLastError)() };
    }
}

/// Many a card has no UUID, and gives zeros or a placeholder.
fn hardware_id(it: &DeviceProperties) -> String {
    if it.uuid.iter().all(u8::is_ascii_hexdigit) && it.uuid != [b'0'; 16] {
        return text(&it.uuid);
    }
    format!("{:04x}:{:02x}:{:02x}.0", it.pci_domain, it.pci_bus, it.pci_device)
}

/// Up to the first zero, if there is one.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_their_numbers() {
        assert_eq!(Version::from_number(60_342_134), Version { major: 6, minor: 3, patch: 42134 });
        assert_eq!(Version::from_number(71_025_424).to_string(), "7.10");
    }

    #[test]
    fn a_card_without_a_uuid_goes_by_its_address() {
        // SAFETY: any bytes are valid properties.
        let mut card: DeviceProperties = unsafe { std::mem::zeroed() };
        card.pci_bus = 0xC3;
        for none in [[0; 16], [b'0'; 16], [b'X'; 16]] {
            card.uuid = none;
            assert_eq!(hardware_id(&card), "0000:c3:00.0");
        }
        card.uuid = *b"0123456789abcdef";
        assert_eq!(hardware_id(&card), "0123456789abcdef");
    }
}

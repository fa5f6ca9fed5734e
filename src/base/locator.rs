//! Locators: the text that names a device and one of its streams.

use std::fmt;
use std::str::FromStr;

use super::error::{Error, Result, invalid};

/// A kind of device. The order is the one in which whole-process operations visit nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceType {
    /// `xpu`: the best device present.
    Unspecified,
    /// `gpu`: an NVIDIA card.
    Cuda,
    /// `cpu`: one thread.
    Cpu,
    /// `multithread`: a pool of threads.
    Multithread,
    /// `rocm`: an AMD card.
    Rocm,
    /// `cambricon`: a Cambricon MLU.
    Cambricon,
    /// `atlas`: an Ascend NPU.
    Atlas,
    /// `wgpu`: a Vulkan, Metal, DX12 or WebGPU adapter.
    Wgpu,
}

impl DeviceType {
    const ALL: [Self; 8] = [
        Self::Unspecified,
        Self::Cuda,
        Self::Cpu,
        Self::Multithread,
        Self::Rocm,
        Self::Cambricon,
        Self::Atlas,
        Self::Wgpu,
    ];

    /// One for each kind of hardware: the CPU, and then the others in the order that `auto` tries them.
    pub(crate) const WITH_DEVICES: [Self; 6] =
        [Self::Cpu, Self::Cuda, Self::Rocm, Self::Cambricon, Self::Atlas, Self::Wgpu];

    /// The word that starts this type's locators.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "xpu",
            Self::Cuda => "gpu",
            Self::Cpu => "cpu",
            Self::Multithread => "multithread",
            Self::Rocm => "rocm",
            Self::Cambricon => "cambricon",
            Self::Atlas => "atlas",
            Self::Wgpu => "wgpu",
        }
    }

    /// The type's stable number: MegEngine's, where it has one.
    pub const fn code(self) -> u32 {
        match self {
            Self::Unspecified => 0,
            Self::Cuda => 1,
            Self::Cpu => 2,
            Self::Cambricon => 3,
            Self::Rocm => 8,
            Self::Atlas => 9,
            Self::Multithread => 10,
            Self::Wgpu => 64,
        }
    }

    /// The word for its devices in labels and device lists.
    pub(crate) fn kind(self) -> String {
        if self.is_cpu() { Self::Cpu } else { self }.name().to_ascii_uppercase()
    }

    /// Whether this is `cpu` or `multithread`.
    pub const fn is_cpu(self) -> bool {
        matches!(self, Self::Cpu | Self::Multithread)
    }
}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DeviceType {
    type Err = Error;

    /// Takes a type's [name](Self::name).
    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| invalid!("{name:?} is not a device type, such as \"cpu\" or \"wgpu\""))
    }
}

/// A device type, a device and a stream. Every locator prints as text that parses back to it.
///
/// | Text | Device | Stream |
/// |---|---|---|
/// | `TYPE<d>[:<s>]` | `d`, or `x` for the default | `s`, else 0 |
/// | `xpu` | the default | 0 |
/// | `cpu:default` | the caller's thread | 0 |
/// | `multithread<t>[:<d>]` | `d`, else 0 | `t` threads |
/// | `multithread:default:<t>` | the caller's thread | `t` threads |
///
/// ```
/// use compnode::{DeviceType, Locator};
///
/// let locator = Locator::parse("gpu1:2")?;
/// assert_eq!((locator.device_type(), locator.device(), locator.stream()), (DeviceType::Cuda, 1, 2));
/// assert_eq!(Locator::parse("multithread4")?.to_string(), "multithread4:0");
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Locator {
    device_type: DeviceType,
    device: i32,
    stream: i32,
}

const STREAM_NAMES: [(i32, &str); 3] = [
    (Locator::STREAM_COPY, "COPY"),
    (Locator::STREAM_REMOTE_SEND, "REMOTE_SEND"),
    (Locator::STREAM_LOOP_SWAP, "LOOP_SWAP"),
];

impl Locator {
    /// The device written `x`: device 0, unless a device map says otherwise.
    pub const DEVICE_DEFAULT: i32 = -1;
    /// The device of `cpu:default`.
    pub const DEVICE_CPU_DEFAULT: i32 = -1024;
    /// The device of `multithread:default:<t>`.
    pub const DEVICE_MULTITHREAD_DEFAULT: i32 = -1025;
    /// The stream for transfers. Only [`change_stream`](crate::CompNode::change_stream) reaches it.
    pub const STREAM_COPY: i32 = -1;
    /// The stream for sending to other processes.
    pub const STREAM_REMOTE_SEND: i32 = -2;
    /// The stream for swapping values to and from the host.
    pub const STREAM_LOOP_SWAP: i32 = -3;

    /// Builds a locator from its parts. For `multithread`, `stream` is the number of threads.
    pub fn new(device_type: DeviceType, device: i32, stream: i32) -> Result<Self> {
        let valid = match (device_type, device) {
            (DeviceType::Multithread, 0.. | Self::DEVICE_MULTITHREAD_DEFAULT) => stream > 0,
            (DeviceType::Multithread, _) => false,
            (DeviceType::Cpu, Self::DEVICE_CPU_DEFAULT) => stream == 0,
            _ => device >= Self::DEVICE_DEFAULT && stream >= Self::STREAM_LOOP_SWAP,
        };
        valid
            .then_some(Self { device_type, device, stream })
            .ok_or_else(|| invalid!("{device_type} has no device {device} with stream {stream}"))
    }

    /// Parses the strict, case-sensitive grammar. [`CompNode::load`](crate::CompNode::load) also
    /// takes looser spellings.
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text).map_err(|reason| invalid!("bad locator {text:?}: {reason}"))
    }

    /// The kind of device.
    pub const fn device_type(self) -> DeviceType {
        self.device_type
    }

    /// The device's number, or one of the negative `DEVICE_` constants.
    pub const fn device(self) -> i32 {
        self.device
    }

    /// The stream's number, one of the negative `STREAM_` constants, or for `multithread` the
    /// number of threads.
    pub const fn stream(self) -> i32 {
        self.stream
    }

    /// Whether work runs on the thread that queues it.
    pub(crate) const fn is_inline(self) -> bool {
        matches!(self.device, Self::DEVICE_CPU_DEFAULT | Self::DEVICE_MULTITHREAD_DEFAULT)
    }

    /// Parses what people type: any case, surrounding spaces, `cuda` and `webgpu`, and bare type
    /// names. Bare `cpu` stands for `all_cores`.
    pub(crate) fn parse_loosely(typed: &str, all_cores: Self) -> Result<Self> {
        let mut text = typed.trim().to_ascii_lowercase();
        for (alias, name) in [("cuda:", "gpu"), ("cuda", "gpu"), ("webgpu", "wgpu")] {
            if let Some(rest) = text.strip_prefix(alias) {
                text = format!("{name}{rest}");
            }
        }
        for (_, name) in STREAM_NAMES {
            text = text.replace(&name.to_ascii_lowercase(), name);
        }
        match text.as_str() {
            "cpu" => return Ok(all_cores),
            "gpu" | "wgpu" if !typed.contains(':') => text.push('x'),
            _ => {}
        }
        Self::read(&text).map_err(|reason| invalid!("bad locator {typed:?}: {reason}"))
    }

    fn read(text: &str) -> Result<Self, String> {
        let (device_type, rest) = DeviceType::ALL
            .into_iter()
            .find_map(|ty| Some((ty, text.strip_prefix(ty.name())?)))
            .ok_or("expected one like cpu0, cpu:default, multithread4, gpu0:1, wgpu0 or xpu")?;
        let (first, second) = rest.split_once(':').map_or((rest, None), |(a, b)| (a, Some(b)));
        let (device, stream) = match (device_type, first, second) {
            (DeviceType::Unspecified, "", None) => (Self::DEVICE_DEFAULT, 0),
            (DeviceType::Cpu, "", Some("default")) => (Self::DEVICE_CPU_DEFAULT, 0),
            (DeviceType::Multithread, "", _) => {
                let count = second
                    .and_then(|rest| rest.strip_prefix("default:"))
                    .ok_or("expected multithread<threads> or multithread:default:<threads>")?;
                (Self::DEVICE_MULTITHREAD_DEFAULT, thread_count(count)?)
            }
            (DeviceType::Multithread, count, device) => {
                (device.map_or(Ok(0), |text| number(text, "device"))?, thread_count(count)?)
            }
            (ty, "", Some(n)) if number(n, "stream").is_ok() => {
                return Err(format!(
                    "it is ambiguous: write {ty}{n} for device {n}, or {ty}0:{n} for stream {n}"
                ));
            }
            (ty, "", _) => return Err(format!("expected a device number, as in {ty}0")),
            (_, "x", stream) => (Self::DEVICE_DEFAULT, stream_number(stream)?),
            (_, device, stream) => (number(device, "device")?, stream_number(stream)?),
        };
        Ok(Self { device_type, device, stream })
    }
}

/// Digits only: `str::parse` alone would take a sign.
pub(crate) fn number(text: &str, what: &str) -> Result<i32, String> {
    text.parse()
        .ok()
        .filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
        .ok_or_else(|| format!("the {what} must be a number from 0 to {}, not {text:?}", i32::MAX))
}

fn thread_count(text: &str) -> Result<i32, String> {
    match number(text, "thread count")? {
        0 => Err("the thread count must be at least 1".into()),
        count => Ok(count),
    }
}

fn stream_number(text: Option<&str>) -> Result<i32, String> {
    let Some(text) = text else { return Ok(0) };
    let named = STREAM_NAMES.into_iter().find(|&(_, name)| name == text);
    named.map_or_else(|| number(text, "stream"), |(stream, _)| Ok(stream))
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device_type, device, stream } = *self;
        let named = STREAM_NAMES.into_iter().find(|&(number, _)| number == stream);
        let stream = named.map_or_else(|| stream.to_string(), |(_, name)| name.into());
        f.pad(&match (device_type, device) {
            (_, Self::DEVICE_CPU_DEFAULT) => "cpu:default".into(),
            (_, Self::DEVICE_MULTITHREAD_DEFAULT) => format!("multithread:default:{stream}"),
            (DeviceType::Multithread, _) => format!("multithread{stream}:{device}"),
            (_, Self::DEVICE_DEFAULT) => format!("{device_type}x:{stream}"),
            _ => format!("{device_type}{device}:{stream}"),
        })
    }
}

impl fmt::Debug for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Locator {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

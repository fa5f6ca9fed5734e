//! Locators and device lists. No device is opened.

use super::{Target, accepted, bytes};
use crate::backend::cpu;
use crate::base::locator::Locator;
use crate::node::DeviceList;

pub const LOCATORS: Target = Target {
    name: "locators",
    seeds: || {
        let seeds = "cpu0 cpu:default cpux:3 xpu xpu1:2 gpu0:COPY cuda:1 WebGPU multithread4:1 \
            multithread:default:2 rocm1:REMOTE_SEND cambricon0:LOOP_SWAP atlas2 wgpu0:1 cpu";
        seeds.split(' ').map(Vec::from).collect()
    },
    mutate: |rng, input, donor| {
        let words = ["x", ":", " ", "+", "-", "default", "copy", "cuda", "multithread", "İ", "٣"];
        bytes::mutate(rng, input, donor, &words)
    },
    check: check_locator,
};

pub const DEVICE_LISTS: Target = Target {
    name: "device_lists",
    seeds: || {
        ["", "0:CPU-1", "0:GPU-0 1:CPU-1 2:WGPU-3", "0:ROCM-1 1:CAMBRICON-0 2:ATLAS-7"]
            .map(Vec::from)
            .into()
    },
    mutate: |rng, input, donor| {
        let words =
            ["CPU", "GPU", "XPU", "MULTITHREAD", "gpu", ":", "-", " ", "+", " 1:GPU-0", "é"];
        bytes::mutate(rng, input, donor, &words)
    },
    check: check_device_list,
};

fn check_locator(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let loosely = |text: &str| accepted(Locator::parse_loosely(text, cpu::all_cores()));
    let (strict, loose) = (accepted(Locator::parse(&text)), loosely(&text));
    assert!(strict.is_none() || strict == loose, "{strict:?} is loosely {loose:?}");
    assert_eq!(loosely(&format!(" {}\n", text.to_ascii_uppercase())), loose);
    let Some(locator) = loose else { return false };
    assert_eq!(Locator::parse(&locator.to_string()).unwrap(), locator);
    let rebuilt = Locator::new(locator.device_type(), locator.device(), locator.stream());
    assert_eq!(rebuilt.unwrap(), locator);
    true
}

fn check_device_list(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some(list) = accepted(DeviceList::read(&text)) else { return false };
    assert_eq!(list.ids().len(), text.split_whitespace().count());
    assert_eq!(DeviceList::read(&list.to_text()).unwrap(), list);
    assert_eq!(DeviceList::from_locators(list.locators().iter().copied()).unwrap(), list);
    true
}

//! What a new size costs a backend, and that it is computed rightly.
//!
//! These tests count what a device makes. The counters belong to the process, and so does `wgpu0`,
//! which another test destroys. So each test runs in a process of its own.

// The parts of the suite's harness that these tests share.
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../suite/harness/native.rs"]
mod environment;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../suite/harness/logging.rs"]
mod logging;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../suite/harness/simulator.rs"]
mod simulator;

use environment::{cuda_is_present, delegated, is_present, leave_out, leave_out_once};
use simulator::Simulator;

use crate::{CompNode, DeviceType, Locator, Result};

/// Makes a test for one locator of each `async fn(Device) -> Result<()>`.
macro_rules! tests_on {
    ($locator:ident: $($test:ident),* $(,)?) => {
        mod $locator {$(
            #[test]
            fn $test() {
                super::super::run_on(stringify!($locator), super::$test);
            }
        )*}
    };
}

mod cache;
mod decoder;
mod program;
mod rebinding;
mod transfers;

fn run_on(locator: &str, test: impl AsyncFnOnce(Device) -> Result<()>) {
    if let Some(printed) = delegated() {
        printed.lines().filter(|it| it.contains("LEFT OUT")).for_each(environment::note);
        return;
    }
    pollster::block_on(async {
        if let Some(device) = Device::open(locator).await {
            test(device).await.unwrap();
        }
    });
}

/// A node, with the simulator if it is a vendor's.
struct Device {
    node: CompNode,
    simulator: Option<Simulator>,
}

impl Device {
    /// `None` once it has been said that the test is left out.
    async fn open(locator: &str) -> Option<Self> {
        let simulator = match Locator::parse(locator).unwrap().device_type() {
            DeviceType::Cpu | DeviceType::Wgpu => None,
            vendor if is_present(vendor).await => Some(Simulator::of(vendor)?),
            _ => return None,
        };
        let node = CompNode::load(locator).await;
        Some(Self { node: node.inspect_err(|it| leave_out(&it.to_string())).ok()?, simulator })
    }

    /// The shaders, bind groups, allocations and graphs that were made since the last call.
    fn take_made(&self) -> Vec<&'static str> {
        let Some(simulator) = &self.simulator else {
            return crate::backend::wgpu::tests::take_made();
        };
        let makers = ["alloc", "hostregister", "capture", "instantiate", "moduleload", "program"];
        let mut calls = simulator.take_calls();
        calls.retain(|call| makers.iter().any(|it| call.to_lowercase().contains(it)));
        calls
    }
}

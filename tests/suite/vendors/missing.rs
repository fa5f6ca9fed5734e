//! A library or a symbol that is not there is named, and takes no other backend with it.

use super::tools::*;
use crate::harness::*;

per_vendor!(a_missing_library_is_named, a_missing_symbol_is_named);

/// What the child must find in the error.
const NAME: &str = "COMPNODE_TEST_MISSING";

async fn assert_named(vendor: DeviceType) -> Result<()> {
    config::set_gpu_fallback(false);
    let name = std::env::var(NAME).unwrap();
    assert_fails!(CompNode::load(&format!("{vendor}0")).await, DeviceNotFound, &name);
    let absent = devices().await.absent.into_iter().find(|it| it.device_type == vendor);
    assert!(absent.unwrap().reason.contains(&name));
    for other in vendors().filter(|&other| other != vendor) {
        assert_eq!(device_count(other).await, 2, "{other}");
    }
    assert_doubles(&CompNode::load("cpu0").await?).await
}

async fn a_missing_library_is_named(vendor: DeviceType) -> Result<()> {
    let Some(simulator) = Simulator::of(vendor) else { return Ok(()) };
    if is_child() {
        return assert_named(vendor).await;
    }
    // Of each inner list, any one will do.
    let needed: &[&[&str]] = match vendor {
        DeviceType::Cuda => &[&["cuda"], &["nvrtc"]],
        DeviceType::Rocm => &[&["amdhip64"], &["hiprtc"]],
        DeviceType::Cambricon => &[&["cnrt"], &["cndrv"]],
        _ => &[&["acl_rt", "ascendcl"]],
    };
    for libraries in needed {
        let hidden = Vec::from_iter(libraries.iter().map(|it| format!("no-{it}")));
        let path = simulator.library_path(&Vec::from_iter(hidden.iter().map(String::as_str)));
        run_in_child(&[("LD_LIBRARY_PATH", path), (NAME, format!("lib{}.so", libraries[0]))]);
    }
    Ok(())
}

async fn a_missing_symbol_is_named(vendor: DeviceType) -> Result<()> {
    let Some(_) = Simulator::of(vendor) else { return Ok(()) };
    if is_child() {
        return assert_named(vendor).await;
    }
    let symbols: &[_] = match vendor {
        DeviceType::Cuda => &[
            "cuDriverGetVersion",
            "cuGraphExecKernelNodeSetParams_v2",
            "cuGraphLaunch",
            "nvrtcGetCUBINSize",
        ],
        DeviceType::Rocm => {
            &["hipRuntimeGetVersion", "hipGetDevicePropertiesR0600", "hiprtcGetCode"]
        }
        DeviceType::Cambricon => &["cnrtQueueCreate", "cnInvokeKernel"],
        _ => &["aclInit", "aclrtMemsetAsync"],
    };
    for symbol in symbols {
        run_in_child(&[("COMPNODE_SIM_HIDE", symbol), (NAME, symbol)]);
    }
    Ok(())
}

//! `auto` passes over a card that is listed but will not open, and says why.

use compnode::resolve;

use super::tools::*;
use crate::harness::*;

tests!(auto_takes_the_next_card, auto_ends_on_the_cpu, auto_keeps_to_a_fixed_type);

const OPEN: &str = "cuDevicePrimaryCtxRetain";
const UNKNOWN_ERROR: i32 = 999;

/// Leaves one CUDA card, and no other accelerator.
const ONE_CARD: [(&str, &str); 5] = [
    ("CUDA_VISIBLE_DEVICES", "0"),
    ("HIP_VISIBLE_DEVICES", "-1"),
    ("MLU_VISIBLE_DEVICES", "-1"),
    ("ASCEND_RT_VISIBLE_DEVICES", "-1"),
    ("WGPU_BACKEND", "noop"),
];

/// Makes the next opening of a CUDA card fail, in a process of the test's own.
async fn with_failing_card(environment: &[(&str, &str)]) -> Option<Log> {
    let simulator = in_own_process(DeviceType::Cuda, environment)?;
    assert!(cuda_is_present().await);
    simulator.fail(OPEN, 0, UNKNOWN_ERROR);
    Some(Log::start())
}

async fn auto_takes_the_next_card() -> Result<()> {
    let Some(log) = with_failing_card(&[]).await else { return Ok(()) };
    let node = CompNode::load("auto").await?;
    assert_eq!(node.to_string(), "gpu1:0");
    let said = log.take();
    assert!(said.contains("skips gpu0:0 and tries gpu1:0") && said.contains(OPEN), "{said}");

    // The first card would open now, but the choice stands until `finalize`.
    assert_eq!(CompNode::load("auto").await?, node);
    assert_eq!(resolve("auto").await?.physical, node.locator());
    assert_eq!(log.take(), "");
    assert_doubles(&node).await?;
    finalize().await?;
    assert_eq!(CompNode::load("auto").await?.to_string(), "gpu0:0");
    Ok(())
}

async fn auto_ends_on_the_cpu() -> Result<()> {
    let Some(log) = with_failing_card(&ONE_CARD).await else { return Ok(()) };
    assert_eq!(CompNode::load("auto").await?, CompNode::load("cpu").await?);
    assert!(log.take().contains(OPEN));
    Ok(())
}

async fn auto_keeps_to_a_fixed_type() -> Result<()> {
    let Some(_log) = with_failing_card(&ONE_CARD).await else { return Ok(()) };
    config::set_xpu_type(Some(DeviceType::Cuda))?;
    assert!(CompNode::load("auto").await.unwrap_err().to_string().contains(OPEN));
    // With nothing else to take, it tries the card again.
    assert_eq!(CompNode::load("auto").await?.to_string(), "gpu0:0");
    Ok(())
}

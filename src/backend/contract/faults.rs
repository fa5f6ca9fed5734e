//! The record in which a device's kernels note bad data; see `faults.wgsl`.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::kernel::FaultSite;

/// How many faults there were, the site of the first, its four details, and padding.
pub(in crate::backend) type FaultRecord = [u32; 8];

/// Fails as the first fault says, if there was one. `sites` are those of the kernels that ran.
pub(in crate::backend) fn check<'a>(
    record: FaultRecord,
    sites: impl IntoIterator<Item = &'a Arc<FaultSite>>,
) -> Result<()> {
    let [count, id, details @ .., _, _] = record;
    if count == 0 {
        return Ok(());
    }
    if id == FaultSite::LOOP_CUT_SHORT {
        return Err(Error::Unsupported(
            "a sum, a window or a kernel's loop is too long for this driver, which ends an \
             invocation's loops after 65,535 passes in all"
                .into(),
        ));
    }
    let first = sites.into_iter().find(|site| site.id == id).map(|site| (site.describe)(details));
    let first = first.unwrap_or_else(|| Error::Execution("a kernel raised a fault".into()));
    Err(match count {
        1 => first,
        _ => Error::Execution(format!("{first} (the first of {count} faults)")),
    })
}

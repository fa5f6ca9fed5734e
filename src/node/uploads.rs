//! Constants in a device's memory, of which all sequences use one copy.

use std::sync::Arc;

use super::buffer::Inner;
use super::{Buffer, CompNode};
use crate::base::error::Result;
use crate::base::fingerprint::Fingerprint;
use crate::base::host_memory::HostMemory;
use crate::base::weak_cache::WeakCache;

impl Buffer {
    /// As [`holding`](Self::holding), but the buffer is only for reading. It is the one that `node`'s
    /// device has already, if anything still holds that, and may belong to another of its streams.
    pub(crate) fn shared(node: &CompNode, memory: &Arc<HostMemory>) -> Result<Self> {
        static UPLOADS: WeakCache<Inner> = WeakCache::new();
        let key = Fingerprint::of(&(memory.fingerprint(), node.properties().domain));
        let is_sound = |known: &Arc<Inner>| {
            let known = Self(known.clone());
            known.node().check_usable().is_ok() && !known.is_poisoned()
        };
        UPLOADS.get_or_make(key, is_sound, || Ok(Self::holding(node, memory)?.0)).map(Self)
    }
}

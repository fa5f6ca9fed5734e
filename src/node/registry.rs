//! The nodes that are loaded.

use std::sync::Arc;

use super::pool::Pool;
use super::{CompNode, Inner, Resolution, Stream, finalize};
use crate::backend::{self, CompNodeBackend};
use crate::base::error::{Result, unsupported};
use crate::base::small_map::SmallMap;
use crate::platform::sync::Mutex;
use crate::platform::{self, sort_by_key};

const MAX_NODES_PER_BACKEND: usize = 1024;

static NODES: Mutex<SmallMap<Resolution, CompNode>> = Mutex::new(SmallMap::new());

pub(super) async fn load(key: Resolution) -> Result<CompNode> {
    platform::check_not_forked()?;
    let known = NODES.lock().get(&key).cloned();
    if let Some(node) = known.filter(|node| node.check_usable().is_ok()) {
        return Ok(node);
    }
    let backend = backend::open(key.physical).await?;
    finalize::also_at_exit(key.physical.device_type());
    register(key, backend)
}

/// Adds the node, unless another caller did so while the backend was being opened.
pub(super) fn register(key: Resolution, backend: Arc<dyn CompNodeBackend>) -> Result<CompNode> {
    // Declared first, to be dropped after the lock: a node's hook may own anything.
    let _lost: Vec<_>;
    let mut nodes = NODES.lock();
    _lost = nodes.extract_if(|node| node.check_usable().is_err()).collect();
    if let Some(node) = nodes.get(&key) {
        return Ok(node.clone());
    }

    let family = |node: &Resolution| {
        Some(node.physical.device_type()).filter(|device_type| !device_type.is_cpu())
    };
    if nodes.keys().filter(|other| family(other) == family(&key)).count() >= MAX_NODES_PER_BACKEND {
        let locator = key.physical;
        return Err(unsupported!(
            "cannot load {locator}: a backend has at most {MAX_NODES_PER_BACKEND} nodes"
        ));
    }

    let streams = || nodes.values().map(CompNode::stream);
    let stream = streams().find(|stream| stream.locator == key.physical).cloned();
    let stream = stream.map(Ok).unwrap_or_else(|| -> Result<_> {
        let domain = backend.properties().domain;
        let pool = match streams().find(|other| other.backend.properties().domain == domain) {
            Some(sibling) => sibling.pool.clone(),
            None => Arc::new(Pool::new(&*backend).map_err(|error| error.within(key.physical))?),
        };
        Ok(Arc::new(Stream::new(key.physical, backend, pool)))
    })?;
    let node = CompNode(Arc::new(Inner { logical: key.logical, stream, hook: Mutex::new(None) }));
    nodes.insert(key, node.clone());
    Ok(node)
}

/// Every loaded node: CUDA, then CPU, ROCm, Cambricon, Atlas and wgpu.
pub fn loaded_nodes() -> Vec<CompNode> {
    if platform::check_not_forked().is_err() {
        return Vec::new();
    }
    let nodes = NODES.lock().values().filter(|node| node.check_usable().is_ok()).cloned().collect();
    in_visiting_order(nodes)
}

/// Empties the registry, so that loading gives new nodes.
pub(super) fn unload_all() -> Vec<CompNode> {
    in_visiting_order(std::mem::take(&mut *NODES.lock()).into_values().collect())
}

fn in_visiting_order(mut nodes: Vec<CompNode>) -> Vec<CompNode> {
    sort_by_key(&mut nodes, CompNode::locator);
    nodes
}

/// Waits for every loaded node, and returns the first failure. The failures of later nodes stay
/// with them.
pub async fn sync_all() -> Result<()> {
    platform::check_not_forked()?;
    let mut waits: Vec<_> = loaded_nodes().iter().map(CompNode::sync).collect();
    for wait in &waits {
        wait.settled().await;
    }
    for wait in &mut waits {
        wait.await?;
    }
    Ok(())
}

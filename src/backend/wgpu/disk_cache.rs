//! The driver's pipeline cache, kept on disk. Only Vulkan has one.
//!
//! The file is a checksum and the driver's data. One that is damaged, or that another process is
//! writing, is passed over.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::platform;

/// A larger one starts again, since it is read whole.
const MOST_BYTES: usize = 64 << 20;

pub(super) struct DiskCache {
    raw: wgpu::PipelineCache,
    path: PathBuf,
    has_news: AtomicBool,
}

impl DiskCache {
    pub fn open(device: &wgpu::Device, adapter: &wgpu::AdapterInfo) -> Option<Self> {
        if cfg!(target_family = "wasm")
            || !device.features().contains(wgpu::Features::PIPELINE_CACHE)
        {
            return None;
        }
        let path = platform::cache_folder()?.join(wgpu::util::pipeline_cache_key(adapter)?);
        let file = std::fs::read(&path).unwrap_or_default();
        let data = file
            .split_first_chunk()
            .filter(|(sum, data)| data.len() <= MOST_BYTES && **sum == checksum(data));
        let descriptor = wgpu::PipelineCacheDescriptor {
            label: None,
            data: data.map(|it| it.1),
            fallback: true,
        };
        // SAFETY: the checksum shows that the data is what `get_data` gave.
        let raw = unsafe { device.create_pipeline_cache(&descriptor) };
        Some(Self { raw, path, has_news: false.into() })
    }

    pub fn for_new_pipeline(&self) -> &wgpu::PipelineCache {
        self.has_news.store(true, Relaxed);
        &self.raw
    }

    /// A cache that cannot be written only costs time later.
    pub fn save(&self) {
        if cfg!(not(target_family = "wasm"))
            && self.has_news.swap(false, Relaxed)
            && let Some(data) = self.raw.get_data()
        {
            let folder = self.path.parent().map_or(Ok(()), std::fs::create_dir_all);
            let write = |()| std::fs::write(&self.path, [&checksum(&data)[..], &data].concat());
            if let Err(error) = folder.and_then(write) {
                log::debug!("{} cannot be kept: {error}", self.path.display());
            }
        }
    }
}

fn checksum(data: &[u8]) -> [u8; 8] {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(data).to_le_bytes()
}

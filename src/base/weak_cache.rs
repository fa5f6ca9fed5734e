//! A cache that keeps nothing alive.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::error::Result;
use super::fingerprint::Fingerprint;

/// Finds a value for as long as someone else holds it.
pub(crate) struct WeakCache<T>(LazyLock<Mutex<HashMap<Fingerprint, Entry<T>>>>);

/// It has a lock of its own, so that making one value holds up only those who want the same.
type Entry<T> = Arc<Mutex<Weak<T>>>;

impl<T> WeakCache<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// The value for `key` if there is one and it `is_sound`, or else a new one in its place.
    pub fn get_or_make(
        &self,
        key: Fingerprint,
        is_sound: impl FnOnce(&Arc<T>) -> bool,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        let entry = self.entry(key);
        let mut known = entry.lock();
        let value = known.upgrade().filter(is_sound).map_or_else(make, Ok)?;
        *known = Arc::downgrade(&value);
        Ok(value)
    }

    fn entry(&self, key: Fingerprint) -> Entry<T> {
        let mut entries = self.0.lock();
        // Sweeping only when the table is full keeps the cost of an entry constant.
        if entries.len() == entries.capacity() {
            entries.retain(|_, it| Arc::strong_count(it) > 1 || it.lock().strong_count() > 0);
            let len = entries.len();
            entries.reserve(len);
        }
        entries.entry(key).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_while_it_is_held_and_sound() {
        let (cache, key) = (WeakCache::new(), Fingerprint::unique());
        let get =
            |is_sound, new| cache.get_or_make(key, |_| is_sound, || Ok(Arc::new(new))).unwrap();
        let first = get(true, 1);
        for _ in 0..1000 {
            cache.get_or_make(Fingerprint::unique(), |_| true, || Ok(Arc::new(0))).unwrap();
        }
        assert!(cache.0.lock().len() < 20, "dead entries pile up");
        assert_eq!((*first, *get(true, 2), *get(false, 3)), (1, 1, 3));
        assert_eq!(*get(true, 4), 4);
    }
}

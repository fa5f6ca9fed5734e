//! A map for a few entries.

use std::ops::Index;

/// Entries in the order of their keys. Each type of `BTreeMap` is another 1.5 kB for a page to
/// download, so those are kept for what can grow large.
pub(crate) struct SmallMap<K, V>(Vec<(K, V)>);

impl<K: Ord, V> SmallMap<K, V> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, key: &K) -> Result<usize, usize> {
        self.0.binary_search_by(|(it, _)| it.cmp(key))
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.find(key).ok().map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.find(key).ok().map(|at| &mut self.0[at].1)
    }

    pub fn get_or_insert_with(&mut self, key: K, value: impl FnOnce() -> V) -> &mut V {
        let at = self.find(&key).unwrap_or_else(|at| {
            self.0.insert(at, (key, value()));
            at
        });
        &mut self.0[at].1
    }

    /// Gives the key's former value.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self.find(&key) {
            Ok(at) => Some(std::mem::replace(&mut self.0[at].1, value)),
            Err(at) => {
                self.0.insert(at, (key, value));
                None
            }
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.find(key).ok().map(|at| self.0.remove(at).1)
    }

    /// Removes the values that `picks`, as they are asked for.
    pub fn extract_if(&mut self, picks: impl Fn(&V) -> bool) -> impl Iterator<Item = V> {
        self.0.extract_if(.., move |(_, value)| picks(value)).map(|(_, value)| value)
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.0.into_iter().map(|(_, value)| value)
    }
}

impl<K: Ord, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord, V> Index<&K> for SmallMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::SmallMap;

    #[test]
    fn it_agrees_with_the_standard_map() {
        let (mut ours, mut standard) = (SmallMap::new(), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for value in 0..1000 {
            let key = random.u8(..12);
            match random.u8(..7) {
                0..=2 => assert_eq!(ours.insert(key, value), standard.insert(key, value)),
                3 => assert_eq!(ours.remove(&key), standard.remove(&key)),
                4 => assert_eq!(ours.get(&key), standard.get(&key)),
                5 => {
                    let found = ours.get_or_insert_with(key, || value);
                    assert_eq!(found, standard.entry(key).or_insert(value));
                }
                _ => {
                    let gone = standard.extract_if(.., |_, it| *it % 5 == 0).map(|(_, it)| it);
                    assert!(ours.extract_if(|it| it % 5 == 0).eq(gone));
                }
            }
            assert!(ours.keys().zip(ours.values()).eq(&standard));
        }
    }
}

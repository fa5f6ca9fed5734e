//! Bookkeeping of free byte ranges, for the memory pool and the static memory plan.

use std::collections::{BTreeMap, BTreeSet};

/// A range of bytes within one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub chunk: usize,
    pub offset: usize,
    pub len: usize,
}

/// Disjoint free spans. Neighbours within a chunk are always merged.
#[derive(Default)]
pub(crate) struct FreeList {
    by_place: BTreeMap<(usize, usize), usize>,
    by_len: BTreeSet<(usize, usize, usize)>,
}

impl FreeList {
    pub fn insert(&mut self, mut span: Span) {
        if let Some(before) = self.ending_at(span.chunk, span.offset) {
            self.remove(before);
            span = Span { len: before.len + span.len, ..before };
        }
        let end = span.offset + span.len;
        if let Some(&len) = self.by_place.get(&(span.chunk, end)) {
            self.remove(Span { offset: end, len, ..span });
            span.len += len;
        }
        self.by_place.insert((span.chunk, span.offset), span.len);
        self.by_len.insert((span.len, span.chunk, span.offset));
    }

    /// Removes exactly `span`, and says whether it was there.
    pub fn remove(&mut self, span: Span) -> bool {
        self.by_len.remove(&(span.len, span.chunk, span.offset))
            && self.by_place.remove(&(span.chunk, span.offset)).is_some()
    }

    /// The smallest span of at least `len` bytes.
    pub fn best_fit(&self, len: usize) -> Option<Span> {
        let &(len, chunk, offset) = self.by_len.range((len, 0, 0)..).next()?;
        Some(Span { chunk, offset, len })
    }

    /// Takes the first `len` bytes of `span`, one of this list's, and keeps the rest.
    pub fn split(&mut self, span: Span, len: usize) -> Span {
        self.remove(span);
        if span.len > len {
            self.insert(Span { offset: span.offset + len, len: span.len - len, ..span });
        }
        Span { len, ..span }
    }

    pub fn ending_at(&self, chunk: usize, end: usize) -> Option<Span> {
        let (&(found, offset), &len) = self.by_place.range(..(chunk, end)).next_back()?;
        (found == chunk && offset + len == end).then_some(Span { chunk, offset, len })
    }

    pub fn absorb(&mut self, other: Self) {
        other.spans().for_each(|span| self.insert(span));
    }

    /// Every span, by chunk and then by offset.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.by_place.iter().map(|(&(chunk, offset), &len)| Span { chunk, offset, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(chunk: usize, offset: usize, len: usize) -> Span {
        Span { chunk, offset, len }
    }

    #[test]
    fn neighbours_merge_only_within_a_chunk() {
        let mut list = FreeList::default();
        for free in [span(0, 0, 8), span(0, 16, 8), span(1, 24, 8), span(0, 8, 8)] {
            list.insert(free);
        }
        assert_eq!(list.best_fit(9), Some(span(0, 0, 24)));
        assert_eq!(list.best_fit(25), None);
    }

    #[test]
    fn the_best_fit_is_split() {
        let mut list = FreeList::default();
        for free in [span(0, 0, 100), span(1, 0, 30), span(2, 0, 10)] {
            list.insert(free);
        }
        let found = list.best_fit(25).unwrap();
        assert_eq!(list.split(found, 25), span(1, 0, 25));
        assert_eq!(list.best_fit(1), Some(span(1, 25, 5)));
    }
}

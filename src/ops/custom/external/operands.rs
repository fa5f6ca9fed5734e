//! Room for a call's tensors that usually allocates nothing, since a replay must not.

/// Unlike a `SmallVec`, it has no destructor of its own, and so can be lent for as long as its
/// items borrow. A [`Call`](super::Call) then needs only one lifetime.
pub(super) struct Operands<T> {
    few: [T; 8],
    many: Vec<T>,
}

impl<T> Operands<T> {
    #[inline]
    pub fn new(filler: impl Fn() -> T) -> Self {
        Self { few: std::array::from_fn(|_| filler()), many: Vec::new() }
    }

    #[inline]
    pub fn hold(&mut self, count: usize, items: impl Iterator<Item = T>) -> &mut [T] {
        let Some(few) = self.few.get_mut(..count) else {
            self.many.extend(items);
            return &mut self.many;
        };
        few.iter_mut().zip(items).for_each(|(place, item)| *place = item);
        few
    }
}

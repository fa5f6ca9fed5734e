//! Telling whether two operators are the same.

use std::any::Any;
use std::hash::{Hash, Hasher};

/// [`Eq`] and [`Hash`] for trait objects. Values of different types are never equal.
pub(crate) trait Identity: Any {
    fn equals(&self, other: &dyn Identity) -> bool;

    fn feed(&self, hasher: &mut dyn Hasher);
}

impl<T: Any + Eq + Hash> Identity for T {
    fn equals(&self, other: &dyn Identity) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn feed(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}

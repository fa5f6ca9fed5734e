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

/// Implements [`Eq`] and [`Hash`] through a key, for a type with floats or labels in it.
macro_rules! compared_by {
    ($type:ty, |$it:ident| $key:expr) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                let [own, other] = [self, other].map(|$it| $key);
                own == other
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                let $it = self;
                $key.hash(state);
            }
        }
    };
}
pub(crate) use compared_by;

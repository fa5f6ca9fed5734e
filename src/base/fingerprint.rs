//! Names for the contents of memory that never changes, by which sequences share their weights.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::tensor::Tensor;

/// Memory with equal fingerprints has equal bytes.
///
/// Reading all the weights would take too long, so memory that a user gave gets a number of its own.
/// What is computed from it gets a hash of the computation, and of its inputs' fingerprints.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u128);

impl Fingerprint {
    /// A tensor of up to this many bytes is known by its elements. Each compilation makes its own
    /// lists of axes and its own zeros, and they must not tell equal computations apart.
    pub const READ_BYTES: usize = 16 << 10;

    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed).into())
    }

    /// That of a result, from everything that decides it.
    pub fn of(recipe: &impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        recipe.hash(&mut hasher);
        let low = hasher.finish();
        hasher.write_u64(low);
        Self(u128::from(hasher.finish()) << u64::BITS | u128::from(low))
    }

    pub fn of_tensor(tensor: &Tensor) -> Self {
        let contents = match tensor.as_bytes() {
            bytes if bytes.len() <= Self::READ_BYTES => Ok(bytes),
            _ => Err(tensor.memory().fingerprint()),
        };
        Self::of(&(tensor.ty(), contents))
    }
}

//! Raw host memory: what tensors, host buffers and the CPU's pool are made of.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::dtype::DType;
use super::error::{Error, Result};
use super::fingerprint::Fingerprint;

/// The alignment of allocated host memory: a cache line on x86, and enough for any vector.
pub(crate) const HOST_ALIGNMENT: usize =
    if cfg!(any(target_arch = "x86", target_arch = "x86_64")) { 64 } else { 32 };

/// Initialised bytes at a fixed address.
///
/// Queued commands write through a shared reference, so whoever holds one must know from the
/// order of the queues that nothing else is using the bytes.
pub(crate) struct HostMemory {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
    fingerprint: OnceLock<Fingerprint>,
    /// Where it goes instead of being freed, while that exists.
    spare: Weak<Spare>,
}

/// Keeps the memory of a large result that has been dropped, for the next one.
///
/// An allocator returns large blocks to the system, and faulting their pages in again takes several
/// times as long as filling them.
#[derive(Default)]
pub(crate) struct Spare(Mutex<Option<HostMemory>>);

impl Spare {
    /// The size from which that is so.
    pub const SMALLEST: usize = 128 << 10;

    /// As [`HostMemory::for_vec`], except that `zeroed` memory may hold an earlier result.
    ///
    /// # Safety
    /// The same, and `dtype` and `zeroed` must be the same in every call.
    pub unsafe fn allocate(
        self: &Arc<Self>,
        dtype: DType,
        len: usize,
        zeroed: bool,
    ) -> Result<HostMemory> {
        let kept = self.0.try_lock().ok().and_then(|mut kept| kept.take());
        let mut memory = match kept.filter(|it| (it.len / 2..=it.len).contains(&len)) {
            Some(kept) => kept,
            // SAFETY: the caller's contract is the same.
            None => unsafe { HostMemory::for_vec(dtype, len, zeroed) }?,
        };
        (memory.len, memory.spare) = (len, Arc::downgrade(self));
        Ok(memory)
    }
}

enum Owner {
    /// The bytes begin an allocation of the global allocator, as a vector's do.
    Allocator(Layout),
    Other {
        _keeper: Box<dyn Send + Sync>,
    },
}

// SAFETY: the owner is `Send`, and the pointer is only a view of it.
unsafe impl Send for HostMemory {}
// SAFETY: every shared access to the bytes is `unsafe`, and its caller rules out races.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// From this size on, a second copy of one weight shows in a process's peak memory.
    pub const GROWN_FROM: usize = 4 << 20;

    fn new(start: NonNull<u8>, len: usize, owner: Owner) -> Self {
        Self { start, len, owner, fingerprint: OnceLock::new(), spare: Weak::new() }
    }

    /// Allocates `len` zero bytes, aligned to [`HOST_ALIGNMENT`].
    pub fn zeroed(len: usize) -> Result<Self> {
        // Aligning by hand keeps this a `calloc`, whose pages cost nothing until they are touched.
        let mut bytes = len
            .checked_add(HOST_ALIGNMENT)
            .and_then(|padded| bytemuck::try_zeroed_vec::<u8>(padded).ok())
            .ok_or_else(|| Error::out_of_memory(len, "the system refused"))?;
        let skip = bytes.as_ptr().addr().wrapping_neg() % HOST_ALIGNMENT;
        // SAFETY: at least `len` bytes follow the skipped ones, and moving a vector leaves them be.
        Ok(unsafe { Self::from_raw(NonNull::from(&mut bytes[skip..]).cast(), len, bytes) })
    }

    /// The same in small pages of its own, which go back to the system when it is dropped. None if
    /// that refuses, or has no pages.
    pub fn mapped(len: usize) -> Option<Self> {
        cfg_select! {
            target_family = "wasm" => {
                _ = len;
                None
            }
            _ => {
                let mut pages = memmap2::MmapMut::map_anon(len).ok()?;
                #[cfg(target_os = "linux")]
                {
                    _ = pages.advise(memmap2::Advice::NoHugePage);
                }
                // SAFETY: the pages are zeroed, and moving their owner leaves them be.
                Some(unsafe { Self::from_raw(NonNull::from(&mut *pages).cast(), len, pages) })
            }
        }
    }

    /// As [`zeroed`](Self::zeroed) without the zeroing, which for reused pages takes half as long as a copy.
    ///
    /// # Safety
    /// The bytes must be written through [`as_ptr`](Self::as_ptr) before anything else uses them.
    pub unsafe fn unwritten(len: usize) -> Result<Self> {
        let mut bytes = Vec::<u8>::new();
        bytes
            .try_reserve_exact(len.saturating_add(HOST_ALIGNMENT))
            .map_err(|_| Error::out_of_memory(len, "the system refused"))?;
        let skip = bytes.as_ptr().addr().wrapping_neg() % HOST_ALIGNMENT;
        let start = NonNull::from(&mut bytes.spare_capacity_mut()[skip..]).cast();
        Ok(Self::new(start, len, Owner::Other { _keeper: Box::new(bytes) }))
    }

    /// Allocates `len` bytes as a vector of `dtype` would, so that they can become one.
    ///
    /// # Safety
    /// Unless they are `zeroed`, as for [`unwritten`](Self::unwritten).
    pub unsafe fn for_vec(dtype: DType, len: usize, zeroed: bool) -> Result<Self> {
        let refused = || Error::out_of_memory(len, "the system refused");
        let alignment = dtype.size().min(align_of::<i64>());
        // The allocator takes no empty request.
        let layout = Layout::from_size_align(len.max(dtype.size()), alignment);
        let layout = layout.map_err(|_| refused())?;
        // SAFETY: the layout is not empty.
        let start =
            unsafe { if zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } };
        let start = NonNull::new(start).ok_or_else(refused)?;
        Ok(Self::new(start, len, Owner::Allocator(layout)))
    }

    /// # Safety
    /// `owner` must keep `len` initialised bytes at `start` alive, for the result alone to use.
    pub unsafe fn from_raw(
        start: NonNull<u8>,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        Self::new(start, len, Owner::Other { _keeper: Box::new(owner) })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        // SAFETY: the new memory has this length, and is written at once.
        unsafe {
            let memory = Self::unwritten(bytes.len())?;
            memory.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(memory)
        }
    }

    /// Takes over a vector without copying it.
    pub fn from_vec<T: bytemuck::NoUninit + Send + Sync>(values: Vec<T>) -> Self {
        let layout = Layout::array::<T>(values.capacity()).expect("the vector has this layout");
        let (start, count, _) = values.into_raw_parts();
        let start = NonNull::new(start.cast()).expect("a vector's pointer is never null");
        Self::new(start, count * size_of::<T>(), Owner::Allocator(layout))
    }

    /// Becomes a vector, if it was allocated as a vector of `T` would be.
    ///
    /// # Safety
    /// The bytes must be whole, valid values of `T`.
    pub unsafe fn into_vec<T>(self) -> Result<Vec<T>, Self> {
        let size = size_of::<T>();
        match self.owner {
            Owner::Allocator(it) if it.align() == align_of::<T>() && it.size() % size == 0 => {
                let mut memory = ManuallyDrop::new(self);
                memory.spare = Weak::new();
                let (start, count) = (memory.as_ptr().cast(), memory.len / size);
                // SAFETY: the layout is that of this capacity, and only the vector will free it.
                Ok(unsafe { Vec::from_raw_parts(start, count, it.size() / size) })
            }
            _ => Err(self),
        }
    }

    /// The capacity for a vector of `len` bytes that may be [`grown`](Self::grown) by some padding, or
    /// by a scale for each row. WebAssembly's allocator would have to copy it, and could never give the
    /// old block back to the system. The spare pages cost nothing until they are touched.
    pub fn with_room_to_grow(len: usize) -> usize {
        let is_worth_it = cfg!(target_family = "wasm") && len >= Self::GROWN_FROM;
        len.saturating_add(if is_worth_it { len / 64 } else { 0 })
    }

    /// Lengthens memory that nothing else holds, and that was a vector of bytes, and aligns it to
    /// [`HOST_ALIGNMENT`]. An allocator can do that to a large block without making a second one.
    pub fn grown(memory: Arc<Self>, len: usize) -> Result<Self, Arc<Self>> {
        // SAFETY: any bytes are valid as `u8`.
        let mut bytes = unsafe { Arc::try_unwrap(memory)?.into_vec::<u8>() }?;
        let (old, padded) = (bytes.len(), len.max(bytes.len()).saturating_add(HOST_ALIGNMENT));
        if bytes.try_reserve_exact(padded - old).is_err() {
            return Err(Self::from_vec(bytes).into());
        }
        bytes.resize(padded, 0);
        let skip = bytes.as_ptr().addr().wrapping_neg() % HOST_ALIGNMENT;
        bytes.copy_within(..old, skip);
        // SAFETY: at least `len` bytes follow the skipped ones, and moving a vector leaves them be.
        Ok(unsafe { Self::from_raw(NonNull::from(&mut bytes[skip..]).cast(), len, bytes) })
    }

    /// Only for memory that never changes again. Unless one has been set, no other has the same.
    pub fn fingerprint(&self) -> Fingerprint {
        *self.fingerprint.get_or_init(Fingerprint::unique)
    }

    /// Says how the memory was computed, unless it has a fingerprint already.
    pub fn set_fingerprint(&self, fingerprint: Fingerprint) {
        _ = self.fingerprint.set(fingerprint);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// # Safety
    /// Nothing may write to the memory while the slice lives.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps `len` initialised bytes alive; the caller excludes writers.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the owner keeps `len` initialised bytes alive, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        let Owner::Allocator(layout) = self.owner else { return };
        // It never waits, since in a forked child the lock may be held by a thread that does not exist.
        if let Some(spare) = self.spare.upgrade()
            && let Ok(mut kept) = spare.0.try_lock()
        {
            *kept = Some(Self::new(self.start, layout.size(), Owner::Allocator(layout)));
        } else if layout.size() > 0 {
            // SAFETY: the allocator gave this pointer for this layout.
            unsafe { alloc::dealloc(self.as_ptr(), layout) };
        }
    }
}

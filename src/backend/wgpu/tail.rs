//! The last one to three bytes of a transfer, which WebGPU cannot copy because they are not a word.
//!
//! Tensors of narrow types end this way at most lengths. The destination's word and the source's
//! are copied to a scratch buffer, merged there by a kernel, and copied back. Only the scratch buffer
//! is ever bound, so a new length needs no new buffer or bind group.

use super::encoder::Encoder;
use super::pipeline::FixedKernel;
use super::transfer::WORD;
use crate::kernel::wgsl;

/// Where the two words are in the scratch buffer.
const DESTINATION: u64 = 0;
const SOURCE: u64 = WORD as u64;

/// A buffer, and the offset of a word in it.
pub(super) type Word<'a> = (&'a wgpu::Buffer, u64);

/// Where the bytes come from.
pub(super) enum Source<'a> {
    Zeros,
    Device(Word<'a>),
    Host([u8; WORD]),
}

pub(super) struct Tail(FixedKernel);

impl Tail {
    pub fn new(device: &wgpu::Device) -> Self {
        Self(FixedKernel::new(device, "tail", wgsl!("runtime/tail"), 2 * WORD))
    }

    /// Overwrites the first `len` bytes of a word, and leaves the others as they are.
    pub fn write(&self, encoder: &mut Encoder<'_>, from: Source<'_>, to: Word<'_>, len: u32) {
        let FixedKernel { buffer: scratch, pipeline, bindings } = &self.0;
        let copy = |encoder: &mut Encoder<'_>, from: Word<'_>, to: Word<'_>| {
            encoder.for_copy(0).copy_buffer_to_buffer(from.0, from.1, to.0, to.1, WORD as u64);
        };
        match from {
            Source::Zeros => encoder.for_copy(0).clear_buffer(scratch, SOURCE, None),
            Source::Device(word) => copy(encoder, word, (scratch, SOURCE)),
            Source::Host(bytes) => encoder.write(scratch, SOURCE, &bytes),
        }
        copy(encoder, to, (scratch, DESTINATION));
        encoder.dispatch(pipeline, bindings, [len, 1, 1], 0);
        copy(encoder, (scratch, DESTINATION), to);
    }
}

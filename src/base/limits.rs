//! The most that a model or a kernel may ask for, on any device. `docs/limits.md` lists them.
//!
//! Each is far above real use, and is checked before the memory or the stack that it guards is used.

/// The dimensions of a tensor.
pub(crate) const MAX_RANK: usize = 12;
/// The bytes of a tensor: more than any accelerator has, and few enough that sums of them are safe.
pub(crate) const MAX_TENSOR_BYTES: u64 = 512 << 30;
/// The operators of a graph.
pub(crate) const MAX_OPERATORS: usize = 1 << 19;
/// How deep branches and loops may nest.
pub(crate) const MAX_NESTING: usize = 24;
/// The places at which a graph waits for the device, branches with such a place in them, and loops.
pub(crate) const MAX_STAGES: usize = 4096;
/// The numbers in an input that lists sizes, axes or scales.
pub(crate) const MAX_LIST: usize = 1 << 16;
/// How much longer than its axis a pool's window may be. The excess takes time, but no memory.
pub(crate) const MAX_WINDOW_EXCESS: usize = 4096;
/// The messages, strings and arrays in an ONNX file. One of two bytes takes a hundred times that.
#[cfg(feature = "onnx")]
pub(crate) const MAX_FILE_PARTS: usize = 1 << 22;
/// How deep an ONNX file's calls of local functions, and its subgraphs, may nest.
#[cfg(feature = "onnx")]
pub(crate) const MAX_FUNCTION_DEPTH: usize = 64;
/// The memory that the copies of functions' bodies may take, beyond one of each constant in them.
#[cfg(feature = "onnx")]
pub(crate) const MAX_INLINED_BYTES: usize = 256 << 20;

/// Limits on WGSL.
pub(crate) mod wgsl {
    pub const MAX_BYTES: usize = 1 << 20;
    /// Names and numbers, with each use of a constant counting as its value does.
    pub const MAX_WORDS: usize = 1 << 21;
    /// Of the source, counted again for each constant expression that is evaluated on its own.
    pub const MAX_REPARSED_BYTES: usize = 16 << 20;
    /// Those at module scope, and every `array`. naga recurses on chains of them.
    pub const MAX_DECLARATIONS: usize = 2048;
    pub const MAX_CHAINED_OPERATORS: usize = 400;
    pub const MAX_BRACKET_DEPTH: usize = 64;
    /// Each `else if` is a level. WGSL allows 127, but Mesa's software driver skips code 90 deep.
    pub const MAX_BRANCH_DEPTH: usize = 64;
    pub const MAX_CALL_DEPTH: usize = 32;
    /// Of functions, one for each way in which it is passed pointers.
    pub const MAX_FUNCTION_COPIES: usize = 4096;
    /// Of blocks and calls together.
    pub const MAX_DEPTH: usize = 400;
    /// Of arrays and structures. WGSL promises 15.
    pub const MAX_TYPE_DEPTH: usize = 32;
}

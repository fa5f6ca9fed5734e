//! A C library that lends a result to Python through DLPack. `scripts/python/check_dlpack.py` is the
//! other half: it loads this with `ctypes`, and hands the loan to NumPy.

#![cfg(not(target_family = "wasm"))]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use compnode::dlpack::Export;
use compnode::{CompNode, DType, Graph, Tensor};

const NODE: &str = "cpu0";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The products of `0..rows` and `0..columns`, computed on the node.
fn times_table(rows: usize, columns: usize, dtype: &str) -> Result<Export> {
    let graph = Graph::new(&CompNode::load_blocking(NODE)?);
    let (a, b) =
        (graph.input("a", DType::I32, [rows, 1])?, graph.input("b", DType::I32, [columns])?);
    let mut sequence = graph.compile([("table", a.mul(&b)?.cast(dtype.parse()?)?)])?;
    let counting = |len: usize| Tensor::from_vec([len], (0..len as i32).collect());
    let inputs = [("a", counting(rows)?.reshape([rows, 1])?), ("b", counting(columns)?)];
    Ok(sequence.execute(inputs)?["table"].to_dlpack_blocking()?)
}

/// Gives a `DLManagedTensorVersioned`, or else a `DLManagedTensor`; or prints why not, and gives null.
///
/// # Safety
/// `dtype` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lend_times_table(
    rows: usize,
    columns: usize,
    dtype: *const c_char,
    is_versioned: bool,
) -> *mut c_void {
    // SAFETY: the caller gives a C string.
    let dtype = unsafe { CStr::from_ptr(dtype) }.to_string_lossy();
    let lent = times_table(rows, columns, &dtype).and_then(|export| match is_versioned {
        true => Ok(export.into_raw().as_ptr().cast()),
        false => Ok(export.into_raw_legacy()?.as_ptr().cast()),
    });
    lent.inspect_err(|error| eprintln!("error: {error}")).unwrap_or(ptr::null_mut())
}

/// The node's memory that is in use, which includes what is on loan.
#[unsafe(no_mangle)]
pub extern "C" fn bytes_in_use() -> u64 {
    CompNode::load_blocking(NODE).map_or(0, |node| node.memory_status().used)
}

//! The matrix product behind MatMul and Conv.
//!
//! On the CPU the right operand is packed into panels a few vectors wide, once if it is constant.
//! The left is never copied: its elements are broadcast straight from `row offset + depth offset`,
//! which describes a transposed matrix or a convolution's patches as easily as a plain one.

mod packing;
mod product;
mod tile;

pub(crate) use packing::Packing;
pub(super) use product::Product;
pub(super) use tile::MAX_PANEL_WIDTH;

use super::lowering::Launch;
use super::{Epilogue, Lowering};
use crate::kernel::wgsl;

/// Emits `tiles.wgsl` for `batches` products of `rows` by `columns`. `shader` says
/// where the operands are.
pub(super) fn dispatch_tiles(
    cx: &mut Lowering<'_>,
    launch: Launch,
    shader: &str,
    [batches, rows, columns]: [usize; 3],
    epilogue: &Epilogue,
) {
    // A tile is 64 columns wide. A shallower one wastes less on the few rows of a short sequence.
    let tile_rows = if rows <= 16 { 16 } else { 64 };
    let template = launch.template.constant("TILE_ROWS", format_args!("{tile_rows}u"));
    let template = template.with_faults().include(wgsl!("lib/tiles"));
    let workgroups = batches * rows.div_ceil(tile_rows) * columns.div_ceil(64);
    epilogue.dispatch(cx, Launch { template, ..launch }, shader, workgroups);
}

//! The matrix product behind MatMul and Conv.
//!
//! On the CPU the right operand is packed into panels a few vectors wide, once if it is constant.
//! The left is never copied: its elements are broadcast straight from `row offset + depth offset`,
//! which describes a transposed matrix or a convolution's patches as easily as a plain one.

mod dispatch;
mod heads;
mod matrices;
mod packing;
mod product;
mod tile;
mod vector;

pub(super) use dispatch::{dispatch_product, dispatch_tiles};
pub(super) use heads::Heads;
pub(super) use matrices::Matrices;
pub(crate) use packing::Packing;
pub(super) use product::{PARALLEL_WORK, Product};
pub(super) use tile::{MAX_PANEL_WIDTH, ROWS, Tiles, panel_width};
pub(super) use vector::multiply_rows;

//! Convolution, pooling and resizing.

pub(crate) mod blend;
pub(crate) mod conv_transpose;
pub(crate) mod depthwise;
pub(crate) mod direct;
pub(crate) mod grid_sample;
pub(crate) mod pool;
pub(crate) mod pool_pixels;
pub(crate) mod pool_rows;
pub(crate) mod roi_align;
pub(crate) mod winograd;

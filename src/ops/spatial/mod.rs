//! Operators on images: convolution, pooling, resizing and sampling.

mod col2im;
mod conv;
mod conv_transpose;
mod grid_sample;
mod pool;
mod relaid;
mod resize;
mod roi_align;
mod sampling;
mod window;

pub(crate) use col2im::Col2Im;
pub(crate) use conv::Conv;
pub(crate) use conv_transpose::ConvTranspose;
pub(crate) use grid_sample::{GridSample, Outside};
pub(crate) use pool::{Pool, Pooling};
pub(crate) use relaid::Relaid;
pub(crate) use resize::Resize;
pub(crate) use roi_align::RoiAlign;
pub use sampling::Interpolation;
pub(crate) use sampling::{Aspect, ResizedAxis, Sampling};
#[cfg(feature = "onnx")]
pub(crate) use sampling::{Coordinates, Rounding};
pub(crate) use window::{Extent, Geometry, spatial_sizes};
pub use window::{Padding, Window};

//! Operators on images: convolution, pooling and resizing.

mod conv;
mod conv_transpose;
mod pool;
mod relaid;
mod resize;
mod sampling;
mod window;

pub(crate) use conv::Conv;
pub(crate) use conv_transpose::ConvTranspose;
pub(crate) use pool::{Pool, Pooling};
pub(crate) use relaid::Relaid;
pub(crate) use resize::Resize;
pub use sampling::Interpolation;
pub(crate) use sampling::{Aspect, ResizedAxis, Sampling};
#[cfg(feature = "onnx")]
pub(crate) use sampling::{Coordinates, Rounding};
pub(crate) use window::{Extent, Geometry, spatial_sizes};
pub use window::{Padding, Window};

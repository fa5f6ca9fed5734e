//! The types of a kernel's buffers, from which the JavaScript binding lays out plain values.

use naga::{Handle, Scalar, ScalarKind, TypeInner, VectorSize};

use super::Module;
use crate::base::dtype::DType;

/// How a WGSL type lies in memory. Sizes, strides and offsets are in bytes.
#[doc(hidden)]
#[derive(Debug)]
#[allow(clippy::exhaustive_enums, reason = "the binding must handle every kind of type")]
pub enum TypeLayout {
    /// A scalar or an atomic.
    Scalar(DType),
    /// An array, a vector, or a matrix as an array of its columns. A runtime-sized array has no
    /// count.
    Array { element: Box<Self>, count: Option<u32>, stride: u32, is_matrix: bool },
    /// A structure, with the name, offset and type of each member.
    Struct { members: Vec<(String, u32, Self)>, size: u32 },
}

impl TypeLayout {
    /// The layout of the buffer `name`, if the entry point uses one of that name.
    pub(super) fn of_buffer(module: &Module, name: &str) -> Option<Self> {
        let variable = module.resources.iter().find(|it| it.name == name)?.variable?;
        Self::of_type(&module.ir, module.ir.global_variables[variable].ty)
    }

    fn of_type(ir: &naga::Module, ty: Handle<naga::Type>) -> Option<Self> {
        Some(match ir.types[ty].inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => Self::scalar(scalar),
            TypeInner::Vector { size, scalar } => Self::vector(size, scalar),
            TypeInner::Matrix { columns, rows, scalar } => Self::Array {
                element: Box::new(Self::vector(rows, scalar)),
                count: Some(columns as u32),
                stride: (rows as u32).next_power_of_two() * u32::from(scalar.width),
                is_matrix: true,
            },
            TypeInner::Array { base, size, stride } => Self::Array {
                element: Box::new(Self::of_type(ir, base)?),
                count: match size {
                    naga::ArraySize::Constant(count) => Some(count.get()),
                    _ => None,
                },
                stride,
                is_matrix: false,
            },
            TypeInner::Struct { members: ref declared, span } => {
                let mut members = Vec::new();
                for member in declared {
                    let layout = Self::of_type(ir, member.ty)?;
                    members.push((member.name.clone()?, member.offset, layout));
                }
                Self::Struct { members, size: span }
            }
            _ => return None,
        })
    }

    fn vector(size: VectorSize, scalar: Scalar) -> Self {
        Self::Array {
            element: Box::new(Self::scalar(scalar)),
            count: Some(size as u32),
            stride: scalar.width.into(),
            is_matrix: false,
        }
    }

    /// A buffer cannot hold a `bool`, and kernels have no 64-bit types.
    fn scalar(scalar: Scalar) -> Self {
        Self::Scalar(match scalar.kind {
            ScalarKind::Sint => DType::I32,
            ScalarKind::Uint => DType::U32,
            _ if scalar == Scalar::F16 => DType::F16,
            _ => DType::F32,
        })
    }
}

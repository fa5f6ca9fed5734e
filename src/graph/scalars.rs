//! Plain numbers as operands, as in `x.add(1.0)`.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use bytemuck::TransparentWrapper;
use half::{bf16, f16};

use super::{Graph, Var};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::base::tensor::Tensor;
use sealed::{Given, Number};

/// An operand of an elementwise method: a reference to a [`Var`], or a [`Scalar`], which takes the
/// dtype of the other operand. It cannot be implemented for other types.
#[diagnostic::on_unimplemented(message = "expected a `&Var`, a number or a `bool`, not `{Self}`")]
pub trait VarOrScalar: sealed::Operand {}

/// A Rust float, an integer of up to 64 bits, or a `bool`. [`Graph::scalar`] says which dtypes each
/// can take. It cannot be implemented for other types.
pub trait Scalar: VarOrScalar + Into<Number> {}

#[expect(unnameable_types, reason = "that is what seals the public traits")]
mod sealed {
    use super::Var;

    pub trait Operand {
        fn given(&self) -> Given<'_>;
    }

    /// Whatever dereferences to a `Var`, in any number of steps.
    pub trait LeadsToVar {
        fn var(&self) -> &Var;
    }

    #[derive(Clone, Copy, Debug)]
    pub enum Given<'a> {
        Var(&'a Var),
        Scalar(Number),
    }

    #[derive(Clone, Copy, Debug)]
    pub enum Number {
        Float(f64),
        Integer(i64),
        Bool(bool),
    }
}

// The compiler does not apply deref coercion to a generic argument, so these do its work.
impl sealed::LeadsToVar for VarOps {
    fn var(&self) -> &Var {
        &self.0
    }
}

impl<T: Deref<Target: sealed::LeadsToVar> + ?Sized> sealed::LeadsToVar for T {
    fn var(&self) -> &Var {
        (**self).var()
    }
}

macro_rules! references {
    ($($reference:ty),*) => {$(
        impl<T: sealed::LeadsToVar + ?Sized> VarOrScalar for $reference {}
        impl<T: sealed::LeadsToVar + ?Sized> sealed::Operand for $reference {
            fn given(&self) -> Given<'_> {
                Given::Var(T::var(self))
            }
        }
    )*};
}

references!(&T, &mut T);

macro_rules! scalars {
    ($($type:ty),* => $convert:expr) => {$(
        impl Scalar for $type {}
        impl VarOrScalar for $type {}
        impl sealed::Operand for $type {
            fn given(&self) -> Given<'_> {
                Given::Scalar((*self).into())
            }
        }
        #[doc(hidden)]
        impl From<$type> for Number {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

scalars!(f64 => Self::Float);
scalars!(f16, f32 => |it| Self::Float(f64::from(it)));
scalars!(i64 => Self::Integer);
scalars!(i8, i16, i32, u8, u16, u32 => |it| Self::Integer(i64::from(it)));
// No integer dtype holds what `i64` does not, so that can only become a float.
scalars!(isize, usize, u64 => |it| i64::try_from(it).map_or(Self::Float(it as f64), Self::Integer));
scalars!(bool => Self::Bool);

impl Number {
    /// A tensor of no dimensions, unless the dtype cannot hold the number.
    fn to_tensor(self, dtype: DType) -> Option<Tensor> {
        let (float, integer) = match self {
            Self::Bool(it) => return (dtype == DType::Bool).then(|| Tensor::scalar(it)),
            Self::Integer(it) => (it as f64, Some(it)),
            Self::Float(it) => (it, whole(it)),
        };
        let may_round_to = |rounded: f64| match self {
            Self::Integer(it) => whole(rounded) == Some(it),
            _ => rounded.is_finite() == float.is_finite() && (rounded == 0.0) == (float == 0.0),
        };
        let bits = match dtype {
            DType::F32 => {
                let rounded = float as f32;
                may_round_to(rounded.into()).then_some(rounded.to_bits().into())
            }
            DType::F16 => {
                let rounded = f16::from_f64(float);
                may_round_to(rounded.to_f32().into()).then_some(rounded.to_bits().into())
            }
            DType::BF16 => {
                let rounded = bf16::from_f64(float);
                may_round_to(rounded.to_f32().into()).then_some(rounded.to_bits().into())
            }
            DType::I64 | DType::I32 | DType::U32 | DType::I16 | DType::I8 | DType::U8 => {
                let (lowest, highest) = dtype.limits();
                integer.filter(|it| (lowest..=highest).contains(it))
            }
            DType::Bool => None,
        }?;
        Tensor::from_bytes(dtype, [], &bits.to_le_bytes()[..dtype.size()]).ok()
    }
}

/// The same number as an `i64`, if it is one.
fn whole(float: f64) -> Option<i64> {
    // 2⁶³ saturates to `i64::MAX`, which converts back to 2⁶³.
    Some(float as i64).filter(|&it| it as f64 == float && it != i64::MAX)
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(it) => write!(f, "{it:?}"),
            Self::Integer(it) => it.fmt(f),
            Self::Bool(it) => it.fmt(f),
        }
    }
}

impl Graph {
    /// Adds a constant of no dimensions, and fails if `dtype` cannot hold the value.
    ///
    /// A float is rounded to the nearest value of a float dtype, but may not become infinite or
    /// zero that way. Any other conversion must be exact, and a `bool` is never a number.
    pub fn scalar(&self, dtype: DType, value: impl Scalar) -> Result<Var> {
        self.number(dtype, value.into())
    }

    fn number(&self, dtype: DType, number: Number) -> Result<Var> {
        let tensor = number.to_tensor(dtype);
        self.constant(tensor.ok_or_else(|| invalid!("the scalar {number} does not fit {dtype}"))?)
    }
}

impl<'a> Given<'a> {
    /// The operand as a value, with the dtype of `other` if it is a scalar.
    fn beside(self, other: &Var) -> Result<Cow<'a, Var>> {
        match self {
            Self::Var(var) => Ok(Cow::Borrowed(var)),
            Self::Scalar(number) => other.graph.number(other.dtype(), number).map(Cow::Owned),
        }
    }
}

/// The methods of a [`Var`] that take a scalar in place of another `Var`. Every `Var` dereferences
/// to this, so they are called like any others.
///
/// They are kept apart because a generic function cannot stand for a `fn(&Var, &Var)`. This way
/// `x.add(1.0)` calls the method here, while the path [`Var::add`] names a plain function of two
/// values, which can be passed on or kept in a table.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let pixels = graph.input("pixels", DType::U8, [8, 8])?;
/// let ink = pixels.greater(127)?.select(&pixels, 0)?.cast(DType::F32)?.div(255.0)?;
/// assert_eq!(ink.dtype(), DType::F32);
/// assert!(pixels.add(300).is_err() && pixels.mul(0.5).is_err());
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Debug, TransparentWrapper)]
#[repr(transparent)]
pub struct VarOps(Var);

impl Deref for Var {
    type Target = VarOps;

    fn deref(&self) -> &VarOps {
        VarOps::wrap_ref(self)
    }
}

macro_rules! binary_methods {
    ($($name:ident),*) => {$(
        #[doc = concat!("[`Var::", stringify!($name), "`] of this and a value or a scalar.")]
        #[track_caller]
        pub fn $name(&self, other: impl VarOrScalar) -> Result<Var> {
            Var::$name(&self.0, &*other.given().beside(&self.0)?)
        }
    )*};
}

impl VarOps {
    binary_methods!(add, sub, mul, div, pow, rem, modulo, minimum, maximum, prelu);
    binary_methods!(equal, less, less_or_equal, greater, greater_or_equal, and, or, xor);
    binary_methods!(bitwise_and, bitwise_or, bitwise_xor, shift_left, shift_right);

    /// [`Var::select`] between values or scalars. A scalar takes the dtype of the other branch. Two
    /// scalars are `f32` if either is a float, and otherwise `i64` or `bool`.
    #[track_caller]
    pub fn select(&self, if_true: impl VarOrScalar, if_false: impl VarOrScalar) -> Result<Var> {
        self.0.select_given(if_true.given(), if_false.given())
    }
}

impl Var {
    /// As [`clip`](Self::clip) with both bounds, each of which may be a scalar.
    #[track_caller]
    pub fn clamp(&self, min: impl VarOrScalar, max: impl VarOrScalar) -> Result<Var> {
        self.clip(Some(&*min.given().beside(self)?), Some(&*max.given().beside(self)?))
    }

    #[track_caller]
    fn select_given(&self, if_true: Given<'_>, if_false: Given<'_>) -> Result<Var> {
        let if_true = match (if_true, if_false) {
            (Given::Var(other), _) | (_, Given::Var(other)) => if_true.beside(other)?,
            (Given::Scalar(first), Given::Scalar(second)) => {
                let dtype = match (first, second) {
                    (Number::Float(_), _) | (_, Number::Float(_)) => DType::F32,
                    (Number::Integer(_), _) => DType::I64,
                    (Number::Bool(_), _) => DType::Bool,
                };
                Cow::Owned(self.graph.number(dtype, first)?)
            }
        };
        Var::select(self, &if_true, &*if_false.beside(&if_true)?)
    }
}

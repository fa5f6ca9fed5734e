//! Operators that sort and select, most of them with a size that depends on the data.
//!
//! No shape rule can know such a size. It is counted by ordinary operators, and comes in as a
//! [parameter](crate::ir::Role::Parameter), so the program is cut there like anywhere else.

mod non_zero;
mod prefix;
mod suppression;
mod top_k;
mod unique;

pub(crate) use non_zero::NonZero;
pub(crate) use prefix::Prefix;
pub(crate) use suppression::Suppression;
pub(crate) use top_k::TopK;
pub(crate) use unique::Unique;

//! Operators that combine the elements along axes.

mod arg;
mod cumsum;
mod statistics;

pub(crate) use arg::ArgExtreme;
pub(crate) use cumsum::CumSum;
pub(crate) use statistics::{Axes, Reduce, Statistic};

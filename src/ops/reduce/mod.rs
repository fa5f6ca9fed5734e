//! Operators that combine the elements along axes.

mod arg;
mod cumulative;
mod statistics;

pub(crate) use arg::ArgExtreme;
pub(crate) use cumulative::{Cumulative, Total};
pub(crate) use statistics::{Axes, Reduce, Statistic};

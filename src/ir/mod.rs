//! The intermediate representation: a graph as plain data, for passes to rewrite and plans to read.

mod input;
mod options;
mod placement;
mod program;
mod prune;
mod replace;
mod state;
mod sublinear;

pub use input::{Dim, InputInfo};
pub use options::{GraphOpt, Options, SeqOpt};
pub(crate) use placement::{Site, SiteId};
pub(crate) use program::{Node, Program, Value, ValueId};
pub(crate) use state::State;
pub use sublinear::SublinearMemConfig;

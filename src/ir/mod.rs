//! The intermediate representation: a graph as plain data, for passes to rewrite and plans to read.

mod cache;
mod expr;
mod identity;
mod info;
mod input;
mod operand;
mod operator;
mod options;
mod packed;
mod program;
mod prune;
mod replace;
mod shape_table;
mod site;
mod spelling;
mod state;
mod sublinear;
mod tuning;

pub(crate) use cache::{CHEAP_ROOM, Cache, Growth, Usage, capacity_along};
pub(crate) use expr::{Expr, Symbol};
pub(crate) use identity::{Identity, compared_by};
pub(crate) use info::{Assumptions, Elements, TensorInfo, exprs, sizes};
pub use input::{Dim, InputInfo};
pub(crate) use operand::Operand;
pub(crate) use operator::{Kind, Operator, Precision, Role, Shapes, infer, infer_symbolic};
pub use options::{GraphOpt, Options, SeqOpt};
pub(crate) use packed::{Encoding, Format, Packed, Scaling, Zeros};
pub(crate) use program::{Node, Program, Value, ValueId};
pub(crate) use shape_table::{
    Corrections, EntryId, Guard, InputKey, Prediction, ShapeCheck, ShapeEntry, ShapeStep,
    ShapeTable, Typed,
};
pub(crate) use site::{Site, SiteId};
pub(crate) use spelling::{Attribute, Source, Spelling};
pub(crate) use state::State;
pub use sublinear::SublinearMemConfig;
pub(crate) use tuning::Tuning;

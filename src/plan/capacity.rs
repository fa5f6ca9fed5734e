//! The range of sizes that a plan covers, and the memory that it sets aside for them.

use super::Sizes;
use crate::ir::{CHEAP_ROOM, EntryId, Expr, Program};

/// A plan's choices, such as a matmul's tile, suit sizes down to this fraction of its capacity.
const SPAN: i64 = 4;

/// The largest size of each symbol.
#[derive(Clone)]
pub(crate) struct Capacity {
    symbols: Vec<i64>,
    /// Whether that is more than the sizes that the plan is made for.
    has_room: bool,
}

impl Capacity {
    pub fn exact(sizes: &Sizes) -> Self {
        Self { symbols: sizes.symbols.clone(), has_room: false }
    }

    /// Each symbol that `has_varied` gets room to grow to the next power of two. Sizes of 0 and 1
    /// get none, since they change what operators do: they make tensors empty, and axes broadcast.
    pub fn roomy(sizes: &Sizes, has_varied: &[bool]) -> Self {
        let room = |(&size, &has_varied): (&i64, &bool)| match size {
            2.. if has_varied => (size as u64 + 1).next_power_of_two() as i64,
            _ => size,
        };
        Self { symbols: sizes.symbols.iter().zip(has_varied).map(room).collect(), has_room: true }
    }

    pub fn covers(&self, sizes: &Sizes) -> bool {
        let covers = |(&most, &size): (&i64, &i64)| {
            size == most || (size > (most / SPAN).max(1) && size < most)
        };
        self.symbols.iter().zip(&sizes.symbols).all(covers)
    }

    /// The bytes to set aside for the values of an entry that now take `bytes`.
    pub(super) fn of_entry(&self, program: &Program, entry: EntryId, bytes: usize) -> usize {
        let most = match &program.shapes.entries[entry].info {
            _ if !self.has_room => None,
            Some(info) => {
                let size = |len: &Expr| usize::try_from(len.upper_bound(&self.symbols)?).ok();
                info.shape.iter().try_fold(info.dtype.size(), |bytes, len| {
                    Some(bytes.saturating_mul(size(len)?))
                })
            }
            None => bytes.checked_next_power_of_two(),
        };
        afforded(program, bytes, most.unwrap_or(bytes))
    }
}

/// As much of `wanted` as is worth setting aside for something that now takes `bytes`.
pub(super) fn afforded(program: &Program, bytes: usize, wanted: usize) -> usize {
    let limits = program.sites.iter().map(|site| site.node.properties());
    let limit = limits.map(|it| it.max_binding.min(it.max_allocation / 2)).min().unwrap_or(0);
    let spare = if bytes == 0 { 0 } else { CHEAP_ROOM.max(bytes / 2) };
    wanted.min(bytes.saturating_add(spare)).min(limit).max(bytes)
}

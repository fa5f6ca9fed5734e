//! The first half of a scatter: a linked list of the updates of each slot.
//!
//! The lists start as zeros. They have a first update for each slot, then a next one for each
//! update, and those count from 1.

use super::launch::{Launch, words};
use crate::base::dtype::DType;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::index::Tuples;
use crate::lower::context::{Lowering, Slot};

/// The runs that a pass of the sort merges. With many, one plan serves a wide range of sizes.
const WAYS: usize = 8;

/// In one pass, by atomics. It may leave out all but each slot's last update.
pub(super) fn link_in_any_order(
    cx: &mut Lowering<'_>,
    tuples: &Tuples,
    [count, slots]: [usize; 2],
    last_only: bool,
    lists: Slot,
) {
    let template = tuples.bind(Template::new(cx.name, DType::U32).atomic());
    let mut params = words([count, slots, last_only.into()]);
    let fault = Some(tuples.append_to(cx, &mut params));
    let (template, inputs) = (template.include(wgsl!("index/scatter_lists")), vec![Slot::Input(1)]);
    let launch = Launch { template, inputs, output: lists, params, fault };
    cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));
}

/// By sorting pairs of a slot and an update, so that every run adds in the order that the CPU does.
pub(super) fn link_in_order(
    cx: &mut Lowering<'_>,
    tuples: &Tuples,
    [count, slots]: [usize; 2],
    lists: Slot,
) {
    // A pair is two words, as an `i64` is.
    const PAIR: DType = DType::I64;
    let [mut pairs, mut spare] = [(); 2].map(|()| cx.scratch(count * PAIR.size()));
    let template = tuples.bind(Template::new(cx.name, PAIR)).include(wgsl!("index/scatter_pairs"));
    let mut params = words([count]);
    let fault = Some(tuples.append_to(cx, &mut params));
    cx.map(Launch { template, inputs: vec![Slot::Input(1)], output: pairs, params, fault });

    let mut on_pairs = |shader, dtype, from, output, params| {
        let template = Template::new(cx.name, dtype).input("pairs", PAIR).include(shader);
        let launch = Launch { template, inputs: vec![from], output, params, fault: None };
        cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));
    };
    let mut run = 1;
    while run < count {
        let merged = run.saturating_mul(WAYS).min(count);
        on_pairs(wgsl!("index/merge_pairs"), PAIR, pairs, spare, words([count, run, merged]));
        (pairs, spare, run) = (spare, pairs, merged);
    }
    on_pairs(wgsl!("index/link_pairs"), DType::U32, pairs, lists, words([count, slots]));
}

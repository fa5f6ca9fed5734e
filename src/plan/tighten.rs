//! A second look at a layout that leaves gaps.
//!
//! Placing values as they are born is fast, but a small one that lives long can split the space
//! that a large one needs later. Placing the large ones first avoids that, at a cost in proportion
//! to the number of pairs that are alive together.

use std::cmp::Reverse;

use super::layout::{Layout, Request};
use crate::base::free_list::Span;
use crate::platform::sort_by_key;

/// Beyond this many pairs for each value, planning would no longer take linear time.
const MAX_PAIRS: usize = 128;

/// Gives the smallest of `layout` and some others. `lens` are the requests' padded sizes.
pub(super) fn tighten(
    mut layout: Layout,
    requests: &[Request],
    lens: &[usize],
    max_arena: usize,
) -> Layout {
    let peak = peak(requests.iter().zip(lens).map(|(it, &len)| (it.born, it.last_use, len)));
    let is_tight = |layout: &Layout| layout.bytes() <= peak.saturating_add(peak / 50);
    if is_tight(&layout) {
        return layout;
    }
    let Some(neighbours) = contemporaries(requests) else { return layout };
    // Neither order is the better one for all graphs.
    let weights: [fn(&Request) -> usize; 2] =
        [|it| it.bytes, |it| it.bytes.saturating_mul(it.last_use - it.born + 1)];
    for weight in weights {
        let mut order: Vec<_> = (0..requests.len()).collect();
        sort_by_key(&mut order, |&index| Reverse(weight(&requests[index])));
        let other = place(&order, requests, lens, &neighbours, max_arena);
        if other.bytes() < layout.bytes() {
            layout = other;
        }
        if is_tight(&layout) {
            break;
        }
    }
    layout
}

/// The most bytes that are alive at once, from each value's first time, last time and size.
pub(super) fn peak(lives: impl Iterator<Item = (usize, usize, usize)>) -> usize {
    let mut changes = Vec::<i128>::new();
    for (first, last, bytes) in lives {
        changes.resize(changes.len().max(last + 2), 0);
        changes[first] += bytes as i128;
        changes[last + 1] -= bytes as i128;
    }
    let live = changes.into_iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    live.max().unwrap_or(0).try_into().unwrap_or(usize::MAX)
}

/// For each request, those that are alive at some time with it; unless they are too many.
fn contemporaries(requests: &[Request]) -> Option<Vec<Vec<usize>>> {
    let mut order: Vec<_> = (0..requests.len()).collect();
    sort_by_key(&mut order, |&index| requests[index].born);
    let born_during = |place: usize| {
        let (later, end) = (&order[place + 1..], requests[order[place]].last_use);
        &later[..later.partition_point(|&other| requests[other].born <= end)]
    };
    let pairs = (0..order.len()).map(|it| born_during(it).len()).fold(0, usize::saturating_add);
    if pairs > MAX_PAIRS * order.len() {
        return None;
    }
    let mut neighbours = vec![Vec::new(); order.len()];
    for (place, &index) in order.iter().enumerate() {
        for &other in born_during(place) {
            neighbours[index].push(other);
            neighbours[other].push(index);
        }
    }
    Some(neighbours)
}

/// Puts each request in the first arena allowed, at the lowest offset that is free all its life.
fn place(
    order: &[usize],
    requests: &[Request],
    lens: &[usize],
    neighbours: &[Vec<usize>],
    max_arena: usize,
) -> Layout {
    let (mut arenas, mut places) = (Vec::<usize>::new(), vec![None::<Span>; requests.len()]);
    for &index in order {
        let len = lens[index];
        let mut taken: Vec<_> = neighbours[index].iter().filter_map(|&it| places[it]).collect();
        sort_by_key(&mut taken, |span| span.offset);
        let fit = |chunk: usize| {
            let mut rivals = requests[index].apart_from.iter().filter_map(|&it| places[it]);
            if rivals.any(|rival| rival.chunk == chunk) {
                return None;
            }
            let mut offset = 0;
            for span in taken.iter().filter(|span| span.chunk == chunk) {
                if span.offset.saturating_sub(offset) >= len {
                    break;
                }
                offset = offset.max(span.offset + span.len);
            }
            (offset.checked_add(len)? <= max_arena).then_some(Span { chunk, offset, len })
        };
        let span = (0..arenas.len()).find_map(fit).unwrap_or_else(|| {
            arenas.push(0);
            Span { chunk: arenas.len() - 1, offset: 0, len }
        });
        arenas[span.chunk] = arenas[span.chunk].max(span.offset + len);
        places[index] = Some(span);
    }
    Layout { arenas, places: places.into_iter().flatten().collect() }
}

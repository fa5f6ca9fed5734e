//! The search for where blocks should end: blocks of equal sizes first, then bred from those.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::blocks::Steps;
use crate::ir::SublinearMemConfig;
use crate::platform::{HAS_THREADS, sort_by_key};

struct Candidate {
    /// For each step, whether a block ends with it.
    ends: Vec<bool>,
    /// The size of block that it comes from.
    threshold: f32,
    /// The peak and the cost.
    score: OnceLock<(usize, usize)>,
}

/// The ends with the lowest peak that was found, and among those the lowest cost.
pub(super) fn best_ends(steps: &Steps<'_>, settings: &SublinearMemConfig) -> Vec<bool> {
    let (count, tries) = (steps.all.len(), settings.thresh_nr_try);
    let total: f32 = steps.all.iter().map(|step| step.bytes as f32).sum();
    let mut pool = Vec::new();

    // From an average step to the whole, and then between the neighbours of the best.
    let (mut threshold, mut range) = (total / count as f32, count as f32);
    for _ in 0..2 {
        let ratio = range.powf(1.0 / (f32::from(tries) + 1.0));
        for _ in 0..tries {
            threshold *= ratio;
            pool.push(even_blocks(steps, threshold));
        }
        select(&mut pool, steps, settings);
        (threshold, range) = (pool[0].threshold / ratio, ratio * ratio);
    }

    // The same numbers each time, so that a graph always gets the same plan.
    let mut state = 0_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    for _ in (0..settings.genetic_nr_iter).filter(|_| count > 0) {
        let parents = pool.len();
        for _ in 0..settings.genetic_pool_size {
            let (mut ends, split) = (pool[below(parents)].ends.clone(), below(count));
            ends[split..].copy_from_slice(&pool[below(parents)].ends[split..]);
            // Removes an end, adds one, or does both and so moves one.
            let (mutation, place) = (below(4), below(count));
            if let Some(end) = ends[place..].iter_mut().find(|is_end| **is_end) {
                *end = mutation == 0;
            }
            if let Some(next) = steps.all[place..].iter().position(|step| step.may_end_block) {
                ends[place + next] |= mutation != 1;
            }
            pool.push(Candidate { ends, threshold, score: OnceLock::new() });
        }
        select(&mut pool, steps, settings);
    }
    pool.swap_remove(0).ends
}

/// Ends each block at the first chance after its results have reached `threshold` bytes.
fn even_blocks(steps: &Steps<'_>, threshold: f32) -> Candidate {
    let (mut ends, mut bytes) = (vec![false; steps.all.len()], 0.0);
    for (step, is_end) in steps.all.iter().zip(&mut ends) {
        bytes += step.bytes as f32;
        if step.may_end_block && bytes >= threshold {
            (*is_end, bytes) = (true, 0.0);
        }
    }
    Candidate { ends, threshold, score: OnceLock::new() }
}

/// Leaves the best of `pool`, in order.
fn select(pool: &mut Vec<Candidate>, steps: &Steps<'_>, settings: &SublinearMemConfig) {
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(Candidate { ends, score, .. }) =
            pool.get(next.fetch_add(1, Ordering::Relaxed))
        {
            score.get_or_init(|| steps.estimate(&steps.schedule(ends, &[])));
        }
    };
    if HAS_THREADS {
        thread::scope(|scope| {
            for _ in 1..pool.len().min(settings.num_worker.into()) {
                // If a thread cannot start, the others do its share.
                _ = thread::Builder::new().name("search".into()).spawn_scoped(scope, work);
            }
            work();
        });
    } else {
        work();
    }
    sort_by_key(pool, |candidate| candidate.score.get().copied());
    pool.truncate(settings.genetic_pool_size.into());
}

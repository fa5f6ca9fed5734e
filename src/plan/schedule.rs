//! Cutting a plan's tasks into segments, wherever one site must wait for another.
//!
//! The waits follow from the memory that tasks touch, so reuse in the layout needs no care of its
//! own: a task that overwrites what another site has read waits for that site too.

use std::collections::{BTreeMap, HashMap};

use super::{Plan, Segment, StorageId};
use crate::base::free_list::Span;
use crate::ir::Site;
use crate::platform::sort_by_key;

pub(super) fn segments(plan: &Plan, sites: &[Site]) -> Vec<Segment> {
    let tasks = &plan.tasks;
    if tasks.iter().all(|task| task.site == 0) {
        return vec![Segment { site: 0, tasks: (0..tasks.len()).collect(), after: Vec::new() }];
    }

    let mut hazards = Hazards::new(plan, sites);
    let mut segments: Vec<Segment> = Vec::new();
    // For each site: its latest segment, and whether that may still grow.
    let mut latest: Vec<Option<(usize, bool)>> = vec![None; sites.len()];
    // For each site: the latest segment of each other site that it has waited for.
    let mut awaited: Vec<Vec<Option<usize>>> = vec![vec![None; sites.len()]; sites.len()];

    for (index, task) in tasks.iter().enumerate() {
        let (site, (reads, writes)) = (task.site, task.work.operands());
        let mut earlier = hazards.before(reads, writes);
        sort_by_key(&mut earlier, |&segment| std::cmp::Reverse(segment));
        earlier.retain(|&other| {
            let theirs = segments[other].site;
            let is_new = theirs != site && awaited[site][theirs] < Some(other);
            if is_new {
                awaited[site][theirs] = Some(other);
                // Anything more in it would hold this site up, or wait for it in a circle.
                latest[theirs].iter_mut().for_each(|(last, is_open)| *is_open &= *last != other);
            }
            is_new
        });

        let current = match latest[site] {
            Some((current, true)) if earlier.is_empty() => current,
            former => {
                earlier.extend(former.map(|(segment, _)| segment));
                segments.push(Segment { site, tasks: Vec::new(), after: earlier });
                latest[site].insert((segments.len() - 1, true)).0
            }
        };
        segments[current].tasks.push(index);
        hazards.note(reads, writes, current);
    }
    segments
}

/// Which segments have touched which memory.
struct Hazards<'a> {
    plan: &'a Plan,
    sites: &'a [Site],
    /// For each storage: the segment that last wrote it, and those that have read it since.
    uses: Vec<(Option<usize>, Vec<usize>)>,
    /// For each site's arenas: by offset, the end of each range and the storage last written there.
    tenants: HashMap<(usize, usize), BTreeMap<usize, (usize, StorageId)>>,
}

impl<'a> Hazards<'a> {
    fn new(plan: &'a Plan, sites: &'a [Site]) -> Self {
        Self {
            plan,
            sites,
            uses: vec![Default::default(); plan.storages.len()],
            tenants: HashMap::new(),
        }
    }

    /// The segments that a task with these operands must follow.
    fn before(&mut self, reads: &[StorageId], writes: &[StorageId]) -> Vec<usize> {
        let mut earlier: Vec<_> = reads.iter().filter_map(|&id| self.uses[id].0).collect();
        for &written in writes {
            for tenant in self.move_in(written) {
                let (write, reads) = &self.uses[tenant];
                earlier.extend(write.iter().chain(reads));
            }
        }
        earlier
    }

    fn note(&mut self, reads: &[StorageId], writes: &[StorageId], segment: usize) {
        for &id in reads {
            let readers = &mut self.uses[id].1;
            if readers.last() != Some(&segment) {
                readers.push(segment);
            }
        }
        writes.iter().for_each(|&id| self.uses[id] = (Some(segment), Vec::new()));
    }

    /// Makes `id` the tenant of its span, and gives the former ones.
    fn move_in(&mut self, id: StorageId) -> Vec<StorageId> {
        let storage = &self.plan.storages[id];
        // A state has its memory to itself.
        let Some(Span { chunk, offset: start, len }) = storage.span() else { return vec![id] };
        // A device may write to the padding too.
        let end = start + self.sites[storage.site].node.properties().padded(len);
        let ranges = self.tenants.entry((storage.site, chunk)).or_default();
        let overlapping = ranges.range(..end).rev().take_while(|(_, (to, _))| *to > start);
        let overlapping: Vec<_> = overlapping.map(|(&from, &(to, it))| (from, to, it)).collect();
        for &(from, to, tenant) in &overlapping {
            ranges.remove(&from);
            let rests = [(from, start), (end, to)].into_iter().filter(|(from, to)| from < to);
            ranges.extend(rests.map(|(from, to)| (from, (to, tenant))));
        }
        ranges.insert(start, (end, id));
        overlapping.into_iter().map(|(.., tenant)| tenant).collect()
    }
}

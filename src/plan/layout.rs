//! The static memory plan: values whose lifetimes are disjoint share space.

use super::tighten::tighten;
use super::{Place, Plan};
use crate::backend::Executes;
use crate::base::error::Result;
use crate::base::free_list::{FreeList, Span};
use crate::ir::Program;
use crate::platform::sort_by_key;

/// Gives each storage its span, and the plan its arenas.
pub(super) fn lay_out(plan: &mut Plan, program: &Program) -> Result<()> {
    let reuses = program.options.seq_opt.enable_mem_reuse_alloc;
    let lifetimes = lifetimes(plan);
    for (id, site) in program.sites.iter().enumerate() {
        let device = site.node.properties();
        let (mut requests, mut request_of) = (Vec::new(), vec![None; plan.storages.len()]);
        for (index, storage) in plan.storages.iter().enumerate() {
            if storage.site == id && storage.span().is_some() {
                let (born, last_use) = lifetimes[index].unwrap_or_default();
                let last_use = if reuses { last_use } else { plan.tasks.len() };
                request_of[index] = Some(requests.len());
                let bytes = storage.capacity;
                requests.push(Request { bytes, born, last_use, apart_from: Vec::new() });
            }
        }
        for task in plan.tasks.iter().filter(|_| !device.divisible) {
            let (reads, writes) = task.work.operands();
            let [reads, writes] =
                [reads, writes].map(|it| it.iter().flat_map(|&id| request_of[id]));
            for (read, written) in reads.flat_map(|it| writes.clone().map(move |to| (it, to))) {
                requests[read].apart_from.push(written);
                requests[written].apart_from.push(read);
            }
        }

        let layout = arrange(&requests, |bytes| device.padded(bytes), device.max_allocation);
        let (node, count, bytes) = (&site.node, requests.len(), layout.bytes());
        program.options.log(1, format_args!("memory on {node}: {count} values in {bytes} bytes"));
        let Layout { arenas, places } = layout;
        for (storage, request) in plan.storages.iter_mut().zip(request_of) {
            if let Some(request) = request {
                storage.place = Place::Arena(places[request]);
            }
        }
        if device.executes == Executes::HostTasks {
            // A system that overcommits would grant each part, and kill the process for using all.
            let outputs = plan.outputs.iter().map(|it| plan.sizes.get(it).ty.bytes());
            let total = arenas.iter().copied().chain(outputs).fold(0, usize::saturating_add);
            device.check_allocation(total).map_err(|error| error.within("the whole plan"))?;
        }
        plan.arenas.push(arenas);
    }
    Ok(())
}

/// For each storage that is used, the first task and the last that use it.
pub(super) fn lifetimes(plan: &Plan) -> Vec<Option<(usize, usize)>> {
    let mut lifetimes = vec![None; plan.storages.len()];
    for (time, task) in plan.tasks.iter().enumerate() {
        let (reads, writes) = task.work.operands();
        for &id in reads.iter().chain(writes) {
            lifetimes[id].get_or_insert((time, time)).1 = time;
        }
    }
    lifetimes
}

/// A value's need for memory. Times are task numbers.
pub(super) struct Request {
    pub bytes: usize,
    pub born: usize,
    pub last_use: usize,
    /// The requests that it must not share an arena with.
    pub apart_from: Vec<usize>,
}

pub(super) struct Layout {
    /// The size of each arena.
    pub arenas: Vec<usize>,
    /// Where each request is, with its arena as the chunk.
    pub places: Vec<Span>,
}

impl Layout {
    pub fn bytes(&self) -> usize {
        self.arenas.iter().copied().fold(0, usize::saturating_add)
    }
}

fn arrange(requests: &[Request], padded: impl Fn(usize) -> usize, max_arena: usize) -> Layout {
    let lens: Vec<_> = requests.iter().map(|request| padded(request.bytes)).collect();
    let mut layout = tighten(by_birth(requests, &lens, max_arena), requests, &lens, max_arena);
    layout.places.iter_mut().zip(requests).for_each(|(span, request)| span.len = request.bytes);
    layout
}

/// Places requests in the order of their birth: in the first arena allowed, in the gap that fits
/// best, or else at its end.
fn by_birth(requests: &[Request], lens: &[usize], max_arena: usize) -> Layout {
    let sorted_by = |time: fn(&Request) -> usize| {
        let mut order: Vec<_> = (0..requests.len()).collect();
        sort_by_key(&mut order, |&index| time(&requests[index]));
        order
    };
    let birth: fn(&Request) -> usize = |request| request.born;
    let mut deaths = sorted_by(|request| request.last_use).into_iter().peekable();
    let mut arenas: Vec<Arena> = Vec::new();
    let mut places: Vec<Option<Span>> = vec![None; requests.len()];

    for index in sorted_by(birth) {
        let request = &requests[index];
        while let Some(dead) = deaths.next_if(|&other| requests[other].last_use < birth(request)) {
            let span = places[dead].expect("what has died was born");
            arenas[span.chunk].gaps.insert(span);
        }
        let len = lens[index];
        let mut barred = vec![false; arenas.len()];
        request
            .apart_from
            .iter()
            .filter_map(|&other| places[other])
            .for_each(|it| barred[it.chunk] = true);
        let mut allowed = arenas.iter_mut().enumerate().filter(|&(id, _)| !barred[id]);
        let place = allowed.find_map(|(id, arena)| arena.take(id, len, max_arena));
        places[index] = Some(place.unwrap_or_else(|| {
            arenas.push(Arena { len, gaps: FreeList::default() });
            Span { chunk: arenas.len() - 1, offset: 0, len }
        }));
    }

    Layout {
        arenas: arenas.iter().map(|arena| arena.len).collect(),
        places: places.into_iter().flatten().collect(),
    }
}

struct Arena {
    len: usize,
    gaps: FreeList,
}

impl Arena {
    fn take(&mut self, id: usize, len: usize, max_len: usize) -> Option<Span> {
        if let Some(gap) = self.gaps.best_fit(len) {
            return Some(self.gaps.split(gap, len));
        }
        let tail = self.gaps.ending_at(id, self.len);
        let offset = tail.map_or(self.len, |gap| gap.offset);
        self.len = offset.checked_add(len).filter(|&end| end <= max_len)?;
        if let Some(gap) = tail {
            self.gaps.remove(gap);
        }
        Some(Span { chunk: id, offset, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_values_never_overlap_and_rivals_never_share_an_arena() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut requests: Vec<Request> = Vec::new();
            for time in 0..40 {
                let (bytes, apart_from) = (random.usize(..3000), Vec::new());
                let mut request = Request { bytes, born: 0, last_use: 0, apart_from };
                if time > 2 {
                    (request.born, request.last_use) = (time, time);
                    let read = random.usize(..time);
                    requests[read].last_use = time;
                    requests[read].apart_from.push(time);
                    request.apart_from.push(read);
                }
                requests.push(request);
            }
            let Layout { arenas, places } =
                arrange(&requests, |bytes| bytes.max(1).next_multiple_of(64), 8192);
            assert!(arenas.iter().all(|&len| len <= 8192));
            for (i, (a, at)) in requests.iter().zip(&places).enumerate() {
                assert!(at.offset % 64 == 0 && at.offset + a.bytes <= arenas[at.chunk]);
                assert!(a.apart_from.iter().all(|&other| places[other].chunk != at.chunk));
                for (b, other) in requests.iter().zip(&places).take(i) {
                    let apart_in_time = b.last_use < a.born;
                    let apart =
                        at.offset + a.bytes <= other.offset || other.offset + b.bytes <= at.offset;
                    assert!(apart_in_time || at.chunk != other.chunk || apart);
                }
            }
        }
    }
}

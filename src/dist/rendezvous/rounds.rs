//! The server's state: who waits for what.
//!
//! A round ends by being removed, before anyone hears of it. So a rank that comes straight back
//! opens the next round, and can never be counted in the last.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use super::wire::{MAX_ROUND_BYTES, MAX_SIZE, Outcome, Reply, Request, Verb};

/// The most rounds that can be open, and the most shapes that can be published.
const MAX_KEYS: usize = 1024;

/// The way back to callers, who are known by ZeroMQ's identity for their connection.
pub trait Callers {
    fn reply(&self, caller: &[u8], reply: &Reply);
    fn is_connected(&self, caller: &[u8]) -> bool;
}

pub struct Waiter {
    pub caller: Vec<u8>,
    pub request: Request,
    pub deadline: Instant,
}

#[derive(Default)]
pub struct Rounds {
    /// None is empty.
    open: HashMap<(Verb, String), Vec<Waiter>>,
    /// Each with the time that it is kept until.
    shapes: HashMap<String, (Vec<u64>, Instant)>,
}

impl Rounds {
    pub fn arrive(&mut self, waiter: Waiter, callers: &impl Callers) {
        let key = (waiter.request.verb(), waiter.request.key.clone());
        match key.0 {
            Verb::PublishShape => callers.reply(&waiter.caller, &self.publish(&waiter)),
            _ => self.join(&key, waiter, callers),
        }
        match key.0 {
            Verb::PublishShape | Verb::Shape => self.hand_out_shape(key.1, callers),
            _ => self.end_if_complete(&key, callers),
        }
    }

    /// Sends away those whose time is up, who then no longer count.
    pub fn expire(&mut self, now: Instant, callers: &impl Callers) {
        self.shapes.retain(|_, (_, until)| *until > now);
        self.open.retain(|(verb, _), round| {
            let present = round.len();
            for waiter in round.extract_if(.., |waiter| waiter.deadline <= now) {
                let reason = match verb {
                    Verb::Shape => "timed out: it has not been published".into(),
                    _ => format!("timed out with {present} of {} ranks there", waiter.request.size),
                };
                callers.reply(&waiter.caller, &Reply::failed(Outcome::TimedOut, reason));
            }
            !round.is_empty()
        });
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.open.values().flatten().map(|waiter| waiter.deadline).min()
    }

    fn join(&mut self, key: &(Verb, String), waiter: Waiter, callers: &impl Callers) {
        let mut round = self.open.remove(key).unwrap_or_default();
        let mut refusal = refusal(&round, &waiter.request);
        if refusal.is_some() {
            // What stands in its way may be a process that has died, such as its own former self.
            round.retain(|other| callers.is_connected(&other.caller));
            refusal = self::refusal(&round, &waiter.request);
        }
        if self.open.len() >= MAX_KEYS {
            refusal = Some(Reply::failed(Outcome::Full, format!("{MAX_KEYS} keys are in use")));
        }
        match refusal {
            Some(refusal) => callers.reply(&waiter.caller, &refusal),
            None => round.push(waiter),
        }
        self.put_back(key, round);
    }

    fn end_if_complete(&mut self, key: &(Verb, String), callers: &impl Callers) {
        let is_complete = |round: &[Waiter]| {
            round.first().is_some_and(|it| it.request.size == round.len() as u64)
        };
        let mut round = self.open.remove(key).unwrap_or_default();
        if is_complete(&round) {
            round.retain(|waiter| callers.is_connected(&waiter.caller));
        }
        if !is_complete(&round) {
            return self.put_back(key, round);
        }

        match round.iter().all(|waiter| waiter.request.rank.is_some()) {
            true => round.sort_by_key(|waiter| waiter.request.rank),
            false => round.sort_by_key(|waiter| waiter.request.node_hash),
        }
        let requests = || round.iter().map(|waiter| &waiter.request);
        let mut reply = Reply::done();
        if key.0 == Verb::Exchange {
            reply.identifiers = requests().map(|it| it.identifier.clone()).collect();
        } else if key.0 == Verb::Register {
            let mut hasher = DefaultHasher::new();
            requests().for_each(|it| it.node_hash.hash(&mut hasher));
            reply.hash = hasher.finish();
            reply.root = requests().position(|it| it.is_root).unwrap_or(0) as u64;
        }
        for (rank, waiter) in round.iter().enumerate() {
            reply.rank = rank as u64;
            callers.reply(&waiter.caller, &reply);
        }
    }

    fn put_back(&mut self, key: &(Verb, String), round: Vec<Waiter>) {
        if !round.is_empty() {
            self.open.insert(key.clone(), round);
        }
    }

    fn publish(&mut self, Waiter { request, deadline, .. }: &Waiter) -> Reply {
        match self.shapes.get(&request.key) {
            // Readers could not tell which of the two they had been given.
            Some((shape, _)) if *shape != request.shape => {
                Reply::failed(Outcome::Invalid, format!("it is already published as {shape:?}"))
            }
            None if self.shapes.len() >= MAX_KEYS => {
                Reply::failed(Outcome::Full, format!("{MAX_KEYS} shapes are published"))
            }
            _ => {
                self.shapes.insert(request.key.clone(), (request.shape.clone(), *deadline));
                Reply::done()
            }
        }
    }

    fn hand_out_shape(&mut self, key: String, callers: &impl Callers) {
        let Some((shape, _)) = self.shapes.get(&key) else { return };
        let reply = Reply { shape: shape.clone(), ..Reply::done() };
        for waiter in self.open.remove(&(Verb::Shape, key)).unwrap_or_default() {
            callers.reply(&waiter.caller, &reply);
        }
    }
}

/// Why `request` cannot join `round`, if it cannot.
fn refusal(round: &[Waiter], request: &Request) -> Option<Reply> {
    let others = || round.iter().map(|waiter| &waiter.request);
    let bytes: usize = others().chain([request]).map(|it| it.key.len() + it.identifier.len()).sum();
    if bytes > MAX_ROUND_BYTES || round.len() as u64 >= MAX_SIZE {
        let reason =
            format!("a round holds at most {MAX_SIZE} callers and {MAX_ROUND_BYTES} bytes");
        return Some(Reply::failed(Outcome::Full, reason));
    }
    if request.verb() == Verb::Shape {
        return None;
    }
    let (size, fixed) = (request.size, others().next().map(|first| first.size));
    let reason = match (request.rank, fixed) {
        _ if !(1..=MAX_SIZE).contains(&size) => {
            format!("a size is from 1 to {MAX_SIZE}, not {size}")
        }
        (_, Some(fixed)) if fixed != size => format!("its size is {fixed}, not {size}"),
        (None, _) if request.verb() != Verb::Register => "it needs a rank".into(),
        (Some(rank), _) if rank >= size => format!("there is no rank {rank} among {size}"),
        (Some(rank), _) if others().any(|it| it.rank == Some(rank)) => {
            format!("rank {rank} is already there")
        }
        _ if request.is_root && others().any(|it| it.is_root) => "it already has a root".into(),
        _ => return None,
    };
    Some(Reply::failed(Outcome::Invalid, reason))
}

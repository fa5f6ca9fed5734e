//! The rendezvous server, without its socket: an input is a script of what reaches it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use fastrand::Rng;
use prost::Message;

use super::{Target, accepted, bytes, number, one_of, pick};
use crate::dist::ServerOptions;
use crate::dist::rendezvous::rounds::{Callers, Rounds};
use crate::dist::rendezvous::wire::{Outcome, PROBE, PROTOCOL, Reply, Request, Verb};

pub const TARGET: Target = Target { name: "rendezvous", seeds, mutate, check };

const TOKEN: &str = "token";

#[derive(Message)]
struct Script {
    #[prost(message, repeated, tag = "1")]
    calls: Vec<Call>,
}

/// Each is from a caller of its own.
#[derive(Clone, Message)]
struct Call {
    #[prost(bytes = "vec", tag = "1")]
    frame: Vec<u8>,
    #[prost(uint32, tag = "2")]
    ms_since_the_last: u32,
    /// Whether the caller goes without waiting for its reply.
    #[prost(bool, tag = "3")]
    hangs_up: bool,
}

fn seeds() -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(0);
    let mut script = |len| Script { calls: Vec::from_iter((0..len).map(|_| call(&mut rng))) };
    (1..30).map(|len| script(len).encode_to_vec()).collect()
}

fn call(rng: &mut Rng) -> Call {
    let size = if rng.u8(..8) == 0 { number(rng) as u64 } else { rng.u64(2..=3) };
    let request = Request {
        protocol: PROTOCOL.into(),
        token: if rng.u8(..16) == 0 { pick(rng, &["", "toke", "tokens"]) } else { TOKEN }.into(),
        verb: rng.i32(0..5),
        key: pick(rng, &["", "", "", "a"]).into(),
        timeout_ms: pick(rng, &[0, 20, 1000, 1000, u64::MAX]),
        size,
        rank: (rng.u8(..8) > 0).then(|| rng.u64(..=size.min(2))),
        identifier: vec![rng.u8(..); rng.usize(..3)],
        shape: vec![number(rng) as u64; rng.usize(..3)],
        node_hash: rng.u64(..3),
        is_root: rng.u8(..4) == 0,
    };
    let (ms_since_the_last, hangs_up) = (rng.u32(..10), rng.u8(..10) == 0);
    Call { frame: request.encode_to_vec(), ms_since_the_last, hangs_up }
}

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let [mut script, other] = [input, donor].map(|it| Script::decode(it).unwrap_or_default());
    let (at, calls) = (rng.usize(..=script.calls.len()), &mut script.calls);
    match (rng.u8(..5), calls.get_mut(at)) {
        (0, Some(call)) => call.frame = bytes::mutate(rng, &call.frame, donor, &[]),
        (1, Some(_)) => _ = calls.remove(at),
        (2, _) => _ = calls.splice(at..at, one_of(rng, other.calls)),
        _ => calls.insert(at, call(rng)),
    }
    script.encode_to_vec()
}

struct Inboxes<'a> {
    calls: &'a [Call],
    /// With the number of the call that each answers.
    replies: RefCell<Vec<(usize, Reply)>>,
}

impl Callers for Inboxes<'_> {
    fn reply(&self, caller: &[u8], reply: &Reply) {
        let frame = reply.encode_to_vec();
        assert_ne!(frame, PROBE);
        let reply = Reply::decode(&frame[..]).unwrap();
        self.replies.borrow_mut().push((bytemuck::pod_read_unaligned(caller), reply));
    }

    fn is_connected(&self, caller: &[u8]) -> bool {
        !self.calls[bytemuck::pod_read_unaligned::<usize>(caller)].hangs_up
    }
}

/// An input counts as accepted if it completes a round.
fn check(input: &[u8]) -> bool {
    let Script { calls } = Script::decode(input).unwrap_or_default();
    let options = ServerOptions { token: Some(TOKEN.into()), ..ServerOptions::default() };
    let inboxes = Inboxes { calls: &calls, replies: RefCell::default() };
    let (mut rounds, mut now) = (Rounds::default(), Instant::now());
    for (number, call) in calls.iter().enumerate() {
        // A client may be sent the same bytes.
        Reply::decode(&call.frame[..]).ok().and_then(|reply| accepted(reply.into_result()));
        now += Duration::from_millis(call.ms_since_the_last.into());
        rounds.expire(now, &inboxes);
        let frames = vec![number.to_ne_bytes().into(), call.frame.clone()];
        options.receive(frames, now, &mut rounds, &inboxes);
    }
    rounds.expire(now + options.max_wait, &inboxes);
    assert_eq!(rounds.next_deadline(), None, "a caller is kept for too long");

    let mut replies = inboxes.replies.take();
    for (number, call) in calls.iter().enumerate() {
        let count = replies.iter().filter(|(to, _)| *to == number).count();
        assert!(count == 1 || (count == 0 && call.hangs_up), "call {number} has {count} replies");
    }
    replies.retain(|(_, reply)| reply.outcome() == Outcome::Done);
    let request = |number: usize| Request::decode(&calls[number].frame[..]).unwrap();
    check_done(&Vec::from_iter(replies.into_iter().map(|(to, reply)| (request(to), reply))))
}

/// The calls that succeeded, in the order of their replies, make up whole rounds.
fn check_done(mut done: &[(Request, Reply)]) -> bool {
    assert!(done.iter().all(|(it, _)| it.token == TOKEN && it.protocol == PROTOCOL));
    let (mut published, mut has_round) = (Vec::new(), false);
    while let [(first, reply), ..] = done {
        let mut len = 1;
        match first.verb() {
            Verb::PublishShape => published.push((&first.key, &first.shape)),
            Verb::Shape => {
                let latest = published.iter().rfind(|(key, _)| **key == first.key);
                assert_eq!(latest.map(|it| it.1), Some(&reply.shape));
            }
            _ => {
                (len, has_round) = (first.size as usize, true);
                check_round(&done[..len]);
            }
        }
        done = &done[len..];
    }
    has_round
}

fn check_round(round: &[(Request, Reply)]) {
    let (first, is_ranked) = (&round[0].0, round.iter().all(|(it, _)| it.rank.is_some()));
    for (rank, (request, reply)) in (0..).zip(round) {
        assert_eq!(
            (request.verb, &request.key, request.size),
            (first.verb, &first.key, first.size)
        );
        assert_eq!(reply.rank, rank);
        assert!(!is_ranked || request.rank == Some(rank));
        match request.verb() {
            Verb::Exchange => {
                assert!(reply.identifiers.iter().eq(round.iter().map(|(it, _)| &it.identifier)))
            }
            Verb::Register => assert!(!request.is_root || reply.root == rank),
            _ => {}
        }
    }
}

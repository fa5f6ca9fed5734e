//! The rendezvous, with threads for ranks.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use compnode::dist::{Member, Rendezvous, Server, ServerOptions};

use super::{LONG, SHORT, assert_io, on_threads};
use crate::harness::*;

tests!(
    nobody_passes_a_barrier_early,
    a_wrong_caller_fails_alone,
    a_rank_that_timed_out_no_longer_counts,
    waiting_is_bounded_at_both_ends,
    identifiers_are_exchanged_by_key,
    groups_rank_their_members,
    shapes_are_published,
    bad_addresses_are_errors,
);

fn start(change: impl FnOnce(&mut ServerOptions)) -> Result<(Server, Rendezvous)> {
    let mut options = ServerOptions::default();
    change(&mut options);
    let server = Server::start(options)?;
    let client = Rendezvous::new(server.address())?.with_timeout(LONG);
    Ok((server, client))
}

/// Returns once rank 0 of 2 is waiting at the barrier: of two such callers, the second is refused.
fn first_of_two(client: &Rendezvous) -> JoinHandle<Result<()>> {
    let call = |client: Rendezvous| thread::spawn(move || client.barrier_blocking(2, 0));
    let mut twins = vec![call(client.clone()), call(client.clone())];
    loop {
        if let Some(refused) = twins.iter().position(JoinHandle::is_finished) {
            assert_fails!(
                twins.remove(refused).join().unwrap(),
                Invalid,
                "rank 0 is already there"
            );
            return twins.remove(0);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

async fn nobody_passes_a_barrier_early() -> Result<()> {
    let (server, client) = start(|_| {})?;
    assert!(server.address().ip().is_loopback());
    let arrivals = AtomicUsize::new(0);
    on_threads(5, |rank| {
        (1..=200).try_for_each(|round| {
            arrivals.fetch_add(1, SeqCst);
            client.barrier_blocking(5, rank)?;
            assert!(arrivals.load(SeqCst) >= 5 * round);
            Ok(())
        })
    })?;
    // The next round may have another size.
    client.with_timeout(Duration::MAX).barrier(1, 0).await
}

async fn a_wrong_caller_fails_alone() -> Result<()> {
    let (server, stranger) = start(|options| options.token = Some("sesame".into()))?;
    let client = stranger.clone().with_token("sesame");
    let waiting = first_of_two(&client);

    assert_fails!(client.barrier(3, 1).await, Invalid, "the barrier at", "its size is 2, not 3");
    assert_fails!(client.barrier(2, 2).await, Invalid, "no rank 2 among 2");
    assert_fails!(client.barrier(usize::MAX, 1).await, Invalid, "a size is from 1 to 65536");
    assert_fails!(client.exchange("big", 1, 0, &[0; 70_000]).await, Invalid, "may have 65536");
    for token in ["", "sesam", "sesame!", "Sesame"] {
        let refused = stranger.clone().with_token(token).barrier(2, 1).await;
        assert_io(refused, ErrorKind::PermissionDenied, "the token is wrong");
    }

    let socket = zmq::Context::new().socket(zmq::DEALER).unwrap();
    socket.set_linger(0).and(socket.set_rcvtimeo(LONG.as_millis() as i32)).unwrap();
    socket.connect(&format!("tcp://{}", server.address())).unwrap();
    let noise = (0..100).map(|seed| vec![pattern(seed as usize, seed)]);
    for frames in noise.chain([vec![vec![1], vec![2]]]) {
        socket.send_multipart(frames, 0).unwrap();
        let reply = socket.recv_bytes(0).unwrap();
        assert!(String::from_utf8_lossy(&reply).contains("this is no request"), "{reply:?}");
    }
    // In ZeroMQ's oldest framing, this announces a terabyte. The server hangs up.
    let mut raw = TcpStream::connect(server.address())?;
    raw.set_read_timeout(Some(LONG))?;
    raw.write_all(&[&[1, 0, 0xff][..], &(1u64 << 40).to_be_bytes(), &[0; 64]].concat())?;
    let end = raw.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");

    assert!(!waiting.is_finished());
    client.barrier(2, 1).await?;
    waiting.join().unwrap()
}

async fn a_rank_that_timed_out_no_longer_counts() -> Result<()> {
    let (_server, client) = start(|_| {})?;
    for rank in [0, 1, 0] {
        let alone = client.clone().with_timeout(SHORT).barrier(2, rank).await;
        assert_io(alone, ErrorKind::TimedOut, "timed out");
    }
    on_threads(3, |rank| client.barrier_blocking(3, rank)).map(drop)
}

async fn waiting_is_bounded_at_both_ends() -> Result<()> {
    let (_server, client) = start(|options| options.max_wait = SHORT)?;
    assert_io(client.barrier(3, 0).await, ErrorKind::TimedOut, "with 1 of 3 ranks there");

    let mute = TcpListener::bind("127.0.0.1:0")?;
    let client = Rendezvous::new(mute.local_addr()?)?.with_timeout(SHORT);
    assert_io(client.barrier(1, 0).await, ErrorKind::TimedOut, "cannot be reached");
    Ok(())
}

async fn identifiers_are_exchanged_by_key() -> Result<()> {
    let (_server, client) = start(|_| {})?;
    // Two exchanges are open at once, and each key is used twice.
    let identifier = |caller: usize, round: u64| pattern(caller * 100, round);
    on_threads(6, |caller| {
        let (key, rank) = (caller / 3, caller % 3);
        for round in 0..2 {
            let all =
                client.exchange_blocking(&key.to_string(), 3, rank, &identifier(caller, round))?;
            assert_eq!(all, [0, 1, 2].map(|rank| identifier(key * 3 + rank, round)));
        }
        Ok(())
    })
    .map(drop)
}

async fn groups_rank_their_members() -> Result<()> {
    let (_server, client) = start(|_| {})?;
    let register = |ranks: [Option<usize>; 3], root: Option<usize>| {
        let all = on_threads(3, |index| {
            let mut member = Member::new([70, 90, 80][index]);
            (member.rank, member.is_root) = (ranks[index], root == Some(index));
            client.register_blocking("group", 3, member)
        })?;
        assert!(all.iter().all(|it| (it.root, it.hash) == (all[0].root, all[0].hash)));
        Ok::<_, Error>((Vec::from_iter(all.iter().map(|it| it.rank)), all[0].root, all[0].hash))
    };
    let (chosen, root, chosen_hash) = register([2, 1, 0].map(Some), Some(0))?;
    assert_eq!((chosen, root), (vec![2, 1, 0], 2));
    let (assigned, root, hash) = register([Some(2), None, Some(0)], Some(2))?;
    assert_eq!((&assigned[..], root), (&[0, 2, 1][..], 1));
    assert_ne!(hash, chosen_hash);
    assert_eq!(register([None; 3], None)?, (assigned, 0, hash));
    Ok(())
}

async fn shapes_are_published() -> Result<()> {
    let (_server, client) = start(|_| {})?;
    assert_io(client.clone().with_timeout(SHORT).shape("x").await, ErrorKind::TimedOut, "\"x\"");
    on_threads(3, |rank| match rank {
        2 => client.publish_shape_blocking("x", &[2, 0, 3]),
        _ => client.shape_blocking("x").map(|shape| assert_eq!(shape, [2, 0, 3])),
    })?;
    assert_fails!(client.publish_shape("x", &[1]).await, Invalid, "published as [2, 0, 3]");
    assert_eq!(client.shape("x").await?, [2, 0, 3]);

    (1..1024).try_for_each(|key| client.publish_shape_blocking(&key.to_string(), &[]))?;
    assert_io(client.publish_shape("y", &[]).await, ErrorKind::QuotaExceeded, "1024 shapes");
    Ok(())
}

async fn bad_addresses_are_errors() -> Result<()> {
    let (server, _) = start(|_| {})?;
    let taken = start(|options| options.listen = server.address().to_string());
    assert_io(taken, ErrorKind::AddrInUse, "cannot listen on 127.0.0.1:");
    for address in ["", "127.0.0.1", "127.0.0.1:70000"] {
        assert_fails!(start(|options| options.listen = address.into()), Invalid, "HOST:PORT");
        assert_fails!(Rendezvous::new(address), Invalid, "HOST:PORT");
    }
    Ok(())
}

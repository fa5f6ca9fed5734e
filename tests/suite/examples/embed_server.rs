//! `embed_server`, started on a free port of the loopback interface.

#[path = "../../../examples/embed_server/embedder.rs"]
mod embedder;
#[path = "../../../examples/embed_server/http.rs"]
mod http;
#[path = "../../../examples/embed_server/service.rs"]
mod service;
#[path = "../../../examples/embed_server/tokenizer.rs"]
mod tokenizer;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use serde_json::Value;
use tokio::runtime;
use tokio::sync::oneshot;

use crate::harness::*;

tests!(
    texts_get_the_tokens_of_the_models_own_tokenizer,
    answers_are_the_models_and_bad_requests_are_refused,
    a_crowd_gets_the_answers_of_one_client_in_flat_memory,
);

const TOKENIZER: &str = "minilm-tokenizer.json";

struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Server {
    async fn start(locators: &[&str]) -> Option<Self> {
        fixture(TOKENIZER).await?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (model, tokenizer) = (fixture_path("minilm.onnx"), fixture_path(TOKENIZER));
        let locators = Vec::from_iter(locators.iter().map(|it| it.to_string()));
        let service = runtime.block_on(service::Service::start(&model, &tokenizer, &locators));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        runtime.spawn(service.unwrap().serve(listener));
        let thread = thread::spawn(move || _ = runtime.block_on(stopped));
        Some(Self { address, running: Some((stop, thread)) })
    }

    fn send(&self, request: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(request).unwrap();
        stream
    }

    fn embed(&self, text: &str) -> Vec<f32> {
        let (status, mut body) = answer(self.send(&post(text.as_bytes())));
        assert_eq!(status, 200, "{body}");
        serde_json::from_value(body["embedding"].take()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}

fn post(body: &[u8]) -> Vec<u8> {
    [format!("POST /embed HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

fn answer(mut stream: TcpStream) -> (u16, Value) {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())), "{head}");
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
}

/// A text of `count` words, each of which is one token.
fn words(count: usize, seed: u64) -> String {
    const WORDS: [&str; 8] = ["cat", "river", "the", "sings", "under", "blue", "seven", "bread"];
    let mut random = fastrand::Rng::with_seed(seed);
    Vec::from_iter((0..count).map(|_| WORDS[random.usize(..WORDS.len())])).join(" ")
}

fn resident_bytes() -> u64 {
    let (mut system, own) = (sysinfo::System::new(), sysinfo::get_current_pid().unwrap());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[own]), false);
    system.process(own).unwrap().memory()
}

/// The expected tokens are those of Hugging Face's `tokenizers`, from the same file.
async fn texts_get_the_tokens_of_the_models_own_tokenizer() -> Result<()> {
    let Some(_) = fixture(TOKENIZER).await else { return Ok(()) };
    let tokenizer = tokenizer::Tokenizer::load(&fixture_path(TOKENIZER)).unwrap();
    let cases: [(_, &[u32]); _] = [
        ("", &[101, 102]),
        ("Hello, world!", &[101, 7592, 1010, 2088, 999, 102]),
        (
            "Naïve cafés aren't unaffable",
            &[101, 15743, 23812, 4995, 1005, 1056, 14477, 20961, 3468, 102],
        ),
        ("中文 a\u{200b}b\u{7}c\u{9}d", &[101, 1746, 1861, 5925, 1040, 102]),
        ("ab🦀 €5", &[101, 100, 1574, 2629, 102]),
    ];
    for (text, expected) in cases {
        assert_eq!(tokenizer.encode(text).unwrap(), expected, "{text:?}");
    }
    Ok(())
}

async fn answers_are_the_models_and_bad_requests_are_refused() -> Result<()> {
    let Some(server) = Server::start(&["cpu0"]).await else { return Ok(()) };
    let head = |field: &str| format!("POST /embed HTTP/1.1\r\n{field}\r\n\r\n").into_bytes();
    for (request, status, reason) in [
        (post(words(255, 0).as_bytes()), 413, "257 tokens"),
        (post(&vec![b' '; http::MAX_BODY + 1]), 413, "16385 bytes"),
        (head("Content-Length: 99999999999"), 413, "99999999999 bytes"),
        (head("Content-Length: -1"), 400, "not a number"),
        (head("Transfer-Encoding: chunked"), 411, "Content-Length"),
        (head(&format!("Cookie: {}", "x".repeat(9000))), 431, "8192"),
        (post(&[0xFF]), 400, "utf-8"),
        (b"GET /embed HTTP/1.1\r\n\r\n".into(), 405, "POST"),
        (b"POST / HTTP/1.1\r\n\r\n".into(), 404, "/embed"),
        (b"\0\r\n\r\n".into(), 400, "invalid"),
    ] {
        let (actual, body) = answer(server.send(&request));
        assert!(
            actual == status && body["error"].as_str().unwrap().contains(reason),
            "{actual} {body}"
        );
    }
    assert_eq!(server.embed(&words(254, 0)).len(), 384);

    // While the node is held up, the queue fills, and then texts are turned away at once.
    let node = CompNode::load("cpu0").await?;
    let (gate, (sender, statuses)) = (Gate::before(&node).await?, std::sync::mpsc::channel());
    thread::scope(|scope| {
        for _ in 0..service::MAX_WAITING + 6 {
            let (stream, sender) = (server.send(&post(b"")), sender.clone());
            scope.spawn(move || sender.send(answer(stream).0));
        }
        let early = Vec::from_iter(statuses.iter().take(5));
        gate.open();
        assert_eq!(early, [503; 5]);
    });
    assert!(statuses.try_iter().filter(|&status| status == 200).count() >= service::MAX_WAITING);

    // The model as published, with no padding, and pooled here.
    let tokens = [101i64, 7592, 2088, 102];
    let inputs = [("input_ids", tokens), ("attention_mask", [1; 4]), ("token_type_ids", [0; 4])];
    let mut model = Sequence::from_onnx_file(&node, fixture_path("minilm.onnx"))?;
    let outputs = model.run(inputs.map(|(name, it)| (name, tensor(&[1, 4], &it)))).await?;
    let states = floats(&outputs["last_hidden_state"]);
    let sum = Vec::from_iter((0..384).map(|at| states[at..].iter().step_by(384).sum::<f64>()));
    let norm = sum.iter().map(|it| it * it).sum::<f64>().sqrt();
    let expected = Vec::from_iter(sum.iter().map(|it| it / norm));
    assert_close(&vector(&server.embed("Hello world")), &expected, 1e-4, "pooled");
    Ok(())
}

async fn a_crowd_gets_the_answers_of_one_client_in_flat_memory() -> Result<()> {
    // Other tests would add to the process's memory.
    match delegated() {
        Some(printed) => {
            print!("{printed}");
            Ok(())
        }
        None => crowd(&["cpu0", "cpu1", "cpu2", "cpu3"], 3).await,
    }
}

#[test]
#[ignore = "slow; `scripts/test --full` runs it"]
fn a_crowd_for_longer_and_on_wgpu() {
    run_alone(from_scratch(async {
        crowd(&["cpu0", "cpu1", "cpu2", "cpu3"], 40).await?;
        if gpu().await.is_some() { crowd(&["wgpu0", "wgpu0:1"], 2).await } else { Ok(()) }
    }));
}

/// In each round, 32 clients at once send three texts each, and hang up on every tenth.
async fn crowd(locators: &[&str], rounds: usize) -> Result<()> {
    const CLIENTS: usize = 32;
    const EACH: usize = 3;
    let Some(server) = Server::start(locators).await else { return Ok(()) };
    let node = CompNode::load(locators[0]).await?;
    let lengths = [0, 1, 3, 5, 8, 11, 14, 15, 21, 30, 31, 47, 70, 130, 254];
    let texts = lengths.map(|count| words(count, count as u64));
    let alone = texts.each_ref().map(|text| server.embed(text));
    assert!(alone.windows(2).all(|pair| pair[0] != pair[1]));

    let client = |first: usize| {
        for number in first..first + EACH {
            let index = fastrand::Rng::with_seed(number as u64).usize(..texts.len());
            if number % 10 != 0 {
                assert_eq!(server.embed(&texts[index]), alone[index], "{}", lengths[index]);
                continue;
            }
            // Part way through the request, on sending it, or while it waits or runs.
            let (request, moment) = (post(texts[index].as_bytes()), number / 10 % 4);
            let stream = server.send(&request[..request.len() - usize::from(moment == 0)]);
            thread::sleep(std::time::Duration::from_millis([0, 0, 5, 200][moment]));
            drop(stream);
        }
    };
    let mut samples = Vec::new();
    for round in 0..rounds {
        thread::scope(|scope| {
            for number in round * CLIENTS..(round + 1) * CLIENTS {
                scope.spawn(move || client(number * EACH));
            }
        });
        // Runs whose clients left may still be on their way.
        server.embed("");
        sync_all().await?;
        samples.push((node.memory_status().reserved, resident_bytes()));
    }
    let ((reserved, resident), last) = (samples[0], samples[rounds - 1]);
    println!(
        "{locators:?}: reserved and resident after the first round {:?}, the last {last:?}",
        samples[0]
    );
    for sample in &samples {
        // Each instance touches its arena's pages only when it first meets a long text.
        assert!(sample.0 == reserved && sample.1 <= resident + resident / 20, "{samples:?}");
    }
    Ok(())
}

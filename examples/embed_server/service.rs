//! The service: a task for each connection, a bounded queue, and a worker for each instance.

use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use compnode::CompNode;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::embedder::{Embedder, MAX_TOKENS};
use super::http::{Request, Response, closed};
use super::tokenizer::Tokenizer;

/// Further ones wait in the system's backlog.
const MAX_CONNECTIONS: usize = 256;
/// Further texts are refused.
pub const MAX_WAITING: usize = 64;
/// How long a client may take to send its request, and again to take the answer.
const PATIENCE: Duration = Duration::from_secs(10);

struct Job {
    tokens: Vec<u32>,
    reply: oneshot::Sender<compnode::Result<Vec<f32>>>,
}

pub struct Service {
    tokenizer: Tokenizer,
    jobs: mpsc::Sender<Job>,
}

impl Service {
    /// Loads the model once, and starts a worker on each of the nodes.
    pub async fn start(model: &Path, tokenizer: &Path, locators: &[String]) -> Result<Self> {
        let tokenizer =
            Tokenizer::load(tokenizer).with_context(|| tokenizer.display().to_string())?;
        let mut embedders: Vec<Embedder> = Vec::new();
        for locator in locators {
            let node = CompNode::load(locator).await?;
            embedders.push(match embedders.first() {
                None => Embedder::load(&node, model)?,
                Some(first) => first.instance_on(&node)?,
            });
        }
        let (jobs, queue) = mpsc::channel(MAX_WAITING);
        let queue = Arc::new(Mutex::new(queue));
        for embedder in embedders {
            tokio::spawn(work(embedder, queue.clone()));
        }
        Ok(Self { tokenizer, jobs })
    }

    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let (service, places) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        loop {
            let (service, place) = (service.clone(), places.clone().acquire_owned().await?);
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(async move {
                    service.attend(stream).await;
                    drop(place);
                })),
                // Such as a lack of file descriptors, which passes.
                Err(error) => {
                    eprintln!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn attend(&self, mut stream: TcpStream) {
        let response = match timeout(PATIENCE, Request::read(&mut stream)).await {
            Ok(Ok(request)) => match unless(closed(&mut stream), self.answer(request)).await {
                Some(Ok(response) | Err(response)) => response,
                None => return,
            },
            Ok(Err(refusal)) => refusal,
            Err(late) => Response::error("408 Request Timeout", late),
        };
        _ = timeout(PATIENCE, response.send(&mut stream)).await;
    }

    async fn answer(&self, Request { method, path, body }: Request) -> Result<Response, Response> {
        const USAGE: &str = "POST a text to /embed";
        match (&*method, &*path) {
            ("POST", "/embed") => {}
            (_, "/embed") => return Err(Response::error("405 Method Not Allowed", USAGE)),
            _ => return Err(Response::error("404 Not Found", USAGE)),
        }
        let text = str::from_utf8(&body).map_err(Response::bad_request)?;
        let tokens = self.tokenizer.encode(text).map_err(Response::bad_request)?;
        let count = tokens.len();
        if count > MAX_TOKENS {
            let reason = format!("the text has {count} tokens; the limit is {MAX_TOKENS}");
            return Err(Response::error("413 Content Too Large", reason));
        }

        let (reply, embedding) = oneshot::channel();
        let busy = |_| Response::error("503 Service Unavailable", "too many texts are waiting");
        self.jobs.try_send(Job { tokens, reply }).map_err(busy)?;
        let failed = |reason: String| Response::error("500 Internal Server Error", reason);
        let embedding = embedding.await.map_err(|_| failed("the worker has stopped".into()))?;
        let embedding = embedding.map_err(|error| failed(error.to_string()))?;
        Ok(Response { status: "200 OK", body: json!({ "tokens": count, "embedding": embedding }) })
    }
}

/// Has one run in flight at a time, and sees it out even if its client leaves. So no number of
/// impatient clients can pile work on the device.
async fn work(mut embedder: Embedder, queue: Arc<Mutex<mpsc::Receiver<Job>>>) {
    loop {
        let Some(Job { tokens, reply }) = queue.lock().await.recv().await else { return };
        if !reply.is_closed() {
            _ = reply.send(embedder.embed(&tokens).await);
        }
    }
}

/// The result of `task`, which is dropped if `stop` comes first.
async fn unless<T>(stop: impl Future, task: impl Future<Output = T>) -> Option<T> {
    let (mut stop, mut task) = (pin!(stop), pin!(task));
    poll_fn(|context| match task.as_mut().poll(context) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => stop.as_mut().poll(context).map(|_| None),
    })
    .await
}

//! As much of HTTP/1.1 as one small request to a connection needs.

use std::io;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_HEAD: usize = 8 << 10;
pub const MAX_BODY: usize = 16 << 10;

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Vec<u8>,
}

pub struct Response {
    pub status: &'static str,
    pub body: Value,
}

impl Response {
    pub fn error(status: &'static str, reason: impl ToString) -> Self {
        Self { status, body: json!({ "error": reason.to_string() }) }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::error("400 Bad Request", reason)
    }

    pub async fn send(self, stream: &mut TcpStream) -> io::Result<()> {
        let (status, body) = (self.status, self.body.to_string() + "\n");
        let message = format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
             Allow: POST\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(message.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with a refused body unread would reset the connection, and lose the answer.
        closed(stream).await;
        Ok(())
    }
}

impl Request {
    /// Reads a request, or gives the answer that refuses it.
    pub async fn read(stream: &mut TcpStream) -> Result<Self, Response> {
        let mut bytes = Vec::new();
        loop {
            let room = (MAX_HEAD - bytes.len()) as u64;
            if room == 0 {
                let reason = format!("the limit is {MAX_HEAD} bytes");
                return Err(Response::error("431 Request Header Fields Too Large", reason));
            }
            if !matches!((&mut *stream).take(room).read_buf(&mut bytes).await, Ok(1..)) {
                return Err(Response::bad_request("the request was cut short"));
            }
            let mut fields = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Request::new(&mut fields);
            if let httparse::Status::Complete(end) =
                head.parse(&bytes).map_err(Response::bad_request)?
            {
                return Self::finish(&head, &bytes[end..], stream).await;
            }
        }
    }

    /// Reads the body, of which `start` came with the head.
    async fn finish(
        head: &httparse::Request<'_, '_>,
        start: &[u8],
        stream: &mut TcpStream,
    ) -> Result<Self, Response> {
        let field = |name: &str| {
            let mut all = head.headers.iter();
            all.find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
        };
        if field("transfer-encoding").is_some() {
            return Err(Response::error("411 Length Required", "give a Content-Length"));
        }
        let len = String::from_utf8_lossy(field("content-length").unwrap_or(b"0")).trim().parse();
        let len = len.map_err(|_| Response::bad_request("the Content-Length is not a number"))?;
        if len > MAX_BODY {
            let reason = format!("the body has {len} bytes; the limit is {MAX_BODY}");
            return Err(Response::error("413 Content Too Large", reason));
        }
        if field("expect").is_some_and(|it| it.eq_ignore_ascii_case(b"100-continue")) {
            _ = stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await;
        }
        let mut body = vec![0; len];
        AsyncReadExt::chain(start, stream)
            .read_exact(&mut body)
            .await
            .map_err(Response::bad_request)?;
        let [method, path] = [head.method, head.path].map(|it| it.unwrap_or_default().into());
        Ok(Self { method, path, body })
    }
}

/// Resolves once the client has hung up. Whatever else it sends is discarded.
pub async fn closed(stream: &mut TcpStream) {
    while let Ok(1..) = stream.read(&mut [0; 1024]).await {}
}

//! The example programs, compiled into the suite but for their `main`.

mod embed_server;
mod heat;
mod speak;

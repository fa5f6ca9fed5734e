//! Where processes meet: a ZeroMQ router that holds each request until its round is complete.

mod client;
mod rounds;
mod server;
mod wire;

pub use client::{Member, Registration, Rendezvous};
pub use server::{Server, ServerOptions};

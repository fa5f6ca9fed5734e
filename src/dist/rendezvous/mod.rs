//! Where processes meet: a ZeroMQ router that holds each request until its round is complete.

mod client;
mod descriptors;
pub(crate) mod rounds;
mod server;
pub(crate) mod wire;

pub use client::{Member, Registration, Rendezvous};
pub use server::{Server, ServerOptions};

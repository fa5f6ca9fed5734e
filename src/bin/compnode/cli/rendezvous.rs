//! `compnode rendezvous`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use compnode::dist::{self, Server, ServerOptions};
use serde_json::json;

use super::Report;

const TOKEN_VARIABLE: &str = "COMPNODE_RENDEZVOUS_TOKEN";

#[derive(Args)]
pub struct Rendezvous {
    #[command(subcommand)]
    role: Role,
    /// What the server and its callers share; other users cannot see it in COMPNODE_RENDEZVOUS_TOKEN
    #[arg(long, global = true)]
    token: Option<String>,
}

#[derive(Subcommand)]
enum Role {
    /// Print the address that is bound, and serve until killed
    Serve {
        /// Port 0 is any that is free
        #[arg(long, value_name = "HOST:PORT", default_value_t = ServerOptions::default().listen)]
        listen: String,
        /// The longest that any caller is kept waiting [default: 3600]
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        max_wait: Option<Duration>,
    },
    /// Wait until all ranks have arrived
    Barrier {
        /// The address that `serve` printed
        #[arg(long, value_name = "HOST:PORT")]
        server: String,
        /// How many ranks there are
        #[arg(long, value_name = "N")]
        size: usize,
        /// Which of them this is, from 0
        #[arg(long, value_name = "R")]
        rank: usize,
        /// When to give up [default: 600]
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        timeout: Option<Duration>,
    },
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    duration.filter(|it| !it.is_zero()).ok_or("expected a number of seconds above 0")
}

impl Rendezvous {
    pub fn execute(self, as_json: bool) -> Result<Report> {
        let from_environment = || Some(std::env::var_os(TOKEN_VARIABLE)?.to_string_lossy().into());
        let token = self.token.or_else(from_environment);
        match self.role {
            Role::Serve { listen, max_wait } => {
                let mut options = ServerOptions::default();
                (options.listen, options.token) = (listen, token);
                options.max_wait = max_wait.unwrap_or(options.max_wait);
                serve(options, as_json)
            }
            Role::Barrier { server, size, rank, timeout } => {
                let mut client =
                    dist::Rendezvous::new(server)?.with_token(token.unwrap_or_default());
                if let Some(timeout) = timeout {
                    client = client.with_timeout(timeout);
                }
                client.barrier_blocking(size, rank)?;
                let text = format!("rank {rank} of {size} has passed");
                Ok(Report::new([text], json!({ "size": size, "rank": rank })))
            }
        }
    }
}

fn serve(options: ServerOptions, as_json: bool) -> Result<Report> {
    let is_open = options.token.as_ref().is_none_or(String::is_empty);
    let server = Server::start(options)?;
    let address = server.address();
    let line = if as_json {
        json!({ "address": address.to_string() }).to_string()
    } else {
        address.to_string()
    };
    writeln!(io::stdout(), "{line}")?;
    if is_open && !address.ip().is_loopback() {
        log::warn!("there is no token, so whoever can reach {address} can take part");
    }
    server.serve_blocking()?;
    bail!("the server has stopped")
}

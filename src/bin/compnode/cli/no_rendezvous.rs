//! `compnode rendezvous`, in a build that lacks the feature `dist`.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::Args;

use super::Report;

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Rendezvous {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _arguments: Vec<OsString>,
}

impl Rendezvous {
    pub fn execute(self, _as_json: bool) -> Result<Report> {
        bail!(
            "this build has no rendezvous; to get one, install a C++ compiler and run \
             `cargo install` again with `--features dist`"
        )
    }
}

//! `--plugin`, and `compnode operators`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use compnode::plugin;
use serde_json::json;

use super::Report;

#[derive(Args)]
pub struct Plugins {
    /// Load a library of C operators; INIT is its init function, if that is not mgb_c_opr_init
    #[arg(long, value_name = "LIBRARY[:INIT]")]
    plugin: Vec<PathBuf>,
}

impl Plugins {
    pub fn load(&self) -> Result<()> {
        for argument in &self.plugin {
            // SAFETY: to name a library on the command line is to vouch for it.
            unsafe {
                match with_init(argument) {
                    Some((library, init)) => plugin::load_library_with_init(library, init)?,
                    None => plugin::load_library(argument)?,
                }
            };
        }
        Ok(())
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Path> {
        self.plugin.iter().map(|it| with_init(it).map_or(&**it, |(library, _)| library.as_ref()))
    }
}

/// Splits `LIBRARY:INIT`, unless the colon is part of a path.
fn with_init(argument: &Path) -> Option<(&str, &str)> {
    let (library, init) = argument.to_str()?.rsplit_once(':')?;
    let is_symbol = init.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_symbol && !init.is_empty() && !argument.exists()).then_some((library, init))
}

pub fn list() -> Report {
    let operators = Vec::from_iter(compnode::Model::operators());
    let loaders = plugin::loaders();
    let library =
        |loader: &plugin::LoaderInfo| Some(loader.library.as_ref()?.display().to_string());
    let loader_lines = loaders.iter().map(|loader| {
        format!("loader    {:<16} {}", loader.name, library(loader).unwrap_or_default())
    });
    let lines = operators.iter().map(|name| format!("operator  {name}")).chain(loader_lines);
    let rows = loaders.iter().map(|it| json!({ "name": it.name, "library": library(it) }));
    Report::new(lines, json!({ "operators": operators, "loaders": Vec::from_iter(rows) }))
}

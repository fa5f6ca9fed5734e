//! Imports point one way, from each layer of `src/` to those below it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

tests!(
    imports_point_down_the_layers,
    the_contract_and_the_kernels_know_no_backend,
    the_check_sees_every_form_of_path
);

/// From the bottom. Above them, `blocking` and the command use the public API.
const LAYERS: [&str; 18] = [
    "base", "platform", "kernel", "backend", "cuda", "node", "dlpack", "ir", "ops", "lower",
    "graph", "passes", "training", "plan", "sequence", "plugin", "dist", "onnx",
];

fn sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => all.extend(sources(&path)?),
            path => all.extend(Some(path).filter(|it| it.extension().is_some_and(|it| it == "rs"))),
        }
    }
    Ok(all)
}

/// Without the comments, the conditions on features and the unit tests, which may name anything.
fn product(code: &str) -> String {
    let lines = code.split("\nmod tests {").next().unwrap_or_default().lines();
    let lines = lines.filter(|line| !line.trim_start().starts_with("#[cfg"));
    lines.flat_map(|line| [line.split("//").next().unwrap_or_default(), "\n"]).collect()
}

/// What some code names at the crate's root, from a module that is `depth` below that.
fn roots_named(code: &str, depth: usize) -> Vec<String> {
    let product = product(code);
    let name = |rest: &str| {
        String::from_iter(rest.chars().take_while(|&it| it.is_alphanumeric() || "_{".contains(it)))
    };
    let starts = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = starts.iter().flat_map(|start| product.split(start).skip(1).map(name));
    paths.collect()
}

async fn imports_point_down_the_layers() -> Result<()> {
    let (root, mut faults, mut imports) = (crate_path("src"), Vec::new(), 0);
    for path in sources(&root)? {
        let module = path.strip_prefix(&root).unwrap().with_extension("");
        let parts =
            Vec::from_iter(module.iter().map(|it| it.to_str().unwrap()).filter(|&it| it != "mod"));
        if matches!(parts[0], "lib" | "bin" | "blocking") {
            continue;
        }
        let own = LAYERS.iter().position(|&it| it == parts[0]).expect("every folder is a layer");
        for name in roots_named(&fs::read_to_string(&path)?, parts.len()) {
            imports += 1;
            // A re-export at the root would hide which layer a name is from, so only `dims!` has one.
            let is_dims_macro = name == "Dim" && parts == ["ir", "input"];
            if !LAYERS[..=own].contains(&&*name) && !is_dims_macro {
                faults.push(format!("{} imports {name}", module.display()));
            }
        }
    }
    assert!(faults.is_empty() && imports > 1000, "{faults:#?} among {imports}");
    Ok(())
}

async fn the_contract_and_the_kernels_know_no_backend() -> Result<()> {
    let vendors = ["cuda", "rocm", "hip", "cambricon", "atlas"];
    for (folder, others) in
        [("src/backend/contract", &["cpu", "wgpu", "vendor", "discovery"][..]), ("src/kernel", &[])]
    {
        for path in sources(&crate_path(folder))? {
            // The interpreter of kernels is no backend, nor is a locator's type.
            let code = product(&fs::read_to_string(&path)?).to_lowercase();
            let code = code.replace("kernel::cpu", "").replace("is_cpu()", "");
            let mut words = code.split(|it: char| !it.is_alphanumeric());
            assert_eq!(
                words.find(|it| vendors.contains(it) || others.contains(it)),
                None,
                "in {path:?}"
            );
        }
    }
    Ok(())
}

async fn the_check_sees_every_form_of_path() -> Result<()> {
    let code = "use crate::ops::Cast; // crate::plan\nuse super::super::lower::Slot;\nuse super::own;\nuse crate::{Graph};";
    assert_eq!(roots_named(code, 2), ["ops", "{Graph", "lower"]);
    Ok(())
}

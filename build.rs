//! Exports the C interface's getter from the command, for plug-ins that call it by name.

use std::env;

const GETTER: &str = "mgb_get_extern_c_opr_api_versioned";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target_is = |key: &str, value: &str| {
        env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|it| it == value)
    };
    let flag = if target_is("ENV", "msvc") {
        format!("/EXPORT:{GETTER}")
    } else if target_is("VENDOR", "apple") {
        format!("-Wl,-exported_symbol,_{GETTER}")
    } else if target_is("OS", "windows") {
        "-Wl,--export-all-symbols".into()
    } else {
        format!("-Wl,--export-dynamic-symbol={GETTER}")
    };
    // The error for an unresolved getter quotes it.
    println!("cargo::rustc-env=COMPNODE_EXPORT_GETTER={flag}");
    if env::var_os("CARGO_FEATURE_CLI").is_some() && !target_is("FAMILY", "wasm") {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}

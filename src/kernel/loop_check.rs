//! Noticing that a driver has cut the loops of a user's kernel short.
//!
//! The entry point's body becomes an ordinary function. The entry point calls that, and then makes
//! the check that the built-in kernels end with.

use super::source::{declarations, declared_name, without_attributes, without_comments, words};
use super::{Shader, Space, wgsl};
use crate::base::error::listed;

/// A shader that does what `original` does, and raises a fault if a loop has ended early.
pub(super) fn with_loop_check(original: &Shader) -> Shader {
    let mut source = String::new();
    for declaration in declarations(&without_comments(&original.source)) {
        let name = words(declaration).skip_while(|&word| word != "fn").nth(1);
        match declaration.split_once('{').filter(|_| name == Some(&original.entry)) {
            Some((header, body)) => source.push_str(&wrapped(header, body)),
            None => source.push_str(declaration),
        }
    }

    let record = original.spare_binding(Space::ReadWrite);
    let check = wgsl!("runtime/loop_check").replace("BINDING", &record.index.to_string());
    let bindings = [&original.bindings[..], &[record]].concat();
    Shader { source: (source + &check).into(), bindings, raises_faults: true, ..original.clone() }
}

/// Whether `source` gives its own meaning to one of WGSL's names that the check uses. Such a kernel
/// has to be rewritten first, which renames what it declares.
pub(super) fn hides_names(source: &str) -> bool {
    const NEEDED: [&str; 6] = ["atomic", "atomicAdd", "atomicLoad", "read_write", "storage", "u32"];
    declarations(&without_comments(source)).filter_map(declared_name).any(|it| NEEDED.contains(&it))
}

/// `header` and `body` are what an entry point has before and after its opening brace.
fn wrapped(header: &str, body: &str) -> String {
    let plain = without_attributes(header);
    let parameters = plain.trim_start_matches(|c| c != '(');
    let before_colons = parameters.split_inclusive(':').filter(|it| it.ends_with(':'));
    let arguments = listed(before_colons.filter_map(|it| words(it).last()));
    format!(
        "{header}{{ compnode_unchecked({arguments}); compnode_check_loops_ran(); }}
        fn compnode_unchecked{parameters}{{{body}"
    )
}

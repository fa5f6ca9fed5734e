//! How large a kernel's constants are. naga copies one for each use, so thirty lines that each
//! name the last twice would fill the memory.

use std::collections::HashMap;

use super::source::words;
use crate::base::error::{Result, unsupported};
use crate::base::limits::wgsl::MAX_WORDS;

/// `code` has no comments, and few enough declarations to recurse on.
pub(super) fn check(code: &str) -> Result<()> {
    let mut depth = 0;
    let statements = Vec::from_iter(code.split_inclusive([';', '{', '}']).map(|text| {
        let is_global = depth == 0;
        depth += isize::from(text.ends_with('{')) - isize::from(text.ends_with('}'));
        let name = words(text).skip_while(|&word| word != "const").nth(1);
        (name, text, is_global)
    }));
    let globals = statements.iter().filter(|it| it.2).filter_map(|it| Some((it.0?, it.1)));
    let mut sizes = Sizes { unmeasured: globals.collect(), measured: HashMap::new() };
    let mut total = 0;
    for (name, text, is_global) in statements {
        let size = sizes.of_text(text);
        // Scopes are not followed, so a name has the most that it has ever stood for.
        if let Some(name) = name.filter(|_| !is_global) {
            let most = sizes.of_word(name).max(size);
            sizes.measured.insert(name, most);
        }
        total = size.saturating_add(total);
    }
    match total {
        ..=MAX_WORDS => Ok(()),
        _ => Err(unsupported!("with its constants spelled out, it has over {MAX_WORDS} words")),
    }
}

struct Sizes<'a> {
    /// Declarations at module scope, which may come in any order.
    unmeasured: HashMap<&'a str, &'a str>,
    measured: HashMap<&'a str, usize>,
}

impl<'a> Sizes<'a> {
    /// Of a declaration, only the value counts.
    fn of_text(&mut self, text: &'a str) -> usize {
        let is_constant = words(text).any(|word| word == "const");
        let value = text.split_once('=').filter(|_| is_constant).map_or(text, |it| it.1);
        words(value).fold(0, |sum, word| self.of_word(word).saturating_add(sum))
    }

    fn of_word(&mut self, word: &'a str) -> usize {
        if let Some(text) = self.unmeasured.remove(word) {
            let size = self.of_text(text);
            self.measured.insert(word, size);
        }
        self.measured.get(word).map_or(1, |&size| size)
    }
}

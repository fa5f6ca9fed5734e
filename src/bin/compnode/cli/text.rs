//! Keeping what a model says, its names above all, from being anything but text.

use std::fmt::{Display, Write};

/// Whether a terminal would obey it, or XML cannot hold it, or it reorders what follows.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// As one line that shows what it holds.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}

/// The same for text whose lines and tabs are its own.
pub fn printable_prose(text: &str) -> String {
    text.replace(|c| is_unprintable(c) && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// An error or a note. Any further lines are indented, so none can pass for another message.
pub fn message(text: impl Display) -> String {
    Vec::from_iter(text.to_string().lines().map(printable)).join("\n  ")
}

/// The first few of a list that may be long, and the number of the others.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(4).map(|it| it.to_string())).join(separator);
    match items.count() {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}

/// The same JSON, safe to show. The serialiser has escaped only what comes before the space.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c > ' ' && is_unprintable(c) {
            true => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped
}

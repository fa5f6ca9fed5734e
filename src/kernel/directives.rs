//! The directives of WGSL that naga refuses, for extensions that we provide ourselves.

use std::ops::Range;

use super::source::{blanked, declarations, is_name_part, offset, range, without_comments, words};
use crate::platform::sort_by_key;

/// Each directive's keyword, with the names in it that naga must not see.
const PROVIDED: [(&str, &[&str]); 2] = [
    ("enable", &["subgroups"]),
    ("requires", &["unrestricted_pointer_parameters", "subgroup_id", "subgroup_uniformity"]),
];

/// A source that naga can parse. Everything in it has kept its line and column.
pub(super) struct Stripped {
    pub source: String,
    pub enables_subgroups: bool,
}

pub(super) fn strip(source: &str) -> Stripped {
    let code = without_comments(source);
    let (mut removed, mut enables_subgroups) = (Vec::new(), false);
    for directive in declarations(&code).filter(|it| it.ends_with(';')) {
        let keyword = words(directive).next().unwrap_or_default();
        let Some((_, provided)) = PROVIDED.iter().find(|it| it.0 == keyword) else { continue };
        let list = directive[offset(directive, keyword) + keyword.len()..].trim_end_matches(';');
        let items = || list.trim_end().split_inclusive(',');
        let is_provided = |item: &&str| provided.contains(&item.trim_end_matches(',').trim());
        let range = |part| range(&code, part);
        match items().filter(is_provided).count() {
            0 => continue,
            all if all == items().count() => removed.push(range(directive)),
            _ => removed.extend(items().filter(is_provided).map(range)),
        }
        enables_subgroups |= keyword == "enable";
    }
    let rules = words(&code).filter(|&word| word == "subgroup_uniformity");
    removed.extend(rules.filter_map(|rule| diagnostic_filter(&code, rule)));
    sort_by_key(&mut removed, |range| range.start);

    let (mut kept, mut done) = (String::new(), 0);
    for Range { start, end } in removed {
        // They overlap only in a directive that naga will refuse.
        if start >= done {
            kept.extend([&source[done..start], &blanked(&source[start..end])]);
            done = end;
        }
    }
    Stripped { source: kept + &source[done..], enables_subgroups }
}

/// The directive `diagnostic(severity, rule);` or the attribute `@diagnostic(severity, rule)`, if `rule`
/// is in one. naga takes no such attribute on a statement, and a browser is given a filter of our own.
fn diagnostic_filter(code: &str, rule: &str) -> Option<Range<usize>> {
    let (before, after) = (&code[..offset(code, rule)], &code[offset(code, rule) + rule.len()..]);
    let before = before.trim_end().strip_suffix(',')?.trim_end().trim_end_matches(is_name_part);
    let before = before.trim_end().strip_suffix('(')?.trim_end().strip_suffix("diagnostic")?;
    let after = after.trim_start().trim_start_matches(',').trim_start().strip_prefix(')')?;
    match before.trim_end().strip_suffix('@') {
        Some(before) => Some(before.len()..offset(code, after)),
        None if before.trim_end().is_empty() || before.trim_end().ends_with(';') => {
            Some(before.len()..offset(code, after.trim_start().strip_prefix(';')?))
        }
        None => None,
    }
}

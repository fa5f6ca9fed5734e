//! Chat templates: the Jinja programs with which a model's publisher spells out a conversation.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde_json::Value as Json;

use super::folder::Folder;

/// Ends a template that would run for ever. Real ones take some hundreds of instructions.
const FUEL: u64 = 10_000_000;

pub struct Template {
    source: String,
    /// Such as `bos_token`.
    special_tokens: BTreeMap<String, String>,
}

impl Template {
    pub fn find(folder: &Folder) -> Result<Option<Self>> {
        let source = match folder.read("chat_template.jinja")? {
            Some(source) => Some(source),
            None => {
                let files =
                    [folder.json("chat_template.json")?, folder.json("tokenizer_config.json")?];
                files.iter().find_map(|it| default_template(&it["chat_template"])).map(String::from)
            }
        };
        let Some(source) = source else { return Ok(None) };
        let special_tokens = folder.special_tokens()?;
        Ok(Some(Self { source: without_generation_tags(&source), special_tokens }))
    }

    /// The text that has the model answer these messages, each a role and its content.
    pub fn render(&self, messages: &[(&str, String)]) -> Result<String> {
        let messages = messages
            .iter()
            .map(|(role, content)| context! { role => *role, content => content.as_str() });
        let mut environment = environment()?;
        for (name, token) in &self.special_tokens {
            environment.add_global(name.as_str(), token.as_str());
        }
        let variables = context! {
            messages => Value::from_iter(messages),
            add_generation_prompt => true,
            tools => (),
            documents => (),
        };
        let rendered = environment.render_named_str("the template", &self.source, variables);
        rendered.context("the model's chat template failed, and --raw does without it")
    }
}

/// A setting holds one template, or a list of them by name.
fn default_template(setting: &Json) -> Option<&str> {
    let Some(list) = setting.as_array() else { return setting.as_str() };
    list.iter().find(|it| it["name"] == "default")?["template"].as_str()
}

/// The settings and the functions that transformers gives to a template.
fn environment<'a>() -> Result<Environment<'a>> {
    let failure = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // Templates ask this of `tools`, and Python's `None` is not iterable.
    environment.add_test("iterable", |it: &Value| !it.is_none() && it.try_iter().is_ok());
    environment.add_function("raise_exception", move |why: String| Err::<(), _>(failure(why)));
    environment.add_function("strftime_now", move |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
            .map_err(|it| failure(it.to_string()))
    });
    Ok(environment)
}

/// transformers has a block of its own, `{% generation %}`, which only marks text for training.
/// Another block takes its place, so that the white space around it is trimmed in the same way.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split_inclusive("{%").map(|piece| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches([' ', '-', '+']));
        match tag {
            Some("generation") => piece.replacen("generation", "if true", 1),
            Some("endgeneration") => piece.replacen("endgeneration", "endif", 1),
            _ => piece.into(),
        }
    });
    tags.collect()
}

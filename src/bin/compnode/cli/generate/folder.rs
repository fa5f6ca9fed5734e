//! Finding a model and its settings, as Hugging Face, Optimum, transformers.js and
//! onnxruntime-genai lay them out.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::{fs, io, slice};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::cli::text::some_of;

/// Where transformers.js keeps the models, below the settings that they share.
const MODELS: &str = "onnx";
/// The best first: a plain `decoder_model.onnx` takes no cache.
const USUAL_NAMES: [&str; 3] = ["model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx"];

pub struct Folder {
    pub model: PathBuf,
    /// Where to look for the other files, in order.
    places: Vec<PathBuf>,
    /// transformers' `config.json`.
    config: Value,
    /// The part `model` of `genai_config.json`.
    genai: Value,
}

impl Folder {
    /// `path` is a model, or a folder that has one.
    pub fn open(path: &Path) -> Result<Self> {
        // Links are not followed: in a hub's cache they lead away from the other files.
        let mut own = path::absolute(path).with_context(|| path.display().to_string())?;
        if !path.is_dir() {
            own.pop();
        }
        let above = own.parent().filter(|_| own.ends_with(MODELS)).map(Path::to_owned);
        let below = path.is_dir().then(|| own.join(MODELS)).filter(|it| it.is_dir());
        let places = [Some(own), above, below].into_iter().flatten().collect();

        let mut folder =
            Self { model: path.into(), places, config: Value::Null, genai: Value::Null };
        folder.config = folder.json("config.json")?;
        folder.genai = folder.json("genai_config.json")?.get("model").cloned().unwrap_or_default();
        if path.is_dir() {
            folder.model = model_in(path, folder.genai["decoder"]["filename"].as_str())?;
        }
        Ok(folder)
    }

    /// The most tokens that the model can attend to.
    pub fn context(&self) -> Option<usize> {
        let names = ["max_position_embeddings", "n_positions", "max_seq_len"];
        let sections = [&self.config, &self.config["text_config"]];
        let stated = sections.into_iter().flat_map(|section| names.map(|name| &section[name]));
        size(&self.genai["context_length"]).or_else(|| stated.filter_map(size).next())
    }

    pub fn head_size(&self) -> Option<usize> {
        size(&self.genai["decoder"]["head_size"]).or_else(|| size(&self.config["head_dim"]))
    }

    /// The `eos_token_id` of every file: a chat model's turn often ends with one that only some list.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let files = [&self.json("generation_config.json")?, &self.config, &self.genai];
        let ids = files.into_iter().flat_map(|file| match &file["eos_token_id"] {
            Value::Array(several) => several.as_slice(),
            one => slice::from_ref(one),
        });
        Ok(ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect())
    }

    /// The spellings of tokens by their roles, such as `bos_token`.
    pub fn special_tokens(&self) -> Result<BTreeMap<String, String>> {
        let mut tokens = BTreeMap::new();
        for file in [self.json("special_tokens_map.json")?, self.json("tokenizer_config.json")?] {
            for (role, token) in file.as_object().into_iter().flatten() {
                let spelling = token.as_str().or(token["content"].as_str());
                if let Some(spelling) = spelling.filter(|_| role.ends_with("_token")) {
                    tokens.insert(role.clone(), spelling.into());
                }
            }
        }
        Ok(tokens)
    }

    /// What transformers calls the model, if it labels tokens or fills them in. Its inputs and
    /// outputs are then those of a decoder with no cache.
    pub fn encoder_class(&self) -> Option<&str> {
        let class = self.config["architectures"][0].as_str()?;
        ["ForMaskedLM", "ForTokenClassification"]
            .iter()
            .any(|it| class.ends_with(it))
            .then_some(class)
    }

    /// The text of one of the model's other files, if it has that one.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        for path in self.places.iter().map(|place| place.join(name)) {
            match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => return read.map(Some).with_context(|| path.display().to_string()),
            }
        }
        Ok(None)
    }

    /// The same as JSON. An absent file is `null`, and so is everything in it.
    pub fn json(&self, name: &str) -> Result<Value> {
        let Some(text) = self.read(name)? else { return Ok(Value::Null) };
        serde_json::from_str(&text).with_context(|| format!("cannot read the model's {name}"))
    }
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// The model that a configuration has `named`, or one with a usual name, or the only one.
fn model_in(folder: &Path, named: Option<&str>) -> Result<PathBuf> {
    let mut models = Vec::new();
    for place in [folder.to_owned(), folder.join(MODELS)].iter().filter(|it| it.is_dir()) {
        let entries = fs::read_dir(place).with_context(|| place.display().to_string())?;
        let first = models.len();
        for entry in entries {
            let path = entry?.path();
            models.extend(path.extension().is_some_and(|it| it == "onnx").then_some(path));
        }
        models[first..].sort();
    }
    let called = |name| models.iter().find(|path| path.ends_with(name));
    match (named.into_iter().chain(USUAL_NAMES).find_map(called), &models[..]) {
        (Some(model), _) | (None, [model]) => Ok(model.clone()),
        (None, []) => bail!(
            "{} has no .onnx file; `optimum-cli export onnx` makes one from other weights",
            folder.display()
        ),
        (None, _) => {
            let models = some_of(models.iter().map(|it| it.display()), ", ");
            bail!("there are several models, so name one: {models}")
        }
    }
}

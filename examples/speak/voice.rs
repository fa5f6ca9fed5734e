//! The model and its settings: from phonemes to samples.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use compnode::{CompNode, Sequence, Tensor};
use serde_json::Value;

/// The symbols that Piper's voices were trained to see around a line, and between its phonemes.
const START: char = '^';
const END: char = '$';
const GAP: char = '_';

pub struct Voice {
    sequence: Sequence,
    settings: Settings,
}

/// What a voice's `.onnx.json` says.
struct Settings {
    ids: HashMap<char, Vec<i64>>,
    sample_rate: u32,
    speakers: i64,
    /// The noise in the sound, the phonemes' length, and the noise in that length.
    scales: [f32; 3],
}

impl Voice {
    /// Loads `NAME.onnx`, with its settings from `NAME.onnx.json`.
    pub fn load(node: &CompNode, model: &Path) -> Result<Self> {
        let path = model.with_added_extension("json");
        let settings = Settings::read(&path).with_context(|| path.display().to_string())?;
        Ok(Self { sequence: Sequence::from_onnx_file(node, model)?, settings })
    }

    pub fn sample_rate(&self) -> u32 {
        self.settings.sample_rate
    }

    /// Gives samples from -1 to 1. The model itself works out how many there are.
    pub async fn speak(&mut self, phonemes: &str, speaker: i64, speed: f32) -> Result<Vec<f32>> {
        let Settings { speakers, scales: [noise, length, length_noise], .. } = self.settings;
        ensure!((0..speakers).contains(&speaker), "the speakers are 0 to {}", speakers - 1);
        ensure!((0.1..=10.0).contains(&speed), "the speed must be from 0.1 to 10");
        let ids = self.settings.encode(phonemes)?;
        let mut inputs = vec![
            ("input_lengths", Tensor::from_slice([1], &[ids.len() as i64])?),
            ("input", Tensor::from_vec([1, ids.len()], ids)?),
            ("scales", Tensor::from_slice([3], &[noise, length / speed, length_noise])?),
        ];
        if speakers > 1 {
            inputs.push(("sid", Tensor::from_slice([1], &[speaker])?));
        }
        let mut outputs = self.sequence.run(inputs).await?;
        Ok(outputs
            .take("output")
            .context("the model has no output named \"output\"")?
            .into_vec()?)
    }
}

impl Settings {
    fn read(path: &Path) -> Result<Self> {
        let mut json: Value = serde_json::from_slice(&std::fs::read(path)?)?;
        ensure!(json.is_object(), "these are not a voice's settings");
        let scale =
            |name: &str, default| json["inference"][name].as_f64().unwrap_or(default) as f32;
        let rate = json["audio"]["sample_rate"].as_u64().filter(|it| (1..1 << 20).contains(it));
        Ok(Self {
            sample_rate: rate.context("there is no valid audio.sample_rate")? as u32,
            speakers: json["num_speakers"].as_i64().unwrap_or(1).max(1),
            scales: [
                scale("noise_scale", 0.667),
                scale("length_scale", 1.0),
                scale("noise_w", 0.8),
            ],
            ids: serde_json::from_value(json["phoneme_id_map"].take()).context("phoneme_id_map")?,
        })
    }

    fn encode(&self, phonemes: &str) -> Result<Vec<i64>> {
        let spaced = [START].into_iter().chain(phonemes.chars()).flat_map(|symbol| [symbol, GAP]);
        let mut ids = Vec::new();
        for symbol in spaced.chain([END]) {
            ids.extend(
                self.ids
                    .get(&symbol)
                    .with_context(|| format!("the voice has no phoneme {symbol:?}"))?,
            );
        }
        Ok(ids)
    }
}

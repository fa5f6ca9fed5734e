//! The command line, and the sound's file.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use compnode::CompNode;
use hound::{SampleFormat, WavSpec, WavWriter};

use super::voice::Voice;

#[derive(clap::Parser)]
pub struct Arguments {
    /// A Piper voice's `.onnx` file, with its `.onnx.json` beside it
    model: PathBuf,
    /// In the International Phonetic Alphabet, as `espeak-ng -q --ipa` writes it
    phonemes: String,
    /// The node to run on
    #[arg(long, value_name = "LOCATOR", default_value = "auto")]
    on: String,
    /// For a voice that has several
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    speaker: i64,
    /// How many times as fast as usual to speak
    #[arg(long, default_value_t = 1.0)]
    speed: f32,
    /// The WAV file to write
    #[arg(long, value_name = "FILE", default_value = "speech.wav")]
    out: PathBuf,
}

impl Arguments {
    pub async fn run(&self) -> Result<()> {
        let node = CompNode::load(&self.on).await?;
        let (mut voice, start) = (Voice::load(&node, &self.model)?, Instant::now());
        let samples = voice.speak(self.phonemes.trim(), self.speaker, self.speed).await?;
        let seconds = samples.len() as f64 / f64::from(voice.sample_rate());
        println!("{seconds:.2} s of speech on {node} in {:.2?}", start.elapsed());
        self.save(&samples, voice.sample_rate()).with_context(|| self.out.display().to_string())
    }

    fn save(&self, samples: &[f32], sample_rate: u32) -> hound::Result<()> {
        let format = WavSpec {
            channels: 1,
            sample_rate,
            bits_per_sample: 16,
            sample_format: SampleFormat::Int,
        };
        let mut writer = WavWriter::create(&self.out, format)?;
        for sample in samples {
            // The cast saturates, which clips what is too loud.
            writer.write_sample((sample * f32::from(i16::MAX)).round() as i16)?;
        }
        writer.finalize()
    }
}

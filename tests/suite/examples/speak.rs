//! `speak`, with a voice whose samples show what the model was given.

#[path = "../../../examples/speak/program.rs"]
mod program;
#[path = "../../../examples/speak/voice.rs"]
mod voice;

use std::path::Path;

use clap::Parser;

use crate::harness::*;
use crate::protobuf::{initializer, input, message, model, node};

tests!(phonemes_become_a_wav_file, mistakes_are_explained);

/// Its samples are the ids, their number, the speaker and the scales, in hundredths.
fn write_voice(folder: &Path) -> Result<()> {
    let nodes = [
        node("Reshape", &["input", "flat"], "ids"),
        node("Concat", &["ids", "input_lengths", "sid"], "integers").with_int("axis", 0),
        node("Cast", &["integers"], "floats").with_int("to", 1),
        node("Concat", &["floats", "scales"], "all").with_int("axis", 0),
        node("Mul", &["all", "hundredth"], "output"),
    ];
    let inputs = [
        input("input", 7, &["batch", "phonemes"]),
        input("input_lengths", 7, &["batch"]),
        input("scales", 1, &["three"]),
        input("sid", 7, &["batch"]),
    ];
    let constants =
        [initializer("flat", &vector(&[-1i64])), initializer("hundredth", &vector(&[0.01f32]))];
    let graph = message().each(1, &nodes).each(5, &constants).each(11, &inputs);
    std::fs::write(
        folder.join("voice.onnx"),
        model(15, graph.bytes(12, message().bytes(1, "output"))),
    )?;
    let settings = r#"{
        "audio": {"sample_rate": 22050},
        "num_speakers": 4,
        "inference": {"noise_scale": 30, "length_scale": 80, "noise_w": -200},
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "h": [20], "ə": [59, 60]}
    }"#;
    Ok(std::fs::write(folder.join("voice.onnx.json"), settings)?)
}

async fn speak(folder: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    let [model, out] = ["voice.onnx", "out.wav"].map(|it| folder.join(it).display().to_string());
    let all = [&["speak", &model, "--on=cpu0", "--out", &out], arguments].concat();
    program::Arguments::parse_from(all).run().await
}

async fn phonemes_become_a_wav_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_voice(folder.path())?;
    speak(folder.path(), &[" hə\n", "--speaker=3", "--speed=2"]).await.unwrap();

    let reader = hound::WavReader::open(folder.path().join("out.wav")).unwrap();
    assert_eq!((reader.spec().channels, reader.spec().sample_rate), (1, 22050));
    let hundredths =
        reader.into_samples::<i16>().map(|it| (f32::from(it.unwrap()) / 327.67).round() as i32);
    // The last is clipped.
    assert_eq!(Vec::from_iter(hundredths), [1, 0, 20, 0, 59, 60, 0, 2, 8, 3, 30, 40, -100]);
    Ok(())
}

async fn mistakes_are_explained() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let fails = async |arguments: &[&str], words: &str| {
        let message = format!("{:#}", speak(folder.path(), arguments).await.unwrap_err());
        assert!(message.contains(words), "{message}");
        assert!(!folder.path().join("out.wav").exists());
    };
    fails(&["h"], "voice.onnx.json").await;
    write_voice(folder.path())?;
    fails(&["hx"], "no phoneme 'x'").await;
    fails(&["h", "--speaker=4"], "0 to 3").await;
    fails(&["h", "--speed=0"], "speed").await;
    std::fs::write(folder.path().join("voice.onnx.json"), "{}")?;
    fails(&["h"], "sample_rate").await;
    Ok(())
}

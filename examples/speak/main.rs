//! Speaks a line of phonemes to a WAV file, with a Piper voice.
//!
//! ```sh
//! cargo run --release --example speak -- en_US-ljspeech-medium.onnx "həlˈoʊ wˈɜːld." --out hello.wav
//! ```

cfg_select! {
    target_family = "wasm" => {
        fn main() {}
    }
    _ => {
        mod program;
        mod voice;

        fn main() -> anyhow::Result<()> {
            pollster::block_on(<program::Arguments as clap::Parser>::parse().run())
        }
    }
}

//! Heat spreading through a plate, for thousands of steps without leaving the device.
//!
//! ```sh
//! cargo run --release --example heat -- --on auto --out heat.png
//! cargo run --release --example heat --features wgpu-31 -- --adopt
//! ```

cfg_select! {
    target_family = "wasm" => {
        fn main() {}
    }
    _ => {
        #[cfg(feature = "wgpu-31")]
        mod engine;
        mod plate;
        mod program;

        fn main() -> anyhow::Result<()> {
            pollster::block_on(<program::Arguments as clap::Parser>::parse().run())
        }
    }
}

//! The command line, and the picture's file.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use compnode::{Buffer, CompNode, DType, DeviceTensor};

use super::plate::{Material, Plate, STEPS_PER_RUN};

#[derive(clap::Parser)]
pub struct Arguments {
    /// The node to simulate on
    #[arg(long, value_name = "LOCATOR", default_value = "auto")]
    on: String,
    /// Opens a wgpu device as an application would, and simulates on that
    #[cfg(feature = "wgpu-31")]
    #[arg(long, conflicts_with = "on")]
    adopt: bool,
    /// Cells along each side of the plate
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..=4096))]
    side: u32,
    /// A multiple of 50
    #[arg(long, default_value_t = 5000)]
    steps: usize,
    /// The PNG file to write
    #[arg(long, value_name = "FILE", default_value = "heat.png")]
    out: PathBuf,
}

impl Arguments {
    pub async fn run(&self) -> Result<()> {
        ensure!(self.steps.is_multiple_of(STEPS_PER_RUN), "steps go {STEPS_PER_RUN} at a time");
        let len = 4 * (self.side as usize).pow(2);
        #[cfg(feature = "wgpu-31")]
        if self.adopt {
            let engine = super::engine::Engine::start(len).await?;
            let (node, frame) = engine.share()?;
            self.simulate(&node, frame).await?;
            return self.save(&engine.screenshot()?);
        }
        let node = CompNode::load(&self.on).await?;
        let frame = node.alloc(len)?;
        self.simulate(&node, frame.clone()).await?;
        self.save(&frame.read(..).await?)
    }

    async fn simulate(&self, node: &CompNode, frame: Buffer) -> Result<()> {
        let (side, steps) = (self.side as usize, self.steps);
        let (mut plate, start) = (Plate::new(node, Material::rings(side))?, Instant::now());
        plate.advance(steps / STEPS_PER_RUN).await?;
        println!("{steps} steps of {side}×{side} cells on {node} in {:.2?}", start.elapsed());
        Ok(plate.paint(&DeviceTensor::new(frame, DType::U8, [side, side, 4])?).await?)
    }

    fn save(&self, pixels: &[u8]) -> Result<()> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.side, self.side);
        encoder.set_color(png::ColorType::Rgba);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(pixels)?;
        writer.finish()?;
        std::fs::write(&self.out, file).with_context(|| self.out.display().to_string())
    }
}

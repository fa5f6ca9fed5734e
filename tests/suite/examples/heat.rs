//! `heat` against plain loops in f64.

#[cfg(feature = "wgpu-31")]
#[path = "../../../examples/heat/engine.rs"]
mod engine;
#[path = "../../../examples/heat/plate.rs"]
mod plate;
#[path = "../../../examples/heat/program.rs"]
mod program;

use clap::Parser;
use plate::{Material, Plate, STEPS_PER_RUN};

use crate::harness::*;

conformance!(thousands_of_steps_agree_with_the_reference);
tests!(the_picture_is_the_references);

/// Not a whole number of workgroups either way.
const SIDE: usize = 29;

/// By the flow across each edge, where the kernel goes by cells.
fn reference(steps: usize) -> Vec<f64> {
    let Material { conductivity, heating, .. } = Material::rings(SIDE);
    let mut field = vec![0.0; SIDE * SIDE];
    for _ in 0..steps {
        let before = field.clone();
        for cell in 0..SIDE * SIDE {
            let (x, y) = (cell % SIDE, cell / SIDE);
            let exposed = [x, y].iter().filter(|&&it| it == 0 || it == SIDE - 1).count() as f64;
            let loss = exposed * f64::from(conductivity[cell]) * before[cell];
            field[cell] += f64::from(heating[cell]) - loss;
            for (_, other) in
                [(x, cell + 1), (y, cell + SIDE)].into_iter().filter(|it| it.0 < SIDE - 1)
            {
                let rate = f64::from(conductivity[cell].min(conductivity[other]));
                let flow = rate * (before[cell] - before[other]);
                field[cell] -= flow;
                field[other] += flow;
            }
        }
    }
    field
}

async fn thousands_of_steps_agree_with_the_reference(node: CompNode) -> Result<()> {
    let mut plate = Plate::new(&node, Material::rings(SIDE))?;
    // The plate is all but steady by the end, so it is the early look that counts the steps.
    plate.advance(2).await?;
    let early = plate.temperature.to_host().await?;
    assert_close(&early, &reference(2 * STEPS_PER_RUN), 1e-5, "early");

    let used = node.memory_status().used;
    plate.advance(2000 / STEPS_PER_RUN - 2).await?;
    assert_eq!(node.memory_status().used, used);
    assert_close(&plate.temperature.to_host().await?, &reference(2000), 1e-4, "late");
    Ok(())
}

async fn the_picture_is_the_references() -> Result<()> {
    let field = reference(200);
    let hottest = field.iter().copied().fold(0.0, f64::max);
    let colour = |&degrees: &f64| {
        let level = 3.0 * (degrees / hottest).sqrt();
        [level, level - 1.0, level - 2.0, 1.0].map(|it| 255.0 * it.clamp(0.0, 1.0))
    };
    let expected = Vec::from_iter(field.iter().flat_map(colour));

    let folder = tempfile::tempdir()?;
    let mut places = vec!["--on=multithread2"];
    if gpu().await.is_some() {
        places.push("--on=wgpu0");
        places.extend(cfg!(feature = "wgpu-31").then_some("--adopt"));
    }
    for place in places {
        let path = folder.path().join(format!("{place}.png"));
        let (side, out) = (format!("--side={SIDE}"), format!("--out={}", path.display()));
        let arguments = program::Arguments::parse_from(["heat", place, &side, "--steps=200", &out]);
        arguments.run().await.unwrap();

        let file = std::io::Cursor::new(std::fs::read(path)?);
        let mut pixels = vec![0; expected.len()];
        let frame = png::Decoder::new(file).read_info().unwrap().next_frame(&mut pixels).unwrap();
        assert_eq!([frame.width, frame.height], [SIDE as u32; 2]);
        for (index, (&actual, expected)) in pixels.iter().zip(&expected).enumerate() {
            assert!(
                (f64::from(actual) - expected).abs() < 0.51,
                "{place}: byte {index} is {actual}"
            );
        }
    }
    Ok(())
}

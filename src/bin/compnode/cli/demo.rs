//! `compnode demo`: the embedded digit classifier, on every device.

use std::time::Duration;

use anyhow::Result;
use compnode::{CompNode, Locator, Sequence, Tensor};
use serde_json::json;

use super::bench::{milliseconds, time_runs};
use super::{Report, devices, tensor_file};

macro_rules! asset {
    ($name:literal) => {
        include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/", $name))
    };
}

/// The most that a probability may differ from the CPU's.
const TOLERANCE: f32 = 1e-4;

struct Outcome {
    probabilities: Vec<f32>,
    median: Duration,
}

pub fn demo() -> Result<Report> {
    let (images, _) = tensor_file::decode(asset!("digits-images.npy"), None)?;
    let (labels, _) = tensor_file::decode(asset!("digits-labels.npy"), None)?;
    let labels = labels.as_slice::<i64>()?;

    let mut lines = draw(&images)?;
    lines.push(String::new());
    lines.push(format!(
        "{:<16} {:<20} {:>10} {:>10}  device",
        "locator", "digits read", "difference", "per run"
    ));
    let (mut rows, mut failures, mut reference) = (Vec::new(), Vec::new(), None);
    for device in compnode::devices_blocking().present {
        let (locator, name) = (device.locator, devices::describe(&device));
        let Outcome { probabilities, median } = match classify(locator, &images) {
            Ok(outcome) => outcome,
            Err(error) => {
                failures.push(format!("{locator} failed: {error}"));
                continue;
            }
        };
        let reference = reference.get_or_insert_with(|| probabilities.clone());
        let differences = probabilities.iter().zip(&*reference).map(|(a, b)| (a - b).abs());
        let difference = differences.max_by(f32::total_cmp).unwrap_or(0.0);
        let agrees = difference <= TOLERANCE;
        if !agrees {
            failures.push(format!("{locator} differs from the CPU by {difference:e}"));
        }
        let digits: Vec<_> = probabilities.chunks(10).map(most_likely).collect();
        let read = digits.iter().map(usize::to_string).collect::<Vec<_>>().join(" ");
        let median_ms = milliseconds(median);
        lines.push(format!(
            "{locator:<16} {read:<20} {difference:>10.1e} {median_ms:>7.3} ms  {name}"
        ));
        rows.push(json!({
            "locator": locator.to_string(),
            "name": device.name,
            "software": device.is_software,
            "digits": digits,
            "max_difference": difference,
            "agrees": agrees,
            "median_ms": median_ms,
        }));
    }
    let failure = (!failures.is_empty()).then(|| failures.join("; "));
    if failure.is_none() {
        lines.push(String::new());
        lines.push(format!("Every device agrees with the CPU. The true digits are {labels:?}."));
    }
    Ok(Report { failure, ..Report::new(lines, json!({ "labels": labels, "devices": rows })) })
}

fn classify(locator: Locator, images: &Tensor) -> Result<Outcome> {
    let node = CompNode::load_locator_blocking(locator)?;
    let mut sequence = Sequence::from_onnx(&node, asset!("digits.onnx"))?;
    let outputs = sequence.run_blocking([("images", images)])?;
    let run = |_| Ok(sequence.run_blocking([("images", images)])?);
    let times = time_runs(run, 1, None, Duration::from_millis(100))?;
    let probabilities = outputs["probabilities"].as_slice()?.to_vec();
    Ok(Outcome { probabilities, median: times[times.len() / 2] })
}

fn most_likely(probabilities: &[f32]) -> usize {
    let best = probabilities.iter().enumerate().max_by(|(_, a), (_, b)| a.total_cmp(b));
    best.map_or(0, |(digit, _)| digit)
}

/// The 8×8 images side by side, with ink from 0 to 16.
fn draw(images: &Tensor) -> Result<Vec<String>> {
    const SHADES: [char; 5] = [' ', '.', '+', '#', '#'];
    let images = images.as_slice::<f32>()?;
    let shade = |&ink: &f32| SHADES[ink as usize / 4];
    let line =
        |y: usize| images.chunks(64).flat_map(|image| &image[y * 8..][..8]).map(shade).collect();
    Ok((0..8).map(line).collect())
}

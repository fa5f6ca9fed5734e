//! `compnode check`.

use anyhow::Result;
use compnode::{CheckedCase, CompNode, Speed};
use serde_json::{Value, json};

use super::Report;

pub fn check(locator: &str) -> Result<Report> {
    let found = CompNode::load_blocking(locator)?.check_blocking()?;
    let case = |CheckedCase { sample, candidate, failure, .. }: &_| json!({ "sample": sample, "candidate": candidate, "failure": failure });
    let speed =
        |Speed { name, value, unit, .. }: &_| json!({ "name": name, "value": value, "unit": unit });
    let json = json!({
        "device": found.device,
        "cases": found.cases.iter().map(case).collect::<Value>(),
        "speeds": found.speeds.iter().map(speed).collect::<Value>(),
    });
    let failure = (!found.has_passed()).then(|| "some kernels are wrong on this device".into());
    Ok(Report { failure, ..Report::new(found.to_string().lines().map(String::from), json) })
}

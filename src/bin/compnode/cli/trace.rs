//! `--trace`: Chrome's trace event format, which Perfetto reads.

use std::time::Duration;

use anyhow::Result;
use compnode::{Sequence, TraceSpan};
use serde_json::{Value, json};

use super::inputs::{Inputs, borrowed};
use super::output::{Contents, Destination};
use super::text::printable_json;

/// The file of a sequence's trace, if there is to be one.
pub fn file(
    to: Option<Destination>,
    sequence: Sequence,
    inputs: &Inputs,
) -> Result<Option<(Destination, Contents)>> {
    to.map(|to| Ok((to, record(&mut [sequence], inputs)?))).transpose()
}

/// Traces a run of each sequence, as a process with a track per stream.
pub fn record(sequences: &mut [Sequence], inputs: &Inputs) -> Result<Contents> {
    let mut events = Vec::new();
    for (sequence, pid) in sequences.iter_mut().zip(1..) {
        // A first run would show pages being faulted in, and kernels loaded.
        sequence.run_blocking(borrowed(inputs))?;
        let spans = sequence.trace(borrowed(inputs)).wait_blocking()?.spans();
        events.push(naming("process_name", pid, 0, format!("compnode on {}", sequence.node())));
        let mut tracks = Vec::new();
        for TraceSpan { command, start, duration, .. } in spans {
            if !tracks.contains(&command.node) {
                tracks.push(command.node.clone());
                events.push(naming("thread_name", pid, tracks.len(), command.node.to_string()));
            }
            events.push(json!({
                "ph": "X",
                "name": command.label,
                "cat": command.kind.name(),
                "pid": pid,
                "tid": tracks.iter().position(|node| *node == command.node).map(|it| it + 1),
                "ts": microseconds(start),
                "dur": microseconds(duration),
                "args": { "step": command.step, "candidate": command.candidate, "fallback": command.is_fallback },
            }));
        }
    }
    let trace = json!({ "traceEvents": events, "displayTimeUnit": "ns" });
    Ok(Contents::Text(printable_json(&trace.to_string())))
}

fn naming(what: &str, pid: u32, tid: usize, name: String) -> Value {
    json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": { "name": name } })
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

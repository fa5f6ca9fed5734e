//! `compnode plan`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use compnode::{NodeMemory, PlannedCommand};
use serde_json::{Value, json};

use super::made_up::MadeUp;
use super::output::{self, Contents};
use super::{Model, Report, svg, trace};

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    made_up: MadeUp,
    /// Draw each node's memory over time
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Plan {
    pub fn execute(&self) -> Result<Report> {
        let node = self.model.setup.node()?;
        let (sequence, mut destinations) = self.model.compile(&node)?;
        let trace_file = self.model.trace_file(&mut destinations)?;
        let chart_file = self.svg.as_deref().map(|path| destinations.named(path)).transpose()?;
        let given = self.model.inputs.read_for(&sequence)?;
        let turn = self.made_up.only_turn(given, sequence.inputs())?;
        let plan = sequence.plan(turn.for_planning(&sequence)?).map_err(|it| turn.explain(it))?;
        let chart = chart_file.map(|to| (to, Contents::Text(svg::memory_chart(&plan))));
        let elsewhere = sequence.steps().filter(|step| *step.node != node);
        let elsewhere = Vec::from_iter(elsewhere.map(|it| format!("On {}: {}", it.node, it.label)));
        // Only a trace runs the model, and needs the values.
        let trace =
            trace_file.map(|to| Ok((to, trace::record(&mut [sequence], &turn.tensors()?)?)));
        let trace = trace.transpose().map_err(|it: anyhow::Error| turn.explain(it))?;
        output::write(trace.into_iter().chain(chart))?;

        let mut lines = Vec::new();
        for segment in plan.commands.chunk_by(|a, b| a.segment == b.segment) {
            let fallback = match segment.iter().any(|command| command.is_fallback) {
                true => format!(", through host memory, since {node} has no code for these"),
                false => String::new(),
            };
            lines.push(format!("On {}{fallback}:", segment[0].node));
            lines.extend(segment.iter().map(command_line));
        }
        lines.push(String::new());
        lines.extend(plan.memory.iter().map(memory_line));
        if plan.later_stages > 0 {
            lines.push(format!(
                "That is the first stage. Up to {} more are planned as they run; --trace shows them.",
                plan.later_stages
            ));
            lines.extend(elsewhere);
        }
        let json = json!({
            "later_stages": plan.later_stages,
            "node": node.to_string(),
            "steps": plan.commands.iter().map(command_json).collect::<Value>(),
            "memory": plan.memory.iter().map(memory_json).collect::<Value>(),
        });
        Ok(Report::new(lines, json))
    }
}

fn command_line(PlannedCommand { kind, label, step, candidate, .. }: &PlannedCommand) -> String {
    let step = step.map(|step| step.to_string()).unwrap_or_default();
    let candidate = candidate.map(|name| format!(", by {name}")).unwrap_or_default();
    format!("{step:>6}  {kind:<8}  {label}{candidate}")
}

fn command_json(command: &PlannedCommand) -> Value {
    json!({
        "step": command.step,
        "kind": command.kind.name(),
        "label": command.label,
        "candidate": command.candidate,
        "node": command.node.to_string(),
        "fallback": command.is_fallback,
        "segment": command.segment,
    })
}

fn memory_line(memory: &NodeMemory) -> String {
    let NodeMemory { node, arena_bytes, peak_live_bytes, constant_bytes, .. } = memory;
    format!(
        "{node}: {arena_bytes} bytes for values, of which at most {peak_live_bytes} are live, and {constant_bytes} for constants"
    )
}

fn memory_json(memory: &NodeMemory) -> Value {
    json!({
        "node": memory.node.to_string(),
        "arena_bytes": memory.arena_bytes,
        "peak_live_bytes": memory.peak_live_bytes,
        "constant_bytes": memory.constant_bytes,
    })
}

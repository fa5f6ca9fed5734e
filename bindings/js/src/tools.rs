//! Plans, traces and comparisons.

use compnode::{
    ArenaBlock, Difference, NodeMemory, PlanSummary, PlannedCache, PlannedCommand, TraceSpan,
};
use js_sys::{Object, Promise};
use wasm_bindgen::prelude::*;

use crate::convert::{array, milliseconds, object, promise};
use crate::error::Result;
use crate::frozen::Shapes;
use crate::graph::Graph;
use crate::node::CompNode;
use crate::sequence::{Inputs, Sequence, host_output};

#[wasm_bindgen]
impl Sequence {
    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn plan(&self, shapes: Shapes) -> Result<Object> {
        let plan = self.0.plan(shapes.0)?;
        Ok(object! {
            "commands": array(plan.commands.iter().map(command)),
            "memory": array(plan.memory.iter().map(memory)),
            "caches": array(plan.caches.iter().map(cache)),
            "laterStages": plan.later_stages,
        })
    }

    #[wasm_bindgen(
        unchecked_return_type = "Promise<[[string, string, number[], ArrayBuffer][], unknown[]]>"
    )]
    pub fn trace(&mut self, inputs: Inputs) -> Promise {
        let run = self.0.trace(inputs.0);
        promise(async {
            let trace = run.await?;
            let outputs = trace.outputs.iter().map(|(name, it)| host_output(name, it));
            Ok(array([array(outputs), array(trace.spans().iter().map(span))]))
        })
    }
}

#[wasm_bindgen]
impl Graph {
    #[wasm_bindgen(unchecked_return_type = "Promise<unknown>")]
    pub fn compare(
        &self,
        names: Vec<String>,
        outputs: &[usize],
        reference: &CompNode,
        tolerance: Option<f64>,
        inputs: Inputs,
    ) -> Promise {
        let comparer = self.graph.comparer(self.named(names, outputs));
        let reference = reference.0.clone();
        promise(async move {
            let comparer =
                tolerance.into_iter().try_fold(comparer?, |it, to| it.with_tolerance(to))?;
            let found = comparer.run(&reference, inputs.0).await?;
            Ok(object! {
                "agreed": found.agreed,
                "difference": found.difference.as_ref().map(difference),
            })
        })
    }
}

pub fn summary(plan: PlanSummary) -> Object {
    object! { "commands": plan.commands, "arenaBytes": plan.arena_bytes }
}

fn command(command: &PlannedCommand) -> Object {
    object! {
        "kind": command.kind.name(),
        "label": &command.label,
        "step": command.step,
        "candidate": command.candidate,
        "node": command.node.to_string(),
        "isFallback": command.is_fallback,
        "segment": command.segment,
    }
}

fn cache(it: &PlannedCache) -> Object {
    object! { "input": &it.input, "output": it.output.as_deref(), "obstacle": it.obstacle.as_deref() }
}

fn memory(memory: &NodeMemory) -> Object {
    let block = |it: &ArenaBlock| {
        object! { "offset": it.offset, "bytes": it.bytes, "first": it.first, "last": it.last }
    };
    object! {
        "node": memory.node.to_string(),
        "arenaBytes": memory.arena_bytes,
        "peakLiveBytes": memory.peak_live_bytes,
        "constantBytes": memory.constant_bytes,
        "stateBytes": memory.state_bytes,
        "blocks": array(memory.blocks.iter().map(block)),
    }
}

fn span(span: &TraceSpan) -> Object {
    object! {
        "command": command(&span.command),
        "start": milliseconds(span.start),
        "duration": milliseconds(span.duration),
    }
}

fn difference(difference: &Difference) -> Object {
    object! {
        "operator": &difference.operator,
        "label": &difference.label,
        "output": difference.output,
        "count": difference.count,
        "index": array(difference.index.iter().copied()),
        "value": difference.value,
        "referenceValue": difference.reference_value,
    }
}

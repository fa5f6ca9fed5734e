//! `compnode compare`.

use anyhow::Result;
use clap::Args;
use compnode::{CompNode, Comparison, Difference};
use serde_json::{Value, json};

use super::inputs::borrowed;
use super::made_up::MadeUp;
use super::{Model, Report, output, trace};

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    pub model: Model,
    /// The node whose results are taken as right
    #[arg(long, value_name = "LOCATOR", default_value = "cpu")]
    against: String,
    #[command(flatten)]
    made_up: MadeUp,
    /// The fraction by which floats may differ [default: 0.0001 for f32, 0.004 for f16, 0.03 for bf16]
    #[arg(long, value_name = "FRACTION")]
    tolerance: Option<f64>,
}

impl Compare {
    pub fn execute(&self) -> Result<Report> {
        let (node, against) = (self.model.setup.node()?, CompNode::load_blocking(&self.against)?);
        if node == against {
            log::warn!("{node} is being compared with itself");
        }
        let (model, mut destinations) = self.model.load(&node)?;
        let trace_file = self.model.trace_file(&mut destinations)?;
        let mut comparer = model.comparer()?;
        drop(model);
        if let Some(tolerance) = self.tolerance {
            comparer = comparer.with_tolerance(tolerance)?;
        }
        let declared = comparer.inputs().chain(comparer.optional_inputs());
        let given = self.model.inputs.read(declared, comparer.ignored_inputs())?;
        let turn = self.made_up.only_turn(given, comparer.inputs())?;
        let inputs = turn.tensors()?;
        let Comparison { agreed, difference, .. } =
            comparer.run_blocking(&against, borrowed(&inputs)).map_err(|it| turn.explain(it))?;
        drop(comparer);
        if let Some(to) = trace_file {
            let mut both = [self.model.compile(&node)?.0, self.model.compile(&against)?.0];
            output::write([(to, trace::record(&mut both, &inputs)?)])?;
        }

        let json = json!({
            "node": node.to_string(),
            "against": against.to_string(),
            "agreed": agreed,
            "difference": difference.as_ref().map(difference_json),
        });
        let Some(Difference {
            label, output, count, index, value, reference_value, result, ..
        }) = difference
        else {
            return Ok(Report::new(
                [format!("{node} and {against} agree on {agreed} operators")],
                json,
            ));
        };
        let (dtype, shape) = (result.dtype(), result.shape());
        // A float is at most an `f32`, which prints without the digits that widening adds.
        let [value, reference_value] = [value, reference_value]
            .map(|it| if dtype.is_float() { format!("{:?}", it as f32) } else { it.to_string() });
        let lines = [
            format!("{label} is the first to differ, after {agreed} that agree"),
            format!(
                "  in {count} of {} elements of output {output}, {dtype}{shape:?}",
                result.len()
            ),
            format!("  most at {index:?}: {value} on {node}, {reference_value} on {against}"),
        ];
        let failure = Some(format!("{node} and {against} differ at {label}"));
        Ok(Report { failure, ..Report::new(lines, json) })
    }
}

fn difference_json(difference: &Difference) -> Value {
    // JSON has no number for NaN or an infinity.
    let number = |it: f64| if it.is_finite() { json!(it) } else { json!(it.to_string()) };
    json!({
        "operator": difference.operator,
        "label": difference.label,
        "output": difference.output,
        "dtype": difference.result.dtype().to_string(),
        "shape": difference.result.shape(),
        "count": difference.count,
        "index": difference.index,
        "value": number(difference.value),
        "reference_value": number(difference.reference_value),
    })
}

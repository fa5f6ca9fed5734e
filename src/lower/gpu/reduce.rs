//! Reductions and scans, with a workgroup or a part of one for each line.

use super::elementwise::shader::GpuArithmetic;
use super::launch::Launch;
use super::rows::{Rows, with_combine};
use crate::backend::Features;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::Operand;
use crate::kernel::{from_words, wgsl};
use crate::lower::common::chain::Chain;
use crate::lower::common::fold::{Finish, Fold, Merge, through_widest};
use crate::lower::common::reduce::along;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{ArgExtreme, Binary, Cumulative, Fused, Reduce, Statistic, Total};

pub(crate) fn is_sum_of_floats(reduce: &Reduce, cx: &Lowering<'_>) -> bool {
    cx.output().dtype() == DType::F32
        && matches!(reduce.statistic, Statistic::Sum | Statistic::Mean | Statistic::L2)
}

pub(crate) fn ends_in_sum_of_floats(fused: &Fused, cx: &Lowering<'_>) -> bool {
    let last = fused.members.last().and_then(|member| member.operator.downcast());
    last.is_some_and(|reduce| is_sum_of_floats(reduce, cx))
}

/// Completes a kernel with `fold.wgsl`. A candidate that needs subgroups is one that adds floats.
fn dispatch_fold(cx: &mut Lowering<'_>, rows: Rows, mut launch: Launch) {
    const BY_SUBGROUPS: &str =
        "fn merge_lanes(x: f32, local: u32) -> f32 { return combine(x, local, false); }";
    launch.template = match cx.uses.contains(Features::SUBGROUPS) {
        true => with_combine(cx, launch.template.trusted()).include(BY_SUBGROUPS),
        false => launch.template.include(wgsl!("reduce/merge_lanes")),
    };
    rows.dispatch_bare(cx, launch, wgsl!("reduce/fold"));
}

pub(crate) fn fold_pass(cx: &mut Lowering<'_>, fold: Fold, terms: &Chain<'_>, to: Slot) {
    let (dtype, [outer, len, inner]) = (fold.origin.widest(), fold.sizes);
    let (empty, words) = match dtype.is_float() {
        true => (fold.empty_float().to_bits().into(), "params.low"),
        false => (fold.empty_integer(), "params.low, params.high"),
    };
    let (divisor, finish) = match (fold.finish, dtype.is_float()) {
        (Finish::Keep, _) => (1, "x"),
        (Finish::DivideBy(0), _) => (0, "from_bits(NAN_BITS | params.divisor)"),
        (Finish::DivideBy(count), true) => (count, "divide(x, f32(params.divisor))"),
        (Finish::DivideBy(count), false) => (count, "i64_div(x, vec2(params.divisor, 0u))"),
        (Finish::Root, true) => (1, "square_root(x)"),
        (Finish::Root, false) => (1, "i64_root(x)"),
    };
    let rows = Rows::new([outer * fold.pieces(), fold.piece, inner]);
    let own = [
        ("whole", len),
        ("pieces", fold.pieces()),
        ("low", empty as usize),
        ("high", (empty >> 32) as usize),
        ("divisor", divisor),
    ];
    let mut launch = terms.launch(cx, dtype, to, &[&rows.params()[..], &own].concat());
    if dtype == DType::F32 && fold.finish != Finish::Keep {
        launch.template = launch.template.library(wgsl!("elementwise/rounded"));
    }
    let mut launch = fold.merge.define(launch, terms);
    launch.template = launch.template.include(&format!(
        "fn empty() -> Total {{ return {}; }}
            fn lift(x: Out, position: u32) -> Total {{ return x; }}
            fn finish(x: Total) -> Out {{ return {finish}; }}",
        from_words(words, dtype),
    ));
    dispatch_fold(cx, rows, launch);
}

impl Merge {
    /// Gives a kernel the type `Total`, which is that of `terms`, and `merge` of two of them.
    fn define(self, launch: Launch, terms: &Chain<'_>) -> Launch {
        let operator = match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        };
        let operands = [(); 2].map(|()| Operand::unknown(terms.result().clone()));
        let template = launch.template.include("alias Total = Out;");
        let signature = "merge(x: Total, y: Total) -> Total";
        Launch { template: operator.in_wgsl(&operands).define(signature, template), ..launch }
    }
}

pub(crate) fn arg_extreme(operator: &ArgExtreme, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = along(&cx.inputs[0], operator.axis)?;
    through_widest(cx, Chain::over(cx.inputs), &|cx, terms, to| {
        let is_float = terms.result().dtype().is_float();
        let rows = Rows::new(sizes);
        let mask = |is_set: bool| if is_set { u32::MAX as usize } else { 0 };
        let own = [
            ("whole", sizes[1]),
            ("pieces", 1),
            ("smallest", mask(!operator.largest)),
            ("first", mask(!operator.last)),
        ];
        let mut launch = terms.launch(cx, DType::I64, to, &[&rows.params()[..], &own].concat());
        let lift = match is_float {
            true => {
                "fn lift(x: f32, at: u32) -> Total { return place(i64_from_i32(rank(x)), is_nan(x), at); }"
            }
            false => "fn lift(x: vec2<u32>, at: u32) -> Total { return place(x, false, at); }",
        };
        launch.template = launch
            .template
            .library(wgsl!("elementwise/order"))
            .include(lift)
            .include(wgsl!("reduce/arg"));
        dispatch_fold(cx, rows, launch);
        Ok(())
    })
}

pub(crate) fn cumulative(operator: &Cumulative, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = along(&cx.inputs[0], operator.axis(cx.inputs)?)?;
    through_widest(cx, Chain::over(&cx.inputs[..1]), &|cx, terms, to| {
        let dtype = terms.result().dtype();
        let empty = match operator.total {
            Total::Sum => 0,
            Total::Product if dtype.is_float() => 1f32.to_bits(),
            Total::Product => 1,
            Total::LogSumExp { .. } => f32::NEG_INFINITY.to_bits(),
        };
        let rows = Rows::new(sizes);
        let own = [
            ("leaves_out", operator.exclusive.into()),
            ("reverses", operator.reverse.into()),
            ("low", empty as usize),
        ];
        let mut launch = terms.launch(cx, dtype, to, &[&rows.params()[..], &own].concat());
        let empty =
            from_words(if dtype.is_float() { "params.low" } else { "params.low, 0u" }, dtype);
        launch.template =
            launch.template.include(&format!("fn empty() -> Total {{ return {empty}; }}"));
        let launch = match operator.total {
            Total::Sum => Merge::Sum.define(launch, &terms),
            Total::Product => Merge::Product.define(launch, &terms),
            Total::LogSumExp { .. } => {
                let template = launch
                    .template
                    .library(wgsl!("elementwise/exponential"))
                    .library(wgsl!("elementwise/order"))
                    .include(wgsl!("reduce/log_sum_exp"));
                Launch { template, ..launch }
            }
        };
        rows.dispatch_bare(cx, launch, wgsl!("reduce/cumulative"));
        Ok(())
    })
}

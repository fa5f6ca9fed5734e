//! One pass of a reduction: combining terms along the middle axis of `[outer, len, inner]`.

use super::elementwise::{Chain, Elementwise};
use super::lowering::Launch;
use super::rows::Rows;
use super::{Binary, Cast, Lowering, Slot, sums};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::kernel::{from_words, wgsl};

/// How terms are combined, in any order. A NaN stays, and integers wrap.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Merge {
    Sum,
    Product,
    Min,
    Max,
}

/// What becomes of a total.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finish {
    Keep,
    /// Integers round towards zero.
    DivideBy(usize),
    /// The square root. Integers round down.
    Root,
}

/// Its terms and results are `f32` or `i64`.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub merge: Merge,
    pub finish: Finish,
    /// The dtype that the terms had at first, whose limits are the extremes of nothing.
    pub origin: DType,
    pub sizes: [usize; 3],
    /// How many terms go into one result. The results are `[outer, len / piece, inner]`.
    pub piece: usize,
}

impl Fold {
    /// Emits the passes that leave one result for each line of `terms` in `to`.
    pub fn whole_lines(mut self, cx: &mut Lowering<'_>, terms: &Chain<'_>, to: Slot) -> Result<()> {
        // A result is the work of one thread or workgroup, so a few long lines are cut up first.
        const LONG: usize = 1 << 14;
        const MANY: usize = 256;
        let [outer, len, inner] = self.sizes;
        if len <= LONG || outer * inner >= MANY {
            self.emit(cx, terms, to);
            return Ok(());
        }
        let first = Self { piece: len.isqrt().max(LONG / 4), finish: Finish::Keep, ..self };
        (self.sizes[1], self.piece) = (first.pieces(), first.pieces());
        let totals = TensorType::new(self.origin.widest(), &self.sizes)?;
        let scratch = cx.scratch(totals.bytes());
        first.emit(cx, terms, scratch);
        self.emit(cx, &Chain::reading(scratch, totals), to);
        Ok(())
    }

    pub fn pieces(self) -> usize {
        self.sizes[1].div_ceil(self.piece.max(1)).max(1)
    }

    /// The total of no integers.
    pub fn empty_integer(self) -> i64 {
        match self.merge {
            Merge::Sum => 0,
            Merge::Product => 1,
            Merge::Min => self.origin.limits().1,
            Merge::Max => self.origin.limits().0,
        }
    }

    /// The total of no floats.
    pub fn empty_float(self) -> f32 {
        match self.merge {
            Merge::Sum => 0.0,
            Merge::Product => 1.0,
            Merge::Min => f32::INFINITY,
            Merge::Max => f32::NEG_INFINITY,
        }
    }

    fn emit(self, cx: &mut Lowering<'_>, terms: &Chain<'_>, to: Slot) {
        if cx.on_cpu() {
            return sums::emit(self, cx, terms, to);
        }
        let (dtype, [outer, len, inner]) = (self.origin.widest(), self.sizes);
        let (empty, words) = match dtype {
            DType::F32 => (self.empty_float().to_bits().into(), "params.low"),
            _ => (self.empty_integer(), "params.low, params.high"),
        };
        let (divisor, finish) = match (self.finish, dtype) {
            (Finish::Keep, _) => (1, "x"),
            (Finish::DivideBy(0), _) => (0, "from_bits(NAN_BITS | params.divisor)"),
            (Finish::DivideBy(count), DType::F32) => (count, "divide(x, f32(params.divisor))"),
            (Finish::DivideBy(count), _) => (count, "i64_div(x, vec2(params.divisor, 0u))"),
            (Finish::Root, DType::F32) => (1, "square_root(x)"),
            (Finish::Root, _) => (1, "i64_root(x)"),
        };
        let rows = Rows::new([outer * self.pieces(), self.piece, inner]);
        let own = [
            ("whole", len),
            ("pieces", self.pieces()),
            ("low", empty as usize),
            ("high", (empty >> 32) as usize),
            ("divisor", divisor),
        ];
        let mut launch = terms.launch(cx, dtype, to, &[&rows.params()[..], &own].concat());
        if dtype == DType::F32 && self.finish != Finish::Keep {
            launch.template = launch.template.library(wgsl!("elementwise/rounded"));
        }
        let mut launch = self.merge.define(launch, terms);
        launch.template = launch.template.include(&format!(
            "fn empty() -> Total {{ return {}; }}
            fn lift(x: Out, position: u32) -> Total {{ return x; }}
            fn finish(x: Total) -> Out {{ return {finish}; }}",
            from_words(words, dtype),
        ));
        rows.dispatch_bare(cx, launch, wgsl!("reduce/fold"));
    }
}

impl Merge {
    /// Gives a kernel the type `Total`, which is that of `terms`, and `merge` of two of them.
    pub fn define(self, launch: Launch, terms: &Chain<'_>) -> Launch {
        let operator = match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        };
        let operands = [(); 2].map(|()| super::Operand::unknown(terms.result().clone()));
        let template = launch.template.include("alias Total = Out;");
        let signature = "merge(x: Total, y: Total) -> Total";
        Launch { template: operator.in_wgsl(&operands).define(signature, template), ..launch }
    }
}

/// Has `emit` fill a slot from `terms`, with both as `f32` or `i64`; and makes that the output.
pub(super) fn through_widest<'a>(
    cx: &mut Lowering<'_>,
    mut terms: Chain<'a>,
    emit: &dyn Fn(&mut Lowering<'_>, Chain<'a>, Slot) -> Result<()>,
) -> Result<()> {
    let (given, wanted) = (terms.result().dtype(), cx.output().dtype());
    if given != given.widest() {
        terms.then(&Cast(DType::I64), 1, DType::I64)?;
    }
    if wanted == wanted.widest() {
        return emit(cx, terms, Slot::Output(0));
    }
    let (wide, narrow) = (TensorType::new(DType::I64, cx.output().shape())?, Cast(wanted));
    let scratch = cx.scratch(wide.bytes());
    emit(cx, terms, scratch)?;
    let mut results = Chain::reading(scratch, wide);
    results.then(&narrow, 1, wanted)?;
    results.store(cx, Slot::Output(0));
    Ok(())
}

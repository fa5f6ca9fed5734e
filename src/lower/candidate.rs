//! Implementations, and the choice among them.

use std::any::{Any, TypeId};

use super::common::chain::Chain;
use super::common::fold::Fold;
use super::common::movement::View;
use super::common::quant::Spread;
use super::common::remap::Remap;
use super::common::resize::Blend;
use super::context::{Lowering, Slot};
use crate::backend::Features;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::Operator;

/// One way to compute one type of operator.
pub(crate) struct Candidate {
    pub operator: TypeId,
    pub needs: Features,
    /// Whether it applies to these attributes, dtypes and shapes, and is worth using there.
    pub suits: fn(&dyn Operator, &Lowering<'_>) -> bool,
    /// Emits the commands. It is not called when every output is empty, unless the operator has effects.
    pub lower: fn(&dyn Operator, &mut Lowering<'_>) -> Result<()>,
    pub rival: Option<Rival>,
}

/// A GPU's candidate that is one of several for the autotuner to choose from. All that suit give the
/// same results, but for rounding.
pub(crate) struct Rival {
    /// For plans and `COMPNODE_CANDIDATE`.
    pub name: &'static str,
    /// Whether it is likely to be the best, and may be used before it has been checked on the device.
    pub is_usual: fn(&dyn Operator, &Lowering<'_>) -> bool,
}

pub(crate) fn always<T>(_: &T, _: &Lowering<'_>) -> bool {
    true
}

impl Candidate {
    pub fn applies(&self, operator: &dyn Operator, cx: &Lowering<'_>) -> bool {
        self.operator == (operator as &dyn Any).type_id()
            && cx.device.features.contains(self.needs)
            && (self.suits)(operator, cx)
    }
}

/// A candidate's `lower`. The npm package is split into parts at instances of this, whose names tell
/// the operator and the table.
#[cfg_attr(for_size, inline(never))]
pub(crate) fn lower_as<T: Operator>(
    operator: &dyn Operator,
    cx: &mut Lowering<'_>,
    lower: impl FnOnce(&T, &mut Lowering<'_>) -> Result<()>,
) -> Result<()> {
    lower(operator.downcast().expect("the candidate applies"), cx)
}

/// Lists candidates as `Operator => function if condition; needs FEATURE`, the better ones first.
/// An operator's last has no condition and no needs: it is the plain one, which runs anywhere.
/// A [rival](Rival) ends with `; named "name"`, and then `when condition` if it is ever the usual one.
macro_rules! candidates {
    (@rival $type:ty) => { None };
    (@rival $type:ty, $name:literal $(, $usual:path)?) => {
        Some($crate::lower::candidate::Rival {
            name: $name,
            is_usual: |_operator, _cx| false $(|| _operator.downcast::<$type>().is_some_and(|it| $usual(it, _cx)))?,
        })
    };
    ($($(#[$cfg:meta])? $type:ty => $($lower:ident)::+ $(if $suits:path)? $(; needs $needs:ident)? $(; named $name:literal $(when $usual:path)?)?,)*) => {{
        use $crate::backend::Features;
        &[$($(#[$cfg])? {
            const NEEDS: Features = [$(Features::$needs,)? Features::NONE][0];
            // As a constant, it keeps out of a page's download what no browser could run.
            const CAN_RUN: bool = Features::POSSIBLE.contains(NEEDS);
            $crate::lower::candidate::Candidate {
                operator: std::any::TypeId::of::<$type>(),
                needs: NEEDS,
                suits: |_operator, _cx| CAN_RUN $(&& _operator.downcast::<$type>().is_some_and(|it| $suits(it, _cx)))?,
                lower: |operator, cx| match CAN_RUN {
                    true => $crate::lower::candidate::lower_as(operator, cx, |it: &$type, cx| $($lower)::+(it, cx)),
                    false => unreachable!("the candidate applies"),
                },
                rival: $crate::lower::candidate::candidates!(@rival $type $(, $name $(, $usual)?)?),
            }
        },)*]
    }};
}
pub(crate) use candidates;

/// A kind of device. Besides its own candidates, it has the few primitives that the portable ones
/// are built from.
pub(crate) trait Target {
    fn candidates(&self) -> &'static [Candidate];

    /// Computes an elementwise chain into `to`, which may be among its sources.
    fn store(&self, cx: &mut Lowering<'_>, chain: &Chain<'_>, to: Slot);

    /// Whether a chain with so many elements should overwrite a source, where it may.
    fn is_worth_overwriting(&self, len: usize) -> bool;

    fn fold(&self, cx: &mut Lowering<'_>, fold: Fold, terms: &Chain<'_>, to: Slot);

    fn copy_view(&self, cx: &mut Lowering<'_>, view: View, dtype: DType, from: Slot, to: Slot);

    /// Fills the output. `filler` is one element.
    fn remap(&self, cx: &mut Lowering<'_>, remap: Remap, from: Slot, filler: Slot);

    fn blend(&self, cx: &mut Lowering<'_>, blend: Blend, from: Slot, to: Slot);

    fn spread(&self, cx: &mut Lowering<'_>, spread: Spread, from: Slot, to: Slot);
}

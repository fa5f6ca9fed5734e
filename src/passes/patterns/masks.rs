//! Finding attention's masks, however they are spelt.

use super::Search;
use crate::base::dtype::DType;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Expr, Operand, ValueId};
use crate::lower::evaluate;
use crate::ops::{
    Attention, Binary, Comparison, Effect, Logic, Mask, MatMul, Repeat, Trilu, Unary,
};

/// How many operators deep a mask's own computation is followed.
const DEPTH: usize = 8;

/// The scores that are masked to give a value, the mask, and its input. `weights` is what the softmax
/// makes of that value, after any other masks. `positions` are the keys', once a mask has used them.
pub(super) fn take_mask(
    search: &mut Search<'_>,
    id: ValueId,
    weights: ValueId,
    positions: &mut Option<ValueId>,
) -> Option<(ValueId, Mask, ValueId)> {
    // Besides the masks, there may be a scale, and a soft cap's three operators.
    let is_scores = |search: &Search<'_>, id| leads_to_matmul(search, id, Attention::MAX_MASKS + 3);
    if let Some((scores, term)) =
        search.take_with(id, Binary::Add, &|search, it, _| is_scores(search, it))
    {
        if let Some(causal) =
            causal(search, term, [scores, weights], &|value| Effect::Add(value as f32))
        {
            return Some((scores, causal.0, causal.1));
        }
        // The flags are a quarter of the size of the terms that they choose.
        if let Some(&[flags, yes, no]) = search.peek(term, &Logic::Where)
            && let (Some(yes), Some(no)) = (search.scalar(yes), search.scalar(no))
            && search.have_same_shape(flags, term)
        {
            return Some((scores, Mask::Flags([no, yes].map(Effect::Add)), flags));
        }
        return Some((scores, Mask::Added, term));
    }

    let &[flags, yes, no] = search.take(id, &Logic::Where)? else { return None };
    let keep = Effect::Add(0.0);
    let (scores, filler, effects) = match (uniform(search, yes), uniform(search, no)) {
        (None, Some(filler)) => (yes, no, [Effect::Set(filler), keep]),
        (Some(filler), None) => (no, yes, [keep, Effect::Set(filler)]),
        _ => return None,
    };
    // The filler is not an input, so it must have no say in the shape.
    let is_single = search.scalar(filler).is_some()
        && search.shape(filler)?.len() <= search.shape(scores)?.len();
    (is_scores(search, scores) && (is_single || search.have_same_shape(id, scores)))
        .then_some(())?;
    let causal =
        causal(search, flags, [scores, weights], &|flag| effects[usize::from(flag != 0.0)]);
    let bounded = || Some((Mask::Bounded(effects), bounds(search, flags, positions)?));
    let (mask, input) = causal.or_else(bounded).unwrap_or((Mask::Flags(effects), flags));
    Some((scores, mask, input))
}

/// The `bounds` of `positions < bounds`, where the first vary only from key to key, and the second
/// never do. All masks must use the same positions.
fn bounds(search: &Search<'_>, flags: ValueId, known: &mut Option<ValueId>) -> Option<ValueId> {
    let &[positions, bounds] = search.peek(flags, &Comparison::Less)? else { return None };
    let fits = search.program.values[positions].dtype == DType::I32
        && search.shape(positions)?.len() == 1
        && search.shape(bounds)?.last() == Some(&Expr::ONE);
    (fits && *known.get_or_insert(positions) == positions).then_some(bounds)
}

/// Whether a value is a matmul's result, after at most `steps` operators that could scale, cap or mask it.
fn leads_to_matmul(search: &Search<'_>, id: ValueId, steps: usize) -> bool {
    let Some(node) = search.producer(id).filter(|_| search.uses[id] == 1) else { return false };
    let passes_on = node.operator.is::<Binary>()
        || node.operator.is::<Logic>()
        || node.operator.downcast() == Some(&Unary::Tanh);
    node.operator.is::<MatMul>()
        || (passes_on
            && steps > 0
            && node.inputs.iter().any(|&it| leads_to_matmul(search, it, steps - 1)))
}

fn uniform(search: &Search<'_>, id: ValueId) -> Option<f32> {
    let TwoValued { values, triangle: None } = TwoValued::of(search, id, DEPTH)? else {
        return None;
    };
    Some(values.number(0) as f32)
}

/// A mask that has one value up to a diagonal and another above it, and the diagonal's value. It is
/// drawn over the `weights`, so neither it nor a later mask may broadcast the `scores` or the triangle.
fn causal(
    search: &Search<'_>,
    mask: ValueId,
    [scores, weights]: [ValueId; 2],
    effect: &dyn Fn(f64) -> Effect,
) -> Option<(Mask, ValueId)> {
    let TwoValued { values, triangle } = TwoValued::of(search, mask, DEPTH)?;
    let Triangle { diagonal, offset, sizes } = triangle?;
    let fits = search.have_same_shape(scores, weights) && search.shape(weights)?.ends_with(&sizes);
    let effects = [0, 1].map(|it| effect(values.number(it)));
    fits.then_some((Mask::Causal { effects, offset }, diagonal))
}

/// A tensor that is the same everywhere, or the same on each side of its matrices' diagonal.
struct TwoValued {
    /// Above the diagonal, and then up to it.
    values: Tensor,
    triangle: Option<Triangle>,
}

#[derive(Clone, Copy, PartialEq)]
struct Triangle {
    diagonal: ValueId,
    offset: i64,
    sizes: [Expr; 2],
}

impl TwoValued {
    fn of(search: &Search<'_>, id: ValueId, depth: usize) -> Option<Self> {
        let pair =
            |dtype, elements: [&[u8]; 2]| Tensor::from_bytes(dtype, [2], &elements.concat()).ok();
        if let Some(constant) = search.program.constant(id) {
            let mut elements = constant.as_bytes().chunks_exact(constant.dtype().size());
            let first = elements.next().filter(|&first| elements.all(|it| it == first))?;
            return Some(Self { values: pair(constant.dtype(), [first; 2])?, triangle: None });
        }
        let node = search.producer(id).filter(|_| depth > 0)?;
        let (operator, shape) = (&*node.operator, search.shape(id)?);
        let input = |&id: &ValueId| Self::of(search, id, depth - 1);
        let result = if let Some(&Trilu { upper }) = operator.downcast() {
            let Self { values, triangle: None } = input(&node.inputs[0])? else { return None };
            let kept = &values.as_bytes()[..values.dtype().size()];
            let zero = &[0; 8][..kept.len()];
            let values = pair(values.dtype(), if upper { [kept, zero] } else { [zero, kept] })?;
            let triangle = Triangle {
                diagonal: node.inputs[1],
                offset: -i64::from(upper),
                sizes: *shape.last_chunk()?,
            };
            Self { values, triangle: Some(triangle) }
        } else if operator.is_free() || operator.downcast() == Some(&Repeat::Expand) {
            input(&node.inputs[0])?
        } else if operator.is_elementwise() {
            let inputs: Vec<_> = node.inputs.iter().map(input).collect::<Option<_>>()?;
            let mut triangles = inputs.iter().flat_map(|it| it.triangle);
            let triangle = triangles.next();
            triangles.all(|other| Some(other) == triangle).then_some(())?;
            let operands = Vec::from_iter(inputs.into_iter().map(|it| Operand::known(it.values)));
            let ty = TensorType::new(search.program.values[id].dtype, &[2]).ok()?;
            Self {
                values: evaluate(operator, &node.label, &operands, &[ty]).ok()?.remove(0),
                triangle,
            }
        } else {
            return None;
        };
        // The matrices must stay whole.
        result.triangle.is_none_or(|it| shape.ends_with(&it.sizes)).then_some(result)
    }
}

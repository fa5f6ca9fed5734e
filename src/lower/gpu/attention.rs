//! Attention: in one kernel that keeps no scores, or as two matmuls around a softmax.

use super::elementwise::shader::GpuArithmetic;
use super::launch::{Launch, words};
use super::linalg::tiles::dispatch_product;
use super::nn::dispatch_softmax;
use super::rows::Rows;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::attention::{
    Heads, StridedHeads, masked_scores, on_widened, reads_halves,
};
use crate::lower::common::epilogue::NO_EPILOGUE;
use crate::lower::common::matrices::Matrices;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Attention, Effect, Guard, Mask, Unary};

/// As in `flash.wgsl`: its teams of four rows, the columns that one sums in a step, and the axes of heads.
const TEAMS: usize = 8;
const COLUMNS: usize = 64;
const AXES: usize = 4;

/// The longest value whose sums stay in registers.
const WIDEST: usize = 4 * COLUMNS;

/// The fewest keys that are worth a workgroup of their own, and a second launch.
const STRETCH: usize = 1024;

pub(crate) fn suits_flash(operator: &Attention, cx: &Lowering<'_>) -> bool {
    StridedHeads::new(operator, cx).is_ok_and(|StridedHeads { heads, walk, .. }| {
        let [_, _, depth, width] = heads.sizes;
        // WebGPU has eight storage buffers, and the result and the faults take two.
        depth > 0 && width <= WIDEST && walk.axes().len() <= AXES && cx.inputs.len() <= 6
    })
}

pub(crate) fn flash_attention(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    let strided = StridedHeads::new(operator, cx)?;
    let [queries, keys, depth, width] = strided.heads.sizes;
    let (groups, rows) = (strided.walk.len() / operator.group, operator.group * queries);
    let sharers = cx.choose(match rows {
        ..=4 => TEAMS,
        5..=16 => 2,
        _ => 1,
    });
    let tiles = groups * rows.div_ceil(4 * TEAMS / sharers);
    let splits = cx.choose((cx.device.width / tiles).clamp(1, keys.div_ceil(STRETCH)));
    let sizes = [groups, rows, queries, keys, depth, width, splits, keys.div_ceil(splits)];
    let params = parameters(operator, cx, &strided, words(sizes));
    let common = |template: Template| {
        (template.trusted().constant("ZEROES_MASKED", operator.guard != Guard::None))
            .constant("ZEROES_NAN", operator.guard == Guard::Nan)
            .include(wgsl!("lib/softmax_term"))
            .include(wgsl!("attention/rows"))
    };

    let mut launch = Launch::new(Template::new(cx.name, DType::F32), 3, params.clone());
    for (index, name) in ["queries", "keys", "values"].into_iter().enumerate() {
        let dtype = cx.inputs[index].ty.dtype();
        launch.template = bind_quads(launch.template, name, dtype, &strided, index);
    }
    let mut launch = with_masks(operator, cx, launch);
    launch.template = common(launch.template.with_faults())
        .constant("SHARERS", format_args!("{sharers}u"))
        .constant("STEPS", format_args!("{}u", width.div_ceil(COLUMNS)))
        .constant("IS_SPLIT", splits > 1)
        .include(wgsl!("lib/outer_product"))
        .include(wgsl!("attention/flash"));
    if splits == 1 {
        cx.dispatch(launch, tiles);
        return Ok(());
    }
    let shares =
        cx.scratch(TensorType::new(DType::F32, &[groups, rows, splits, width + 2])?.bytes());
    cx.dispatch(Launch { output: shares, ..launch }, tiles * splits);
    let template = common(Template::new(cx.name, DType::F32).input("shares", DType::F32));
    let launch = Launch::new(template.include(wgsl!("attention/merge")), 0, params);
    cx.dispatch(
        Launch { inputs: vec![shares], ..launch },
        cx.output().len().div_ceil(WORKGROUP_SIZE),
    );
    Ok(())
}

/// The strides of the queries, the keys or the values: from one to the next, and along one.
fn line_strides(heads: &Heads, operand: usize) -> [usize; 2] {
    let [down, across] = heads.operands[operand].strides;
    if operand == 1 { [across, down] } else { [down, across] }
}

/// Completes the `Params` of `rows.wgsl`.
fn parameters(
    operator: &Attention,
    cx: &Lowering<'_>,
    StridedHeads { heads, walk, masks, .. }: &StridedHeads,
    mut params: Vec<u32>,
) -> Vec<u32> {
    params.extend([operator.scale, operator.softcap.unwrap_or_default()].map(f32::to_bits));
    params.extend((0..3).flat_map(|operand| words(line_strides(heads, operand))));
    params.extend(words(heads.result.strides));
    let end = params.len() + 2 * Attention::MAX_MASKS;
    for (mask, Matrices { strides, .. }) in masks {
        params.extend(match *mask {
            Mask::Causal { offset, .. } => {
                vec![offset.clamp(i32::MIN.into(), i32::MAX.into()) as u32, 0]
            }
            // Its second stride is that of the keys' positions.
            Mask::Bounded(_) => {
                words([strides[0], usize::from(cx.inputs[3 + masks.len()].ty.len() > 1)])
            }
            Mask::Added | Mask::Flags(_) => words(*strides),
        });
    }
    params.resize(end, 0);
    let axes = walk.axes().iter().rev().map(|axis| (axis.strides.map(|it| it as u32), axis.len));
    for ([q, k, v, m0, m1, m2, result], len) in axes.chain([([0; _], 1); AXES]).take(AXES) {
        params.extend([q, k, v, result, m0, m1, m2, len as u32]);
    }
    params
}

/// Binds an operand, and defines `quad_of_<name>`. That loads four elements at once if it can.
fn bind_quads(
    template: Template,
    name: &str,
    dtype: DType,
    strided: &StridedHeads,
    operand: usize,
) -> Template {
    let ([between, along], len) =
        (line_strides(&strided.heads, operand), strided.heads.sizes[2 + operand / 2]);
    let heads = strided.walk.axes().iter().filter(|axis| axis.len > 1);
    let mut strides = heads.map(|axis| axis.strides[operand] as usize).chain([between, len]);
    let (template, body) = match along == 1 && strides.all(|it| it.is_multiple_of(4)) {
        true if dtype == DType::F16 => (
            template.array(name, "vec2<u32>").computing_in(dtype),
            "let bits = (#[(start + first) / 4u].xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
            return vec4(f16_to_f32(bits.x), f16_to_f32(bits.y), f16_to_f32(bits.z), f16_to_f32(bits.w));",
        ),
        true => (template.array(name, "vec4<f32>"), "return #[(start + first) / 4u];"),
        false => (
            template.input(name, dtype),
            "let i = first + vec4(0u, 1u, 2u, 3u);
            let at = start + min(i, vec4(len - 1u)) * stride;
            return select(vec4(0.0), vec4(load_#(at.x), load_#(at.y), load_#(at.z), load_#(at.w)), i < vec4(len));",
        ),
    };
    template.include(&format!(
        "fn quad_of_{name}(start: u32, first: u32, stride: u32, len: u32) -> vec4<f32> {{ {} }}",
        body.replace('#', name)
    ))
}

/// Binds the masks, and defines `masked`, for one key's scaled scores with four rows.
fn with_masks(operator: &Attention, cx: &Lowering<'_>, mut launch: Launch) -> Launch {
    let (mut template, mut body) = (launch.template, String::new());
    if operator.softcap.is_some() {
        template = Unary::Tanh.in_wgsl(&cx.inputs[..1]).define("squashed(x: f32) -> f32", template);
        body += "x = params.softcap * vec4(squashed(x.x), squashed(x.y), squashed(x.z), squashed(x.w));";
    }
    let affected = |effect| match effect {
        Effect::Add(term) => format!("x + from_bits({}u)", f32::to_bits(term)),
        Effect::Set(value) => format!("vec4(from_bits({}u))", f32::to_bits(value)),
    };
    for (index, mask) in operator.masks.iter().enumerate() {
        let (name, strides) = (format!("mask{index}"), format!("params.strides{index}"));
        if !matches!(mask, Mask::Causal { .. }) {
            template = template.input(&name, cx.inputs[3 + index].ty.dtype());
            launch.inputs.push(Slot::Input(3 + index));
        }
        let across = if let Mask::Bounded(_) = mask { "0u" } else { "key" };
        let at = format!("rows.in_{name} + rows.query * {strides}.x + {across} * {strides}.y");
        let entries =
            "vec4(load_#(at.x), load_#(at.y), load_#(at.z), load_#(at.w))".replace('#', &name);
        let flags = match mask {
            Mask::Added | Mask::Flags(_) => format!("{entries} != vec4(0u)"),
            Mask::Bounded(_) => format!("vec4(positions[key * {strides}.y]) < {entries}"),
            Mask::Causal { .. } => {
                format!("vec4<i32>(key - rows.query) <= vec4(bitcast<i32>({strides}.x))")
            }
        };
        let result = match mask.effects() {
            Some([no, yes]) => format!("select({}, {}, ({flags}))", affected(no), affected(yes)),
            None => format!("x + {entries}"),
        };
        body += &format!("{{ let at = {at}; x = {result}; }}\n");
    }
    if cx.inputs.len() > 3 + operator.masks.len() {
        template = template.input("positions", DType::I32);
        launch.inputs.push(Slot::Input(cx.inputs.len() - 1));
    }
    let head = "fn masked(scores: vec4<f32>, rows: Rows, key: u32) -> vec4<f32>";
    Launch {
        template: template.include(&format!("{head} {{ var x = scores; {body} return x; }}")),
        ..launch
    }
}

/// Two matmuls that read and write through the operands' strides, around a masked softmax.
pub(crate) fn unfused_attention(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    if reads_halves(operator, cx) {
        return on_widened(operator, cx);
    }
    let heads = Heads::new(operator, cx)?;
    let ([queries, keys, depth, width], [q, k, v]) = (heads.sizes, &heads.operands);
    let ty = heads.type_of([queries, keys])?;
    let [scores, weights] =
        [(); 2].map(|()| heads.dense(cx.quadratic_scratch(ty.bytes()), [queries, keys]));
    let multiply = |cx: &mut Lowering<'_>, sizes, stacks: [&Matrices; 3]| {
        let (batches, stacks) =
            (Matrices::walk(&heads.batch, stacks), stacks.map(|it| (it.slot, it.strides)));
        dispatch_product(cx, &batches, sizes, stacks, &NO_EPILOGUE);
    };
    multiply(cx, [queries, keys, depth], [q, k, &scores]);
    let masked = masked_scores(operator, cx, scores.slot, &ty)?;
    dispatch_softmax(
        cx,
        &masked,
        Rows::new([ty.len() / keys, keys, 1]),
        false,
        operator.guard,
        weights.slot,
    );
    multiply(cx, [queries, width, keys], [&weights, v, &heads.result]);
    Ok(())
}

//! Dense rows times one matrix that is read 16 bytes at a time: for a few rows, as in a decoder's token,
//! and for many on tensor cores.

use crate::backend::Features;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Encoding, Format};
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::matmul::Factors;
use crate::lower::context::Lowering;
use crate::lower::gpu::chunks::Chunks;
use crate::lower::gpu::launch::{Launch, words};
use crate::lower::gpu::rows::with_combine;
use crate::ops::MatMul;

struct Dense {
    rows: usize,
    columns: usize,
    depth: usize,
    /// Whether the right operand has each column's terms side by side.
    runs_deep: bool,
    chunks: Chunks,
}

impl Dense {
    fn new(operator: &MatMul, cx: &Lowering<'_>) -> Option<Self> {
        let Factors { left, right } = Factors::new(operator, cx);
        let ((depth, stride), columns) = (right.depth, right.kept.0);
        let is_one =
            left.batch.is_empty() && right.batch.is_empty() && left.depth.1 == 1 && depth > 0;
        let chunks = Chunks::of(&cx.inputs[1], if stride == 1 { depth } else { columns });
        Some(Self {
            rows: left.kept.0,
            columns,
            depth,
            runs_deep: stride == 1,
            chunks: chunks.filter(|_| is_one)?,
        })
    }

    fn launch(&self, cx: &Lowering<'_>, left: &'static str, lanes: usize) -> Launch {
        let template = Template::new("MatMul", DType::F32).array("a", left).trusted().with_faults();
        // A candidate that needs more of the device is checked there, and so may rely on its conversions.
        let template = self.chunks.bind(template, "b", cx.uses != Features::NONE);
        Launch::new(template, 2, words([self.rows, self.columns, self.depth, lanes]))
    }
}

/// With more rows, it could never beat tiles.
pub(crate) fn suits_matvec(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    Dense::new(operator, cx).is_some_and(|it| it.rows <= 64)
}

pub(crate) fn has_few_rows(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    Factors::new(operator, cx).left.kept.0 <= 8
}

/// Otherwise its kernel would be the same.
pub(crate) fn suits_subgroup_matvec(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    let gains = |it: Dense| it.runs_deep || it.chunks.encoding() == Encoding::F16;
    suits_matvec(operator, cx) && Dense::new(operator, cx).is_some_and(gains)
}

pub(crate) fn matvec(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    /// The most vectors of sums that an invocation keeps.
    const SUMS: usize = 8;
    let dense @ Dense { rows, columns, depth, runs_deep, chunks } =
        Dense::new(operator, cx).expect("it suits");
    let most_rows = if runs_deep { 4 } else { (SUMS / chunks.quads()).min(4) };
    let height = cx.choose(rows.next_power_of_two().min(most_rows));
    let slots = if runs_deep { columns } else { columns / chunks.len() };
    let workgroups = |lanes: usize| rows.div_ceil(height) * slots.div_ceil(WORKGROUP_SIZE / lanes);

    // The fewest that read whole cache lines, and then more until the device is busy.
    let (mut lanes, most) = match runs_deep {
        true => (8, (depth / chunks.len()).next_power_of_two().min(64)),
        false => (4, depth.next_power_of_two().clamp(4, 64)),
    };
    while lanes < most && workgroups(lanes) < 4 * cx.device.width {
        lanes *= 2;
    }
    let lanes = lanes.min(most);
    let mut launch = dense.launch(cx, if runs_deep { "vec4<f32>" } else { "f32" }, lanes);
    launch.template = launch.template.constant("ROWS", format_args!("{height}u"));
    let mut shader = wgsl!("linalg/matvec_across");
    if runs_deep {
        (launch.template, shader) =
            (with_combine(cx, launch.template), wgsl!("linalg/matvec_along"));
    }
    cx.epilogue.dispatch(cx, launch, shader, workgroups(lanes));
    Ok(())
}

/// The rows and columns of a workgroup's tile in `matrices.wgsl`.
const TILE: [usize; 2] = [64, 128];

pub(crate) fn suits_matrices(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    let is_half =
        |it: Format| it.scaling.map_or(it.encoding.dtype(), |it| it.rounding) == DType::F16;
    cx.inputs[1].format().is_some_and(is_half)
        && cx.device.limits.workgroup_bytes >= 32 << 10
        && Dense::new(operator, cx).is_some_and(|it| it.rows > 1 && it.depth.is_multiple_of(4))
}

pub(crate) fn matrix_matmul(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let dense = Dense::new(operator, cx).expect("it suits");
    let (edge, subgroups) =
        (cx.device.profile.matrix_edge, WORKGROUP_SIZE / cx.device.profile.subgroup_size);
    // Blocks as small as still leave one for each subgroup. Any would be right.
    let span = if TILE[0] * TILE[1] / (2 * edge).pow(2) > subgroups && edge < 16 { 4 } else { 2 };

    let matrix = |scalar, role| format!("coop_mat{edge}x{edge}<{scalar}, {role}>");
    let [left, right, sums] = [matrix("f16", "A"), matrix("f16", "B"), matrix("f32", "C")];
    let [mut declare, mut add, mut store] = [const { String::new() }; 3];
    for column in 0..span {
        add += &format!(
            "let right{column} = coopLoadT<{right}>(&right_slice[in_right + {column}u * EDGE], RIGHT_PITCH);\n"
        );
    }
    for (row, part) in (0..span).flat_map(|row| [(row, 1), (row, 0)]) {
        let start = format!("in_left + ({part}u * ROWS + {row}u * EDGE) * LEFT_PITCH");
        add += &format!(
            "let left{row}{part} = coopLoadT<{left}>(&left_slice[{start}], LEFT_PITCH);\n"
        );
        for column in 0..span {
            let sum = format!("sum{row}{column}");
            add += &format!("{sum} = coopMultiplyAdd(left{row}{part}, right{column}, {sum});\n");
            if part == 0 {
                declare += &format!("var {sum} = {sums}();\n");
                store += &format!(
                    "coopStoreT({sum}, &finished[block * EDGE * EDGE], EDGE);
                    flush(tile, blocks, vec2({row}u, {column}u), local);\n"
                );
            }
        }
    }
    let shader = wgsl!("linalg/matrices").replace("DECLARE_SUMS", &declare);
    let shader = shader.replace("ADD_PRODUCTS", &add).replace("STORE_SUMS", &store);

    let mut launch = dense.launch(cx, "vec4<f32>", 0);
    launch.template = (launch.template.with_cooperative_matrices())
        .constant("EDGE", format_args!("{edge}u"))
        .constant("SPAN", format_args!("{span}u"))
        .constant("RIGHT_RUNS_DEEP", dense.runs_deep);
    let workgroups = dense.rows.div_ceil(TILE[0]) * dense.columns.div_ceil(TILE[1]);
    cx.epilogue.dispatch(cx, launch, &shader, workgroups);
    Ok(())
}

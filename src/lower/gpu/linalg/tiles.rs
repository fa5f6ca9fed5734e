//! Products on a GPU, by `tiles.wgsl`.

use crate::base::dtype::DType;
use crate::kernel::{Template, wgsl};
use crate::lower::common::epilogue::Epilogue;
use crate::lower::context::{Lowering, Slot};
use crate::lower::gpu::launch::{Launch, words};
use crate::lower::gpu::weights::bind_floats;
use crate::lower::walk::Walk;

/// Rows and columns of results.
type Tile = [usize; 2];

/// A larger one loads less for each sum; smaller ones are more.
const TILES: [Tile; 5] = [[128, 128], [64, 64], [32, 32], [16, 64], [16, 16]];

/// Emits `batches` products of `rows` by `columns`. `shader` says where the operands
/// are, and `runs_deep` whether each has the terms of a sum side by side.
pub(crate) fn dispatch_tiles(
    cx: &mut Lowering<'_>,
    launch: Launch,
    shader: &str,
    [batches, rows, columns]: [usize; 3],
    runs_deep: [bool; 2],
    epilogue: &Epilogue,
) {
    let count = |[down, across]: Tile| batches * rows.div_ceil(down) * columns.div_ceil(across);
    let area = |tile: Tile| count(tile) as u64 * (tile[0] * tile[1]) as u64;
    let smallest = TILES[TILES.len() - 1];
    let suits = |&tile: &Tile| count(tile) >= cx.device.width && area(tile) < 2 * area(smallest);
    let best = TILES.iter().position(suits).unwrap_or(TILES.len() - 1);
    let tile = TILES[cx.choose(best)];
    let [down, across] = tile.map(|edge| edge.min(64) / 4);
    let template = (launch.template.constant("DOWN", format_args!("{down}u")))
        .constant("ACROSS", format_args!("{across}u"))
        .constant("IS_WIDE", tile[0] > 64)
        .constant("LEFT_RUNS_DEEP", runs_deep[0])
        .constant("RIGHT_RUNS_DEEP", runs_deep[1]);
    let template = template.with_faults().trusted().include(wgsl!("lib/outer_product"));
    let template = template.include(wgsl!("lib/tiles"));
    epilogue.dispatch(cx, Launch { template, ..launch }, shader, count(tile));
}

/// Emits products of the first two stacks into the third. Each has its strides by row and by column.
pub(crate) fn dispatch_product(
    cx: &mut Lowering<'_>,
    batches: &Walk<3>,
    [rows, columns, depth]: [usize; 3],
    stacks @ [left, right, result]: [(Slot, [usize; 2]); 3],
    epilogue: &Epilogue,
) {
    // Without the header of a walk, and with no more axes than it has: the epilogue needs room.
    let axes = batches.append_to(Vec::new()).split_off(4);
    let format = if right.0 == Slot::Input(1) { cx.inputs[1].format() } else { None };
    let template =
        bind_floats(Template::new("MatMul", DType::F32).input("a", DType::F32), "b", format)
            .constant("BATCH_AXES", format_args!("{}u", axes.len() / 4));
    let mut params = words([batches.len(), rows, columns, depth]);
    params.extend(stacks.into_iter().flat_map(|(_, strides)| words(strides)));
    params.extend([0, 0].into_iter().chain(axes));
    let inputs = vec![left.0, right.0];
    let launch = Launch { template, inputs, output: result.0, params, fault: None };
    let (sizes, runs_deep) = ([batches.len(), rows, columns], [left.1[1] == 1, right.1[0] == 1]);
    dispatch_tiles(cx, launch, wgsl!("linalg/matmul"), sizes, runs_deep, epilogue);
}

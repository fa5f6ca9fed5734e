//! Kernels that move elements, and so treat them as bits.

use super::launch::{Launch, words};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::fold::through_wide_output;
use crate::lower::common::movement::{Addition, Part, View, additions, concat_parts, triangle};
use crate::lower::common::remap::{OUTSIDE, Remap};
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::Walk;
use crate::ops::{Append, Bounds, Concat, Range, Trilu};

/// The inputs of one dispatch, well within WebGPU's limit of eight storage bindings.
const FAN_IN: usize = 4;

pub(crate) fn concat(operator: &Concat, cx: &mut Lowering<'_>) -> Result<()> {
    let (size, (rows, parts)) = (cx.output().dtype().size(), concat_parts(operator, cx)?);
    let mut parts = Vec::from_iter(parts);
    while parts.len() > FAN_IN {
        let join_group = |group: &[Part]| {
            let width = group.iter().map(|&(_, width)| width).sum::<usize>();
            let joined = cx.scratch(rows * width * size);
            join(cx, group, rows, joined);
            (joined, width)
        };
        parts = parts.chunks(FAN_IN).map(join_group).collect();
    }
    join(cx, &parts, rows, Slot::Output(0));
    Ok(())
}

fn join(cx: &mut Lowering<'_>, parts: &[Part], rows: usize, output: Slot) {
    let dtype = cx.output().dtype().bits();
    let names = ["a", "b", "c", "d"].into_iter();
    let template = names.fold(Template::new("Concat", dtype), |it, name| it.input(name, dtype));
    // The bindings left over repeat the first part, with nothing taken from it.
    let parts: [Part; FAN_IN] =
        std::array::from_fn(|i| parts.get(i).copied().unwrap_or((parts[0].0, 0)));
    let [a, b, c, d] = parts.map(|(_, width)| width);
    cx.map(Launch {
        template: template.include(wgsl!("movement/concat")),
        inputs: parts.map(|(slot, _)| slot).to_vec(),
        output,
        params: words([rows * (a + b + c + d), a, b, c, d]),
        fault: None,
    });
}

/// One kernel serves every dtype, since a cache is in place only if its slices are whole words.
pub(crate) fn append(operator: &Append, cx: &mut Lowering<'_>) -> Result<()> {
    for Addition { input, width, start, pitch } in additions(operator, cx) {
        let sizes = [cx.inputs[input].ty.bytes(), width, start, pitch].map(|bytes| bytes / 4);
        let template = Template::new("Append", DType::U32)
            .input("a", DType::U32)
            .include(wgsl!("movement/append"));
        let launch =
            Launch { inputs: vec![Slot::Input(input)], ..Launch::new(template, 0, words(sizes)) };
        cx.dispatch(launch, sizes[0].div_ceil(WORKGROUP_SIZE));
    }
    Ok(())
}

pub(crate) fn copy_view(cx: &mut Lowering<'_>, view: View, dtype: DType, from: Slot, output: Slot) {
    let (walk, dtype) = (Walk::new(view.axes), dtype.bits());
    let template = Template::new("strided copy", dtype)
        .input("a", dtype)
        .include(wgsl!("lib/walk"))
        .include(wgsl!("movement/strided"));
    let params = walk.append_to(words([walk.len(), view.start as usize]));
    cx.map(Launch { inputs: vec![from], output, ..Launch::new(template, 0, params) });
}

pub(crate) fn copy_remapped(cx: &mut Lowering<'_>, Remap(axes): Remap, from: Slot, filler: Slot) {
    let (mut params, mut len) = (words([cx.output().len(), axes.len(), 0, 0]), 0);
    for axis in axes.iter().rev() {
        let table = if axis.sources.is_some() { len } else { OUTSIDE as usize };
        params.extend(words([axis.input, axis.output, table, 0]));
        len += if axis.sources.is_some() { axis.output } else { 0 };
    }
    let tables = cx.table(len * size_of::<u32>(), move || {
        let all = axes.iter().rev().flat_map(|axis| &axis.sources);
        let all = all.map(|it| Ok(&it.get()?[..])).collect::<Result<Vec<_>>>()?;
        Tensor::from_vec([len], all.concat())
    });
    let dtype = cx.output().dtype().bits();
    let template = Template::new("remap", dtype)
        .input("a", dtype)
        .input("filler", dtype)
        .input("tables", DType::U32)
        .include(wgsl!("movement/remap"));
    cx.map(Launch { inputs: vec![from, filler, tables], ..Launch::new(template, 0, params) });
}

pub(crate) fn trilu(&Trilu { upper }: &Trilu, cx: &mut Lowering<'_>) -> Result<()> {
    let (([rows, columns], edge), dtype) = (triangle(upper, cx)?, cx.output().dtype().bits());
    let template = Template::new("Trilu", dtype).input("a", dtype).include(wgsl!("movement/trilu"));
    let params = words([cx.output().len(), rows, columns, edge as usize, upper.into()]);
    cx.map(Launch::new(template, 1, params));
    Ok(())
}

pub(crate) fn range(_: &Range, cx: &mut Lowering<'_>) -> Result<()> {
    let ([start, _, step], at) = match Bounds::of(cx.inputs)? {
        Bounds::Floats(bounds) => (
            bounds.map(|it| it.to_bits().into()),
            "fma(f32(i), from_bits(step.x), from_bits(start.x))",
        ),
        Bounds::Integers(bounds) => (bounds, "i64_add(start, i64_mul(step, vec2(i, 0u)))"),
    };
    through_wide_output(cx, &|cx, output| {
        let dtype = cx.output().dtype().widest();
        let at =
            format!("fn at(i: u32, start: vec2<u32>, step: vec2<u32>) -> Out {{ return {at}; }}");
        let mut template =
            Template::new("Range", dtype).include(&at).include(wgsl!("movement/range"));
        if dtype == DType::I64 {
            template = template.include(wgsl!("elementwise/i64"));
        }
        let mut params = words([cx.output().len()]);
        params.extend(bytemuck::cast::<[i64; 2], [u32; 4]>([start, step]));
        cx.map(Launch { output, ..Launch::new(template, 0, params) });
        Ok(())
    })
}

//! Weights that kernels widen as they load them.

use super::launch::{Launch, words};
use crate::base::dtype::DType;
use crate::ir::{Encoding, Format, Scaling, Zeros};
use crate::kernel::{Template, as_rounded, wgsl};
use crate::lower::context::{Lowering, Slot};

/// Binds the next input, whose values `load_<name>(index)` gives in `f32`. Without a format they are
/// stored so. The index counts elements in the order in which they are stored.
pub(crate) fn bind_floats(template: Template, name: &str, format: Option<Format>) -> Template {
    let stored = format.map_or(DType::F32, |it| it.encoding.dtype());
    let Some((Format { sides: [_, columns], encoding, .. }, scaling)) =
        format.zip(format.and_then(|it| it.scaling))
    else {
        return template.input(name, stored);
    };
    let Scaling {
        block: [height, width], strides: [down, across], scales_at, zeros, rounding, ..
    } = scaling;
    let float = |at| format!("from_bits(stored_{name}[{}u + block])", at / size_of::<f32>());
    let zero = match zeros {
        Zeros::All(zero) => format!("{zero}.0"),
        Zeros::Bytes(at) => format!("f32(load_stored_{name}({at}u + block))"),
        Zeros::Floats(at) => float(at),
    };
    let nibble = |word| format!("extractBits({word}(stored_{name}[i / 8u]), i % 8u * 4u, 4u)");
    let element = match encoding {
        Encoding::I4 => nibble("i32"),
        Encoding::U4 => nibble("u32"),
        _ => format!("load_stored_{name}(i)"),
    };
    let value = format!("(f32({element}) - {zero}) * {}", float(scales_at));
    let value = as_rounded(&value, rounding).unwrap_or(value);
    // A model has few shapes of weights, and a division by a constant is far quicker.
    let loader = format!(
        "fn load_{name}(i: u32) -> f32 {{
            let block = i / {columns}u / {height}u * {down}u + i % {columns}u / {width}u * {across}u;
            return {value};
        }}"
    );
    template.input(&format!("stored_{name}"), stored).computing_in(rounding).include(&loader)
}

/// Writes some of the operator's narrow weights to `to` in `f32`, for a BLAS: so many `rows` of `len`
/// elements, which start at the element `first` and are `stride` apart.
pub(crate) fn widen(
    cx: &mut Lowering<'_>,
    first: usize,
    [rows, len, stride]: [usize; 3],
    to: Slot,
) {
    let template = bind_floats(Template::new("Cast", DType::F32), "weights", cx.inputs[1].format());
    let params = words([rows * len, first, len, stride]);
    let launch = Launch::new(template.include(wgsl!("quant/widen")), 0, params);
    cx.map(Launch { inputs: vec![Slot::Input(1)], output: to, ..launch });
}

//! Matrices that kernels load 16 bytes at a time, and widen in registers.

use crate::base::dtype::DType;
use crate::base::error::listed;
use crate::ir::{Encoding, Format, Operand, Scaling, Zeros};
use crate::kernel::{Template, as_rounded};

/// A matrix whose lines are whole *chunks* of 16 bytes. Each of those has one scale, or one for every
/// element.
#[derive(Clone, Copy)]
pub(crate) struct Chunks(Option<Format>);

impl Chunks {
    /// `line` is the length along which the matrix's elements are neighbours.
    pub fn of(operand: &Operand, line: usize) -> Option<Self> {
        let chunks = Self(operand.format());
        let bytes = operand.memory().map_or(operand.ty.bytes(), |it| it.len());
        let is_whole = |len: usize| len.is_multiple_of(chunks.len());
        let has_whole_blocks = |(columns, Scaling { block: [_, width], strides, .. })| {
            is_whole(columns) && (is_whole(width) || width == 1 && strides == [columns, 1])
        };
        (bytes.is_multiple_of(16)
            && is_whole(line)
            && chunks.scaling().is_none_or(has_whole_blocks))
        .then_some(chunks)
    }

    pub fn encoding(self) -> Encoding {
        self.0.map_or(Encoding::F32, |it| it.encoding)
    }

    /// The elements in a chunk.
    pub fn len(self) -> usize {
        if self.encoding().has_four_bits() { 32 } else { 16 / self.encoding().dtype().size() }
    }

    pub fn quads(self) -> usize {
        self.len() / 4
    }

    /// With the columns of the matrix that it cuts into blocks.
    fn scaling(self) -> Option<(usize, Scaling)> {
        self.0.and_then(|it| Some((it.sides[1], it.scaling?)))
    }

    /// Binds the next input, and defines `chunk_of_<name>(index)`: the `QUADS` vectors of `f32` that start
    /// at an element. Unless the device `converts_halves` rightly, they are converted by their bits.
    pub fn bind(self, template: Template, name: &str, converts_halves: bool) -> Template {
        let (encoding, mut head) =
            (self.encoding(), format!("let words = {name}[i / {}u];", self.len()));
        let word = |at: &str| format!("{name}[({at}) / 4u][({at}) % 4u]");
        let mut quads =
            Vec::from_iter((0..self.quads()).map(|quad| elements(encoding, quad, converts_halves)));
        let mut template = template.array(name, "vec4<u32>").computing_in(encoding.dtype());

        if let Some((columns, scaling)) = self.scaling() {
            let Scaling {
                block: [height, width],
                strides: [down, across],
                scales_at,
                zeros,
                rounding,
                ..
            } = scaling;
            head += &format!(
                "let block = i / {columns}u / {height}u * {down}u + i % {columns}u / {width}u * {across}u;"
            );
            for (quad, value) in quads.iter_mut().enumerate() {
                let floats = |at: usize| match width {
                    1 => {
                        format!("bitcast<vec4<f32>>({name}[({}u + block) / 4u])", at / 4 + 4 * quad)
                    }
                    _ => format!("from_bits({})", word(&format!("{}u + block", at / 4))),
                };
                let zero = match zeros {
                    Zeros::All(zero) => format!("{zero}.0"),
                    Zeros::Floats(at) => floats(at),
                    Zeros::Bytes(at) => {
                        let byte =
                            format!("{}u + block", at + if width == 1 { 4 * quad } else { 0 });
                        let four = fields(&word(&format!("({byte}) / 4u")), 0, 8, encoding.dtype());
                        if width == 1 { four } else { format!("{four}[({byte}) % 4u]") }
                    }
                };
                *value = format!("rounded_{name}(({value} - {zero}) * {})", floats(scales_at));
            }
            let lanes = ["x.x", "x.y", "x.z", "x.w"]
                .map(|it| as_rounded(it, rounding).unwrap_or(it.into()));
            template = template.computing_in(rounding).include(&format!(
                "fn rounded_{name}(x: vec4<f32>) -> vec4<f32> {{ return vec4({}); }}",
                listed(lanes)
            ));
        }
        template.constant("QUADS", format_args!("{}u", quads.len())).include(&format!(
            "fn chunk_of_{name}(i: u32) -> array<vec4<f32>, QUADS> {{ {head} return array({}); }}",
            listed(quads)
        ))
    }
}

/// The expression for four of the elements in `words`.
fn elements(encoding: Encoding, quad: usize, converts_halves: bool) -> String {
    let pair = [2 * quad, 2 * quad + 1].map(|it| format!("words[{it}]"));
    match encoding {
        Encoding::F32 => "bitcast<vec4<f32>>(words)".into(),
        Encoding::F16 if converts_halves => {
            format!("vec4({})", listed(pair.map(|it| format!("unpack2x16float({it})"))))
        }
        Encoding::F16 | Encoding::BF16 => {
            let widen = format!("{}_to_f32", encoding.dtype());
            format!(
                "vec4({})",
                listed(pair.map(|it| format!("{widen}({it} & 0xffffu), {widen}({it} >> 16u)")))
            )
        }
        Encoding::I8 | Encoding::U8 => fields(&format!("words[{quad}]"), 0, 8, encoding.dtype()),
        Encoding::I4 | Encoding::U4 => {
            fields(&format!("words[{}]", quad / 2), quad % 2 * 16, 4, encoding.dtype())
        }
    }
}

/// The expression for four integers of some `bits` in a word, from the bit `first` on, as floats.
fn fields(word: &str, first: usize, bits: usize, dtype: DType) -> String {
    let word = if dtype == DType::I8 { format!("bitcast<i32>({word})") } else { word.into() };
    let shifts = listed((1..=4).map(|field| format!("{}u", 32 - first - field * bits)));
    format!("vec4<f32>((vec4({word}) << vec4({shifts})) >> vec4({}u))", 32 - bits)
}

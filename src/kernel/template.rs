//! Completes the built-in shaders with their bindings and per-dtype loads and stores.
//!
//! Shaders compute in 32-bit scalars, and hold an `i64` as `vec2<u32>`, low word first. In memory,
//! narrow types are packed into words exactly as on the host.

use std::fmt::Display;

use super::{Binding, FaultSite, Shader, Space, wgsl};
use crate::base::dtype::DType;

/// A built-in kernel under construction. Its text must declare `struct Params`.
pub(crate) struct Template {
    name: &'static str,
    /// Each one's name, and the type of its entries.
    inputs: Vec<(String, String)>,
    /// The dtypes whose functions it needs.
    computes_in: Vec<DType>,
    output: DType,
    outputs: usize,
    /// What it must `enable`.
    extensions: &'static [&'static str],
    body: String,
    is_trusted: bool,
    has_subgroups: bool,
    raises_faults: bool,
    is_atomic: bool,
    has_quads: bool,
}

impl Template {
    /// Starts a kernel that writes elements of `output` to the array `out`.
    pub fn new(name: &'static str, output: DType) -> Self {
        Self {
            name,
            inputs: Vec::new(),
            computes_in: vec![output],
            output,
            outputs: 1,
            extensions: &[],
            body: String::new(),
            is_trusted: false,
            has_subgroups: false,
            raises_faults: false,
            is_atomic: false,
            has_quads: false,
        }
    }

    /// Binds the next input, whose elements `load_<name>(index)` returns.
    pub fn input(self, name: &str, dtype: DType) -> Self {
        self.array(name, word_type(dtype)).computing_in(dtype).include(&loader(name, name, dtype))
    }

    /// Binds the next input, as an array of entries of a WGSL type.
    pub fn array(mut self, name: &str, entry: &str) -> Self {
        self.inputs.push((name.into(), entry.into()));
        self
    }

    /// Has it write several arrays of one dtype.
    pub fn with_outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    pub fn output_name(index: usize) -> String {
        if index == 0 { "out".into() } else { format!("out{index}") }
    }

    /// Promises that no index is ever out of range, that every loop ends, and that no workgroup memory is
    /// read before it is written. The simulator holds it to the first and the last.
    pub fn trusted(self) -> Self {
        Self { is_trusted: true, ..self }
    }

    /// In a trusted kernel, every invocation must take part in each subgroup operation.
    pub fn with_subgroups(self) -> Self {
        Self { has_subgroups: true, ..self }
    }

    /// Only for a trusted kernel.
    pub fn with_cooperative_matrices(self) -> Self {
        Self { extensions: &["f16", "wgpu_cooperative_matrix"], ..self }
    }

    /// An input that is in the output's memory, and so has no binding of its own.
    pub fn overwritten_input(self, name: &str) -> Self {
        let loader = loader(name, "out", self.output);
        self.include(&loader)
    }

    /// Provides the functions for `dtype`.
    pub fn computing_in(mut self, dtype: DType) -> Self {
        self.computes_in.push(dtype);
        self
    }

    pub fn include(mut self, text: &str) -> Self {
        self.body.push_str(text);
        self.body.push('\n');
        self
    }

    /// Includes some functions, unless they are there already.
    pub fn library(self, text: &str) -> Self {
        if self.body.contains(text) { self } else { self.include(text) }
    }

    pub fn constant(self, name: &str, value: impl Display) -> Self {
        self.include(&format!("const {name} = {value};"))
    }

    /// Provides `faults.wgsl`.
    pub fn with_faults(self) -> Self {
        Self { raises_faults: true, ..self }
    }

    /// Makes the words of `out` atomic.
    pub fn atomic(self) -> Self {
        Self { is_atomic: true, ..self }
    }

    /// Makes `out` an array of quads: vectors of four elements, which must have 32 bits.
    pub fn in_quads(self) -> Self {
        Self { has_quads: true, ..self }
    }

    pub fn has_quads(&self) -> bool {
        self.has_quads
    }

    pub fn output(&self) -> DType {
        self.output
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn build(self) -> Shader {
        let mut lines = Vec::from_iter(self.extensions.iter().map(|it| format!("enable {it};")));
        lines.push(wgsl!("lib/common").into());
        let used = DType::ALL.into_iter().filter(|dtype| self.computes_in.contains(dtype));
        lines.extend(used.filter_map(functions_for).map(String::from));

        let input =
            |(name, entry): &(String, String)| format!("var<storage, read> {name}: array<{entry}>");
        let mut bindings = Vec::from_iter(self.inputs.iter().map(input));
        let entry = match (self.is_atomic, self.has_quads) {
            (true, _) => "atomic<u32>",
            (_, true) => "vec4<Out>",
            _ => word_type(self.output),
        };
        for name in (0..self.outputs).map(Self::output_name) {
            bindings.push(format!("var<storage, read_write> {name}: array<{entry}>"));
        }
        bindings.push("var<uniform> params: Params".into());
        if self.raises_faults {
            bindings.push("var<storage, read_write> faults: Faults".into());
            lines.push(format!("const LOOP_CUT_SHORT = {}u;", FaultSite::LOOP_CUT_SHORT));
            lines.push(wgsl!("lib/faults").into());
        }
        let numbered = bindings.iter().enumerate();
        lines.extend(numbered.map(|(n, binding)| format!("@group(0) @binding({n}) {binding};")));

        lines.push(format!("alias Out = {};", value_type(self.output)));
        lines.push(format!("const OUT_PER_WORD = {}u;", elements_per_word(self.output)));
        let (word, encode) = (word_type(self.output), encode(self.output));
        lines.push(format!("fn encode(value: Out) -> {word} {{ return {encode}; }}"));
        lines.push(self.body);

        let written = (0..self.outputs).map(|_| Space::ReadWrite);
        let spaces = self.inputs.iter().map(|_| Space::Read).chain(written).chain([Space::Uniform]);
        let spaces = spaces.chain(self.raises_faults.then_some(Space::ReadWrite));
        Shader {
            name: self.name.into(),
            source: lines.join("\n").into(),
            entry: "main".into(),
            overrides: Vec::new(),
            bindings: spaces
                .zip(0..)
                .map(|(space, index)| Binding { group: 0, index, space })
                .collect(),
            has_params: true,
            raises_faults: self.raises_faults,
            may_run_long: false,
            is_trusted: self.is_trusted,
            has_subgroups: self.has_subgroups,
            binds_quads: self.has_quads,
            native: Default::default(),
            parsed: Default::default(),
        }
    }
}

/// How many elements share one entry of a storage array, and so one invocation that writes it.
pub(crate) fn elements_per_word(dtype: DType) -> usize {
    4usize.div_ceil(dtype.size())
}

/// What a shader holds an element in while it computes with it.
#[derive(Clone, Copy)]
pub(crate) enum Scalar {
    F32,
    /// As two words.
    I64,
    I32,
    U32,
}

impl Scalar {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Self::F32,
            DType::I64 => Self::I64,
            DType::I32 | DType::I16 | DType::I8 => Self::I32,
            DType::U32 | DType::U8 | DType::Bool => Self::U32,
        }
    }
}

/// The WGSL type in which elements of `dtype` are computed.
pub(crate) fn value_type(dtype: DType) -> &'static str {
    match Scalar::of(dtype) {
        Scalar::F32 => "f32",
        Scalar::I64 => "vec2<u32>",
        Scalar::I32 => "i32",
        Scalar::U32 => "u32",
    }
}

/// The functions that stand in for what WGSL lacks of a dtype.
fn functions_for(dtype: DType) -> Option<&'static str> {
    use DType::{BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
    match dtype {
        F16 => Some(wgsl!("lib/f16")),
        BF16 => Some(wgsl!("lib/bf16")),
        I64 => Some(wgsl!("lib/i64")),
        F32 | I32 | U32 | I16 | I8 | U8 | Bool => None,
    }
}

/// The expression for an `f32` rounded to `dtype`, if that is a narrow float.
pub(crate) fn as_rounded(value: &str, dtype: DType) -> Option<String> {
    dtype.is_narrow_float().then(|| format!("{dtype}_to_f32(f32_to_{dtype}({value}))"))
}

/// The WGSL type of a storage array's entries.
fn word_type(dtype: DType) -> &'static str {
    if dtype.size() < 4 { "u32" } else { value_type(dtype) }
}

/// The function `load_<name>`, for the elements of `array`.
fn loader(name: &str, array: &str, dtype: DType) -> String {
    let load = match elements_per_word(dtype) {
        1 => format!("{array}[i]"),
        n => unpack(&format!("{array}[i / {n}u]"), &format!("i % {n}u"), dtype),
    };
    format!("fn load_{name}(i: u32) -> {} {{ return {load}; }}", value_type(dtype))
}

/// The expression for the element whose bits are in a list of `u32`s.
pub(crate) fn from_words(words: &str, dtype: DType) -> String {
    unpack(words, "0u", dtype)
}

/// The expression for the element at `position` among those in some `words`.
fn unpack(words: &str, position: &str, dtype: DType) -> String {
    let bits = dtype.size() * 8;
    let field = format!("{position} * {bits}u, {bits}u");
    match dtype {
        DType::I64 => format!("vec2({words})"),
        DType::F32 | DType::I32 | DType::U32 => format!("bitcast<{}>({words})", value_type(dtype)),
        DType::F16 | DType::BF16 => format!("{dtype}_to_f32(extractBits({words}, {field}))"),
        DType::I16 | DType::I8 => format!("extractBits(bitcast<i32>({words}), {field})"),
        DType::U8 | DType::Bool => format!("extractBits({words}, {field})"),
    }
}

/// The expression for `value` as an array entry, or as the low bits of one.
fn encode(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "f32_to_f16(value)",
        DType::BF16 => "f32_to_bf16(value)",
        DType::I16 | DType::I8 => "bitcast<u32>(value)",
        DType::F32 | DType::I64 | DType::I32 | DType::U32 | DType::U8 | DType::Bool => "value",
    }
}

//! A chain on a GPU: one generated function, `element(i)`.
//!
//! Its text depends on which axes each source has, and not on their sizes or on any value, so a
//! new shape seldom needs a new pipeline.

use crate::base::dtype::DType;
use crate::base::error::{Error, listed};
use crate::ir::Operand;
use crate::kernel::{Template, as_rounded, from_words, value_type};
use crate::lower::common::chain::Chain;
use crate::lower::common::elementwise::MAX_OPERANDS;
use crate::lower::context::{Lowering, Slot};
use crate::lower::gpu::launch::Launch;

pub(crate) trait GpuArithmetic {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression;
}

/// An operator's result in WGSL, from the operands `x`, `y` and `z`. They, and it, have the types
/// of [`value_type`]; what does not fit a narrow dtype is dropped afterwards.
pub(crate) struct Expression {
    text: String,
    libraries: Vec<String>,
    /// A dtype whose functions it calls, besides those of its operands and its result.
    computes_in: Option<DType>,
    failure: Option<Failure>,
}

/// A condition in WGSL, and the error that it stands for.
type Failure = (&'static str, fn() -> Error);

impl Expression {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), libraries: Vec::new(), computes_in: None, failure: None }
    }

    /// Provides the functions of a shader.
    pub fn using(mut self, library: &str) -> Self {
        self.libraries.push(library.into());
        self
    }

    /// Provides the functions for `dtype`.
    pub fn computing_in(self, dtype: DType) -> Self {
        Self { computes_in: Some(dtype), ..self }
    }

    /// Puts the type of `dtype` in place of `Num`, here and in the libraries, names included.
    pub fn generic_over(self, dtype: DType) -> Self {
        let fill = |text: String| text.replace("Num", value_type(dtype));
        let libraries = self.libraries.into_iter().map(fill).collect();
        Self { text: fill(self.text), libraries, ..self }
    }

    /// Fails the run wherever `condition` holds. The expression is evaluated all the same.
    pub fn failing_if(self, condition: &'static str, error: fn() -> Error) -> Self {
        Self { failure: Some((condition, error)), ..self }
    }

    /// Gives a kernel the function that returns it. It must be one that cannot fail.
    pub fn define(self, signature: &str, template: Template) -> Template {
        let function = format!("fn {signature} {{ return {}; }}", self.text);
        self.libraries.iter().fold(template, |it, library| it.library(library)).include(&function)
    }
}

/// A kernel's `struct Params`, and its words.
#[derive(Default)]
struct Params {
    fields: String,
    words: Vec<u32>,
}

impl Params {
    /// Gives the expression that reads it.
    fn add(&mut self, name: &str, word: u32) -> String {
        self.fields += &format!("{name}: u32, ");
        self.words.push(word);
        format!("params.{name}")
    }
}

impl Chain<'_> {
    /// Starts a kernel that writes `output` to `to`, and whose first parameters are `own`. It
    /// defines `element(i)`, the result at an index.
    pub fn launch(
        &self,
        cx: &Lowering<'_>,
        output: DType,
        to: Slot,
        own: &[(&str, usize)],
    ) -> Launch {
        self.launch_from(cx, Template::new(cx.name, output), to, own)
    }

    /// The same for `map_quads.wgsl`. The result's elements must have 32 bits.
    pub fn launch_in_quads(&self, cx: &Lowering<'_>, to: Slot) -> Launch {
        let template = Template::new(cx.name, self.result().dtype()).in_quads();
        self.launch_from(cx, template, to, &[("count", self.result().len())])
    }

    fn launch_from(
        &self,
        cx: &Lowering<'_>,
        template: Template,
        to: Slot,
        own: &[(&str, usize)],
    ) -> Launch {
        let mut params = Params::default();
        own.iter().for_each(|&(name, size)| _ = params.add(name, size as u32));
        let launch = Launch { output: to, ..Launch::new(template, 0, params.words) };
        let shader = format!("struct Params {{ {} EPILOGUE_PARAMS }}", params.fields);
        self.complete(cx, launch, &shader, false)
    }

    /// Whether a launch has room for the chain's parameters.
    pub fn fits_after(&self, launch: &Launch) -> bool {
        let scalars = self.values.iter().filter(|it| it.value.is_some() && it.ty.len() == 1);
        let words: usize = scalars.map(|it| it.ty.bytes().div_ceil(4)).sum();
        launch.params.len() + self.result().rank() + words + 2 <= 64
    }

    /// Gives a launch `epilogue(i, value)`: the result at an index, from the first source's there.
    pub fn as_epilogue(&self, cx: &Lowering<'_>, launch: Launch, shader: &str) -> Launch {
        self.complete(cx, launch, shader, true)
    }

    /// Adds the chain's inputs and function, and `shader` with the chain's parameters in it.
    fn complete(
        &self,
        cx: &Lowering<'_>,
        launch: Launch,
        shader: &str,
        is_epilogue: bool,
    ) -> Launch {
        let Launch { mut template, mut inputs, output: to, params: words, .. } = launch;
        let mut params = Params { words, ..Params::default() };
        let ((mut body, offsets), mut fetch) = (self.offsets(&mut params), String::new());

        for (value, (&slot, offset)) in self.sources.iter().zip(offsets).enumerate() {
            let (source, name) = (&self.values[value], format!("in{value}"));
            let dtype = source.ty.dtype();
            let load = match source.value.as_ref().filter(|_| source.ty.len() == 1) {
                _ if is_epilogue && value == 0 => as_if_stored("value", dtype),
                // A scalar that is known takes no binding.
                Some(scalar) => {
                    template = template.computing_in(dtype);
                    let words = scalar.as_bytes().chunks(4).zip(0..).map(|(bytes, half)| {
                        let word = bytes.iter().rfold(0, |word, &it| word << 8 | u32::from(it));
                        params.add(&format!("{name}_{half}"), word)
                    });
                    from_words(&listed(words), dtype)
                }
                None if template.has_quads() && offset == "i" && dtype.size() == 4 => {
                    let (quad, array) = (
                        format!("vec4<{}>", value_type(dtype)),
                        if slot == to { "out" } else { &name },
                    );
                    if slot != to {
                        template = template.array(&name, &quad);
                        inputs.push(slot);
                    }
                    template = template.include(&format!("var<private> quad{value}: {quad};"));
                    fetch += &format!("quad{value} = bitcast<{quad}>({array}[index]);");
                    format!("quad{value}[i % 4u]")
                }
                None => {
                    let load = format!("load_{name}({offset})");
                    if slot == to {
                        template = template.overwritten_input(&name);
                    } else {
                        template = template.input(&name, dtype);
                        inputs.push(slot);
                    }
                    load
                }
            };
            body += &format!("let v{value} = {load};\n");
        }

        if template.has_quads() {
            template = template.include(&format!("fn fetch(index: u32) {{ {fetch} }}"));
        }

        let mut failures = Vec::new();
        for (value, link) in self.numbered() {
            let Expression { text, libraries, computes_in, failure } =
                link.operator.in_wgsl(&self.operands(link));
            template = libraries.iter().fold(template, |it, library| it.library(library));
            template = computes_in.into_iter().fold(template, Template::computing_in);
            let check = failure.map_or(String::new(), |(condition, error)| {
                failures.push((error, link.label.clone()));
                format!("if {condition} {{ raise(params.site, vec4({}u)); }}", failures.len() - 1)
            });
            let names: [_; MAX_OPERANDS] = ["x", "y", "z"];
            let declare = |(name, &operand): (_, &usize)| {
                format!("{name}: {}", value_type(self.values[operand].ty.dtype()))
            };
            let dtype = self.values[value].ty.dtype();
            template = template.computing_in(dtype).include(&format!(
                "fn link{value}({}) -> {} {{ {check} return {text}; }}",
                listed(names.into_iter().zip(&link.operands).map(declare)),
                value_type(dtype),
            ));
            // A compiler that saw equal operands would make `x - x` zero, even for a NaN.
            let argument = |(position, &operand): (usize, &usize)| match (
                position,
                self.values[operand].ty.dtype(),
            ) {
                (1, DType::F32) => format!("from_bits(bitcast<u32>(v{operand}) ^ params.zero)"),
                _ => format!("v{operand}"),
            };
            let call =
                format!("link{value}({})", listed(link.operands.iter().enumerate().map(argument)));
            body += &format!("let v{value} = {};\n", as_if_stored(&call, dtype));
        }

        let fault = (!failures.is_empty()).then(|| {
            cx.fault(move |[index, ..]| {
                let (error, label) = &failures[index as usize % failures.len()];
                label.iter().fold(error(), |error, it| error.within(it))
            })
        });
        params.add("site", fault.as_ref().map_or(0, |fault| fault.id));
        params.add("zero", 0);
        let (last, ty) = (self.values.len() - 1, value_type(self.result().dtype()));
        let head = if is_epilogue { "epilogue(i: u32, value: f32)" } else { "element(i: u32)" };
        let template = template
            .include(&shader.replace("EPILOGUE_PARAMS", &params.fields))
            .include(&format!("fn {head} -> {ty} {{\n{body}return v{last};\n}}"));
        Launch { template, inputs, output: to, params: params.words, fault }
    }

    /// Statements that take the index `i` apart, and each source's offset in their terms.
    fn offsets(&self, params: &mut Params) -> (String, Vec<String>) {
        // Innermost first, each length with the sources that have it. Like neighbours are merged.
        let mut axes: Vec<(usize, Vec<bool>)> = Vec::new();
        let sources = &self.values[..self.sources.len()];
        let lens = self.result().shape().iter().rev().enumerate();
        for (depth, &len) in lens.filter(|&(_, &len)| len != 1) {
            let has = |shape: &[usize]| shape.iter().rev().nth(depth) == Some(&len);
            let owners: Vec<_> = sources.iter().map(|source| has(source.shape())).collect();
            match axes.last_mut() {
                Some((inner, others)) if *others == owners => *inner *= len,
                _ => axes.push((len, owners)),
            }
        }

        let mut statements = String::from("let rest0 = i;\n");
        let mut offsets = vec![String::from("0u"); sources.len()];
        for (axis, (len, _)) in axes.iter().enumerate() {
            let (len, next) = (params.add(&format!("len{axis}"), *len as u32), axis + 1);
            statements += &match next == axes.len() {
                true => format!("let at{axis} = rest{axis};\n"),
                false => format!(
                    "let at{axis} = rest{axis} % {len};\nlet rest{next} = rest{axis} / {len};\n"
                ),
            };
        }
        for (source, offset) in offsets.iter_mut().enumerate() {
            if axes.iter().all(|(_, owners)| owners[source]) {
                *offset = "i".into();
                continue;
            }
            for axis in (0..axes.len()).rev().filter(|&axis| axes[axis].1[source]) {
                *offset = format!("({offset} * params.len{axis} + at{axis})");
            }
        }
        (statements, offsets)
    }
}

/// `value` as it would be after a trip through memory.
fn as_if_stored(value: &str, dtype: DType) -> String {
    match dtype {
        // Compilers would otherwise merge and reorder neighbouring operations, and round otherwise.
        DType::F32 => format!("from_bits(bitcast<u32>({value}) | params.zero)"),
        DType::F16 | DType::BF16 => as_rounded(value, dtype).expect("it is a narrow float"),
        DType::I16 | DType::I8 | DType::U8 => {
            format!("extractBits({value}, 0u, {}u)", dtype.size() * 8)
        }
        DType::I64 | DType::I32 | DType::U32 | DType::Bool => value.into(),
    }
}

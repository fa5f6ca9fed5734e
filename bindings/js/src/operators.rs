//! Adding operators to a graph.

use compnode::{Error, Interpolation, PadMode, Padding, ScatterMode, Var};
use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use crate::error::Result;
use crate::graph::Graph;
use crate::kernel::KernelCall;
use crate::tensor;

/// Each crosses as its place here, which `settings.ts` gives it too.
const PAD_MODES: [PadMode; 4] = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
const SCATTER_MODES: [ScatterMode; 6] = {
    use ScatterMode::*;
    [Replace, Add, Mul, Max, Min, Mean]
};
const INTERPOLATIONS: [Interpolation; 3] =
    [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic];

fn unknown(operator: &str) -> Error {
    Error::Invalid(format!("there is no operator {operator} of this form"))
}

impl Graph {
    fn add(&mut self, build: impl FnOnce(&Self) -> compnode::Result<Var>) -> Result<usize> {
        let result = self.graph.with_source(&self.source, || build(self))?;
        Ok(self.keep(result))
    }

    fn add_all(
        &mut self,
        build: &dyn Fn(&Self) -> compnode::Result<Vec<Var>>,
    ) -> Result<Vec<usize>> {
        let results = self.graph.with_source(&self.source, || build(self))?;
        Ok(results.into_iter().map(|result| self.keep(result)).collect())
    }
}

#[wasm_bindgen]
impl Graph {
    /// Adds an operator whose settings are all numbers.
    pub fn apply(&mut self, operator: &str, operands: &[usize], numbers: &[f64]) -> Result<usize> {
        // An infinite bound saturates.
        let integers: Vec<_> = numbers.iter().map(|&number| number as i64).collect();
        self.add(|this| match (operator, &*this.vars(operands), &*integers) {
            ("add", [a, b], []) => a.add(b),
            ("sub", [a, b], []) => a.sub(b),
            ("mul", [a, b], []) => a.mul(b),
            ("div", [a, b], []) => a.div(b),
            ("pow", [a, b], []) => a.pow(b),
            ("stopGradient", [x], []) => x.stop_gradient(),
            ("relu", [x], []) => x.relu(),
            ("sqrt", [x], []) => x.sqrt(),
            ("erf", [x], []) => x.erf(),
            ("rem", [a, b], []) => a.rem(b),
            ("modulo", [a, b], []) => a.modulo(b),
            ("minimum", [a, b], []) => a.minimum(b),
            ("maximum", [a, b], []) => a.maximum(b),
            ("equal", [a, b], []) => a.equal(b),
            ("less", [a, b], []) => a.less(b),
            ("lessOrEqual", [a, b], []) => a.less_or_equal(b),
            ("greater", [a, b], []) => a.greater(b),
            ("greaterOrEqual", [a, b], []) => a.greater_or_equal(b),
            ("and", [a, b], []) => a.and(b),
            ("or", [a, b], []) => a.or(b),
            ("xor", [a, b], []) => a.xor(b),
            ("not", [x], []) => x.not(),
            ("bitwiseAnd", [a, b], []) => a.bitwise_and(b),
            ("bitwiseOr", [a, b], []) => a.bitwise_or(b),
            ("bitwiseXor", [a, b], []) => a.bitwise_xor(b),
            ("bitwiseNot", [x], []) => x.bitwise_not(),
            ("shiftLeft", [a, b], []) => a.shift_left(b),
            ("shiftRight", [a, b], []) => a.shift_right(b),
            ("abs", [x], []) => x.abs(),
            ("neg", [x], []) => x.neg(),
            ("sign", [x], []) => x.sign(),
            ("floor", [x], []) => x.floor(),
            ("ceil", [x], []) => x.ceil(),
            ("round", [x], []) => x.round(),
            ("reciprocal", [x], []) => x.reciprocal(),
            ("exp", [x], []) => x.exp(),
            ("expm1", [x], []) => x.expm1(),
            ("log", [x], []) => x.log(),
            ("log1p", [x], []) => x.log1p(),
            ("sin", [x], []) => x.sin(),
            ("cos", [x], []) => x.cos(),
            ("tan", [x], []) => x.tan(),
            ("asin", [x], []) => x.asin(),
            ("acos", [x], []) => x.acos(),
            ("atan", [x], []) => x.atan(),
            ("sinh", [x], []) => x.sinh(),
            ("cosh", [x], []) => x.cosh(),
            ("tanh", [x], []) => x.tanh(),
            ("asinh", [x], []) => x.asinh(),
            ("acosh", [x], []) => x.acosh(),
            ("atanh", [x], []) => x.atanh(),
            ("sigmoid", [x], []) => x.sigmoid(),
            ("softplus", [x], []) => x.softplus(),
            ("gelu", [x], []) => x.gelu(),
            ("geluTanh", [x], []) => x.gelu_tanh(),
            ("hardSwish", [x], []) => x.hard_swish(),
            ("hardSigmoid", [x], [_, _]) => x.hard_sigmoid(numbers[0] as f32, numbers[1] as f32),
            ("leakyRelu", [x], [_]) => x.leaky_relu(numbers[0] as f32),
            ("prelu", [x, slopes], []) => x.prelu(slopes),
            ("elu", [x], [_]) => x.elu(numbers[0] as f32),
            ("clip", [x, min, max], []) => x.clip(Some(min), Some(max)),
            ("isNaN", [x], []) => x.is_nan(),
            ("isInf", [x], []) => x.is_inf(),
            ("select", [x, if_true, if_false], []) => x.select(if_true, if_false),
            ("matmul", [a, b], []) => a.matmul(b),
            ("quantize", [x, scale, zero], &[axis]) => x.quantize(scale, zero, axis),
            ("dequantize", [x, scale, zero], &[axis]) => x.dequantize(scale, zero, axis),
            // The zero points follow, if their flags are set.
            ("matmulInteger", [a, b, zeros @ ..], &[first, second]) => {
                let given = |zero: Option<&_>, flag| zero.copied().filter(|_| flag != 0);
                a.matmul_integer(b, given(zeros.first(), first), given(zeros.last(), second))
            }
            ("globalAveragePool", [x], []) => x.global_average_pool(),
            ("batchNorm", [x, scale, bias, mean, variance], [_]) => {
                x.batch_norm(scale, bias, mean, variance, numbers[0] as f32)
            }
            ("layerNorm", [x, scale, bias @ ..], &[axis, _]) => {
                x.layer_norm(scale, bias.first().copied(), axis, numbers[1] as f32)
            }
            ("instanceNorm", [x, scale, bias], [_]) => {
                x.instance_norm(scale, bias, numbers[0] as f32)
            }
            ("mean", [x], [keep_dims, axes @ ..]) => x.mean(axes, *keep_dims != 0),
            ("sum", [x], [keep_dims, axes @ ..]) => x.sum(axes, *keep_dims != 0),
            ("product", [x], [keep_dims, axes @ ..]) => x.product(axes, *keep_dims != 0),
            ("min", [x], [keep_dims, axes @ ..]) => x.min(axes, *keep_dims != 0),
            ("max", [x], [keep_dims, axes @ ..]) => x.max(axes, *keep_dims != 0),
            ("l2Norm", [x], [keep_dims, axes @ ..]) => x.l2_norm(axes, *keep_dims != 0),
            ("argMax", [x], &[keep_dims, axis]) => x.arg_max(axis, keep_dims != 0),
            ("argMin", [x], &[keep_dims, axis]) => x.arg_min(axis, keep_dims != 0),
            ("cumsum", [x], &[axis]) => x.cumsum(axis),
            ("logSoftmax", [x], &[axis]) => x.log_softmax(axis),
            ("softmax", [x], &[axis]) => x.softmax(axis),
            ("shape", [x], []) => x.shape(),
            ("reshape", [x], sizes) => x.reshape(sizes),
            ("reshapeTo", [x, sizes], []) => x.reshape_to(sizes),
            ("flatten", [x], &[axis]) => x.flatten(axis),
            ("unsqueeze", [x], axes) => x.unsqueeze(axes),
            ("transpose", [x], permutation) => x.transpose(permutation),
            ("slice", [x], &[axis, start, end, step]) => x.slice(axis, start, end, step),
            ("gather", [x, indices], &[axis]) => x.gather(indices, axis),
            ("gatherElements", [x, indices], &[axis]) => x.gather_elements(indices, axis),
            ("gatherND", [x, indices], &[batch]) => x.gather_nd(indices, batch as usize),
            ("scatterND", [x, indices, updates], &[mode]) => {
                x.scatter_nd(indices, updates, SCATTER_MODES[mode as usize])
            }
            ("replaceSlice", [x, start, values], &[axis]) => x.replace_slice(axis, start, values),
            ("assignSlice", [x, start, values], &[axis]) => x.assign_slice(axis, start, values),
            ("range", [start, limit, step], []) => Var::range(start, limit, step),
            ("squeeze", [x], axes) => x.squeeze(axes),
            ("expand", [x], sizes) => x.expand(sizes),
            ("expandTo", [x, sizes], []) => x.expand_to(sizes),
            ("tile", [x], repeats) => x.tile(repeats),
            ("pad", [x, constant @ ..], [mode, amounts @ ..]) => {
                x.pad(amounts, PAD_MODES[*mode as usize], constant.first().copied())
            }
            ("tril", [x], &[diagonal]) => x.tril(diagonal),
            ("triu", [x], &[diagonal]) => x.triu(diagonal),
            ("resize", [x], [how, sizes @ ..]) => x.resize(sizes, INTERPOLATIONS[*how as usize]),
            ("resizeTo", [x, sizes], &[how]) => x.resize_to(sizes, INTERPOLATIONS[how as usize]),
            ("concat", parts, &[axis]) => Var::concat(parts.iter().copied(), axis),
            ("nonZero", [x], []) => x.non_zero(),
            ("compress", [x, condition], &[axis]) => x.compress(condition, axis),
            ("nonMaxSuppression", [boxes, scores], &[limit, ..]) => {
                let min_score = numbers.get(2).map(|&it| it as f32);
                boxes.non_max_suppression(scores, limit as usize, numbers[1] as f32, min_score)
            }
            _ => Err(unknown(operator)),
        })
    }

    pub fn cast(&mut self, var: usize, dtype: &str) -> Result<usize> {
        let dtype = dtype.parse()?;
        self.add(|this| this.vars[var].cast(dtype))
    }

    #[wasm_bindgen(js_name = quantizeDynamically)]
    pub fn quantize_dynamically(&mut self, var: usize) -> Result<Vec<usize>> {
        self.add_all(&|this| {
            let (elements, scale, zero_point) = this.vars[var].quantize_dynamically()?;
            Ok(vec![elements, scale, zero_point])
        })
    }

    /// The operands are the input, the filters and perhaps the bias.
    pub fn conv(&mut self, operands: &[usize], groups: usize, window: Window) -> Result<usize> {
        self.add(|this| {
            let vars = this.vars(operands);
            vars[0].conv(vars[1], vars.get(2).copied(), &window.0, groups)
        })
    }

    #[wasm_bindgen(js_name = maxPool)]
    pub fn max_pool(&mut self, var: usize, size: &[usize], window: Window) -> Result<usize> {
        self.add(|this| this.vars[var].max_pool(size, &window.0))
    }

    #[wasm_bindgen(js_name = maxPoolWithIndices)]
    pub fn max_pool_with_indices(
        &mut self,
        var: usize,
        size: &[usize],
        window: Window,
    ) -> Result<Vec<usize>> {
        self.add_all(&|this| {
            let (maxima, indices) = this.vars[var].max_pool_with_indices(size, &window.0)?;
            Ok(vec![maxima, indices])
        })
    }

    #[wasm_bindgen(js_name = averagePool)]
    pub fn average_pool(
        &mut self,
        var: usize,
        size: &[usize],
        counts_padding: bool,
        window: Window,
    ) -> Result<usize> {
        self.add(|this| this.vars[var].average_pool(size, &window.0, counts_padding))
    }

    /// The operands are as for `conv`.
    #[wasm_bindgen(js_name = convTranspose)]
    pub fn conv_transpose(
        &mut self,
        operands: &[usize],
        groups: usize,
        output_padding: &[usize],
        window: Window,
    ) -> Result<usize> {
        self.add(|this| {
            let vars = this.vars(operands);
            vars[0].conv_transpose(vars[1], vars.get(2).copied(), &window.0, groups, output_padding)
        })
    }

    /// As `apply`, for an operator with several results.
    #[wasm_bindgen(js_name = applyAll)]
    pub fn apply_all(
        &mut self,
        operator: &str,
        operands: &[usize],
        numbers: &[f64],
    ) -> Result<Vec<usize>> {
        let integers: Vec<_> = numbers.iter().map(|&number| number as i64).collect();
        self.add_all(&|this| match (operator, &*this.vars(operands), &*integers) {
            ("split", [x], [axis, sizes @ ..]) => x.split(sizes, *axis),
            ("topK", [x, k], &[axis, largest]) => {
                x.top_k(k, axis, largest != 0).map(|(values, indices)| vec![values, indices])
            }
            ("unique", [x], &[axis, sorted]) => x
                .unique(axis, sorted != 0)
                .map(|it| vec![it.values, it.indices, it.inverse, it.counts]),
            _ => Err(unknown(operator)),
        })
    }

    pub fn kernel(&mut self, call: KernelCall, inputs: &[usize]) -> Result<Vec<usize>> {
        self.add_all(&|this| this.graph.kernel(&call.0, this.vars(inputs)))
    }

    pub fn external(
        &mut self,
        name: &str,
        data: &Uint8Array,
        inputs: &[usize],
    ) -> Result<Vec<usize>> {
        let data = tensor::copied::<u8>(data)?;
        let apply = || self.graph.external(name, data, self.vars(inputs));
        let outputs = self.graph.with_source(&self.source, apply)?;
        Ok(outputs.into_iter().map(|output| self.keep(output)).collect())
    }
}

#[wasm_bindgen]
pub struct Window(compnode::Window);

#[wasm_bindgen]
impl Window {
    #[wasm_bindgen(constructor)]
    pub fn new(
        strides: Vec<usize>,
        dilations: Vec<usize>,
        paddings: Vec<usize>,
        same: Option<String>,
        ceil_mode: bool,
    ) -> Self {
        let padding = match same.as_deref() {
            Some("same-upper") => Padding::SameUpper,
            Some(_) => Padding::SameLower,
            None if paddings.is_empty() => Padding::None,
            None => Padding::Explicit(paddings),
        };
        let window = compnode::Window::new().with_strides(strides).with_dilations(dilations);
        Self(window.with_padding(padding).with_ceil_mode(ceil_mode))
    }
}

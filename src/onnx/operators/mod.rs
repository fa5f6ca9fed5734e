//! The tables of ONNX operators, with each opset's meaning.

mod activations;
mod angle;
mod bit_packing;
mod block_quantized;
mod elementwise;
mod indicators;
mod integer_products;
mod losses;
mod matmuls;
mod movement;
mod normalisation;
mod pooling;
mod qlinear;
mod quantization;
mod random;
mod recurrent;
mod reductions;
mod sampling;
mod search;
mod signal;
mod spatial;
mod transformers;

pub(super) use block_quantized::gather_four_bits;

use super::node::{Node, required};
use super::tensor;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::ir::Operator;
use crate::ops;
use crate::ops::Statistic;

pub(super) type Importer = fn(&mut Node<'_>) -> Result<Var>;

pub(super) const OPERATORS: &[(&str, Importer)] = &[
    ("Abs", |n| n.input(0)?.abs()),
    ("Acos", |n| n.input(0)?.acos()),
    ("Acosh", |n| n.input(0)?.acosh()),
    ("Add", |n| n.input(0)?.add(&n.input(1)?)),
    ("AffineGrid", sampling::affine_grid),
    ("And", |n| n.input(0)?.and(&n.input(1)?)),
    ("ArgMax", |n| reductions::arg_extreme(n, true)),
    ("ArgMin", |n| reductions::arg_extreme(n, false)),
    ("Asin", |n| n.input(0)?.asin()),
    ("Asinh", |n| n.input(0)?.asinh()),
    ("Atan", |n| n.input(0)?.atan()),
    ("Atanh", |n| n.input(0)?.atanh()),
    ("Attention", transformers::attention),
    ("AveragePool", pooling::average_pool),
    ("BatchNormalization", normalisation::batch),
    ("Bernoulli", random::bernoulli),
    ("BitCast", elementwise::bit_cast),
    ("BitShift", elementwise::bit_shift),
    ("BitwiseAnd", |n| n.input(0)?.bitwise_and(&n.input(1)?)),
    ("BitwiseNot", |n| n.input(0)?.bitwise_not()),
    ("BitwiseOr", |n| n.input(0)?.bitwise_or(&n.input(1)?)),
    ("BitwiseXor", |n| n.input(0)?.bitwise_xor(&n.input(1)?)),
    ("BlackmanWindow", signal::blackman_window),
    ("Cast", cast),
    ("CastLike", elementwise::cast_like),
    ("CausalConvWithState", spatial::causal_conv_with_state),
    ("Ceil", |n| n.input(0)?.ceil()),
    ("Celu", activations::celu),
    ("CenterCropPad", movement::center_crop_pad),
    ("Clip", elementwise::clip),
    ("Col2Im", spatial::col2im),
    ("Compress", search::compress),
    ("Concat", |n| Var::concat(&n.all_inputs()?, required(n.int("axis")?, "axis")?)),
    ("Constant", constant),
    ("ConstantOfShape", movement::constant_of_shape),
    ("Conv", conv),
    ("ConvInteger", integer_products::conv_integer),
    ("ConvTranspose", spatial::conv_transpose),
    ("Cos", |n| n.input(0)?.cos()),
    ("Cosh", |n| n.input(0)?.cosh()),
    ("CumProd", |n| reductions::cumulative(n, ops::Total::Product)),
    ("CumSum", |n| reductions::cumulative(n, ops::Total::Sum)),
    ("DFT", signal::dft),
    ("DeformConv", sampling::deform_conv),
    ("DepthToSpace", spatial::depth_to_space),
    ("DequantizeLinear", quantization::dequantize),
    ("Det", |n| n.input(0)?.unary(ops::Determinant)),
    ("Div", |n| n.input(0)?.div(&n.input(1)?)),
    ("Dropout", movement::dropout),
    ("DynamicQuantizeLinear", quantization::quantize_dynamically),
    ("Einsum", reductions::einsum),
    ("Elu", |n| n.input(0)?.elu(n.float("alpha")?.unwrap_or(1.0))),
    ("Equal", |n| n.input(0)?.equal(&n.input(1)?)),
    ("Erf", |n| n.input(0)?.erf()),
    ("Exp", |n| n.input(0)?.exp()),
    ("Expand", |n| n.input(0)?.expand_to(&n.input(1)?)),
    ("Expm1", |n| n.input(0)?.expm1()),
    ("EyeLike", indicators::eye_like),
    ("Flatten", |n| n.input(0)?.flatten(n.int("axis")?.unwrap_or(1))),
    ("Floor", |n| n.input(0)?.floor()),
    ("GRU", recurrent::gru),
    ("Gather", |n| n.input(0)?.gather(&n.input(1)?, n.int("axis")?.unwrap_or(0))),
    ("GatherElements", movement::gather_elements),
    ("GatherND", movement::gather_nd),
    ("GeGLU", activations::geglu),
    ("Gelu", activations::gelu),
    ("Gemm", gemm),
    ("GlobalAveragePool", |n| n.input(0)?.global_average_pool()),
    ("GlobalLpPool", pooling::global_lp_pool),
    ("GlobalMaxPool", pooling::global_max_pool),
    ("Greater", |n| n.input(0)?.greater(&n.input(1)?)),
    ("GreaterOrEqual", |n| n.input(0)?.greater_or_equal(&n.input(1)?)),
    ("GridSample", sampling::grid_sample),
    ("GroupNormalization", normalisation::group),
    ("GroupedMatMul", matmuls::grouped_matmul),
    ("HammingWindow", signal::hamming_window),
    ("HannWindow", signal::hann_window),
    ("HardSigmoid", activations::hard_sigmoid),
    ("HardSwish", |n| n.input(0)?.hard_swish()),
    ("Hardmax", reductions::hardmax),
    ("Identity", |n| n.input(0)),
    ("InstanceNormalization", normalisation::instance),
    ("IsInf", elementwise::is_inf),
    ("IsNaN", |n| n.input(0)?.is_nan()),
    ("LRN", pooling::local_response_normalization),
    ("LSTM", recurrent::lstm),
    ("LayerNormalization", normalisation::layer),
    ("LeakyRelu", |n| n.input(0)?.leaky_relu(n.float("alpha")?.unwrap_or(0.01))),
    ("Less", |n| n.input(0)?.less(&n.input(1)?)),
    ("LessOrEqual", |n| n.input(0)?.less_or_equal(&n.input(1)?)),
    ("Log", |n| n.input(0)?.log()),
    ("Log1p", |n| n.input(0)?.log1p()),
    ("LogCumSumExp", reductions::log_cum_sum_exp),
    ("LogSoftmax", |n| reductions::softmax(n, true)),
    ("LpNormalization", normalisation::lp),
    ("LpPool", pooling::lp_pool),
    ("MatMul", |n| n.input(0)?.matmul(&n.input(1)?)),
    ("MatMulInteger", quantization::matmul_integer),
    ("Max", |n| elementwise::fold(n, Var::maximum)),
    ("MaxPool", pooling::max_pool),
    ("MaxUnpool", pooling::max_unpool),
    ("Mean", elementwise::mean),
    ("MeanVarianceNormalization", reductions::mean_variance_normalisation),
    ("MelWeightMatrix", signal::mel_weight_matrix),
    ("Min", |n| elementwise::fold(n, Var::minimum)),
    ("Mish", activations::mish),
    ("Mod", elementwise::modulo),
    ("Mul", |n| n.input(0)?.mul(&n.input(1)?)),
    ("Multinomial", random::multinomial),
    ("Neg", |n| n.input(0)?.neg()),
    ("NegativeLogLikelihoodLoss", losses::negative_log_likelihood),
    ("NonMaxSuppression", search::non_max_suppression),
    ("NonZero", |n| n.input(0)?.non_zero()),
    ("Not", |n| n.input(0)?.not()),
    ("OneHot", indicators::one_hot),
    ("Or", |n| n.input(0)?.or(&n.input(1)?)),
    ("PRelu", |n| n.input(0)?.prelu(&n.input(1)?)),
    ("Pack", bit_packing::pack),
    ("Pad", movement::pad),
    ("Pow", |n| n.input(0)?.pow(&n.input(1)?)),
    ("QLinearConv", integer_products::qlinear_conv),
    ("QLinearMatMul", integer_products::qlinear_matmul),
    ("QuantizeLinear", quantization::quantize),
    ("RMSNormalization", normalisation::root_mean_square),
    ("RNN", recurrent::rnn),
    ("RandomNormal", |n| random::of_shape(n, ops::Distribution::Normal)),
    ("RandomNormalLike", |n| random::like(n, ops::Distribution::Normal)),
    ("RandomUniform", |n| random::of_shape(n, ops::Distribution::Uniform)),
    ("RandomUniformLike", |n| random::like(n, ops::Distribution::Uniform)),
    ("Range", movement::range),
    ("Reciprocal", |n| n.input(0)?.reciprocal()),
    ("ReduceL1", |n| reductions::sum_of(n, Var::abs)),
    ("ReduceL2", |n| reductions::reduce(n, Statistic::L2)),
    ("ReduceLogSum", reductions::log_sum),
    ("ReduceLogSumExp", reductions::log_sum_exp),
    ("ReduceMax", |n| reductions::reduce(n, Statistic::Max)),
    ("ReduceMean", |n| reductions::reduce(n, Statistic::Mean)),
    ("ReduceMin", |n| reductions::reduce(n, Statistic::Min)),
    ("ReduceProd", |n| reductions::reduce(n, Statistic::Product)),
    ("ReduceSum", |n| reductions::reduce(n, Statistic::Sum)),
    ("ReduceSumSquare", |n| reductions::sum_of(n, |x| x.mul(x))),
    ("Relu", |n| n.input(0)?.relu()),
    ("Reshape", reshape),
    ("Resize", spatial::resize),
    ("ReverseSequence", movement::reverse_sequence),
    ("RoiAlign", sampling::roi_align),
    ("RotaryEmbedding", transformers::rotary_embedding),
    ("Round", |n| n.input(0)?.round()),
    ("STFT", signal::stft),
    ("Scatter", movement::scatter_elements),
    ("ScatterElements", movement::scatter_elements),
    ("ScatterND", movement::scatter_nd),
    ("Selu", activations::selu),
    ("Shape", shape),
    ("Shrink", activations::shrink),
    ("Sigmoid", |n| n.input(0)?.sigmoid()),
    ("Sign", |n| n.input(0)?.sign()),
    ("SimplifiedLayerNormalization", normalisation::root_mean_square),
    ("Sin", |n| n.input(0)?.sin()),
    ("Sinh", |n| n.input(0)?.sinh()),
    ("Size", |n| n.input(0)?.unary(ops::Count)),
    ("Slice", slice),
    ("Softmax", |n| reductions::softmax(n, false)),
    ("SoftmaxCrossEntropyLoss", losses::softmax_cross_entropy),
    ("Softplus", |n| n.input(0)?.softplus()),
    ("Softsign", activations::softsign),
    ("SpaceToDepth", movement::space_to_depth),
    ("Split", movement::split),
    ("Sqrt", |n| n.input(0)?.sqrt()),
    ("Squeeze", movement::squeeze),
    ("Sub", |n| n.input(0)?.sub(&n.input(1)?)),
    ("Sum", |n| elementwise::fold(n, Var::add)),
    ("SwiGLU", activations::swiglu),
    ("Swish", activations::swish),
    ("Tan", |n| n.input(0)?.tan()),
    ("Tanh", |n| n.input(0)?.tanh()),
    ("TensorScatter", movement::tensor_scatter),
    ("ThresholdedRelu", activations::thresholded_relu),
    ("Tile", |n| n.graph.apply(ops::Repeat::Tile, &[&n.input(0)?, &n.input(1)?])),
    ("TopK", search::top_k),
    ("Transpose", |n| n.input(0)?.unary(ops::Transpose { permutation: n.ints("perm")? })),
    ("Trilu", movement::trilu),
    ("Unique", search::unique),
    ("Unpack", bit_packing::unpack),
    ("Unsqueeze", unsqueeze),
    ("Upsample", spatial::upsample),
    ("Where", angle::select),
    ("Xor", |n| n.input(0)?.xor(&n.input(1)?)),
];

/// ONNX Runtime's own operators. Each is built from the same ones as the standard operators are.
#[rustfmt::skip]
pub(super) const MICROSOFT: &[(&str, Importer)] = &[
    ("com.microsoft::Attention", transformers::projected_attention),
    ("com.microsoft::BiasGelu", |n| transformers::biased(n.input(0)?, Some(n.input(1)?))?.gelu()),
    ("com.microsoft::DequantizeLinear", quantization::dequantize),
    ("com.microsoft::DynamicQuantizeLSTM", recurrent::dynamic_quantize_lstm),
    ("com.microsoft::DynamicQuantizeMatMul", integer_products::dynamic_quantize_matmul),
    ("com.microsoft::EmbedLayerNormalization", transformers::embed_and_normalise),
    ("com.microsoft::FastGelu", |n| transformers::biased(n.input(0)?, n.optional_input(1))?.gelu_tanh()),
    ("com.microsoft::FusedConv", spatial::fused_conv),
    ("com.microsoft::FusedMatMul", matmuls::fused_matmul),
    ("com.microsoft::GatherBlockQuantized", block_quantized::gather_bytes),
    ("com.microsoft::Gelu", |n| n.input(0)?.gelu()),
    ("com.microsoft::GroupQueryAttention", transformers::group_query_attention),
    ("com.microsoft::MatMulIntegerToFloat", integer_products::matmul_integer_to_float),
    ("com.microsoft::MatMulNBits", block_quantized::matmul),
    ("com.microsoft::MultiHeadAttention", transformers::multi_head_attention),
    ("com.microsoft::QGemm", integer_products::qgemm),
    ("com.microsoft::QLinearAdd", |n| qlinear::binary(n, Var::add)),
    ("com.microsoft::QLinearAveragePool", |n| qlinear::unary(n, qlinear::average_pool)),
    ("com.microsoft::QLinearConcat", qlinear::concat),
    ("com.microsoft::QLinearGlobalAveragePool", |n| qlinear::unary(n, qlinear::global_average_pool)),
    ("com.microsoft::QLinearLeakyRelu", |n| qlinear::unary(n, qlinear::leaky_relu)),
    ("com.microsoft::QLinearMul", |n| qlinear::binary(n, Var::mul)),
    ("com.microsoft::QLinearSigmoid", |n| qlinear::unary(n, |_, x| x.sigmoid())),
    ("com.microsoft::QLinearSoftmax", |n| qlinear::unary(n, qlinear::softmax)),
    ("com.microsoft::QLinearWhere", qlinear::select),
    ("com.microsoft::QuantizeLinear", quantization::quantize),
    ("com.microsoft::QuickGelu", transformers::quick_gelu),
    ("com.microsoft::RotaryEmbedding", transformers::microsoft_rotary_embedding),
    ("com.microsoft::SkipLayerNormalization", |n| transformers::skip_and_normalise(n, true)),
    ("com.microsoft::SkipSimplifiedLayerNormalization", |n| transformers::skip_and_normalise(n, false)),
];

fn cast(n: &mut Node<'_>) -> Result<Var> {
    // Both concern only 8-bit floats.
    n.ignore(&["saturate", "round_mode"]);
    n.input(0)?.cast(tensor::dtype(required(n.int("to")?, "to")?)?)
}

fn constant(n: &mut Node<'_>) -> Result<Var> {
    let value = if let Some(tensor) = n.tensor("value")? {
        tensor
    } else if let Some(value) = n.float("value_float")? {
        Tensor::scalar(value)
    } else if let Some(value) = n.int("value_int")? {
        Tensor::scalar(value)
    } else if let Some(values) = n.floats("value_floats")? {
        Tensor::from_vec([values.len()], values)?
    } else if let Some(values) = n.ints("value_ints")? {
        Tensor::from_vec([values.len()], values)?
    } else {
        return Err(unsupported!("only dense numeric values are supported"));
    };
    n.graph.constant(value)
}

fn conv(n: &mut Node<'_>) -> Result<Var> {
    let (filters, groups) = spatial::filters(n)?;
    n.input(0)?.conv(&filters, n.optional_input(2).as_ref(), &spatial::window(n, false)?, groups)
}

fn gemm(n: &mut Node<'_>) -> Result<Var> {
    let given = [Some(n.input(0)?), Some(n.input(1)?), n.optional_input(2)];
    let operator =
        ops::MatMul::Gemm { transposed: [n.flag("transA", false)?, n.flag("transB", false)?] };
    let dtype = operator.dtypes(&Vec::from_iter(present(&given).iter().map(|it| it.dtype())))?[0];
    // All of it is done in f32: scaling may bring back a product that f16 cannot hold.
    let wide: Vec<_> =
        present(&given).iter().map(|it| it.cast(DType::F32)).collect::<Result<_>>()?;
    let scaled = |var: &Var, factor: Option<f32>| match factor.filter(|&factor| factor != 1.0) {
        Some(factor) => var.mul(&var.graph().constant(Tensor::scalar(factor))?),
        None => Ok(var.clone()),
    };
    let product = scaled(&n.graph.apply(operator, &Vec::from_iter(&wide))?, n.float("alpha")?)?;
    let sum = match (wide.get(2), n.float("beta")?) {
        // As in BLAS, a term scaled by zero is not read.
        (None, _) | (_, Some(0.0)) => product,
        (Some(term), beta) => product.add(&scaled(term, beta)?)?,
    };
    sum.narrowed_to(dtype)
}

fn reshape(n: &mut Node<'_>) -> Result<Var> {
    let zero_copies = !n.flag("allowzero", false)?;
    n.graph.apply(ops::Reshape { zero_copies }, &[&n.input(0)?, &n.input(1)?])
}

fn shape(n: &mut Node<'_>) -> Result<Var> {
    let (start, end) = (n.int("start")?.unwrap_or(0), n.int("end")?.unwrap_or(i64::MAX));
    n.input(0)?.unary(ops::Shape { start, end })
}

fn slice(n: &mut Node<'_>) -> Result<Var> {
    let inputs = [
        Some(n.input(0)?),
        Some(required(n.moved("starts", 10, 1)?, "starts")?),
        Some(required(n.moved("ends", 10, 2)?, "ends")?),
        n.moved("axes", 10, 3)?,
        n.optional_input(4),
    ];
    n.graph.apply(ops::Slice { has_axes: inputs[3].is_some() }, &present(&inputs))
}

fn unsqueeze(n: &mut Node<'_>) -> Result<Var> {
    n.graph.apply(ops::Unsqueeze, &[&n.input(0)?, &required(n.moved("axes", 13, 1)?, "axes")?])
}

pub(super) fn present(inputs: &[Option<Var>]) -> Vec<&Var> {
    inputs.iter().flatten().collect()
}

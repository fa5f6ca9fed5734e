//! A small computation for each rule, and for each way that a rule can go.

use crate::harness::*;
use crate::operators::lone_node::Lone;
use crate::protobuf;

type Build = Box<dyn Fn(&[Var]) -> Result<Var>>;

pub struct Case {
    pub name: String,
    pub shapes: Vec<Vec<usize>>,
    source: Source,
}

enum Source {
    Built(Build),
    /// An ONNX node and its opset. Constants follow its inputs, and `None` leaves one out.
    Loaded(Lone, i64, Vec<Option<Tensor>>),
}

impl Case {
    /// The inputs, which are named by their numbers, and the output. Unless `is_fixed`, each size but 1
    /// is a name, and equal sizes have the same one.
    pub fn build(&self, node: &CompNode, is_fixed: bool) -> Result<(Vec<Var>, Var)> {
        let names = Vec::from_iter((0..self.shapes.len()).map(|it| it.to_string()));
        let (operator, opset, constants) = match &self.source {
            Source::Loaded(operator, opset, constants) => (operator, *opset, constants),
            Source::Built(build) => {
                let graph = Graph::new(node);
                let declare = |(name, shape): (&String, &Vec<usize>)| {
                    let dim = |&len: &usize| match is_fixed || len == 1 {
                        true => Dim::from(len),
                        false => Dim::from(&*format!("n{len}")),
                    };
                    graph.input(name, DType::F32, shape.iter().map(dim))
                };
                let inputs =
                    names.iter().zip(&self.shapes).map(declare).collect::<Result<Vec<_>>>()?;
                return build(&inputs).map(|y| (inputs, y));
            }
        };

        let (mut operator, mut graph) = (operator.0.clone().each(1, &names), protobuf::message());
        for (name, shape) in names.iter().zip(&self.shapes) {
            let dim = |&len: &usize| match is_fixed {
                true => protobuf::message().int(1, len as i64),
                false => protobuf::message().bytes(2, format!("n{len}")),
            };
            let shape = protobuf::message().each(1, &Vec::from_iter(shape.iter().map(dim)));
            let ty = protobuf::message().bytes(1, protobuf::message().int(1, 1).bytes(2, shape));
            graph = graph.bytes(11, protobuf::message().bytes(1, name).bytes(2, ty));
        }
        for (index, constant) in constants.iter().enumerate() {
            let name = constant.as_ref().map_or(String::new(), |_| format!("constant{index}"));
            operator = operator.bytes(1, &name);
            graph = graph
                .each(5, constant.as_ref().map(|it| protobuf::initializer(&name, it)).as_slice());
        }
        let graph =
            graph.bytes(1, operator.bytes(2, "y")).bytes(12, protobuf::message().bytes(1, "y"));
        let model = Model::from_onnx(node, &protobuf::model(opset, graph))?;
        Ok((names.iter().map(|it| model.value(it)).collect::<Result<_>>()?, model.value("y")?))
    }
}

macro_rules! built {
    ($(|$($input:ident: $shape:tt),+| $body:expr;)*) => {
        vec![$(Case {
            name: format!("{} of {}", stringify!($body), stringify!($($shape),+)),
            shapes: vec![$($shape.to_vec()),+],
            source: Source::Built(Box::new(|inputs| {
                let [$($input),+] = inputs else { unreachable!() };
                $body
            })),
        }),*]
    };
}

const SCALAR: [usize; 0] = [];

fn indices(like: &Var, shape: &[usize], values: &[i64]) -> Result<Var> {
    like.graph().constant(tensor(shape, values))
}

fn window(strides: &[usize], dilations: &[usize], pads: &[usize]) -> Window {
    Window::new()
        .with_strides(strides)
        .with_dilations(dilations)
        .with_padding(Padding::Explicit(pads.into()))
}

fn same(padding: Padding) -> Window {
    Window::new().with_strides([2, 3]).with_padding(padding)
}

/// Inputs are between -1 and 1, and no two are near each other or near 0.
pub fn cases() -> Vec<Case> {
    [elementwise(), products(), reductions(), movements(), windows(), loaded()]
        .into_iter()
        .flatten()
        .collect()
}

fn elementwise() -> Vec<Case> {
    built! {
        |x: [7]| x.abs()?.mul(&x.neg()?);
        |x: [7]| x.relu();
        |x: [7]| x.sign()?.mul(x)?.add(&x.floor()?)?.add(&x.ceil()?);
        |x: [7]| x.elu(0.7);
        |x: [7]| x.leaky_relu(0.2);
        |x: [10]| x.mul(5.0)?.hard_swish();
        |x: [10]| x.mul(5.0)?.hard_sigmoid(0.25, 0.5);
        |x: [7]| x.mul(3.0)?.gelu();
        |x: [7]| x.mul(3.0)?.gelu_tanh();
        |x: [7]| x.mul(3.0)?.sigmoid();
        |x: [7]| x.mul(3.0)?.softplus();
        |x: [7]| x.erf();
        |x: [7]| x.exp();
        |x: [7]| x.expm1();
        |x: [7]| x.add(1.5)?.log();
        |x: [7]| x.mul(0.5)?.log1p();
        |x: [7]| x.add(1.5)?.reciprocal();
        |x: [7]| x.add(1.5)?.sqrt();
        |x: [7]| x.sin()?.add(&x.cos()?.mul(2.0)?);
        |x: [7]| x.tan();
        |x: [7]| x.mul(0.8)?.asin()?.add(&x.mul(0.7)?.acos()?.mul(3.0)?);
        |x: [7]| x.mul(2.0)?.atan();
        |x: [7]| x.sinh()?.add(&x.cosh()?.mul(2.0)?);
        |x: [7]| x.mul(2.0)?.tanh();
        |x: [7]| x.mul(2.0)?.asinh();
        |x: [7]| x.add(2.5)?.acosh();
        |x: [7]| x.mul(0.8)?.atanh();
        |x: [10]| x.clamp(-0.4, 0.6);
        |a: [2, 1, 4], b: [3, 1]| a.add(b);
        |a: [4], b: [3, 4]| a.sub(b);
        |a: [2, 3], b: SCALAR| a.mul(b);
        |a: [2, 3], b: [2, 1]| a.div(&b.add(2.0)?);
        |a: [2, 3], b: [3]| a.add(1.5)?.pow(b);
        |x: [7]| x.pow(2.0)?.add(&x.pow(3.0)?)?.add(&x.pow(0.0)?);
        |a: [4], b: [1]| a.add(10.0)?.rem(&b.mul(0.1)?.add(4.0)?);
        |a: [4], b: [1]| a.sub(10.0)?.modulo(&b.mul(0.1)?.add(4.0)?);
        |a: [2, 3], b: [3]| a.minimum(b)?.add(&a.maximum(b)?.mul(3.0)?);
        |x: [7]| x.maximum(x);
        |a: [2, 3], b: [3]| a.prelu(b);
        |a: [2, 1], b: [3], c: [2, 3]| c.greater(0.0)?.select(a, b);
    }
}

fn products() -> Vec<Case> {
    built! {
        |a: [2, 3], b: [3, 4]| a.matmul(b);
        |a: [2, 5, 3], b: [3, 4]| a.matmul(b);
        |a: [3], b: [3, 4]| a.matmul(b);
        |a: [2, 4, 3], b: [3]| a.matmul(b);
        |a: [3], b: [2, 3, 4]| a.matmul(b);
        |a: [3], b: [3]| a.matmul(b);
        |a: [2, 3], b: [5, 3, 4]| a.matmul(b);
        |a: [2, 1, 4, 3], b: [5, 3, 2]| a.matmul(b);
        |q: [2, 3, 4], k: [2, 5, 4], v: [2, 5, 4], mask: [3, 5]|
            q.matmul(&k.transpose([0, 2, 1])?)?.mul(0.5)?.add(mask)?.softmax(-1)?.matmul(v);
    }
}

fn reductions() -> Vec<Case> {
    built! {
        |x: [2, 3, 4]| x.sum([0, -1], false);
        |x: [2, 3]| x.sum([], true);
        |x: [2, 3, 4]| x.mean([1], true)?.add(&x.mean([], false)?);
        |x: [3, 4]| x.product([1], false);
        |x: [3, 4]| x.mul(&x.graph().constant(tensor(&[3, 4], &[0f32, 1., 1., 1., 0., 0., 1., 1., 1., 1., 1., 1.]))?)?.product([1], true);
        |x: [3, 4]| x.min([0], false)?.mul(&x.max([1], true)?);
        |x: [3, 4]| x.add(2.0)?.l2_norm([1], false);
        |x: [2, 3, 2, 2]| x.global_average_pool();
        |x: [3, 4]| x.cumsum(1);
        |x: [3, 4]| x.mul(3.0)?.softmax(0);
        |x: [3, 4]| x.mul(3.0)?.log_softmax(-1);
        |x: [2, 8], scale: [8], bias: [8]| x.layer_norm(scale, Some(bias), -1, 1e-2);
        |x: [2, 3, 4], scale: [3, 4]| x.layer_norm(scale, None, 1, 1e-2);
        |x: [2, 3, 7], scale: [3], bias: [3]| x.instance_norm(scale, bias, 1e-2);
        |x: [2, 3, 4], a: [3], b: [3], m: [3], v: [3]| x.batch_norm(a, b, m, &v.add(2.0)?, 1e-2);
        |x: [3, 5]| Ok(x.top_k(&indices(x, &[1], &[2])?, 1, true)?.0);
    }
}

fn movements() -> Vec<Case> {
    use PadMode::*;
    built! {
        |x: [2, 3, 4]| x.reshape([0, -1])?.unsqueeze([1])?.flatten(2)?.unsqueeze([0])?.squeeze([0]);
        |x: [2, 3, 4]| x.transpose([2, 0, 1]);
        |start: SCALAR, step: SCALAR| Var::range(start, &start.add(&step.mul(3.5)?)?, step);
        |a: [2, 3], b: [2, 4]| Var::concat([a, b, a], -1);
        |x: [2, 6]| x.split([1, 2, 3], 1).and_then(|it| it[0].mul(&it[2]));
        |x: [3, 6]| x.slice(1, 1, -2, 1);
        |x: [3, 6]| x.slice(-1, 4, 0, -2);
        |x: [3, 4], c: SCALAR| x.pad([1, -1, 2, 1], Constant, Some(c));
        |x: [3, 4]| x.pad([1, 2, 2, 0], Edge, None);
        |x: [3, 4]| x.pad([2, 0, 1, 3], Reflect, None);
        |x: [3, 4]| x.pad([0, 2, 1, 1], Wrap, None);
        |x: [3, 1]| x.expand([2, 1, 4]);
        |x: [2, 3]| x.tile([2, 3]);
        |x: [2, 3, 3]| x.tril(0)?.add(&x.triu(1)?.mul(2.0)?);
        |x: [4, 3]| x.gather(&indices(x, &[2, 2], &[1, -1, 1, 0])?, 0);
        |x: [2, 4, 3]| x.gather(&indices(x, &[3], &[3, 3, 0])?, 1);
        |x: [2, 3]| x.gather_elements(&indices(x, &[2, 2], &[2, 2, 0, 1])?, 1);
        |x: [2, 3, 2]| x.gather_nd(&indices(x, &[3, 2], &[0, 1, 1, 2, 0, 1])?, 0);
        |x: [2, 3, 2]| x.gather_nd(&indices(x, &[2, 1], &[2, 0])?, 1);
        |x: [4, 2], u: [3, 2]| x.scatter_nd(&indices(x, &[3, 1], &[2, 0, 2])?, u, ScatterMode::Replace);
        |x: [4, 2], u: [3, 2]| x.scatter_nd(&indices(x, &[3, 1], &[2, 0, 2])?, u, ScatterMode::Add);
        |x: [4, 2], u: [3, 2]| x.scatter_nd(&indices(x, &[3, 1], &[2, 0, 2])?, u, ScatterMode::Mean);
        |x: [4, 2], u: [3, 2]| x.scatter_nd(&indices(x, &[3, 1], &[2, 0, 2])?, u, ScatterMode::Max);
        |x: [2, 5], u: [2, 3]| x.replace_slice(1, &indices(x, &[], &[1])?, u);
    }
}

fn windows() -> Vec<Case> {
    use {Interpolation::*, Padding::*};
    built! {
        |x: [2, 3, 5, 4], w: [2, 3, 3, 3], b: [2]| x.conv(w, Some(b), &window(&[1, 1], &[1, 1], &[1, 1, 1, 1]), 1);
        |x: [2, 3, 6], w: [2, 3, 2]| x.conv(w, Option::None, &window(&[1], &[2], &[3, 0]), 1);
        |x: [2, 4, 6, 7], w: [6, 2, 3, 2]| x.conv(w, Option::None, &window(&[2, 3], &[1, 2], &[1, 0, 0, 2]), 2);
        |x: [2, 3, 4, 4], w: [3, 1, 3, 3]| x.conv(w, Option::None, &window(&[1, 1], &[1, 1], &[1, 1, 1, 1]), 3);
        |x: [1, 2, 6, 7], w: [3, 2, 3, 2]| x.conv(w, Option::None, &same(SameUpper), 1);
        |x: [1, 2, 6, 8], w: [3, 2, 3, 1]| x.conv(w, Option::None, &same(SameLower), 1);
        |x: [1, 2, 3, 4, 3], w: [2, 2, 2, 2, 2]| x.conv(w, Option::None, &Window::new().with_strides([1, 2, 1]), 1);
        |x: [2, 4, 3, 3], w: [4, 3, 3, 2], b: [6]|
            x.conv_transpose(w, Some(b), &window(&[2, 2], &[1, 2], &[1, 0, 0, 1]), 2, [1, 0]);
        |x: [1, 2, 3, 3], w: [2, 2, 3, 4]| x.conv_transpose(w, Option::None, &same(SameUpper), 1, []);
        |x: [1, 2, 3, 3], w: [2, 2, 3, 2]| x.conv_transpose(w, Option::None, &same(SameLower), 1, []);
        |x: [1, 2, 5, 4]| x.max_pool([3, 2], &window(&[2, 1], &[1, 1], &[1, 0, 1, 1]));
        |x: [2, 1, 6]| x.max_pool([3], &Window::new().with_strides([2]).with_ceil_mode(true));
        |x: [2, 3, 5, 4]| x.average_pool([3, 2], &window(&[2, 1], &[1, 1], &[1, 0, 1, 1]), false);
        |x: [2, 3, 6, 4]| x.average_pool([3, 2], &window(&[2, 1], &[1, 1], &[1, 0, 1, 1]).with_ceil_mode(true), true);
        |x: [1, 2, 3]| x.average_pool([1], &window(&[1], &[1], &[0, 1]).with_ceil_mode(true), true);
        |x: [1, 2, 6, 7]| x.average_pool([3, 2], &same(SameLower), false);
        |x: [1, 2, 3, 4]| x.resize([7, 3], Nearest);
        |x: [1, 2, 3, 4]| x.resize([7, 3], Linear);
        |x: [1, 2, 3, 4]| x.resize([3, 9], Cubic);
    }
}

fn loaded() -> Vec<Case> {
    let case =
        |name: &str, shapes: &[&[usize]], opset, with: &dyn Fn(Lone) -> Lone, constants: &[_]| {
            Case {
                name: format!("{name} of {shapes:?}"),
                shapes: shapes.iter().map(|it| it.to_vec()).collect(),
                source: Source::Loaded(
                    with(Lone::new(name.split(' ').next().unwrap())),
                    opset,
                    constants.into(),
                ),
            }
        };
    let plain = |name, shapes| case(name, shapes, 23, &|it| it, &[]);
    let einsum = |equation: &str, shapes| {
        case(&format!("Einsum {equation}"), shapes, 22, &|it| it.string("equation", equation), &[])
    };
    let gemm = |a, b, shapes| {
        case(
            "Gemm",
            shapes,
            22,
            &|it| it.int("transA", a).int("transB", b).float("alpha", 0.5),
            &[],
        )
    };
    let labels = [Some(vector(&[2i64, 0, 1, 2])), Some(vector(&[0.5f32, 1.0, 2.0]))];
    let (image, scales) = (&[1, 2, 3, 4][..], Some(vector(&[1f32, 1.0, 1.2, 2.5])));
    let linear = |it: Lone, coordinates| {
        it.string("mode", "linear").string("coordinate_transformation_mode", coordinates)
    };
    let region = Some(vector(&[0f32, 0.0, -0.3, 0.2, 1.0, 1.0, 0.9, 0.8]));
    vec![
        gemm(0, 0, &[&[2, 3], &[3, 4], &[4]]),
        gemm(0, 1, &[&[2, 3], &[4, 3], &[2, 1]]),
        gemm(1, 0, &[&[3, 2], &[3, 4]]),
        gemm(1, 1, &[&[3, 2], &[4, 3]]),
        einsum("bij,bkj->bik", &[&[2, 3, 4], &[2, 5, 4]]),
        einsum("...i,ij,k->j...", &[&[2, 3], &[3, 4], &[5]]),
        einsum("ij,ij->i", &[&[2, 1], &[2, 3]]),
        plain("RMSNormalization", &[&[2, 8], &[8]]),
        plain("ReduceLogSumExp", &[&[2, 3]]),
        plain("Dropout", &[&[2, 3]]),
        case(
            "Attention",
            &[&[1, 4, 3, 2], &[1, 2, 3, 2], &[1, 2, 3, 2]],
            23,
            &|it| it.int("is_causal", 1),
            &[],
        ),
        case(
            "GroupNormalization",
            &[&[2, 4, 5], &[4], &[4]],
            21,
            &|it| it.int("num_groups", 2),
            &[],
        ),
        case("Softmax before opset 13", &[&[2, 3, 2]], 11, &|it| it, &[]),
        case(
            "CumSum",
            &[&[2, 4]],
            22,
            &|it| it.int("exclusive", 1).int("reverse", 1),
            &[Some(Tensor::scalar(1i64))],
        ),
        case("DepthToSpace", &[&[1, 8, 2, 3]], 22, &|it| it.int("blocksize", 2), &[]),
        case("SoftmaxCrossEntropyLoss", &[&[4, 3]], 22, &|it| it.int("ignore_index", 1), &labels),
        case(
            "NegativeLogLikelihoodLoss",
            &[&[4, 3]],
            22,
            &|it| it.string("reduction", "none"),
            &labels,
        ),
        case(
            "ConvTranspose",
            &[image, &[2, 1, 3, 3]],
            22,
            &|it| it.ints("strides", &[2, 2]).ints("output_shape", &[6, 9]),
            &[],
        ),
        case(
            "Resize by scales",
            &[image],
            22,
            &|it| linear(it, "align_corners"),
            &[None, scales.clone()],
        ),
        case(
            "Resize of a region",
            &[image],
            22,
            &|it| linear(it, "tf_crop_and_resize"),
            &[region, None, Some(vector(&[1i64, 2, 4, 4]))],
        ),
    ]
}

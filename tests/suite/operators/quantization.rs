//! Quantizing and the integer product, which must be exact.

use super::{from_integers, integers, noise, offset, positions};
use crate::harness::*;

conformance!(
    quantizing_is_exact_beside_ties,
    scales_follow_an_axis,
    dequantized_products_are_computed_in_integers,
    a_convolution_can_be_quantized,
    dynamic_ranges,
    integer_products,
    the_largest_integer_products,
);
tests!(wrong_operands_are_refused, quantized_layers_pass_bytes_on);

fn quantized(quotient: f32, zero: i64, dtype: DType) -> i64 {
    let nearest = (quotient.round_ties_even() as i64).saturating_add(zero);
    match dtype {
        DType::U8 => nearest.clamp(0, 255),
        DType::I8 => nearest.clamp(-128, 127),
        _ => nearest.clamp(-32768, 32767),
    }
}

async fn quantizing_is_exact_beside_ties(node: CompNode) -> Result<()> {
    for (dtype, zero) in [(DType::U8, 131), (DType::I8, -7), (DType::I16, 300)] {
        let zeros = from_integers(dtype, [zero]);
        for scale in [0.1f32, 5.0 / 255.0, -3.0, 7.7e-20] {
            let ties = (-400..400).map(|step| (step as f32 + 0.5) * scale);
            let near = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
            let special = [0.0, 1e30, -1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
            let x = Vec::from_iter(near.chain(special));
            let inputs = [&vector(&x), &Tensor::scalar(scale), &zeros];
            let result = compute(&node, &inputs, |v| v[0].quantize(&v[1], &v[2], 0)).await?;
            let expected = Vec::from_iter(x.iter().map(|x| quantized(x / scale, zero, dtype)));
            assert_eq!((result.dtype(), integers(&result)), (dtype, expected), "{scale}");
        }
    }

    // Half floats divide in their own precision.
    let (scale, zero) = (f16::from_f32(0.3), Tensor::scalar(0i16));
    let x = Vec::from_iter((0..=u16::MAX).step_by(7).map(f16::from_bits));
    let inputs = [&vector(&x), &Tensor::scalar(scale), &zero];
    let result = compute(&node, &inputs, |v| v[0].quantize(&v[1], &v[2], 0)).await?;
    let expected = x.iter().map(|&x| quantized((x / scale).into(), 0, DType::I16));
    assert!(integers(&result).into_iter().eq(expected));
    Ok(())
}

async fn scales_follow_an_axis(node: CompNode) -> Result<()> {
    let shape = [3, 5, 301];
    for (dtype, axis) in [(DType::U8, 0), (DType::I8, -2), (DType::I16, 2)] {
        let along = (axis + 3) as usize % 3;
        let (x, zeros) = (noise(dtype, &shape, 1), noise(dtype, &[shape[along]], 2));
        let scales = Vec::from_iter((1..=shape[along]).map(|it| it as f32 / 7.0));
        let inputs = [&x, &vector(&scales), &zeros];
        let reals = compute(&node, &inputs, |v| v[0].dequantize(&v[1], &v[2], axis)).await?;
        let wide = integers(&zeros);
        let real = |(at, x): (Vec<usize>, i64)| (x - wide[at[along]]) as f32 * scales[at[along]];
        let expected = Vec::from_iter(positions(&shape).into_iter().zip(integers(&x)).map(real));
        assert!(reals == tensor(&shape, &expected), "{dtype}");

        let inputs = [&reals, &vector(&scales), &zeros];
        assert!(compute(&node, &inputs, |v| v[0].quantize(&v[1], &v[2], axis)).await? == x);
    }
    Ok(())
}

async fn dynamic_ranges(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (y, scale, zero) = graph.input("x", DType::F32, ["n"])?.quantize_dynamically()?;
    let mut sequence = graph.compile([("y", y), ("scale", scale), ("zero", zero)])?;
    let long = random(&[50_001], 1).as_slice::<f32>()?.to_vec();
    for x in [&long[..], &long[..777], &[1.0, 2.5], &[-3.0, -0.1], &[0.0; 5], &[]] {
        let outputs = sequence.run([("x", &vector(x))]).await?;
        let [lowest, highest] = [f32::min, f32::max].map(|pick| x.iter().copied().fold(0.0, pick));
        let scale = if lowest == highest { 1.0 } else { (highest - lowest) / 255.0 };
        let zero = quantized(-lowest / scale, 0, DType::U8);
        assert_eq!(outputs["scale"], Tensor::scalar(scale));
        assert_eq!(outputs["zero"], Tensor::scalar(zero as u8));
        let expected = x.iter().map(|x| quantized(x / scale, zero, DType::U8));
        assert!(integers(&outputs["y"]).into_iter().eq(expected), "{}", x.len());
    }
    for nan in [f32::NAN, -f32::NAN] {
        let outputs = sequence.run([("x", &vector(&[1.0, nan, -1.0]))]).await?;
        assert!(outputs["scale"].as_slice::<f32>()?[0].is_nan());
    }
    Ok(())
}

async fn integer_products(node: CompNode) -> Result<()> {
    use DType::{I8, U8};
    // The operands, their zero points, and the result.
    let cases: [([&[usize]; 5], [DType; 2]); 7] = [
        ([&[1, 1], &[1, 1], &[], &[], &[1, 1]], [U8, U8]),
        ([&[2, 140, 67], &[67, 70], &[], &[70], &[2, 140, 70]], [U8, I8]),
        ([&[2, 9, 30], &[30, 33], &[9, 1], &[1], &[2, 9, 33]], [I8, U8]),
        ([&[2, 5, 13], &[13, 7], &[2, 5, 1], &[1, 7], &[2, 5, 7]], [I8, I8]),
        ([&[2, 1, 5, 6], &[3, 6, 4], &[2, 1, 1, 1], &[3, 1, 4], &[2, 3, 5, 4]], [U8, I8]),
        ([&[3, 0], &[0, 2], &[], &[], &[3, 2]], [U8, I8]),
        ([&[0, 3], &[3, 2], &[], &[], &[0, 2]], [U8, I8]),
    ];
    for (shapes, dtypes) in cases {
        let inputs = [0, 1, 2, 3].map(|it| noise(dtypes[it % 2], shapes[it], it as u64));
        let (values, depth) = (inputs.each_ref().map(integers), shapes[0][shapes[0].len() - 1]);
        let expected = Vec::from_iter(positions(shapes[4]).into_iter().map(|at| {
            let factor = |side: usize, k| {
                let mut at = at.clone();
                let summed = at.len() - 1 - side;
                at[summed] = k;
                let [x, zero] = [side, side + 2].map(|it| values[it][offset(shapes[it], &at)]);
                x - zero
            };
            (0..depth).map(|k| factor(0, k) * factor(1, k)).sum::<i64>()
        }));
        // A constant is packed ahead of time.
        for is_constant in [false, true] {
            let build = |v: &[Var]| {
                let b =
                    if is_constant { &v[0].graph().constant(inputs[1].clone())? } else { &v[1] };
                v[0].matmul_integer(b, Some(&v[2]), Some(&v[3]))
            };
            let result = compute(&node, &inputs.each_ref(), build).await?;
            assert_eq!((result.dtype(), result.shape()), (DType::I32, shapes[4]));
            assert!(integers(&result) == expected, "{shapes:?}");
        }
    }
    Ok(())
}

/// Their pairs overflow 16 bits, and their sum is odd and beyond `f32`.
async fn the_largest_integer_products(node: CompNode) -> Result<()> {
    let (a, b) = (vector(&[255u8; 4001]), vector(&[127i8; 4001]));
    let result = compute(&node, &[&a, &b], |v| v[0].matmul_integer(&v[1], None, None)).await?;
    assert_eq!(result, Tensor::scalar(255 * 127 * 4001));
    Ok(())
}

async fn wrong_operands_are_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (x, scales) = (graph.input("x", DType::F32, [2, 2])?, graph.input("s", DType::F32, [3])?);
    let (bytes, zeros) = (x.cast(DType::U8)?, scales.cast(DType::U8)?);
    assert_fails!(x.quantize(&scales, &zeros, 1), Invalid, "QuantizeLinear", "[2]", "[3]");
    assert_fails!(x.quantize(&scales, &zeros, 2), Invalid, "no axis 2");
    assert_fails!(x.quantize(&scales, &scales, 1), Unsupported, "f32 is not a quantized type");
    assert_fails!(x.dequantize(&scales, &zeros, 1), Invalid, "differ");
    assert_fails!(bytes.matmul_integer(&x, None, None), Invalid, "u8 or i8");
    assert_fails!(bytes.matmul_integer(&bytes, Some(&zeros), None), Invalid, "zero points");
    assert_fails!(bytes.matmul_integer(&zeros, None, None), Invalid, "cannot multiply");
    Ok(())
}

async fn a_convolution_can_be_quantized(node: CompNode) -> Result<()> {
    let x = tensor(&[1, 2, 1, 3], &[1f32, 2.0, 3.0, 10.0, 20.0, 90.0]);
    for scale in [Tensor::scalar(0.5f32), vector(&[0.5f32])] {
        let result = compute(&node, &[&x], |v| {
            let graph = v[0].graph();
            let filters = graph.constant(tensor(&[2, 2, 1, 1], &[1f32, 1.0, -1.0, 0.0]))?;
            let (scale, zero) =
                (graph.constant(scale.clone())?, graph.constant(Tensor::scalar(0i8))?);
            let sums = v[0].conv(&filters, None, &Window::new(), 1)?;
            sums.quantize(&scale, &zero, 1)?.dequantize(&scale, &zero, 1)
        })
        .await?;
        assert_eq!(result, tensor(&[1, 2, 1, 3], &[11f32, 22.0, 63.5, -1.0, -2.0, -3.0]));
    }
    Ok(())
}

async fn dequantized_products_are_computed_in_integers(node: CompNode) -> Result<()> {
    type Product = fn(&Var, &Var) -> Result<Var>;
    let conv: Product = |x, filters| {
        let bias = x.graph().constant(random(&[19], 3))?;
        let window = Window::new().with_padding(Padding::Explicit(vec![2, 1, 0, 3]));
        x.conv(filters, Some(&bias), &window.with_strides([2, 1]), 1)
    };
    let dilated: Product = |x, filters| {
        let window = Window::new().with_padding(Padding::Explicit(vec![1; 4]));
        x.conv(filters, None, &window.with_dilations([1, 2]), 1)
    };
    // The shapes, the axis of the weights' scales, and the step that the CPU then has.
    type Case<'a> = (Product, &'a [usize], &'a [usize], Option<usize>, &'a str);
    let cases: [Case<'_>; 7] = [
        (conv, &[2, 13, 9, 8], &[19, 13, 3, 3], Some(0), "ConvInteger"),
        (conv, &[1, 3, 40, 21], &[19, 3, 7, 7], Some(0), "ConvInteger"),
        (dilated, &[1, 13, 5, 11], &[19, 13, 2, 4], None, "ConvInteger"),
        (conv, &[1, 13, 9, 8], &[19, 13, 3, 3], Some(1), "Conv"),
        (|x, w| x.matmul(w), &[2, 7, 70], &[70, 45], Some(1), "MatMulInteger"),
        (|x, w| x.matmul(&w.transpose([1, 0])?), &[1, 70], &[45, 70], Some(0), "MatMulInteger"),
        (|x, w| x.matmul(w), &[3, 70], &[70, 70], Some(0), "MatMul"),
    ];
    for (product, data, weights, axis, step) in cases {
        let bytes = |shape: &[usize], seed| tensor(shape, &pattern(shape.iter().product(), seed));
        let (list, mut results) = (Vec::from_iter(axis.map(|it| weights[it])), Vec::new());
        for level in [0, 2] {
            let graph = crate::passes::at_level(&node, level)?;
            let (scale, zero) = (graph.scalar(DType::F32, 0.02)?, graph.scalar(DType::U8, 77)?);
            let x = graph.input("x", DType::U8, data.to_vec())?.dequantize(&scale, &zero, 0)?;
            let [elements, scales, zeros] =
                [bytes(weights, 2), random(&list, 3), bytes(&list, 4)].map(|it| graph.constant(it));
            let weights = elements?.dequantize(&scales?, &zeros?, axis.unwrap_or(0) as i64)?;
            let mut sequence = graph.compile([("y", product(&x, &weights)?)])?;
            if level == 2 && node.locator().device_type().is_cpu() {
                assert!(sequence.steps().any(|it| it.operator == step), "{data:?}: no {step}");
            }
            results.push(sequence.run([("x", bytes(data, 1))]).await?["y"].clone());
        }
        assert_close(&results[1], &floats(&results[0]), 1e-5, data);
    }
    Ok(())
}

/// Scales are powers of two, so the floats are exact and both levels must give the same bytes.
async fn quantized_layers_pass_bytes_on() -> Result<()> {
    let cpu = CompNode::load("multithread2").await?;
    for (dtype, zero, middle) in [(DType::U8, 77, 128), (DType::I8, -20, 0)] {
        let bytes = |shape: &[usize], seed| {
            Tensor::from_bytes(dtype, shape, &pattern(shape.iter().product(), seed))
        };
        let mut results = Vec::new();
        for level in [0, 2] {
            let graph = crate::passes::at_level(&cpu, level)?;
            let (zero, step) = (graph.scalar(dtype, zero)?, |it: f32| graph.scalar(DType::F32, it));
            let real = |x: Var, scale| x.dequantize(&step(scale)?, &zero, 0);
            let quantized = |x: Var, scale| x.quantize(&step(scale)?, &zero, 0);
            let weights = |shape: &[usize]| {
                let zero = graph.scalar(dtype, middle)?;
                graph.constant(bytes(shape, 2)?)?.dequantize(&step(1.0 / 64.0)?, &zero, 0)
            };
            let bias = |len: i16| graph.constant(vector(&Vec::from_iter((0..len).map(f32::from))));

            let x = real(graph.input("x", dtype, [2, 5, 9, 8])?, 0.25)?;
            let window = Window::new().with_padding(Padding::Explicit(vec![1; 4]));
            let convolved = x.conv(&weights(&[43, 5, 3, 3])?, Some(&bias(43)?), &window, 1)?;
            let pooled = real(quantized(convolved, 8.0)?, 8.0)?.max_pool([3, 3], &window)?;
            let pooled = quantized(pooled, 8.0)?;
            let rows = quantized(real(pooled.clone(), 8.0)?.reshape([-1, 72])?, 8.0)?;
            let product = real(rows, 8.0)?.matmul(&weights(&[72, 37])?)?.add(&bias(37)?)?;
            let y = quantized(product, 64.0)?;
            let mut sequence = graph.compile([("pooled", pooled), ("y", y)])?;
            if level == 2 {
                let steps = Vec::from_iter(sequence.steps().map(|it| it.operator));
                assert_eq!(steps, ["ConvInteger", "MaxPool", "Reshape", "MatMulInteger"]);
            }
            let outputs = sequence.run([("x", bytes(&[2, 5, 9, 8], 1)?)]).await?;
            results.push(["pooled", "y"].map(|name| outputs[name].clone()));
        }
        assert_eq!(results[0], results[1]);
        let kinds = std::collections::HashSet::<_>::from_iter(results[0][1].as_bytes());
        assert!(kinds.len() > 50, "too few differ to tell: {kinds:?}");
    }
    Ok(())
}

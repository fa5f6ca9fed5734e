//! Products with elementwise operators fused into them, against the same ones unfused.

use super::fusion::{compare, scalar};
use crate::harness::*;

conformance!(
    a_product_takes_its_chain_into_one_command,
    a_chain_may_be_larger_than_its_product,
    a_product_with_other_readers_is_kept,
    a_failure_in_an_epilogue_names_its_member,
);

/// Of a product, a term along its channels, and a tensor of its shape.
type Chain = fn(&Var, &Var, &Var) -> Result<Var>;

const CHAINS: [Chain; 8] = [
    |y, bias, other| other.add(&y.add(bias)?)?.relu(),
    |y, bias, other| y.sigmoid()?.mul(y)?.mul(bias)?.sub(other),
    |y, bias, _| bias.add(y),
    |y, _, _| y.clip(Some(&scalar(y, 0.0)?), Some(&scalar(y, 0.5)?)),
    |y, bias, _| y.add(bias)?.mul(y),
    |y, bias, _| y.add(bias)?.erf()?.cast(DType::F16)?.cast(DType::F32),
    |y, _, other| y.mul(y)?.add(other)?.minimum(&scalar(y, 1.0)?),
    |y, _, other| y.add(other)?.maximum(&scalar(y, f32::NAN)?),
];

async fn a_product_takes_its_chain_into_one_command(node: CompNode) -> Result<()> {
    let is_cpu = node.locator().device_type().is_cpu();
    // The simulator takes a second to compile each kernel.
    let is_quick = is_cpu || node.locator().device_type() == DeviceType::Wgpu;
    let same = Window::new().with_padding(Padding::SameUpper);
    for chain in &CHAINS[..if is_quick { CHAINS.len() } else { 2 }] {
        for [rows, depth, columns] in [[140, 300, 80], [7, 5, 70], [1, 3, 1]] {
            let shapes: [&[usize]; 4] =
                [&[2, rows, depth], &[depth, columns], &[columns], &[2, rows, columns]];
            let mut inputs =
                Vec::from_iter(shapes.iter().zip(1..).map(|(it, seed)| random(it, seed)));
            let mut left = inputs[0].as_slice::<f32>()?.to_vec();
            left[0] = f32::NAN;
            inputs[0] = tensor(shapes[0], &left);
            let build = |v: &[Var]| Ok(vec![chain(&v[0].matmul(&v[1])?, &v[2], &v[3])?]);
            let [_, fused] = compare(&node, &inputs, &build).await?;
            let [_, bare] = compare(&node, &inputs, &|v| Ok(vec![v[0].matmul(&v[1])?])).await?;
            // After a vendor's library, the chain is a kernel of its own.
            assert!(fused == bare || !is_quick && fused == bare + 1, "{fused} against {bare}");
        }
        for [groups, channels, filters] in [[1, 3, 32], [2, 17, 5], [20, 1, 1], [1, 32, 48]] {
            let (inputs, outputs) = (groups * channels, groups * filters);
            let shapes: [&[usize]; 5] = [
                &[2, inputs, 11, 9],
                &[outputs, channels, 3, 3],
                &[outputs],
                &[outputs, 1, 1],
                &[2, outputs, 11, 9],
            ];
            let inputs = Vec::from_iter(shapes.iter().zip(1..).map(|(it, seed)| random(it, seed)));
            let conv = |v: &[Var]| v[0].conv(&v[1], Some(&v[2]), &same, groups);
            compare(&node, &inputs, &|v| Ok(vec![chain(&conv(v)?, &v[3], &v[4])?])).await?;
        }
    }
    Ok(())
}

async fn a_chain_may_be_larger_than_its_product(node: CompNode) -> Result<()> {
    let (x, w) = (random(&[1, 3, 4, 4], 1), random(&[3, 3, 1, 1], 2));
    // Wider, of a higher rank, or with a part of its own to compute.
    for shape in [&[2, 3, 1, 4][..], &[2, 1, 3, 4, 4], &[1, 1, 3, 4, 4], &[4, 1]] {
        let inputs = [x.clone(), w.clone(), random(shape, 3)];
        let build = |v: &[Var]| {
            let products = [v[0].conv(&v[1], None, &Window::new(), 1)?, v[0].matmul(&v[0])?];
            let terms = [v[2].relu()?, v[2].neg()?];
            products.iter().zip(&terms).map(|(product, term)| product.add(term)).collect()
        };
        compare(&node, &inputs, &build).await?;
    }
    Ok(())
}

async fn a_product_with_other_readers_is_kept(node: CompNode) -> Result<()> {
    let build = |v: &[Var]| {
        let product = v[0].matmul(&v[0])?;
        Ok(vec![product.relu()?, product])
    };
    let [unfused, fused] = compare(&node, &[random(&[5, 5], 1)], &build).await?;
    assert_eq!(unfused, fused);
    Ok(())
}

async fn a_failure_in_an_epilogue_names_its_member(node: CompNode) -> Result<()> {
    let divide = async |divisor: f32| {
        let inputs = [&tensor(&[1, 1], &[2.0f32]), &tensor(&[1, 3], &[1.0f32, 4.0, divisor])];
        let quotient = |v: &[Var]| {
            let product = v[0].matmul(&v[1])?.cast(DType::I32)?;
            scalar(&product, 16.0)?.div(&product)?.cast(DType::F32)
        };
        compute(&node, &inputs, quotient).await
    };
    assert_eq!(divide(2.0).await?, tensor(&[1, 3], &[8.0f32, 2.0, 4.0]));
    assert_fails!(divide(0.0).await, Execution, "Div #", "divided by zero");
    Ok(())
}

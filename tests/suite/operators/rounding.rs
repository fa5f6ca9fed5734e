//! Arithmetic that a GPU's compiler is free to change, and that must match the CPU's to the bit.

use super::noise;
use crate::harness::*;

tests!(a_rough_quotient_or_root_is_corrected);

conformance!(
    quotients_and_roots_are_correctly_rounded,
    equal_operands_are_not_simplified,
    a_product_is_rounded_before_it_is_added,
);

/// Leaves out what a GPU may flush to zero.
#[track_caller]
fn assert_same(actual: &Tensor, expected: impl Iterator<Item = f32>, what: &str) {
    for (index, (a, e)) in actual.as_slice::<f32>().unwrap().iter().zip(expected).enumerate() {
        let agree = a.to_bits() == e.to_bits() || (a.is_nan() && e.is_nan()) || e.is_subnormal();
        assert!(agree, "{what}: element {index} is {a:e}, not {e:e}");
    }
}

/// Every exponent, and then whole numbers whose quotients or roots are whole.
fn operands(seed: u64, whole: fn(f32, f32) -> f32) -> Vec<f32> {
    let bits = noise(DType::F32, &[20_000], seed);
    let any =
        bits.as_slice::<f32>().unwrap().iter().map(|&x| if x.is_subnormal() { 0.0 } else { x });
    let pairs = (1..100u8).flat_map(|a| (1..100u8).map(move |b| whole(a.into(), b.into())));
    any.chain([f32::MAX, f32::MIN_POSITIVE, f32::INFINITY, -0.0]).chain(pairs).collect()
}

async fn quotients_and_roots_are_correctly_rounded(node: CompNode) -> Result<()> {
    let (x, y) = (operands(1, |a, b| a * b), operands(2, |_, b| b));
    let inputs = [&vector(&x), &vector(&y)];
    let quotients = compute(&node, &inputs, |v| v[0].div(&v[1])).await?;
    assert_same(&quotients, x.iter().zip(&y).map(|(x, y)| x / y), "Div");
    let reciprocals = compute(&node, &inputs, |v| v[0].reciprocal()).await?;
    assert_same(&reciprocals, x.iter().map(|x| x.recip()), "Reciprocal");
    let roots = compute(&node, &inputs, |v| v[0].sqrt()).await?;
    assert_same(&roots, x.iter().map(|x| x.sqrt()), "Sqrt");

    let sides = Vec::from_iter((1..2000u16).map(f32::from));
    let squares = vector(&Vec::from_iter(sides.iter().map(|x| x * x)));
    let powers = compute(&node, &[&squares, &Tensor::scalar(0.5f32)], |v| v[0].pow(&v[1])).await?;
    assert_same(&powers, sides.into_iter(), "Pow");
    Ok(())
}

/// The drivers at hand may divide exactly, so the corrections are given estimates that are off.
async fn a_rough_quotient_or_root_is_corrected() -> Result<()> {
    let source = concat!(
        include_str!("../../../shaders/lib/common.wgsl"),
        include_str!("../../../shaders/elementwise/rounded.wgsl"),
        "@group(0) @binding(0) var<storage> cases: array<vec4<u32>>;
        @group(0) @binding(1) var<storage, read_write> results: array<vec4<u32>>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
            let it = cases[id.x];
            results[id.x] = vec4(it.xy, nearest_quotient(it.x, it.y, it.z), nearest_root(it.x, it.w));
        }"
    );
    let (mut rng, mut cases, mut expected) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    for _ in 0..64 * 1000 {
        let b = rng.u32(1 << 23..1 << 24);
        let a = rng.u32(b..2 * b);
        let scaled = f64::from(a) * f64::from(1 << 23);
        let [quotient, root] = [scaled / f64::from(b), scaled.sqrt()].map(|it| it.round() as u32);
        cases.extend([a, b, quotient + rng.u32(..127) - 63, root + rng.u32(..63) - 31]);
        expected.extend([a, b, quotient, root]);
    }
    let call = KernelCall::new(&Kernel::from_wgsl(source)?, [1000]).output_like(0);
    let build = |v: &[Var]| Ok(v[0].graph().kernel(&call, v)?.remove(0));
    let results = compute(&CompNode::load("cpu0").await?, &[&vector(&cases)], build).await?;
    assert!(results == vector(&expected));
    Ok(())
}

async fn equal_operands_are_not_simplified(node: CompNode) -> Result<()> {
    type Case = (&'static str, fn(&Var) -> Result<Var>, fn(f32) -> f32);
    #[expect(clippy::eq_op, reason = "that is what is tested")]
    let cases: [Case; 4] = [
        ("x - x", |x| x.sub(x), |x| x - x),
        ("x / x", |x| x.div(x), |x| x / x),
        ("x + -x", |x| x.add(&x.neg()?), |x| x + -x),
        ("2x - 2x", |x| x.add(x)?.sub(&x.add(x)?), |x| (x + x) - (x + x)),
    ];
    let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1.0, f32::MAX];
    for (name, function, reference) in cases {
        let result = compute(&node, &[&vector(&values)], |v| function(&v[0])).await?;
        assert_same(&result, values.into_iter().map(reference), name);
    }
    Ok(())
}

async fn a_product_is_rounded_before_it_is_added(node: CompNode) -> Result<()> {
    let x = random(&[1000], 1);
    let build = |v: &[Var]| v[0].mul(&v[0])?.sub(&v[1].mul(&v[1])?)?.sqrt();
    assert_eq!(compute(&node, &[&x, &x], build).await?, vector(&[0.0f32; 1000]));

    // Scaled, the largest score has a rounding error that its exponential would overflow on.
    let scores = vector(&[3.3e12f32, 1.0, -2.0]);
    let build = |v: &[Var]| v[0].mul(&v[0].graph().constant(Tensor::scalar(0.3f32))?)?.softmax(0);
    assert_eq!(compute(&node, &[&scores], build).await?, vector(&[1.0f32, 0.0, 0.0]));
    Ok(())
}

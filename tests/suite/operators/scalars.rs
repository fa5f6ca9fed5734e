//! Plain numbers as operands, and the ways of passing a value that must work beside them.

use std::borrow::Cow;
use std::rc::Rc;

use super::{DTYPES, from_floats, from_integers};
use crate::harness::*;

tests!(
    a_scalar_computes_as_a_constant_of_the_other_dtype,
    the_ends_of_each_range_are_kept,
    what_a_dtype_cannot_hold_is_refused,
    a_branch_or_a_bound_may_be_a_scalar,
    whatever_dereferences_to_a_value_is_an_operand,
    a_failure_names_the_callers_line,
);

type Binary = fn(&Var, &Var) -> Result<Var>;

async fn on_cpu() -> Result<Graph> {
    Ok(Graph::new(&CompNode::load("cpu0").await?))
}

async fn value(var: Var) -> Result<Tensor> {
    let mut sequence = var.graph().compile([("y", var.clone())])?;
    Ok(sequence.run([] as [(&str, Tensor); 0]).await?["y"].clone())
}

async fn a_scalar_computes_as_a_constant_of_the_other_dtype() -> Result<()> {
    macro_rules! pairs {
        ($scalar:expr; $($name:ident)*) => {
            [$((Var::$name as Binary, (|x| x.$name($scalar)) as fn(&Var) -> Result<Var>)),*]
        };
    }
    let graph = on_cpu().await?;
    for dtype in DTYPES {
        let of = |values: &[i8]| match dtype.is_float() {
            true => from_floats(dtype, values.iter().map(|&it| it.into())),
            false => from_integers(dtype, values.iter().map(|&it| it.into())),
        };
        let (x, y, cases) = match dtype {
            DType::Bool => (of(&[0, 1]), of(&[1]), pairs!(true; and or xor equal).to_vec()),
            DType::F32 => (of(&[-2, 3, 5]), of(&[3]), pairs!(3.0; add div pow prelu).to_vec()),
            _ => {
                let arithmetic = pairs!(3; add sub mul div pow rem modulo minimum maximum);
                let comparisons = pairs!(3.0; equal less less_or_equal greater greater_or_equal);
                (of(&[2, 3, 5]), of(&[3]), [&arithmetic[..], &comparisons].concat())
            }
        };
        let (x, y) = (graph.constant(x)?, graph.constant(y)?);
        for (case, (with_value, with_scalar)) in cases.into_iter().enumerate() {
            let expected = value(with_value(&x, &y)?).await?;
            assert_eq!(value(with_scalar(&x)?).await?, expected, "case {case} of {dtype}");
        }
    }
    Ok(())
}

async fn the_ends_of_each_range_are_kept() -> Result<()> {
    use DType::*;
    let graph = on_cpu().await?;
    for (scalar, expected) in [
        (graph.scalar(U8, 255.0), Tensor::scalar(255u8)),
        (graph.scalar(I8, -128), Tensor::scalar(i8::MIN)),
        (graph.scalar(I16, 32767usize), Tensor::scalar(i16::MAX)),
        (graph.scalar(U32, u32::MAX), Tensor::scalar(u32::MAX)),
        (graph.scalar(I64, i64::MAX), Tensor::scalar(i64::MAX)),
        (graph.scalar(I64, i64::MIN as f64), Tensor::scalar(i64::MIN)),
        (graph.scalar(F32, 0.1), Tensor::scalar(0.1f32)),
        (graph.scalar(F32, 1 << 24), Tensor::scalar(16_777_216f32)),
        (graph.scalar(F32, -0.0), Tensor::scalar(-0f32)),
        (graph.scalar(F16, 65519.0), Tensor::scalar(f16::MAX)),
        (graph.scalar(DType::BF16, 257.5), Tensor::scalar(bf16::from_f32(258.0))),
        (graph.scalar(F16, 6e-8), Tensor::scalar(f16::MIN_POSITIVE_SUBNORMAL)),
        (graph.scalar(F16, f64::NEG_INFINITY), Tensor::scalar(f16::NEG_INFINITY)),
        (graph.scalar(Bool, false), Tensor::scalar(false)),
    ] {
        let actual = value(scalar?).await?;
        assert_eq!((&actual, actual.as_bytes()), (&expected, expected.as_bytes()));
    }
    assert!(floats(&value(graph.scalar(F32, f32::NAN)?).await?)[0].is_nan());
    Ok(())
}

async fn what_a_dtype_cannot_hold_is_refused() -> Result<()> {
    use DType::*;
    let graph = on_cpu().await?;
    let x = |dtype| graph.constant(Tensor::zeros(dtype, [2]).unwrap()).unwrap();
    for (result, words) in [
        (x(U8).mul(0.5), "0.5 does not fit u8"),
        (x(U8).add(300), "300 does not fit u8"),
        (x(U32).greater(-1), "-1 does not fit u32"),
        (x(I32).add(f32::NAN), "NaN does not fit i32"),
        (x(I32).minimum(f64::INFINITY), "inf does not fit i32"),
        (x(I64).add(2f64.powi(63)), "does not fit i64"),
        (x(I64).add(u64::MAX), "does not fit i64"),
        (x(F16).add(1e10), "10000000000.0 does not fit f16"),
        (x(F16).add(65520.0), "65520.0 does not fit f16"),
        (x(F16).add(1e-10), "1e-10 does not fit f16"),
        (x(F16).pow(2049), "2049 does not fit f16"),
        (x(F32).sub(1e39), "1e39 does not fit f32"),
        (x(F32).equal(i32::MAX), "2147483647 does not fit f32"),
        (x(F32).equal(i64::MAX), "does not fit f32"),
        (x(F32).add(true), "true does not fit f32"),
        (x(Bool).and(1), "1 does not fit bool"),
        (x(Bool).select(&x(I8), 128), "128 does not fit i8"),
        (x(Bool).select(1, false), "false does not fit i64"),
        (x(U8).clamp(-1, 1), "-1 does not fit u8"),
    ] {
        assert!(matches!(&result, Err(Error::Invalid(why)) if why.contains(words)), "{result:?}");
    }
    Ok(())
}

async fn a_branch_or_a_bound_may_be_a_scalar() -> Result<()> {
    let graph = on_cpu().await?;
    let x = graph.constant(vector(&[-5i16, 2, 9]))?;
    let is_positive = x.greater(0)?;
    for (result, expected) in [
        (is_positive.select(&x, 0), vector(&[0i16, 2, 9])),
        (is_positive.select(1.0, &x), vector(&[-5i16, 1, 1])),
        (is_positive.select(1, 0.5), vector(&[0.5f32, 1.0, 1.0])),
        (is_positive.select(1, -1), vector(&[-1i64, 1, 1])),
        (is_positive.select(false, true), vector(&[true, false, false])),
        (x.clamp(0, 6), vector(&[0i16, 2, 6])),
        (x.clamp(&x.neg()?, 4), vector(&[4i16, 2, 4])),
    ] {
        assert_eq!(value(result?).await?, expected);
    }
    Ok(())
}

#[allow(clippy::needless_borrows_for_generic_args, reason = "that is what is tested")]
async fn whatever_dereferences_to_a_value_is_an_operand() -> Result<()> {
    fn twice(x: &Var, operator: impl Fn(&Var, &Var) -> Result<Var>) -> Result<Var> {
        operator(x, &operator(x, x)?)
    }
    let x = on_cpu().await?.constant(vector(&[1i32]))?;
    let sum = twice(&x, Var::add)?.add(&&x)?.add(&mut x.clone())?.add(&Box::new(x.clone()))?;
    let sum = Rc::new(sum).add(&&Rc::new(x.clone()))?.add(&Cow::Borrowed(&x))?;
    assert_eq!(value(sum).await?, vector(&[8i32]));
    Ok(())
}

async fn a_failure_names_the_callers_line() -> Result<()> {
    let x = on_cpu().await?.input("x", DType::I32, [1])?;
    let (quotient, line) = (x.div(0)?, line!());
    let mut sequence = x.graph().compile([("y", quotient)])?;
    let error = sequence.run([("x", vector(&[1i32]))]).await.unwrap_err().to_string();
    assert!(error.contains(&format!("operators/scalars.rs:{line}")), "{error}");
    Ok(())
}

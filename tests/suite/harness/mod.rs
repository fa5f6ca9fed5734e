//! Running one test on every backend, in either environment.

#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
#[cfg_attr(target_family = "wasm", path = "web.rs")]
mod environment;
mod logging;
#[cfg(target_os = "linux")]
#[cfg_attr(
    not(all(feature = "cuda", feature = "rocm", feature = "cambricon", feature = "atlas")),
    allow(dead_code, reason = "no one vendor's tests need all of it")
)]
mod simulator;

use std::fmt::Debug;

pub use compnode::*;
pub use environment::*;
pub use logging::Log;
#[cfg(target_os = "linux")]
#[allow(unused_imports, reason = "only the vendors' tests use it")]
pub use simulator::Simulator;

/// Makes a test of each `async fn() -> Result<()>`.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        mod tests {
            $(define_test!($test, super::$test());)*
        }
    };
}

/// Makes a test per backend of each `async fn(CompNode) -> Result<()>`.
macro_rules! conformance {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::harness::with_node;
            define_test!(cpu_default, with_node("cpu:default", super::$test));
            // In a browser, these two are one node.
            #[cfg(not(target_family = "wasm"))]
            define_test!(cpu0, with_node("cpu0", super::$test));
            define_test!(multithread2, with_node("multithread2", super::$test));
            define_test!(wgpu0, with_node("wgpu0", super::$test));
            #[cfg(not(target_family = "wasm"))]
            define_test!(gpu0, with_node("gpu0", super::$test));
            #[cfg(all(feature = "rocm", not(target_family = "wasm")))]
            define_test!(rocm0, with_node("rocm0", super::$test));
            #[cfg(all(feature = "cambricon", not(target_family = "wasm")))]
            define_test!(cambricon0, with_node("cambricon0", super::$test));
            #[cfg(all(feature = "atlas", not(target_family = "wasm")))]
            define_test!(atlas0, with_node("atlas0", super::$test));
        }
    )*};
}

macro_rules! define_test {
    ($name:ident, $body:expr) => {
        #[cfg(not(target_family = "wasm"))]
        #[test]
        fn $name() {
            $crate::harness::run_alone($crate::harness::from_scratch($body));
        }

        #[cfg(target_family = "wasm")]
        #[wasm_bindgen_test::wasm_bindgen_test]
        async fn $name() {
            $crate::harness::from_scratch($body).await;
        }
    };
}

/// Asserts that a result is an error of one variant, whose message has each of some words.
macro_rules! assert_fails {
    ($result:expr, $variant:ident $(, $words:expr)* $(,)?) => {
        match $result {
            Err(error @ compnode::Error::$variant { .. }) => {
                let _message = error.to_string();
                $(assert!(_message.contains($words), "{_message:?} lacks {:?}", $words);)*
            }
            other => panic!("expected {}, not {other:?}", stringify!($variant)),
        }
    };
}

/// An environment variable. A page has none, and takes the one that it was built with.
macro_rules! setting {
    ($name:literal) => {
        cfg_select! {
            target_family = "wasm" => option_env!($name).map(String::from),
            _ => std::env::var($name).ok(),
        }
    };
}

/// Runs a test with no nodes loaded and the default settings.
pub async fn from_scratch(test: impl Future<Output = Result<()>>) {
    finalize().await.unwrap();
    config::set_xpu_type(None).unwrap();
    config::set_gpu_fallback(true);
    config::set_allow_software_adapters(false);
    config::set_sync_level(config::SyncLevel::Sleep);
    config::set_affinity(false);
    // Tests that compare bits need the same kernels in every run.
    config::set_autotuning(config::Autotuning::Never);
    test.await.unwrap();
}

pub async fn with_node(
    locator: &str,
    test: impl AsyncFnOnce(CompNode) -> Result<()>,
) -> Result<()> {
    let node = match Locator::parse(locator)?.device_type() {
        DeviceType::Wgpu => gpu().await,
        device_type if device_type.is_cpu() => Some(CompNode::load(locator).await?),
        vendor => card(vendor).await,
    };
    if let Some(node) = node { test(node).await } else { Ok(()) }
}

/// `wgpu0`, or `None` once it has been said that something is left out.
pub async fn gpu() -> Option<CompNode> {
    CompNode::load("wgpu0").await.inspect_err(|error| leave_out(&error.to_string())).ok()
}

/// One node of each kind, all different from those that conformance tests are given.
pub async fn other_nodes() -> Result<Vec<CompNode>> {
    let mut nodes =
        vec![CompNode::load("cpu1:5").await?, CompNode::load("multithread:default:2").await?];
    let mut accelerators = vec![gpu().await];
    for vendor in vendors() {
        accelerators.push(card(vendor).await);
    }
    for node in accelerators.into_iter().flatten() {
        nodes.push(node.change_stream(5).await?);
    }
    Ok(nodes)
}

/// Whether the node has no compiler, so that its operators run on the host.
pub fn is_npu(node: &CompNode) -> bool {
    matches!(node.locator().device_type(), DeviceType::Cambricon | DeviceType::Atlas)
}

pub fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

pub fn vector<T: Element>(values: &[T]) -> Tensor {
    tensor(&[values.len()], values)
}

/// Floats from -1 to 1.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0).collect();
    Tensor::from_vec(shape, values).unwrap()
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn floats(tensor: &Tensor) -> Vec<f64> {
    match tensor.dtype() {
        DType::F16 => tensor.as_slice::<f16>().unwrap().iter().map(|&x| x.into()).collect(),
        DType::BF16 => tensor.as_slice::<bf16>().unwrap().iter().map(|&x| x.into()).collect(),
        _ => tensor.as_slice::<f32>().unwrap().iter().map(|&x| x.into()).collect(),
    }
}

/// Finite values must be within `tolerance` of the largest expected; the others must be the same.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &[f64], tolerance: f64, what: impl Debug) {
    assert_eq!(floats(actual).len(), expected.len(), "{what:?}");
    if let Some(fault) = disagreement(actual, expected, tolerance) {
        panic!("{what:?}: {fault}");
    }
}

/// As [`assert_close`], but each value must be within `tolerance` of its own size. That suits results
/// in which nothing cancels, such as a softmax's, whose small values the other bound would not check.
#[track_caller]
pub fn assert_relatively_close(
    actual: &Tensor,
    expected: &[f64],
    tolerance: f64,
    what: impl Debug,
) {
    let actual = floats(actual);
    assert_eq!(actual.len(), expected.len(), "{what:?}");
    for (index, (&a, &e)) in actual.iter().zip(expected).enumerate() {
        // A GPU may flush what is subnormal to zero.
        let bound = (tolerance * e.abs()).max(f32::MIN_POSITIVE.into());
        let agree =
            a == e || (e.is_finite() && (a - e).abs() <= bound) || (a.is_nan() && e.is_nan());
        assert!(agree, "{what:?}: element {index} is {a:e}, not {e:e}");
    }
}

/// The first element that [`assert_close`] would fail for.
pub fn disagreement(actual: &Tensor, expected: &[f64], tolerance: f64) -> Option<String> {
    let finite = expected.iter().filter(|x| x.is_finite());
    let bound = tolerance * finite.fold(0.0, |largest, x| x.abs().max(largest));
    floats(actual).into_iter().zip(expected).enumerate().find_map(|(index, (a, &e))| {
        let agree = a == e || (a - e).abs() <= bound || (a.is_nan() && e.is_nan());
        (!agree).then(|| format!("element {index} is {a}, not {e}"))
    })
}

/// Builds a graph of one output over `inputs`, and runs it. The inputs are fed at run time, so
/// that it is the device that computes.
pub async fn compute(
    node: &CompNode,
    inputs: &[&Tensor],
    build: impl FnOnce(&[Var]) -> Result<Var>,
) -> Result<Tensor> {
    let graph = Graph::new(node);
    let named = || inputs.iter().enumerate().map(|(index, &tensor)| (index.to_string(), tensor));
    let declare =
        |(name, it): (String, &Tensor)| graph.input(&name, it.dtype(), it.shape().to_vec());
    let vars: Vec<_> = named().map(declare).collect::<Result<_>>()?;
    let outputs = graph.compile([("y", build(&vars)?)])?.run(named()).await?;
    Ok(outputs["y"].clone())
}

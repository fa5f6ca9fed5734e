//! What must hold for every vendor's backend, against its simulated libraries.

/// Makes a test per vendor of each `async fn(DeviceType) -> Result<()>`.
macro_rules! per_vendor {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use compnode::DeviceType;
            #[cfg(feature = "cuda")]
            define_test!(cuda, super::$test(DeviceType::Cuda));
            #[cfg(feature = "rocm")]
            define_test!(rocm, super::$test(DeviceType::Rocm));
            #[cfg(feature = "cambricon")]
            define_test!(cambricon, super::$test(DeviceType::Cambricon));
            #[cfg(feature = "atlas")]
            define_test!(atlas, super::$test(DeviceType::Atlas));
        }
    )*};
}

#[cfg(feature = "cuda")]
mod auto;
mod contraction;
mod failures;
mod missing;
mod order;
pub mod tools;

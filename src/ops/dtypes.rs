//! The dtype rules that many operators share.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, listed, unsupported};

/// The dtype that all of `inputs` have.
pub(crate) fn common_dtype(inputs: &[DType]) -> Result<DType> {
    ensure!(inputs.iter().all(|&it| it == inputs[0]), "the dtypes {} differ", listed(inputs));
    Ok(inputs[0])
}

/// The type rule of an operator that takes and gives numbers.
pub(crate) fn all_numbers(inputs: &[DType]) -> Result<Vec<DType>> {
    let dtype = common_dtype(inputs)?;
    ensure!(dtype != DType::Bool, "there is no arithmetic on bool");
    Ok(vec![dtype])
}

/// The type rule of an operator that takes and gives floats.
pub(crate) fn all_floats(inputs: &[DType]) -> Result<Vec<DType>> {
    match common_dtype(inputs)? {
        dtype if dtype.is_float() => Ok(vec![dtype]),
        dtype => Err(unsupported!("only f32, f16 and bf16 are supported, not {dtype}")),
    }
}

/// The type rule of an operator whose inputs, after the first, are indices or sizes.
pub(crate) fn data_and_integers(inputs: &[DType]) -> Result<Vec<DType>> {
    match inputs[1..].iter().find(|dtype| !matches!(dtype, DType::I64 | DType::I32)) {
        Some(dtype) => Err(invalid!("indices and sizes must be i64 or i32, not {dtype}")),
        None => Ok(vec![inputs[0]]),
    }
}

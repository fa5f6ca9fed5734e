//! Random numbers.

use super::launch::Launch;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, wgsl};
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Distribution, Random};

pub(crate) fn random(operator: &Random, cx: &mut Lowering<'_>) -> Result<()> {
    let template = Template::new("Random", DType::F32)
        .input("run", DType::U32)
        .include(wgsl!("elementwise/exponential"))
        .include(wgsl!("elementwise/sine"))
        .include(wgsl!("random/generate"));
    let ([mask, word], is_normal) = (operator.key(), operator.distribution == Distribution::Normal);
    let params = vec![cx.output().len() as u32, mask, word, is_normal.into()];
    cx.map(Launch { inputs: vec![Slot::Input(1)], ..Launch::new(template, 0, params) });
    Ok(())
}

//! Fusing an epilogue into a matmul's or a convolution's kernel.

use crate::lower::common::epilogue::Epilogue;
use crate::lower::context::Lowering;
use crate::lower::gpu::launch::Launch;

impl Epilogue<'_> {
    /// Emits a product's kernel, whose `shader` stores `epilogue(index, value)` and ends its
    /// `Params` with `EPILOGUE_PARAMS`.
    pub fn dispatch(
        &self,
        cx: &mut Lowering<'_>,
        mut launch: Launch,
        shader: &str,
        workgroups: usize,
    ) {
        // The product's last parameter may be a structure, which is padded.
        launch.params.resize(launch.params.len().next_multiple_of(4), 0);
        let chain = self.chain();
        if !self.members.is_empty() && chain.fits_after(&launch) {
            return cx.dispatch(chain.as_epilogue(cx, launch, shader), workgroups);
        }
        let template = launch.template.include(&shader.replace("EPILOGUE_PARAMS", ""));
        let template = template.include("fn epilogue(i: u32, value: f32) -> f32 { return value; }");
        cx.dispatch(Launch { template, ..launch }, workgroups);
        self.apply(cx);
    }
}

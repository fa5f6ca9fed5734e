//! Fusing an epilogue, and a Split of the columns, into a matmul's or a convolution's kernel.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::infer;
use crate::kernel::{Template, WORKGROUP_SIZE};
use crate::lower::common::epilogue::Epilogue;
use crate::lower::context::{Lowering, Slot};
use crate::lower::gpu::launch::{Launch, words};
use crate::ops::InParts;

const NOTHING_MORE: &str = "fn epilogue(i: u32, value: f32) -> f32 { return value; }";

impl Epilogue<'_> {
    /// Emits a product's kernel, whose `shader` stores by `put(index, value)` and ends its `Params`
    /// with `EPILOGUE_PARAMS`.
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
        let is_apart = !self.members.is_empty() && !chain.fits_after(&launch);
        launch.template = with_put(launch.template, if is_apart { &[] } else { cx.parts });
        if self.members.is_empty() || is_apart {
            let template = launch.template.include(&shader.replace("EPILOGUE_PARAMS", ""));
            cx.dispatch(Launch { template: template.include(NOTHING_MORE), ..launch }, workgroups);
            return self.apply(cx);
        }
        cx.dispatch(chain.as_epilogue(cx, launch, shader), workgroups);
    }
}

/// Defines `put`, for a result that is whole, or else in parts of these `widths`.
fn with_put(template: Template, widths: &[usize]) -> Template {
    const HEAD: &str = "fn put(i: u32, sum: f32) { let value = epilogue(i, sum);";
    if widths.is_empty() {
        return template.include(&format!("{HEAD} out[i] = value; }}"));
    }
    let total: usize = widths.iter().sum();
    let (mut body, mut start) = (format!("let row = i / {total}u; let column = i % {total}u;"), 0);
    for (index, width) in widths.iter().enumerate() {
        let (out, own) = (Template::output_name(index), format!("column - {start}u"));
        body += &format!("if {own} < {width}u {{ {out}[row * {width}u + {own}] = value; }}");
        start += width;
    }
    template.with_outputs(widths.len()).include(&format!("{HEAD} {body} }}"))
}

pub(crate) fn in_parts(operator: &InParts, cx: &mut Lowering<'_>) -> Result<()> {
    const SHARE_OUT: &str = "
        struct Params { count: u32 }
        @compute @workgroup_size(WORKGROUP_SIZE)
        fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
            let i = group_index(at) * WORKGROUP_SIZE + local;
            if i < params.count { put(i, whole[i]); }
        }";
    let ty = infer(&*operator.product, cx.inputs)?.remove(0);
    // A BLAS stores the whole.
    if let Some(whole) = cx.lower_in_parts(&*operator.product, &ty, &operator.widths)? {
        let template = Template::new(cx.name, DType::F32).array("whole", "f32");
        let template =
            with_put(template, &operator.widths).include(NOTHING_MORE).include(SHARE_OUT);
        let launch = Launch::new(template, 0, words([ty.len()]));
        let launch = Launch { inputs: vec![whole], output: Slot::Output(0), ..launch };
        cx.dispatch(launch, ty.len().div_ceil(WORKGROUP_SIZE));
    }
    Ok(())
}

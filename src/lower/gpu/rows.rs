//! Launching kernels that are built on `rows.wgsl`.

use super::launch::Launch;
use crate::backend::Features;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::context::Lowering;

/// Defines `combine`, by subgroups if the candidate is one that needs them.
pub(super) fn with_combine(cx: &Lowering<'_>, template: Template) -> Template {
    match cx.uses.contains(Features::SUBGROUPS) {
        true => template.with_subgroups().include(wgsl!("lib/subgroup_combine")),
        false => template.include(wgsl!("lib/tree_combine")),
    }
}

/// The lines along the middle axis of `[outer, len, inner]`.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    rows: usize,
    len: usize,
    inner: usize,
    /// The invocations that share a row.
    lanes: usize,
}

impl Rows {
    pub fn new([outer, len, inner]: [usize; 3]) -> Self {
        /// Enough invocations to keep a large GPU busy.
        const PLENTY: usize = 1 << 15;
        let rows = outer * inner;
        let lanes = match inner > 1 && rows >= PLENTY {
            // It is then neighbouring rows that are neighbours in memory.
            true => 1,
            false => len.div_ceil(8).next_power_of_two().min(WORKGROUP_SIZE),
        };
        Self { rows, len, inner, lanes }
    }

    /// The parameters that the kernel must have.
    pub fn params(self) -> [(&'static str, usize); 4] {
        [("rows", self.rows), ("len", self.len), ("inner", self.inner), ("lanes", self.lanes)]
    }

    /// Emits a kernel that also has `row_sums.wgsl`.
    pub fn dispatch(self, cx: &mut Lowering<'_>, mut launch: Launch, body: &str) {
        launch.template =
            with_combine(cx, launch.template.trusted()).include(wgsl!("lib/row_sums"));
        self.dispatch_bare(cx, launch, body);
    }

    pub fn dispatch_bare(self, cx: &mut Lowering<'_>, launch: Launch, body: &str) {
        let template = launch.template.with_faults().include(wgsl!("lib/rows")).include(body);
        cx.dispatch(Launch { template, ..launch }, self.rows.div_ceil(WORKGROUP_SIZE / self.lanes));
    }
}

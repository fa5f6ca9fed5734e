//! Copying a tensor through a table for each axis, which says where each position comes from.

use crate::base::error::{Result, unsupported};
use crate::lower::context::{Lowering, Slot};
use crate::lower::table::{Lazy, table};
use crate::ops::Pad;

/// In a table, a position that takes the filler.
pub(crate) const OUTSIDE: u32 = u32::MAX;

/// The axes so far, outermost first.
#[derive(Default)]
pub(crate) struct Remap(pub Vec<RemappedAxis>);

pub(crate) struct RemappedAxis {
    pub input: usize,
    pub output: usize,
    /// None for an axis that is left as it is.
    pub sources: Option<Lazy<Vec<u32>>>,
}

impl Remap {
    /// Adds an axis that is left as it is.
    pub fn keep(&mut self, len: usize) {
        let len = len * self.0.pop_if(|it| it.sources.is_none()).map_or(1, |it| it.input);
        self.0.push(RemappedAxis { input: len, output: len, sources: None });
    }

    /// Adds an axis whose `output` positions each have a source below `input`, or else the filler.
    pub fn push(
        &mut self,
        [input, output]: [usize; 2],
        source: Box<dyn Fn(usize) -> Option<usize> + Send>,
    ) -> Result<()> {
        if input.max(output) >= OUTSIDE as usize {
            return Err(unsupported!("an axis of {} is too long", input.max(output)));
        }
        let sources =
            Lazy::new(move || table(output, |at| source(at).map_or(OUTSIDE, |it| it as u32)));
        self.0.push(RemappedAxis { input, output, sources: Some(sources) });
        Ok(())
    }

    pub fn changes_nothing(&self) -> bool {
        self.0.iter().all(|axis| axis.sources.is_none())
    }
}

pub(crate) fn pad(operator: &Pad, cx: &mut Lowering<'_>) -> Result<()> {
    let (mode, mut remap) = (operator.0, Remap::default());
    for (it, &input) in operator.extents(cx.inputs)?.into_iter().zip(cx.inputs[0].shape()) {
        if (it.cropped, it.before, it.kept, it.output) == (0, 0, input as i64, input) {
            remap.keep(input);
            continue;
        }
        let source =
            move |at| Some((it.cropped + mode.source(at as i64 - it.before, it.kept)?) as usize);
        remap.push([input, it.output], Box::new(source))?;
    }
    match remap.changes_nothing() {
        true => cx.view(),
        false => cx.target().remap(cx, remap, Slot::Input(0), Slot::Input(2)),
    }
    Ok(())
}

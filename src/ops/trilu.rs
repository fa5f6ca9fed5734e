//! Keeping a triangle of each matrix.

use super::lowering::{Launch, words};
use super::{Identity, Lowering, Operand, Operator, Role, Spelling, data_and_integers};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::kernel::{Template, wgsl};

/// Takes the matrices, and optionally the last diagonal to keep, counted up from the main one.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Trilu {
    pub upper: bool,
}

impl Operator for Trilu {
    fn name(&self) -> &'static str {
        "Trilu"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.flag("upper", self.upper);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        ensure!(inputs[0].ty.rank() >= 2, "expected matrices, not {}", inputs[0].ty);
        inputs[1..].iter().try_for_each(Operand::check_single)?;
        Ok(vec![inputs[0].shape().to_vec()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (ty, upper) = (cx.output(), self.upper);
        let &[rows, columns] = ty.shape().last_chunk().expect("the rank is checked");
        let diagonal = cx.inputs.get(1).map_or(Ok(vec![0]), Operand::integers)?[0];
        // The column at which the first row's right-hand part starts.
        let edge =
            diagonal.clamp(-(rows as i64) - 1, columns as i64) as isize + isize::from(!upper);
        if cx.on_cpu() {
            let size = ty.dtype().size();
            cx.host(1, move |args| keep(args, [rows, columns, size], edge, upper));
        } else {
            let dtype = ty.dtype().bits();
            let template =
                Template::new("Trilu", dtype).input("a", dtype).include(wgsl!("movement/trilu"));
            let params = words([ty.len(), rows, columns, edge as usize, upper.into()]);
            cx.map(Launch::new(template, 1, params));
        }
        Ok(())
    }
}

fn keep(args: &mut Args<'_>, sizes: [usize; 3], edge: isize, upper: bool) -> Result<()> {
    let ([rows, columns, size], from) = (sizes, args.input::<u8>(0));
    let width = columns * size;
    args.threads.split(args.output::<u8>(0), width, |start, out| {
        let lines = out.chunks_exact_mut(width).zip(from[start..].chunks_exact(width));
        for (row, (to, from)) in (start / width..).zip(lines) {
            let edge = (row % rows).saturating_add_signed(edge).min(columns) * size;
            let (kept, zeroed) =
                if upper { (edge..width, 0..edge) } else { (0..edge, edge..width) };
            to[kept.clone()].copy_from_slice(&from[kept]);
            to[zeroed].fill(0);
        }
    });
    Ok(())
}

//! Writing a run of slices into a tensor, at a position that is data.

use super::lowering::{Launch, words};
use super::{
    Identity, Lowering, Operand, Operator, Precision, Slot, Spelling, around, axis, common_dtype,
    data_and_integers,
};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, ensure};
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};

/// Takes the data, the values, and where they start along `axis` for each entry of the first axis.
/// Where it may overwrite the data, its cost is that of the values alone.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ReplaceSlice {
    pub axis: i64,
}

/// The data as blocks of `len` rows, of which `rows` are replaced in each.
#[derive(Clone, Copy)]
struct Blocks {
    /// How many share a start.
    per_start: usize,
    len: usize,
    rows: usize,
    row_bytes: usize,
}

impl Operator for ReplaceSlice {
    fn name(&self) -> &'static str {
        "TensorScatter"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis).widen(2);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    /// Widening a whole cache in order to write one slice of it would defeat the purpose.
    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(&[common_dtype(&inputs[..2])?, inputs[2]])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let [data, values, starts] = [0, 1, 2].map(|input| inputs[input].shape());
        let axis = axis(self.axis, data.len())?;
        let fits = |at: usize| values[at] == data[at] || at == axis && values[at] < data[at];
        ensure!(
            axis > 0 && values.len() == data.len() && (0..data.len()).all(fits),
            "values of {values:?} are no slice of {data:?} along axis {axis}; axis 0 is the batch"
        );
        ensure!(starts == &data[..1], "starts of {starts:?} do not suit data of {data:?}");
        Ok(vec![data.to_vec()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (data, values) = (cx.output(), &cx.inputs[1].ty);
        if values.len() == 0 {
            cx.view();
            return Ok(());
        }
        let axis = axis(self.axis, data.rank())?;
        let [outer, len, inner] = around(data.shape(), axis..axis + 1);
        let (per_start, rows) = (outer / data.shape()[0], values.shape()[axis]);
        let blocks = Blocks { per_start, len, rows, row_bytes: inner * data.dtype().size() };
        cx.start_from_input();
        match cx.on_cpu() {
            true => blocks.lower_for_cpu(cx),
            false => blocks.lower_for_gpu(cx),
        }
        Ok(())
    }
}

impl Blocks {
    fn lower_for_cpu(self, cx: &mut Lowering<'_>) {
        let Self { per_start, len, rows, row_bytes } = self;
        let is_wide = cx.inputs[2].ty.dtype() == DType::I64;
        cx.host_on(vec![Slot::Input(1), Slot::Input(2)], Slot::Output(0), move |args| {
            let (values, starts) = (args.input::<u8>(0), args.input::<u8>(1));
            let blocks = args.output::<u8>(0).chunks_exact_mut(len * row_bytes);
            for (index, (to, from)) in blocks.zip(values.chunks_exact(rows * row_bytes)).enumerate()
            {
                let start = match is_wide {
                    true => bytemuck::cast_slice::<u8, i64>(starts)[index / per_start],
                    false => bytemuck::cast_slice::<u8, i32>(starts)[index / per_start].into(),
                };
                if !(0..=(len - rows) as i64).contains(&start) {
                    return Err(self.misfit(start));
                }
                to[start as usize * row_bytes..][..from.len()].copy_from_slice(from);
            }
            Ok(())
        });
    }

    /// One kernel serves every dtype, by moving the widest pieces that a row is made of.
    fn lower_for_gpu(self, cx: &mut Lowering<'_>) {
        let Self { per_start, len, rows, row_bytes } = self;
        let piece = 1usize << row_bytes.trailing_zeros().min(2);
        let (count, start_words) =
            (cx.inputs[1].ty.bytes() / piece, cx.inputs[2].ty.dtype().size() / 4);
        let fault = cx.fault(move |[low, high, ..]| self.misfit(bytemuck::cast([low, high])));
        let mut params =
            words([count, 4 / piece, row_bytes / piece, rows, len, per_start, start_words]);
        params.push(fault.id);
        let template = Template::new("TensorScatter", DType::U32)
            .input("values", DType::U32)
            .input("starts", DType::U32)
            .atomic()
            .include(wgsl!("index/replace_slice"));
        let inputs = vec![Slot::Input(1), Slot::Input(2)];
        let launch = Launch { inputs, fault: Some(fault), ..Launch::new(template, 0, params) };
        cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));
    }

    fn misfit(self, start: i64) -> Error {
        let Self { len, rows, .. } = self;
        Error::Execution(format!("a slice of {rows} at {start} does not fit an axis of {len}"))
    }
}

//! Writing slices into a copy of a tensor, by index.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::indices::Tuples;
use super::lowering::{Launch, words};
use super::{
    Identity, Keyword, Lowering, Operand, Operator, Slot, Spelling, around, common_dtype,
    data_and_integers,
};
use crate::backend::Op;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};

/// What [`Var::scatter_nd`](crate::Var::scatter_nd) makes of an element and its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScatterMode {
    /// The last update.
    Replace,
    /// The sum of all. Integers wrap.
    Add,
    /// The product of all. Integers wrap.
    Mul,
    /// The largest, or NaN if any is.
    Max,
    /// The smallest, or NaN if any is.
    Min,
    /// The mean of all. That of integers rounds down.
    Mean,
}

impl Keyword for ScatterMode {
    const ALL: &[(&str, Self)] = &[
        ("none", Self::Replace),
        ("add", Self::Add),
        ("mul", Self::Mul),
        ("max", Self::Max),
        ("min", Self::Min),
        ("mean", Self::Mean),
    ];
}

/// Takes the data, tuples of indices into its first axes, and a slice for each tuple. Unless it
/// replaces, the data must be `f32` or `i64`. A mean is not taken here, but built from sums.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Scatter(pub ScatterMode);

impl Operator for Scatter {
    fn name(&self) -> &'static str {
        "ScatterND"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.string("reduction", self.0.word()).widen(1);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        common_dtype(&[inputs[0], inputs[2]])?;
        data_and_integers(&inputs[..2])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let [data, indices, updates] = [0, 1, 2].map(|input| inputs[input].shape());
        let slices = |(&len, tuples): (_, &[_])| Some([tuples, data.get(len..)?].concat());
        ensure!(
            indices.split_last().and_then(slices).is_some_and(|it| it == updates),
            "indices of {indices:?} and updates of {updates:?} do not suit data of {data:?}"
        );
        Ok(vec![data.to_vec()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (data, indexed) = (cx.output(), *cx.inputs[1].shape().last().expect("it is checked"));
        let [slots, _, inner] = around(data.shape(), indexed..indexed);
        let tuples = Tuples::new(cx, &data.shape()[..indexed])?;
        match cx.inputs[2].ty.len() / inner {
            0 => cx.view(),
            _ if cx.on_cpu() => self.lower_for_cpu(cx, tuples, inner * data.dtype().size()),
            count => self.lower_for_gpu(cx, &tuples, [count, slots, inner]),
        }
        Ok(())
    }
}

impl Scatter {
    fn lower_for_cpu(&self, cx: &mut Lowering<'_>, tuples: Tuples, bytes: usize) {
        cx.start_from_input();
        let update = self.on_cpu(cx.output().dtype());
        cx.host_on(vec![Slot::Input(1), Slot::Input(2)], Slot::Output(0), move |args| {
            let (indices, updates) = (tuples.checked(args.input(0))?, args.input::<u8>(1));
            let out = args.output::<u8>(0);
            for (tuple, slice) in updates.chunks_exact(bytes).enumerate() {
                update(&mut out[indices.locate(tuple) * bytes..][..bytes], slice);
            }
            Ok(())
        });
    }

    fn on_cpu(&self, dtype: DType) -> fn(&mut [u8], &[u8]) {
        #[cfg_attr(for_size, optimize(speed), inline(never))]
        fn each<T: Pod>(to: &mut [u8], from: &[u8], combine: impl Fn(T, T) -> T) {
            let pairs = cast_slice_mut(to).iter_mut().zip(cast_slice(from));
            pairs.for_each(|(x, &y)| *x = combine(*x, y));
        }
        match (self.0, dtype.is_float()) {
            (ScatterMode::Add, true) => |to, from| each(to, from, |x: f32, y| x + y),
            (ScatterMode::Mul, true) => |to, from| each(to, from, |x: f32, y| x * y),
            (ScatterMode::Max, true) => {
                |to, from| each(to, from, |x: f32, y| if y > x || y.is_nan() { y } else { x })
            }
            (ScatterMode::Min, true) => {
                |to, from| each(to, from, |x: f32, y| if y < x || y.is_nan() { y } else { x })
            }
            (ScatterMode::Add, false) => |to, from| each(to, from, i64::wrapping_add),
            (ScatterMode::Mul, false) => |to, from| each(to, from, i64::wrapping_mul),
            (ScatterMode::Max, false) => |to, from| each(to, from, i64::max),
            (ScatterMode::Min, false) => |to, from| each(to, from, i64::min),
            _ => <[u8]>::copy_from_slice,
        }
    }

    /// One kernel lists each slot's updates, and another gathers them. No two invocations then
    /// write one word, whatever the indices and however narrow the elements.
    fn lower_for_gpu(&self, cx: &mut Lowering<'_>, tuples: &Tuples, sizes: [usize; 3]) {
        let [count, slots, inner] = sizes;
        let replaces = self.0 == ScatterMode::Replace;
        let lists = cx.scratch((slots + count) * size_of::<u32>());
        cx.push(Op::Fill { to: lists, byte: 0 });
        let template = tuples.bind(Template::new("ScatterND", DType::U32).atomic());
        let mut params = words([count, slots, replaces.into()]);
        let fault = Some(tuples.append_to(cx, &mut params));
        let (template, inputs) =
            (template.include(wgsl!("index/scatter_lists")), vec![Slot::Input(1)]);
        let launch = Launch { template, inputs, output: lists, params, fault };
        cx.dispatch(launch, count.div_ceil(WORKGROUP_SIZE));

        let dtype = if replaces { cx.output().dtype().bits() } else { cx.output().dtype() };
        let mut template = Template::new("ScatterND", dtype)
            .input("data", dtype)
            .input("updates", dtype)
            .input("lists", DType::U32)
            .with_faults()
            .include(&format!(
                "fn combine(x: Out, y: Out) -> Out {{ return {}; }}",
                self.in_wgsl(dtype)
            ))
            .include(wgsl!("index/scatter"));
        if dtype == DType::I64 {
            template =
                template.include(wgsl!("elementwise/i64")).include(wgsl!("elementwise/order"));
        }
        let launch = Launch::new(template, 0, words([cx.output().len(), slots, inner]));
        cx.map(Launch { inputs: vec![Slot::Input(0), Slot::Input(2), lists], ..launch });
    }

    fn in_wgsl(&self, dtype: DType) -> &'static str {
        match (self.0, dtype.is_float()) {
            (ScatterMode::Add, true) => "x + y",
            (ScatterMode::Mul, true) => "x * y",
            (ScatterMode::Max, true) => "select(x, y, !is_nan(x) && (is_nan(y) || y > x))",
            (ScatterMode::Min, true) => "select(x, y, !is_nan(x) && (is_nan(y) || y < x))",
            (ScatterMode::Add, false) => "i64_add(x, y)",
            (ScatterMode::Mul, false) => "i64_mul(x, y)",
            (ScatterMode::Max, false) => "select(x, y, i64_order(x, y) < 0)",
            (ScatterMode::Min, false) => "select(x, y, i64_order(x, y) > 0)",
            _ => "y",
        }
    }
}

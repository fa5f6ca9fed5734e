//! The operator `compnode::Kernel`. Its attributes are a stored format; see `docs/onnx.md`.

use super::node::{Node, required};
use super::{proto, tensor};
use crate::base::error::{Result, ensure, invalid};
use crate::graph::Var;
use crate::kernel::Kernel;
use crate::ops::{KernelCall, Size};

#[inline(never)]
pub(super) fn import(n: &mut Node<'_>) -> Result<Var> {
    let mut builder = Kernel::builder(&required(n.string("source")?, "source")?);
    if let Some(entry) = n.string("entry")? {
        builder = builder.entry(&entry);
    }
    for setting in n.strings("overrides")?.unwrap_or_default() {
        let parsed = setting
            .split_once('=')
            .and_then(|(name, it)| Some((name.trim(), it.trim().parse::<f64>().ok()?)));
        let (name, value) =
            parsed.ok_or_else(|| invalid!("the override {setting:?} is not NAME=NUMBER"))?;
        builder = builder.constant(name, value);
    }

    let workgroups = match (n.sizes("workgroups")?, n.string("dynamic_workgroups")?) {
        (Some(fixed), None) => fixed.into_iter().map(Size::from).collect(),
        (None, Some(text)) => Size::parse_list(&text)?,
        _ => return Err(invalid!("it needs one of \"workgroups\" and \"dynamic_workgroups\"")),
    };
    let mut call = KernelCall::new(&builder.build()?, workgroups);

    let shapes = n.strings("output_shapes")?;
    let count = n.output_types.len();
    ensure!(
        shapes.as_ref().is_none_or(|it| it.len() == count),
        "\"output_shapes\" must have {count} entries"
    );
    for (index, ty) in n.output_types.iter().enumerate() {
        let ty = ty.ok_or_else(|| invalid!("the model gives no type for output {index}"))?;
        let dtype = tensor::dtype(ty.data_type.into())?;
        if let Some(input) = shapes.as_ref().and_then(|shapes| whole_shape(&shapes[index])) {
            call = call.output_shaped_like(dtype, input);
            continue;
        }
        let shape = match &shapes {
            Some(shapes) => Size::parse_list(&shapes[index])?,
            None => stated_shape(ty, &n.input_types).ok_or_else(|| {
                invalid!("the shape of output {index} does not follow from the inputs'; give \"output_shapes\"")
            })?,
        };
        call = call.output(dtype, shape);
    }

    let mut outputs = n.graph.kernel(&call, &n.all_inputs()?)?;
    n.further_outputs = outputs.split_off(1);
    Ok(outputs.remove(0))
}

/// The input that `shape(INPUT)` names.
fn whole_shape(text: &str) -> Option<usize> {
    text.trim().strip_prefix("shape(")?.strip_suffix(')')?.trim().parse().ok()
}

/// The shape in a value info, if each named dimension is also one of an input's.
fn stated_shape(
    ty: &proto::TensorType,
    inputs: &[Option<&proto::TensorType>],
) -> Option<Vec<Size>> {
    let named = |name: &str| {
        inputs.iter().enumerate().find_map(|(input, ty)| {
            let axis =
                (*ty)?.shape.as_ref()?.dims.iter().position(|dim| dim.symbol() == Some(name))?;
            Some(Size::dim(input, axis as i64))
        })
    };
    let size = |dim: &proto::Dim| dim.fixed().map(Size::from).or_else(|| named(dim.symbol()?));
    ty.shape.as_ref()?.dims.iter().map(size).collect()
}

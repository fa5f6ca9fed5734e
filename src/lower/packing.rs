//! Preparing constants once, when compiling: which form each implementation wants its weights in,
//! and making that form only if no other sequence has it.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::common::matmul::MatrixStack;
use super::cpu::quant::packing::pack_constant;
use super::cpu::weights::{Layout, transposed};
use super::evaluate::evaluate;
use crate::backend::{Executes, cpu};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::fingerprint::Fingerprint;
use crate::base::host_memory::{HOST_ALIGNMENT, HostMemory};
use crate::base::tensor::{Tensor, TensorType};
use crate::base::weak_cache::WeakCache;
use crate::ir::{Encoding, Format, Identity, Operand, Operator, Scaling, Value, Zeros};
use crate::ops::{
    Conv, ConvInteger, ConvTranspose, Gather, MatMul, MatMulInteger, Recurrent, Scales, Weight,
};

/// A weight, and the form that it is to take.
pub(crate) struct Packing {
    /// If it has a format, its elements are that format's matrix.
    weight: Weight,
    /// Without one, the elements stay in the order of the file.
    layout: Option<Layout>,
}

impl Packing {
    /// The input at which an operator has weights, if it has any.
    pub fn input_of(operator: &dyn Operator) -> Option<usize> {
        let is_product = operator.is::<MatMul>()
            || operator.is::<Conv>()
            || operator.is::<ConvInteger>()
            || operator.is::<ConvTranspose>()
            || operator.is::<MatMulInteger>()
            || operator.is::<Recurrent>();
        if is_product { Some(1) } else { operator.is::<Gather>().then_some(0) }
    }

    /// For `weight` as the `value` at that input. There is none if the operator takes the value as
    /// it is, or cannot read this weight and so must have it computed.
    pub fn new(
        operator: &dyn Operator,
        executes: Executes,
        weight: Weight,
        value: &Value,
    ) -> Option<Self> {
        let is_stored = value.known.as_ref().is_some_and(|it| it.value.is_some());
        let is_readable = match weight.encoding()? {
            Encoding::F32 => weight.scales.is_none(),
            Encoding::F16 | Encoding::BF16 => true,
            Encoding::I8 | Encoding::U8 | Encoding::I4 | Encoding::U4 => {
                weight.scales.is_some() || is_stored
            }
        };
        match executes {
            _ if !is_readable => None,
            Executes::HostTasks if !operator.is::<Gather>() => {
                let (layout, weight) = Layout::of(operator, weight, is_stored)?;
                Some(Self { weight, layout: Some(layout) })
            }
            Executes::HostTasks | Executes::Kernels => {
                let can_widen = operator.is::<MatMul>()
                    || operator.is::<Conv>()
                    || operator.is::<Gather>()
                    || operator.is::<Recurrent>();
                let (shape, len) = (weight.stored().shape(), weight.stored().len());
                // Any matrix will do in which the blocks are boxes.
                let mut rows = (1..=shape.len()).map(|axis| shape[..axis].iter().product());
                let as_matrix = |rows: usize| weight.with_elements_as(&[rows, len / rows]);
                let weight = (can_widen && !is_stored).then(|| rows.find_map(as_matrix))??;
                Some(Self { weight, layout: None })
            }
            Executes::Binaries(_) => None,
        }
    }

    pub fn format(&self) -> Option<Format> {
        let Weight { is_transposed, scales, .. } = &self.weight;
        let (shape, encoding) = (self.weight.stored().shape(), self.weight.encoding()?);
        let panels = match self.layout {
            None => None,
            Some(Layout::FloatPanels(stack)) => Some(stack),
            Some(Layout::IntegerPanels(_) | Layout::IntegerFilters(_) | Layout::Transposed(_)) => {
                return None;
            }
        };
        let scaling = scales.as_ref().map(|scales| {
            let (grid, scales_at) = (scales.grid(shape), self.elements_bytes());
            let (count, scales_at) =
                (grid[0] * grid[1], scales_at.next_multiple_of(HOST_ALIGNMENT));
            Scaling {
                block: [scales.block[0], scales.block[1]],
                // The scales of a panel's columns are neighbours.
                strides: if panels.is_some_and(|it| it.transposed) {
                    [1, grid[0]]
                } else {
                    [grid[1], 1]
                },
                count,
                scales_at,
                zeros: stored_zeros(scales, encoding, scales_at + count * size_of::<f32>()),
                rounding: scales.rounding,
            }
        });
        Some(Format {
            encoding,
            sides: [shape[0], shape[1]],
            is_transposed: *is_transposed,
            is_in_panels: panels.is_some(),
            scaling,
        })
    }

    /// The format in which a Gather finds `table`, which has the same elements, in this memory.
    pub fn format_for_gather(&self, table: &Weight) -> Option<Format> {
        let format = Format { is_transposed: false, ..self.format()? };
        if let Some(Layout::FloatPanels(stack)) = self.layout
            && !(stack.transposed && stack.matrices == 1)
        {
            return None;
        }
        let scales = |weight: &Weight| weight.scales.as_ref().map(Scales::fingerprint);
        match scales(&table.with_elements_as(&format.sides)?) {
            _ if table.encoding() != Some(format.encoding) => None,
            None if format.encoding.has_four_bits() => None,
            None => Some(Format { scaling: None, ..format }),
            wanted => (wanted == scales(&self.weight)).then_some(format),
        }
    }

    /// That of the memory that [`apply`](Self::apply) gives.
    pub fn fingerprint(&self) -> Fingerprint {
        let Weight { elements, unpacked, scales, .. } = &self.weight;
        let scales = scales.as_ref().map(Scales::fingerprint);
        Fingerprint::of(&(self.layout, Fingerprint::of_tensor(elements), unpacked, scales))
    }

    pub fn apply(self) -> Result<Arc<HostMemory>> {
        match (self.layout, &self.weight.scales) {
            (None, None) => Ok(self.weight.elements.memory().clone()),
            _ => shared(self.fingerprint(), || self.make()),
        }
    }

    fn elements_bytes(&self) -> usize {
        let ty = self.weight.elements.ty();
        match self.layout {
            Some(Layout::FloatPanels(stack)) if self.weight.unpacked.is_some() => {
                stack.in_words().bytes(DType::U32)
            }
            Some(Layout::FloatPanels(stack)) => stack.bytes(ty.dtype()),
            None
            | Some(Layout::IntegerPanels(_) | Layout::IntegerFilters(_) | Layout::Transposed(_)) => {
                ty.bytes()
            }
        }
    }

    fn make(self) -> Result<Arc<HostMemory>> {
        let (format, elements_bytes) = (self.format(), self.elements_bytes());
        let Self { weight: Weight { elements, unpacked, scales, .. }, layout } = self;
        let panels = match layout {
            None => None,
            Some(Layout::FloatPanels(stack)) => Some(stack),
            Some(Layout::IntegerPanels(stack)) => return pack_constant(stack, &elements),
            Some(Layout::IntegerFilters(filters)) => return filters.pack(&elements),
            Some(Layout::Transposed(matrices)) => return transposed(&elements, matrices),
        };
        let Format { sides, scaling, .. } = format.expect("the other layouts have one");
        let ty = elements.ty().clone();
        let (dtype, len) = (ty.dtype(), ty.bytes());
        let bytes = scaling.map_or(elements_bytes, |it| match it.zeros {
            Zeros::All(_) => it.scales_at + it.count * size_of::<f32>(),
            Zeros::Bytes(at) => at + it.count,
            Zeros::Floats(at) => at + it.count * size_of::<f32>(),
        });

        // A GPU's kernels may load the last entries as part of 16 bytes.
        let bytes = if panels.is_none() { bytes.next_multiple_of(16) } else { bytes };
        let source = elements.memory().clone();
        drop(elements);
        let has_columns_together =
            |it: MatrixStack| if unpacked.is_some() { it.is_in_words() } else { it.transposed };
        let may_reuse = len >= HostMemory::GROWN_FROM && panels.is_none_or(has_columns_together);
        let (mut memory, source) =
            match if may_reuse { HostMemory::grown(source, bytes) } else { Err(source) } {
                Ok(grown) => (Arc::new(grown), None),
                Err(source) => (cpu::allocate(bytes)?, Some(Tensor::new(ty, source))),
            };
        let all = Arc::get_mut(&mut memory).expect("the memory is ours").bytes_mut();
        let to = &mut all[..elements_bytes];
        match (panels, source) {
            (Some(stack), source) if unpacked.is_some() => {
                source.inspect(|source| stack.write_words(source.as_bytes(), to));
                stack.in_words().pack_in_place(DType::U32, to)?;
            }
            (Some(stack), Some(source)) => {
                stack.pack(dtype, source.as_bytes(), to, &cpu::Threads::single())
            }
            (Some(stack), None) => stack.pack_in_place(dtype, to)?,
            (None, Some(source)) => to.copy_from_slice(source.as_bytes()),
            (None, None) => {}
        }
        if let Some((scales, scaling)) = scales.zip(scaling) {
            let across = scales.grid(&sides)[1];
            write_list(&scales.scales, across, &scaling, &mut all[scaling.scales_at..]);
            if let (Some(zeros), Zeros::Bytes(at) | Zeros::Floats(at)) =
                (scales.zeros, scaling.zeros)
            {
                write_list(&zeros, across, &scaling, &mut all[at..]);
            }
        }
        Ok(memory)
    }
}

/// The form that zero points are kept in. A list of them would start at the byte `at`.
fn stored_zeros(scales: &Scales, encoding: Encoding, at: usize) -> Zeros {
    match (&scales.zeros, encoding) {
        (None, _) => Zeros::All(0),
        // Symmetric 4-bit weights. Any value could be given so, but each would be another shader.
        (Some(zeros), Encoding::U4) if zeros.as_bytes() == [8] => Zeros::All(8),
        (Some(zeros), _) if zeros.dtype() == DType::F32 => Zeros::Floats(at),
        (Some(_), _) => Zeros::Bytes(at),
    }
}

/// Writes an entry for each block, of which there are so many `across`. A single one serves all.
fn write_list(list: &Tensor, across: usize, scaling: &Scaling, to: &mut [u8]) {
    let size = list.dtype().size();
    for (block, entry) in (0..scaling.count).zip(list.as_bytes().chunks_exact(size).cycle()) {
        let at = block / across * scaling.strides[0] + block % across * scaling.strides[1];
        to[at * size..][..size].copy_from_slice(entry);
    }
}

/// The memory with this fingerprint, which is made only if nothing holds it.
fn shared(
    fingerprint: Fingerprint,
    make: impl FnOnce() -> Result<Arc<HostMemory>>,
) -> Result<Arc<HostMemory>> {
    static MADE: WeakCache<HostMemory> = WeakCache::new();
    MADE.get_or_make(fingerprint, |_| true, || make().inspect(|it| it.set_fingerprint(fingerprint)))
}

/// As [`evaluate`], for constants. Every compilation that computes the same large result ends up
/// with the same memory, or at least with the same fingerprint for what it makes of that.
pub(crate) fn evaluate_once(
    operator: &dyn Operator,
    label: &Arc<str>,
    inputs: &[Operand],
    outputs: &[TensorType],
) -> Result<Vec<Tensor>> {
    struct Attributes<'a>(&'a dyn Identity);
    impl Hash for Attributes<'_> {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            (self.0 as &dyn Any).type_id().hash(hasher);
            self.0.feed(hasher);
        }
    }

    let mut results = evaluate(operator, label, inputs, outputs)?;
    for (index, result) in results.iter_mut().enumerate() {
        if let Some(identity) = operator.identity()
            && result.ty().bytes() > Fingerprint::READ_BYTES
        {
            let given =
                inputs.iter().map(|it| (&it.ty, it.value.as_ref().map(Fingerprint::of_tensor)));
            let recipe = (Attributes(identity), Vec::from_iter(given), index);
            let memory = shared(Fingerprint::of(&recipe), || Ok(result.memory().clone()))?;
            *result = Tensor::new(result.ty().clone(), memory);
        }
    }
    Ok(results)
}

//! Preparing constants once, when compiling: which form each implementation wants its weights in,
//! and making that form only if no other sequence has it.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::cpu::quant::packing::pack_constant;
use super::cpu::weights::{Layout, transposed};
use super::evaluate::evaluate;
use crate::backend::{Executes, cpu};
use crate::base::error::Result;
use crate::base::fingerprint::Fingerprint;
use crate::base::host_memory::{HOST_ALIGNMENT, HostMemory};
use crate::base::tensor::{Tensor, TensorType};
use crate::base::weak_cache::WeakCache;
use crate::ir::{Encoding, Format, Identity, Operand, Operator, Scaling, Value};
use crate::ops::{Conv, ConvTranspose, Gather, MatMul, MatMulInteger, Scales, Weight};

/// From this size on, a second copy of one weight shows in a process's peak memory.
const PACKED_IN_PLACE: usize = 4 << 20;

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
            || operator.is::<ConvTranspose>()
            || operator.is::<MatMulInteger>();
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
        let is_readable = match Encoding::of(weight.elements.dtype())? {
            Encoding::F32 => weight.scales.is_none(),
            Encoding::F16 | Encoding::BF16 => true,
            Encoding::I8 | Encoding::U8 => weight.scales.is_some() || is_stored,
        };
        match executes {
            _ if !is_readable => None,
            Executes::HostTasks if !operator.is::<Gather>() => {
                let (layout, weight) = Layout::of(operator, weight, is_stored)?;
                Some(Self { weight, layout: Some(layout) })
            }
            Executes::HostTasks | Executes::Kernels => {
                let can_widen =
                    operator.is::<MatMul>() || operator.is::<Conv>() || operator.is::<Gather>();
                let (shape, len) = (weight.elements.shape(), weight.elements.len());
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
        let Weight { elements, is_transposed, scales } = &self.weight;
        let panels = match self.layout {
            None => None,
            Some(Layout::FloatPanels(stack)) => Some(stack),
            Some(Layout::IntegerPanels(_) | Layout::Transposed(_)) => return None,
        };
        let scaling = scales.as_ref().map(|scales| {
            let (grid, scales_at) = (scales.grid(elements.shape()), self.elements_bytes());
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
                zeros_at: scales.zeros.as_ref().map(|_| scales_at + count * size_of::<f32>()),
                rounding: scales.rounding,
            }
        });
        Some(Format {
            encoding: Encoding::of(elements.dtype())?,
            sides: [elements.shape()[0], elements.shape()[1]],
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
            None => Some(Format { scaling: None, ..format }),
            wanted => (wanted == scales(&self.weight)).then_some(format),
        }
    }

    /// That of the memory that [`apply`](Self::apply) gives.
    pub fn fingerprint(&self) -> Fingerprint {
        let Weight { elements, scales, .. } = &self.weight;
        let scales = scales.as_ref().map(Scales::fingerprint);
        Fingerprint::of(&(self.layout, Fingerprint::of_tensor(elements), scales))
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
            Some(Layout::FloatPanels(stack)) => stack.bytes(ty.dtype()),
            None | Some(Layout::IntegerPanels(_) | Layout::Transposed(_)) => ty.bytes(),
        }
    }

    fn make(self) -> Result<Arc<HostMemory>> {
        let (format, elements_bytes) = (self.format(), self.elements_bytes());
        let Self { weight: Weight { elements, scales, .. }, layout } = self;
        let panels = match layout {
            None => None,
            Some(Layout::FloatPanels(stack)) => Some(stack),
            Some(Layout::IntegerPanels(stack)) => return pack_constant(stack, &elements),
            Some(Layout::Transposed(matrices)) => return transposed(&elements, matrices),
        };
        let (ty, scaling) = (elements.ty().clone(), format.and_then(|it| it.scaling));
        let (dtype, len) = (ty.dtype(), ty.bytes());
        let bytes = scaling.map_or(elements_bytes, |it| match it.zeros_at {
            Some(zeros_at) => zeros_at + it.count * dtype.size(),
            None => it.scales_at + it.count * size_of::<f32>(),
        });

        let source = elements.memory().clone();
        drop(elements);
        let may_reuse = len >= PACKED_IN_PLACE && panels.is_none_or(|it| it.transposed);
        let (mut memory, source) =
            match if may_reuse { HostMemory::grown(source, bytes) } else { Err(source) } {
                Ok(grown) => (Arc::new(grown), None),
                Err(source) => (cpu::allocate(bytes)?, Some(Tensor::new(ty.clone(), source))),
            };
        let all = Arc::get_mut(&mut memory).expect("the memory is ours").bytes_mut();
        let to = &mut all[..elements_bytes];
        match (panels, source) {
            (Some(stack), Some(source)) => {
                stack.pack(dtype, source.as_bytes(), to, &cpu::Threads::single())
            }
            (Some(stack), None) => stack.pack_in_place(dtype, to)?,
            (None, Some(source)) => to.copy_from_slice(source.as_bytes()),
            (None, None) => {}
        }
        if let Some((scales, scaling)) = scales.zip(scaling) {
            let across = scales.grid(ty.shape())[1];
            write_list(&scales.scales, across, &scaling, &mut all[scaling.scales_at..]);
            if let Some((zeros, at)) = scales.zeros.zip(scaling.zeros_at) {
                write_list(&zeros, across, &scaling, &mut all[at..]);
            }
        }
        Ok(memory)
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

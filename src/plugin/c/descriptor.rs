//! A C descriptor as an extern operator.

use std::ptr::{NonNull, null_mut};

use super::abi::{self, Desc, DescV23, LongDesc, Shape, ShortDesc, Version};
use super::param::Attached;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ops::external::contract::{
    Call, ExternOperator, TensorMut, TensorRef, inherited_dtypes,
};

/// The functions are copies of those that were checked. No reference to the descriptor is kept,
/// since its plug-in writes to it.
pub(super) struct Descriptor {
    owner: Owner,
    version: Version,
    /// Only a long descriptor has this field.
    dynamic_param: Option<NonNull<*mut abi::Param>>,
    output_count: usize,
    hash: abi::Hash,
    is_same: abi::IsSame,
    execute: abi::Execute,
    infer_shape: abi::InferShape,
    infer_dtype: Option<abi::InferDtype>,
    /// The latest call's inputs and then its outputs. A replay only has to point them at its memory.
    tensors: Vec<abi::Tensor>,
    laid_out_for: Option<u64>,
}

// SAFETY: the interface lets any thread call a descriptor, and it is not `Sync`.
unsafe impl Send for Descriptor {}

/// Releases a descriptor, also one that is then rejected.
struct Owner {
    desc: *mut Desc,
    release: abi::Release,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the descriptor has no other owner.
        unsafe { (self.release)(self.desc) };
    }
}

impl Descriptor {
    /// # Safety
    /// `create` must keep to the interface of `version`, and its library outlive the result.
    pub unsafe fn create(
        create: abi::CreateDesc,
        version: Version,
        input_count: usize,
        data: &[u8],
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the function.
        let desc = unsafe { create(input_count, data.as_ptr().cast(), data.len()) };
        ensure!(!desc.is_null(), "its loader gave a null descriptor");
        let (mut dynamic_param, mut infer_dtype, mut takes) = (None, None, input_count);
        // SAFETY: the version says what the descriptor starts with, and then its size what it has.
        let (functions, output_count) = unsafe {
            if version == Version::V23 {
                let desc = &*desc.cast::<DescV23>();
                takes = desc.nr_input;
                (desc.functions, desc.nr_output)
            } else {
                let size = desc.cast::<u32>().read() as usize;
                let [short, long] = [size_of::<ShortDesc>(), size_of::<LongDesc>()];
                ensure!(
                    size == short || size == long,
                    "its descriptor has the size {size}, and must have {short} or {long}"
                );
                if size == long {
                    dynamic_param = NonNull::new(&raw mut (*desc.cast::<LongDesc>()).dynamic_param);
                }
                let desc = &*desc.cast::<ShortDesc>();
                infer_dtype = desc.infer_dtype;
                (desc.functions, desc.nr_output as usize)
            }
        };
        let null = |name: &str| invalid!("its descriptor has a null {name}");
        let owner = Owner { desc, release: functions.release.ok_or_else(|| null("release"))? };
        ensure!(takes == input_count, "it takes {takes} inputs, not {input_count}");
        Ok(Self {
            owner,
            version,
            dynamic_param,
            output_count,
            hash: functions.hash.ok_or_else(|| null("hash"))?,
            is_same: functions.is_same.ok_or_else(|| null("is_same"))?,
            execute: functions.execute.ok_or_else(|| null("execute"))?,
            infer_shape: functions.infer_shape.ok_or_else(|| null("infer_shape"))?,
            infer_dtype,
            tensors: Vec::new(),
            laid_out_for: None,
        })
    }

    pub fn takes_param(&self) -> bool {
        self.dynamic_param.is_some()
    }

    #[cold]
    fn lay_out(&mut self, inputs: &[TensorRef<'_>], outputs: &[TensorMut<'_>]) -> Result<()> {
        let inputs = inputs.iter().map(|it| (it.dtype(), it.shape()));
        let types = inputs.chain(outputs.iter().map(|it| (it.dtype(), it.shape())));
        let tensor = |(dtype, shape)| abi::Tensor::new(self.version, dtype, shape, null_mut());
        self.tensors = types.map(tensor).collect::<Result<_>>()?;
        Ok(())
    }
}

impl ExternOperator for Descriptor {
    fn output_count(&self) -> usize {
        self.output_count
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let codes = inputs.iter().map(|&dtype| self.version.code_of(dtype));
        let codes: Vec<_> = codes.collect::<Result<_>>()?;
        let Some(infer) = self.infer_dtype else {
            return inherited_dtypes(inputs, self.output_count);
        };
        let mut outputs = vec![0; self.output_count];
        // SAFETY: the arrays have the lengths that the descriptor was made for.
        unsafe { infer(self.owner.desc, codes.as_ptr(), outputs.as_mut_ptr()) };
        outputs.into_iter().map(|code| self.version.dtype_of(code)).collect()
    }

    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        let inputs: Vec<_> = inputs.iter().map(|sizes| Shape::new(sizes)).collect::<Result<_>>()?;
        let mut outputs = vec![Shape::default(); self.output_count];
        // SAFETY: the arrays have the lengths that the descriptor was made for.
        unsafe { (self.infer_shape)(self.owner.desc, inputs.as_ptr(), outputs.as_mut_ptr()) };
        outputs.iter().map(Shape::sizes).collect()
    }

    fn execute(&mut self, Call { inputs, outputs, context }: Call<'_>) -> Result<()> {
        if self.laid_out_for != Some(context.plan) {
            self.lay_out(inputs, outputs)?;
            self.laid_out_for = Some(context.plan);
        }
        let (reads, writes) = self.tensors.split_at_mut(inputs.len());
        for (tensor, input) in reads.iter_mut().zip(inputs) {
            tensor.data = input.as_bytes().as_ptr().cast_mut().cast();
        }
        for (tensor, output) in writes.iter_mut().zip(&mut *outputs) {
            tensor.data = output.as_mut_bytes().as_mut_ptr().cast();
        }
        // SAFETY: the tensors are those that the descriptor inferred, and are borrowed for the call.
        let execute =
            || unsafe { (self.execute)(self.owner.desc, reads.as_ptr(), writes.as_ptr()) };

        let param = context.param.and_then(|param| param.downcast_ref::<Attached>());
        let Some((param, field)) = param.zip(self.dynamic_param) else {
            execute();
            return Ok(());
        };
        param.check([
            &mut inputs.iter().map(|it| (it.dtype(), Some(it.shape()))),
            &mut outputs.iter().map(|it| (it.dtype(), Some(it.shape()))),
        ])?;
        // Other sequences share the descriptor, so the parameter is there for this call alone.
        // SAFETY: the field is within the descriptor, whose calls take turns.
        unsafe {
            let former = field.replace(param.as_ptr());
            execute();
            field.write(former);
        }
        Ok(())
    }

    fn is_same(&self, other: &Self) -> bool {
        // SAFETY: both descriptors are alive, and of one loader.
        unsafe { (self.is_same)(self.owner.desc, other.owner.desc) != 0 }
    }

    fn merge_hash(&self) -> u64 {
        // SAFETY: the descriptor is alive.
        unsafe { (self.hash)(self.owner.desc) as u64 }
    }
}

//! cuBLASLt, for products of `f16` or `bf16` and those with a bias. All are summed in `f32`.

use std::ptr::{from_ref, null, null_mut};

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as Attribute, *};
use cudarc::cublaslt::sys::{
    cublasComputeType_t, cublasLtEpilogue_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
    cudaDataType,
};

use super::blas::{check, operation};
use super::symbols::{BlasApi, LtApi};
use crate::backend::vendor::blas::{Matrices, Product};
use crate::backend::vendor::context::{Current, Owned};
use crate::backend::vendor::driver::Raw;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};

pub(super) struct Lt {
    /// It has the texts of the errors, which the two libraries share.
    blas: &'static BlasApi,
    api: &'static LtApi,
    handle: Owned<Raw>,
    allow_tf32: bool,
}

impl Lt {
    pub fn new(
        cx: &Current<'_>,
        blas: &'static BlasApi,
        api: &'static LtApi,
        allow_tf32: bool,
    ) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local, and the handle is destroyed once.
        let handle = unsafe {
            check(blas, api.cublasLtCreate(&mut raw))?;
            cx.own(raw as Raw, move |_, raw| check(blas, api.cublasLtDestroy(raw.cast())))
        };
        Ok(Self { blas, api, handle, allow_tf32 })
    }

    /// # Safety
    /// The operands and the workspace must stay valid until the stream has executed this.
    pub unsafe fn multiply(
        &self,
        stream: Raw,
        product: &Product,
        workspace: Raw,
        workspace_len: usize,
    ) -> Result<()> {
        let &Product { m, n, k, ref a, ref b, ref c, ref beta, batches, dtype, bias } = product;
        let element = match dtype {
            DType::F32 if batches == 1 => cudaDataType::CUDA_R_32F,
            DType::F16 if batches == 1 => cudaDataType::CUDA_R_16F,
            DType::BF16 if batches == 1 => cudaDataType::CUDA_R_16BF,
            _ => return Err(unsupported!("cuBLASLt is not given {batches} matrices of {dtype}")),
        };
        let sums = match self.allow_tf32 && dtype == DType::F32 {
            true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let mut it = Description { lt: self, matmul: null_mut(), layouts: Vec::new() };
        // SAFETY: each attribute has the type that the header gives it, the scalars are read before this
        // returns, and the caller vouches for the rest.
        unsafe {
            check(
                self.blas,
                self.api.cublasLtMatmulDescCreate(&mut it.matmul, sums, cudaDataType::CUDA_R_32F),
            )?;
            it.set(CUBLASLT_MATMUL_DESC_TRANSA, operation(a))?;
            it.set(CUBLASLT_MATMUL_DESC_TRANSB, operation(b))?;
            if let Some(bias) = bias {
                it.set(CUBLASLT_MATMUL_DESC_EPILOGUE, cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS)?;
                it.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            let (left, right) = (it.layout(a, element, [m, k])?, it.layout(b, element, [k, n])?);
            let result = it.layout(c, cudaDataType::CUDA_R_32F, [m, n])?;
            // With no algorithm given, the library picks one.
            let status = self.api.cublasLtMatmul(
                self.handle.raw().cast(),
                it.matmul,
                from_ref(&1f32).cast(),
                a.start.cast(),
                left,
                b.start.cast(),
                right,
                from_ref(beta).cast(),
                c.start.cast(),
                result,
                c.start.cast(),
                result,
                null(),
                workspace,
                workspace_len,
                stream.cast(),
            );
            check(self.blas, status)
        }
    }
}

/// The descriptors of one product. They are on the host, and needed only during the call.
struct Description<'a> {
    lt: &'a Lt,
    matmul: cublasLtMatmulDesc_t,
    layouts: Vec<cublasLtMatrixLayout_t>,
}

impl Description<'_> {
    /// # Safety
    /// `T` must be the attribute's type.
    unsafe fn set<T>(&self, attribute: Attribute, value: T) -> Result<()> {
        let (Lt { blas, api, .. }, value) = (self.lt, from_ref(&value).cast());
        // SAFETY: the value is copied, and the caller vouches for its type.
        check(blas, unsafe {
            api.cublasLtMatmulDescSetAttribute(self.matmul, attribute, value, size_of::<T>())
        })
    }

    /// Of a matrix that has these sides once it is transposed, if it is to be.
    fn layout(
        &mut self,
        matrix: &Matrices,
        element: cudaDataType,
        [rows, columns]: [i32; 2],
    ) -> Result<cublasLtMatrixLayout_t> {
        let [rows, columns] = if matrix.is_transposed { [columns, rows] } else { [rows, columns] }
            .map(|it| it as u64);
        let (Lt { blas, api, .. }, mut layout) = (self.lt, null_mut());
        // SAFETY: the pointer is to a local.
        check(blas, unsafe {
            api.cublasLtMatrixLayoutCreate(
                &mut layout,
                element,
                rows,
                columns,
                matrix.leading.into(),
            )
        })?;
        Ok(*self.layouts.push_mut(layout))
    }
}

impl Drop for Description<'_> {
    fn drop(&mut self) {
        // SAFETY: each was made, and is destroyed once.
        unsafe {
            self.layouts.iter().for_each(|&it| _ = self.lt.api.cublasLtMatrixLayoutDestroy(it));
            if !self.matmul.is_null() {
                _ = self.lt.api.cublasLtMatmulDescDestroy(self.matmul);
            }
        }
    }
}

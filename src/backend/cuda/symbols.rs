//! Every function that is called in NVIDIA's libraries. Each is in every CUDA from 12.0 on.
//!
//! cudarc supplies the types and vouches for the signatures. Its own loader is not used: it
//! panics, and picks a library by the version that it was built for, not by the driver's.

use std::ffi::{c_char, c_void};

use cudarc::cublas::sys::{self as cublas, cublasHandle_t, cublasMath_t, cublasOperation_t};
use cudarc::cublaslt::sys::{
    self as lt, cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cudaDataType,
};
use cudarc::driver::sys::{
    self as driver, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUcontext,
    CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUfunction_attribute, CUgraph,
    CUgraphExec, CUgraphNode, CUmodule, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
    CUuuid,
};
use cudarc::nvrtc::sys as nvrtc;

use crate::backend::vendor::library::{Library, Status, symbol, symbols};

symbols! {
    /// `libcuda`.
    struct DriverApi;
    checked against driver {
        fn cuInit(flags: u32);
        fn cuDeviceGetCount(count: *mut i32);
        fn cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        fn cuDeviceGetName(name: *mut c_char, len: i32, device: CUdevice);
        fn cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
        fn cuDeviceCanAccessPeer(can: *mut i32, device: CUdevice, peer: CUdevice);

        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        fn cuDevicePrimaryCtxSetFlags_v2(device: CUdevice, flags: u32);
        fn cuCtxGetDevice(device: *mut CUdevice);
        fn cuCtxGetCurrent(context: *mut CUcontext);
        fn cuCtxSetCurrent(context: CUcontext);
        fn cuCtxPushCurrent_v2(context: CUcontext);
        fn cuCtxPopCurrent_v2(context: *mut CUcontext);
        fn cuCtxEnablePeerAccess(peer: CUcontext, flags: u32);

        fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        fn cuMemAlloc_v2(address: *mut CUdeviceptr, len: usize);
        fn cuMemFree_v2(address: CUdeviceptr);
        fn cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: u32);
        fn cuMemHostUnregister(start: *mut c_void);
        fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, len: usize, on: CUstream);
        fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, len: usize, on: CUstream);
        fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, len: usize, on: CUstream);
        fn cuMemcpyPeerAsync(
            to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
            len: usize, on: CUstream
        );
        fn cuMemsetD8Async(to: CUdeviceptr, byte: u8, len: usize, on: CUstream);

        fn cuStreamCreate(stream: *mut CUstream, flags: u32);
        fn cuStreamDestroy_v2(stream: CUstream);
        fn cuStreamSynchronize(stream: CUstream);
        fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
        fn cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
        fn cuStreamGetCaptureInfo_v2(
            stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
            dependencies: *mut *const CUgraphNode, count: *mut usize
        );
        fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);

        fn cuEventCreate(event: *mut CUevent, flags: u32);
        fn cuEventDestroy_v2(event: CUevent);
        fn cuEventRecord(event: CUevent, on: CUstream);
        fn cuEventQuery(event: CUevent);
        fn cuEventSynchronize(event: CUevent);
        // Its `_v2` came with 12.8. Later drivers keep this one, for programs built before then.
        fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

        fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
        fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        fn cuModuleUnload(module: CUmodule);
        fn cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: i32);
        fn cuLaunchKernel(
            function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32,
            block_x: u32, block_y: u32, block_z: u32, shared_bytes: u32, on: CUstream,
            arguments: *mut *mut c_void, extra: *mut *mut c_void
        );

        fn cuGraphCreate(graph: *mut CUgraph, flags: u32);
        fn cuGraphAddKernelNode_v2(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_KERNEL_NODE_PARAMS
        );
        fn cuGraphAddMemcpyNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_MEMCPY3D, context: CUcontext
        );
        fn cuGraphAddMemsetNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext
        );
        fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
        fn cuGraphDestroy(graph: CUgraph);
        fn cuGraphLaunch(executable: CUgraphExec, on: CUstream);
        fn cuGraphExecKernelNodeSetParams_v2(
            executable: CUgraphExec, node: CUgraphNode, params: *const CUDA_KERNEL_NODE_PARAMS
        );
        fn cuGraphExecDestroy(executable: CUgraphExec);
    }
    plain {
        fn cuGetErrorName(u32, *mut *const c_char) -> u32;
        fn cuGetErrorString(u32, *mut *const c_char) -> u32;
    }
}

symbols! {
    /// What `libnvrtc` has that hipRTC has not.
    struct NvrtcApi;
    checked against nvrtc {
        fn nvrtcVersion(major: *mut i32, minor: *mut i32);
        fn nvrtcGetNumSupportedArchs(count: *mut i32);
        fn nvrtcGetSupportedArchs(architectures: *mut i32);
    }
    plain {}
}

symbols! {
    /// `libcublas`.
    struct BlasApi;
    checked against cublas {
        fn cublasCreate_v2(handle: *mut cublasHandle_t);
        fn cublasDestroy_v2(handle: cublasHandle_t);
        fn cublasSetStream_v2(handle: cublasHandle_t, stream: cublas::cudaStream_t);
        fn cublasSetWorkspace_v2(handle: cublasHandle_t, workspace: *mut c_void, len: usize);
        fn cublasSetMathMode(handle: cublasHandle_t, mode: cublasMath_t);
        fn cublasSgemmStridedBatched(
            handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t,
            m: i32, n: i32, k: i32, alpha: *const f32,
            a: *const f32, lda: i32, stride_a: i64, b: *const f32, ldb: i32, stride_b: i64,
            beta: *const f32, c: *mut f32, ldc: i32, stride_c: i64, batches: i32
        );
    }
    plain {
        fn cublasGetStatusString(u32) -> *const c_char;
    }
}

symbols! {
    /// `libcublasLt`.
    struct LtApi;
    checked against lt {
        fn cublasLtCreate(handle: *mut cublasLtHandle_t);
        fn cublasLtDestroy(handle: cublasLtHandle_t);
        fn cublasLtMatmulDescCreate(
            matmul: *mut cublasLtMatmulDesc_t, sums: lt::cublasComputeType_t, scale: cudaDataType
        );
        fn cublasLtMatmulDescSetAttribute(
            matmul: cublasLtMatmulDesc_t, attribute: lt::cublasLtMatmulDescAttributes_t,
            value: *const c_void, len: usize
        );
        fn cublasLtMatmulDescDestroy(matmul: cublasLtMatmulDesc_t);
        fn cublasLtMatrixLayoutCreate(
            layout: *mut cublasLtMatrixLayout_t, dtype: cudaDataType, rows: u64, columns: u64, leading: i64
        );
        fn cublasLtMatrixLayoutDestroy(layout: cublasLtMatrixLayout_t);
        fn cublasLtMatmul(
            handle: cublasLtHandle_t, matmul: cublasLtMatmulDesc_t, alpha: *const c_void,
            a: *const c_void, a_layout: cublasLtMatrixLayout_t,
            b: *const c_void, b_layout: cublasLtMatrixLayout_t, beta: *const c_void,
            c: *const c_void, c_layout: cublasLtMatrixLayout_t,
            d: *mut c_void, d_layout: cublasLtMatrixLayout_t, algorithm: *const lt::cublasLtMatmulAlgo_t,
            workspace: *mut c_void, workspace_len: usize, on: lt::cudaStream_t
        );
    }
    plain {}
}

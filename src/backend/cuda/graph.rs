//! Instantiating a captured graph, and updating its kernel nodes.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUresult, CUstreamCaptureStatus};

use super::driver::CudaDriver;
use crate::backend::vendor::context::Current;
use crate::backend::vendor::driver::{GraphUpdates, Instantiated, KernelLaunch, Raw};
use crate::base::error::Result;

impl GraphUpdates for CudaDriver {
    unsafe fn last_node(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Raw>> {
        // The next node will depend on the last. This is the only way to tell which step made a
        // node: a graph lists its nodes in no promised order, and cuBLAS adds any number.
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut nodes, mut count) = (null(), 0);
        // SAFETY: the pointers are to locals or are optional, and the array has `count` nodes until
        // the stream is next used.
        unsafe {
            cx.check(self.api.cuStreamGetCaptureInfo_v2(
                stream.cast(),
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut count,
            ))?;
            let is_active = status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
            Ok((is_active && count == 1).then(|| nodes.read().cast()))
        }
    }

    unsafe fn instantiate(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Instantiated>> {
        let (api, mut graph, mut ready) = (self.api, null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and each graph is destroyed once.
        unsafe {
            let ended = api.cuStreamEndCapture(stream.cast(), &mut graph);
            if ended.code == CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED as u32 {
                return Ok(None);
            }
            cx.check(ended)?;
            let source = cx.own(graph as Raw, |cx, raw| cx.check(api.cuGraphDestroy(raw.cast())));
            cx.check(api.cuGraphInstantiateWithFlags(&mut ready, graph, 0))?;
            let executable =
                cx.own(ready as Raw, |cx, raw| cx.check(api.cuGraphExecDestroy(raw.cast())));
            Ok(Some(Instantiated { executable, source }))
        }
    }

    unsafe fn set_launch(
        &self,
        cx: &Current<'_>,
        executable: Raw,
        node: Raw,
        launch: &KernelLaunch<'_>,
    ) -> Result<()> {
        let &KernelLaunch { function, grid, block, .. } = launch;
        let mut arguments = launch.argument_pointers();
        let params = CUDA_KERNEL_NODE_PARAMS {
            func: function.cast(),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: 0,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: the driver copies the arguments, and the caller vouches for the handles.
        cx.check(unsafe {
            self.api.cuGraphExecKernelNodeSetParams_v2(executable.cast(), node.cast(), &params)
        })
    }
}

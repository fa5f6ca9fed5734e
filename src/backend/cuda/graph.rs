//! Building and instantiating a graph, and updating its kernel nodes.

use std::ptr::{from_ref, null, null_mut};

use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUmemorytype,
    CUresult, CUstreamCaptureStatus,
};

use super::driver::CudaDriver;
use crate::backend::vendor::context::{Current, Owned};
use crate::backend::vendor::driver::{Address, GraphEditor, GraphNode, KernelLaunch, Raw};
use crate::base::error::Result;

impl GraphEditor for CudaDriver {
    fn create(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        let mut graph = null_mut();
        // SAFETY: the pointer is to a local, and the graph is new.
        unsafe {
            cx.check(self.api.cuGraphCreate(&mut graph, 0)).map(|()| self.own_graph(cx, graph))
        }
    }

    unsafe fn add(
        &self,
        cx: &Current<'_>,
        graph: Raw,
        after: Option<Raw>,
        node: GraphNode<'_>,
    ) -> Result<Raw> {
        let (api, context, graph) = (self.api, self.context.raw(), graph.cast());
        let (mut added, earlier) = (null_mut(), after.map(Raw::cast));
        let (after, count) = earlier.as_ref().map_or((null(), 0), |it| (from_ref(it), 1));
        // SAFETY: the driver copies the parameters, and the caller vouches for what they name.
        cx.check(unsafe {
            match node {
                GraphNode::Launch(launch) => {
                    let mut arguments = launch.argument_pointers();
                    let params = kernel_params(launch, &mut arguments);
                    api.cuGraphAddKernelNode_v2(&mut added, graph, after, count, &params)
                }
                GraphNode::Copy { from, to, len } => {
                    let params = copy_params(from, to, len);
                    api.cuGraphAddMemcpyNode(&mut added, graph, after, count, &params, context)
                }
                GraphNode::Fill { to, byte, len } => {
                    let params = CUDA_MEMSET_NODE_PARAMS {
                        dst: to,
                        pitch: len,
                        value: byte.into(),
                        elementSize: 1,
                        width: len,
                        height: 1,
                    };
                    api.cuGraphAddMemsetNode(&mut added, graph, after, count, &params, context)
                }
            }
        })?;
        Ok(added.cast())
    }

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

    unsafe fn captured(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Owned<Raw>>> {
        let mut graph = null_mut();
        // SAFETY: the pointer is to a local, and the graph is new.
        unsafe {
            let ended = self.api.cuStreamEndCapture(stream.cast(), &mut graph);
            if ended.code == CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED as u32 {
                return Ok(None);
            }
            cx.check(ended).map(|()| Some(self.own_graph(cx, graph)))
        }
    }

    unsafe fn instantiate(&self, cx: &Current<'_>, graph: Raw) -> Result<Owned<Raw>> {
        let (api, mut ready) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the result is destroyed once.
        unsafe {
            cx.check(api.cuGraphInstantiateWithFlags(&mut ready, graph.cast(), 0))?;
            Ok(cx.own(ready as Raw, |cx, raw| cx.check(api.cuGraphExecDestroy(raw.cast()))))
        }
    }

    unsafe fn set_launch(
        &self,
        cx: &Current<'_>,
        executable: Raw,
        node: Raw,
        launch: &KernelLaunch<'_>,
    ) -> Result<()> {
        let mut arguments = launch.argument_pointers();
        let params = kernel_params(launch, &mut arguments);
        // SAFETY: the driver copies the arguments, and the caller vouches for the handles.
        cx.check(unsafe {
            self.api.cuGraphExecKernelNodeSetParams_v2(executable.cast(), node.cast(), &params)
        })
    }
}

impl CudaDriver {
    /// # Safety
    /// Nothing else may destroy the graph.
    unsafe fn own_graph(&self, cx: &Current<'_>, graph: CUgraph) -> Owned<Raw> {
        let api = self.api;
        // SAFETY: it is destroyed once.
        cx.own(graph as Raw, |cx, raw| cx.check(unsafe { api.cuGraphDestroy(raw.cast()) }))
    }
}

fn kernel_params(launch: &KernelLaunch<'_>, arguments: &mut [Raw]) -> CUDA_KERNEL_NODE_PARAMS {
    let &KernelLaunch { function, grid, block, shared_bytes, .. } = launch;
    CUDA_KERNEL_NODE_PARAMS {
        func: function.cast(),
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
        kernelParams: arguments.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

/// A graph has only copies in three dimensions. This one is a single row.
fn copy_params(from: Address, to: Address, len: usize) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: null(),
        srcDevice: from,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: len,
        srcHeight: 1,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstHost: null_mut(),
        dstDevice: to,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: len,
        dstHeight: 1,
        WidthInBytes: len,
        Height: 1,
        Depth: 1,
    }
}

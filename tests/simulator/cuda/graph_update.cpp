// Naming the nodes of a capture, and updating them in an executable graph.

#include "driver.h"

using namespace sim;
using namespace sim::cuda;

namespace {

// Nodes end with their graph, and so are not counted among the live handles.
struct Node {
  std::weak_ptr<Graph> graph;
  size_t index;
};

std::map<CUgraphNode, Node>& nodes() { return immortal<std::map<CUgraphNode, Node>>(); }

}  // namespace

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** dependencies, size_t* count) {
  ENTER(context);
  SIM_REQUIRE(!id && !graph, "a capture's id and its unfinished graph are not simulated");
  const auto& capture = call.stream(stream)->capture();
  out(status) = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (!capture) return CUDA_SUCCESS;

  // The array is the driver's, and a later call overwrites it.
  static thread_local CUgraphNode last;
  if (!capture->nodes.empty()) {
    last = reinterpret_cast<CUgraphNode>(new_handle());
    nodes()[last] = {capture, capture->nodes.size() - 1};
  }
  if (dependencies) *dependencies = &last;
  if (count) *count = !capture->nodes.empty();
  return CUDA_SUCCESS;
}

// Launches that are queued already have their own copies of the work, and so are not affected.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* params) {
  ENTER(context);
  auto executable = objects().executables[handle];
  auto found = nodes().find(node);
  auto graph = found == nodes().end() ? nullptr : found->second.graph.lock();
  SIM_REQUIRE(graph, "%p is not a node of a live graph", static_cast<void*>(node));
  SIM_REQUIRE(graph == executable->source.lock(),
              "the node is not of the graph that was instantiated");
  Work& work = executable->nodes[found->second.index];
  SIM_REQUIRE(work.is_launch, "the node is not a kernel's launch");

  SIM_REQUIRE(params, "the parameters are null");
  work = checked_launch(executable->context, params->func,
                        {params->gridDimX, params->gridDimY, params->gridDimZ},
                        {params->blockDimX, params->blockDimY, params->blockDimZ},
                        params->sharedMemBytes, params->kernelParams, params->extra);
  return CUDA_SUCCESS;
}

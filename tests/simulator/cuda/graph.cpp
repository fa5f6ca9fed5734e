// Building a graph, naming the nodes of a capture, and updating nodes in an executable graph.

#include "../engine/transfer.h"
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

// Adds the work that `submit` gives a stream, after all the others.
template <class Submit>
CUresult add_node(const Entry& call, CUgraphNode* node, CUgraph handle, const CUgraphNode* after,
                  size_t count, Submit submit) {
  auto graph = objects().graphs[handle];
  SIM_REQUIRE(count == !graph->nodes.empty(), "graphs that fork are not simulated");
  if (count) {
    auto found = nodes().find(*after);
    SIM_REQUIRE(found != nodes().end() && found->second.graph.lock() == graph &&
                    found->second.index + 1 == graph->nodes.size(),
                "the node does not follow the graph's last");
  }
  auto stream = Stream::create(call.context());
  stream->begin_capture(CaptureMode::relaxed);
  submit(*stream);
  graph->nodes.push_back(stream->end_capture()->nodes.at(0));
  stream->close();
  nodes()[out(node) = reinterpret_cast<CUgraphNode>(new_handle())] = {graph, graph->nodes.size() - 1};
  return CUDA_SUCCESS;
}

Work launch_in(const std::shared_ptr<Context>& context, const CUDA_KERNEL_NODE_PARAMS* params) {
  SIM_REQUIRE(params, "the parameters are null");
  return checked_launch(context, params->func, {params->gridDimX, params->gridDimY, params->gridDimZ},
                        {params->blockDimX, params->blockDimY, params->blockDimZ},
                        params->sharedMemBytes, params->kernelParams, params->extra);
}

}  // namespace

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  ENTER(context);
  SIM_REQUIRE(flags == 0, "bad flags %#x", flags);
  // The nodes of graphs that have gone would add up.
  for (auto it = nodes().begin(); it != nodes().end();) {
    it = it->second.graph.expired() ? nodes().erase(it) : std::next(it);
  }
  out(graph) = objects().graphs.add(std::make_shared<Graph>(Graph{call.context()}));
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* params) {
  ENTER(context);
  return add_node(call, node, graph, after, count,
                  [&](Stream& stream) { stream.submit(launch_in(call.context(), params)); });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMCPY3D* params, CUcontext context) {
  ENTER(context);
  const CUDA_MEMCPY3D& it = *params;
  const size_t bytes = it.WidthInBytes;
  SIM_REQUIRE(it.srcMemoryType == CU_MEMORYTYPE_DEVICE && it.dstMemoryType == CU_MEMORYTYPE_DEVICE &&
                  it.Height == 1 && it.Depth == 1 && !(it.srcXInBytes | it.srcY | it.srcZ | it.srcLOD) &&
                  !(it.dstXInBytes | it.dstY | it.dstZ | it.dstLOD),
              "only copies of one row on the device are simulated");
  SIM_REQUIRE(bytes > 0 && std::min(it.srcPitch, it.dstPitch) >= bytes &&
                  std::max(it.srcPitch, it.dstPitch) <= INT32_MAX,
              "the width or a pitch is out of range");
  const Context& owner = *context_of(context);
  return add_node(call, node, graph, after, count, [&](Stream& stream) {
    copy(call.lock, stream, on_device(owner, it.dstDevice, bytes), on_device(owner, it.srcDevice, bytes), bytes);
  });
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS* params, CUcontext context) {
  ENTER(context);
  SIM_REQUIRE(context_of(context) == call.context(), "the node is for another context");
  SIM_REQUIRE(params->height == 1 && params->width > 0, "only fills of one row are simulated");
  return add_node(call, node, graph, after, count, [&](Stream& stream) {
    fill(stream, params->dst, params->value, params->elementSize, params->width);
  });
}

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
  work = launch_in(executable->context, params);
  return CUDA_SUCCESS;
}

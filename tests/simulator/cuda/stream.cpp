// Streams, events and graphs.

#include "driver.h"

using namespace sim;
using namespace sim::cuda;

namespace {

CUresult status_of(const Context& context) { return static_cast<CUresult>(context.device().fault); }

CUresult query(const Context& context, const Frontier& work) {
  Stream::check_unsafe_call();
  if (context.device().fault) return status_of(context);
  return poll(work) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult synchronize(Entry& call, const Context& context, const Frontier& work) {
  Stream::check_unsafe_call();
  await(call.lock, work);
  return status_of(context);
}

CaptureMode capture_mode(CUstreamCaptureMode mode) {
  switch (mode) {
    case CU_STREAM_CAPTURE_MODE_GLOBAL: return CaptureMode::global;
    case CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: return CaptureMode::thread_local_;
    case CU_STREAM_CAPTURE_MODE_RELAXED: return CaptureMode::relaxed;
  }
  violation("%d is not a capture mode", mode);
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER(context);
  SIM_REQUIRE(flags <= CU_STREAM_NON_BLOCKING, "bad flags %#x", flags);
  out(stream) = objects().streams.add(Stream::create(call.context()));
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER_ALWAYS(context);
  objects().streams[stream]->close();
  objects().streams.remove(stream);
  return call.refusal();
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER(context);
  return query(*call.context(), call.stream(stream)->frontier());
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(context);
  return synchronize(call, *call.context(), call.stream(stream)->frontier());
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(context);
  SIM_REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, "flags %#x are not simulated", flags);
  call.stream(stream)->wait_for(*objects().events[event]);
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  ENTER(context);
  SIM_REQUIRE(function, "the function is null");
  call.stream(stream)->submit({[=] { function(data); }, {}, /*is_callback=*/true});
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER(context);
  constexpr unsigned kFlags = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING;
  SIM_REQUIRE(!(flags & ~kFlags), "bad flags %#x", flags);
  bool timed = !(flags & CU_EVENT_DISABLE_TIMING);
  out(event) = objects().events.add(std::make_shared<Event>(Event{call.context(), timed}));
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER_ALWAYS(context);
  objects().events.remove(event);
  return call.refusal();
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(context);
  call.stream(stream)->record(*objects().events[event]);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
  ENTER(init);
  auto event = objects().events[handle];
  return query(*event->context, work_of(*event));
}

CUresult cuEventSynchronize(CUevent handle) {
  ENTER(context);
  auto event = objects().events[handle];
  return synchronize(call, *event->context, work_of(*event));
}

// Its `_v2` is left out, since drivers before 12.8 lack it.
CUresult cuEventElapsedTime(float* milliseconds, CUevent from, CUevent to) {
  ENTER(context);
  auto time = elapsed(*objects().events[from], *objects().events[to]);
  if (!time) return CUDA_ERROR_NOT_READY;
  out(milliseconds) = std::chrono::duration<float, std::milli>(*time).count();
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(context);
  call.stream(stream)->begin_capture(capture_mode(mode));
  return CUDA_SUCCESS;
}

// The capture ends even if it has failed.
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER_ALWAYS(context);
  auto captured = call.stream(stream)->end_capture();
  out(graph) = nullptr;
  if (CUresult status = call.refusal()) return status;
  *graph = objects().graphs.add(captured);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  ENTER(context);
  SIM_REQUIRE(flags <= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
              "flags %#llx are not simulated", flags);
  auto copy = std::make_shared<Graph>(*objects().graphs[graph]);
  copy->source = objects().graphs[graph];
  out(executable) = objects().executables.add(copy);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER(context);
  call.stream(stream)->launch(*objects().executables[executable]);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER_ALWAYS(init);
  objects().graphs.remove(graph);
  return call.refusal();
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER_ALWAYS(init);
  objects().executables.remove(executable);
  return call.refusal();
}

// What the engine enforces for every vendor, and what is particular to CUDA.

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include "check.h"

namespace {

// Only the lanes below its length take part in the shuffle.
constexpr const char* kShuffle = R"(
extern "C" __global__ void compnode_main(unsigned* words, unsigned long long lanes) {
  if (threadIdx.x < lanes) words[0] = __shfl_sync(~0u, threadIdx.x, 7);
})";

std::string compile(const char* source) {
  nvrtcProgram program;
  const char* option = "--gpu-architecture=sm_90";
  size_t size;
  EXPECT(!nvrtcCreateProgram(&program, source, "check.cu", 0, nullptr, nullptr) &&
         !nvrtcCompileProgram(program, 1, &option) && !nvrtcGetCUBINSize(program, &size));
  std::string image(size, 0);
  nvrtcGetCUBIN(program, image.data());
  return image;
}

// Device 0 is current. All but `foreign` is made there.
struct Rig {
  explicit Rig(const std::string& image) {
    cuInit(0);
    for (int device : {1, 0}) {
      cuDevicePrimaryCtxRetain(&contexts[device], device);
      cuCtxSetCurrent(contexts[device]);
      cuMemAlloc(device ? &foreign : &memory, kBytes);
    }
    cuMemHostAlloc(reinterpret_cast<void**>(&pinned), kBytes, 0);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuStreamCreate(&other, CU_STREAM_NON_BLOCKING);
    cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    cuModuleLoadData(&module, image.data());
    cuModuleGetFunction(&function, module, "compnode_main");
    cublasCreate(&blas);
    cublasSetStream(blas, stream);
  }

  void launch(CUdeviceptr words, unsigned long long bytes = kBytes, unsigned grid_y = 1) {
    void* parameters[] = {&words, &bytes};
    cuLaunchKernel(function, 1, grid_y, 1, 4, 1, 1, 0, stream, parameters, nullptr);
  }

  void clear(CUstream on) { cuMemsetD8Async(memory, 0, kBytes, on); }

  CUgraphExec record() {
    CUgraphExec executable;
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch(memory);
    node = last_node();
    cuStreamEndCapture(stream, &graph);
    cuGraphInstantiateWithFlags(&executable, graph, 0);
    return executable;
  }

  CUgraphNode last_node() {
    CUstreamCaptureStatus status;
    const CUgraphNode* nodes;
    size_t count;
    cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
    EXPECT(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1);
    return nodes[0];
  }

  void update(CUgraphExec executable, CUgraphNode target, unsigned grid_x) {
    unsigned long long bytes = kBytes;
    void* parameters[] = {&memory, &bytes};
    CUDA_KERNEL_NODE_PARAMS params = {function, grid_x, 1, 1, 4, 1, 1, 0, parameters, {}, {}, {}};
    cuGraphExecKernelNodeSetParams(executable, target, &params);
  }

  // Squares the 2 by 2 matrix at the start of `memory`.
  void square(int leading, size_t to) {
    float one = 1, zero = 0, *a = reinterpret_cast<float*>(memory);
    cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, leading, 0, a,
                              leading, 0, &zero, a + to, 2, 0, 1);
  }

  template <class T>
  T read(size_t index) {
    T value;
    cuMemcpyDtoHAsync(&value, memory + index * sizeof value, sizeof value, stream);
    return value;
  }

  CUcontext contexts[2];
  CUdeviceptr memory, foreign;
  unsigned* pinned;
  CUstream stream, other;
  CUevent event;
  CUmodule module;
  CUfunction function;
  cublasHandle_t blas;
  // Of the latest recording.
  CUgraph graph;
  CUgraphNode node;
};

const Case<Rig> kCases[] = {
    {"a stream that was destroyed",
     [](Rig& r, bool wrong) {
       if (!wrong) cublasSetStream(r.blas, nullptr);
       cuStreamDestroy(r.stream);
       cublasDestroy(r.blas);
     }},
    {kCrash,
     [](Rig& r, bool wrong) {
       EXPECT(std::isnan(wrong ? *reinterpret_cast<volatile float*>(r.memory) : r.read<float>(0)));
     }},
    {"no context is current",
     [](Rig& r, bool wrong) {
       std::thread([&] {
         if (!wrong) cuCtxSetCurrent(r.contexts[0]);
         r.clear(r.stream);
       }).join();
     }},
    {"but device 1 is current",
     [](Rig& r, bool wrong) {
       cuCtxPushCurrent(r.contexts[wrong]);
       r.clear(r.stream);
     }},
    {"overrun", [](Rig& r, bool wrong) { r.launch(r.memory + 4, kBytes - 4 + wrong); }},
    {"out of range", [](Rig& r, bool wrong) { r.launch(r.memory, kBytes, 65535 + wrong); }},
    {"no access to the memory of device 1",
     [](Rig& r, bool wrong) {
       if (!wrong) cuCtxEnablePeerAccess(r.contexts[1], 0);
       r.launch(r.foreign);
     }},
    {"pageable",
     [](Rig& r, bool wrong) {
       static unsigned pageable[4];
       r.launch(reinterpret_cast<CUdeviceptr>(wrong ? pageable : r.pinned), sizeof pageable);
     }},
    {"overlap",
     [](Rig& r, bool wrong) { cuMemcpyDtoDAsync(r.memory, r.memory + 8, 8 + wrong, r.stream); }},
    {"*r.pinned == 0",
     [](Rig& r, bool wrong) {
       compnode_sim_hold(wrong);
       r.clear(r.stream);
       cuMemcpyDtoHAsync(r.pinned, r.memory, 4, r.stream);
       if (!wrong) cuStreamSynchronize(r.stream);
       EXPECT(*r.pinned == 0);
     }},
    {"== 5",
     [](Rig& r, bool wrong) {
       // Pageable memory is read at the call, and pinned memory when the stream gets there.
       unsigned pageable, *source = wrong ? r.pinned : &pageable;
       compnode_sim_hold(true);
       *source = 5;
       cuMemcpyHtoDAsync(r.memory, source, 4, r.stream);
       *source = 6;
       compnode_sim_hold(false);
       EXPECT(r.read<unsigned>(0) == 5);
     }},
    {"released in flight",
     [](Rig& r, bool wrong) {
       r.launch(r.memory);
       outlast_kernel();
       if (!wrong) cuStreamSynchronize(r.stream);
       cuMemFree(r.memory);
       cuModuleUnload(r.module);
     }},
    {"a race",
     [](Rig& r, bool wrong) {
       r.clear(r.other);
       cuEventRecord(r.event, r.other);
       if (!wrong) cuStreamWaitEvent(r.stream, r.event, 0);
       r.launch(r.memory);
       EXPECT(r.read<unsigned>(3) == 1);
     }},
    {"not a live event",
     [](Rig& r, bool wrong) {
       if (wrong) cuEventDestroy(r.event);
       cuEventRecord(r.event, r.stream);
     }},
    {"may not call the driver",
     [](Rig& r, bool wrong) {
       cuLaunchHostFunc(r.stream, [](void* calls) { calls && cuInit(0); }, wrong ? &r : nullptr);
       cuStreamSynchronize(r.stream);
     }},
    {"has been released",
     [](Rig& r, bool wrong) {
       CUgraphExec graph = r.record();
       if (wrong) cuMemFree(r.memory);
       else r.clear(r.stream);
       for (int turn = 0; turn < 3; turn++) cuGraphLaunch(graph, r.stream);
       EXPECT(r.read<unsigned>(0) == 3);
     }},
    {"not a node of a live graph",
     [](Rig& r, bool wrong) {
       CUgraphExec executable = r.record();
       if (wrong) cuGraphDestroy(r.graph);
       r.update(executable, r.node, 1);
     }},
    {"not of the graph that was instantiated",
     [](Rig& r, bool wrong) {
       CUgraphExec first = r.record(), second = r.record();
       r.update(wrong ? first : second, r.node, 1);
     }},
    {"not a kernel's launch",
     [](Rig& r, bool wrong) {
       CUgraphExec executable;
       cuStreamBeginCapture(r.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
       wrong ? r.clear(r.stream) : r.launch(r.memory);
       CUgraphNode node = r.last_node();
       cuStreamEndCapture(r.stream, &r.graph);
       cuGraphInstantiateWithFlags(&executable, r.graph, 0);
       r.update(executable, node, 1);
     }},
    {"a grid of 0",
     [](Rig& r, bool wrong) {
       // An update reaches the next launch, and not the one that is queued.
       CUgraphExec executable = r.record();
       compnode_sim_hold(true);
       r.clear(r.stream);
       cuGraphLaunch(executable, r.stream);
       r.update(executable, r.node, wrong ? 0 : 4);
       cuGraphLaunch(executable, r.stream);
       compnode_sim_hold(false);
       EXPECT(r.read<unsigned>(0) == 5);
     }},
    {"another thread is capturing",
     [](Rig& r, bool wrong) {
       cuStreamBeginCapture(
           r.stream, wrong ? CU_STREAM_CAPTURE_MODE_GLOBAL : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
       std::thread([&] { cuCtxSetCurrent(r.contexts[1]), cuMemFree(r.foreign); }).join();
     }},
    {"cannot be awaited",
     [](Rig& r, bool wrong) {
       cuStreamBeginCapture(r.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
       cuStreamSynchronize(wrong ? r.stream : r.other);
     }},
    {"outside its capture",
     [](Rig& r, bool wrong) {
       cuStreamBeginCapture(r.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
       cuEventRecord(r.event, wrong ? r.other : r.stream);
       cuStreamWaitEvent(r.stream, r.event, 0);
     }},
    {"two ways to wait",
     [](Rig&, bool wrong) {
       cuDevicePrimaryCtxSetFlags(1, CU_CTX_SCHED_SPIN | (wrong ? CU_CTX_SCHED_YIELD : 0));
       EXPECT(compnode_sim_count("flags of device 1") == 1 && compnode_sim_count("flags set late"));
     }},
    {"a lane is missing",
     [](Rig& r, bool wrong) {
       cuModuleLoadData(&r.module, compile(kShuffle).data());
       cuModuleGetFunction(&r.function, r.module, "compnode_main");
       unsigned long long lanes = 32 - wrong;
       void* parameters[] = {&r.memory, &lanes};
       cuLaunchKernel(r.function, 1, 1, 1, 32, 1, 1, 0, r.stream, parameters, nullptr);
       EXPECT(r.read<unsigned>(0) == 7);
     }},
    {"so much shared memory",
     [](Rig& r, bool wrong) {
       unsigned long long bytes = kBytes;
       void* parameters[] = {&r.memory, &bytes};
       cuFuncSetAttribute(r.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60'000 - wrong);
       cuLaunchKernel(r.function, 1, 1, 1, 4, 1, 1, 60'000, r.stream, parameters, nullptr);
     }},
    {"lda is 1", [](Rig& r, bool wrong) { r.square(2 - wrong, 4); }},
    {"c overlaps",
     [](Rig& r, bool wrong) {
       const float columns[] = {1, 2, 3, 4};
       cuMemcpyHtoDAsync(r.memory, columns, sizeof columns, r.stream);
       r.square(2, 4 - wrong);
       EXPECT(r.read<float>(4) == 7 && r.read<float>(5) == 10 && r.read<float>(6) == 15);
     }},
};

}  // namespace

int main() { return !check(kCases, compile(kKernel)); }

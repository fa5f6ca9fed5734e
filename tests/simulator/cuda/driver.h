// What the entry points of the simulated libcuda share with each other and with libcublas.
//
// A misuse is a violation, which ends the process. Only what a correct program can meet is
// returned as a status: no memory, no device, not ready, a bad image, a failed device.
//
// The rules are those of cuda.h. Where it says that a call "may" wait or that something is
// undefined, the less forgiving reading holds. The default stream, and captures and graphs that
// fork, are not simulated, and are refused.
#pragma once

#include <cuda.h>

#include "../engine/device.h"
#include "../engine/objects.h"

namespace sim::cuda {

constexpr Extent kMaxBlock = {1024, 1024, 64}, kMaxGrid = {0x7FFF'FFFF, 65535, 65535};
// With a function's consent.
constexpr int kMostShared = 227 << 10;

// What a function requires of the calling thread.
enum class Needs { nothing, init, context };

class Entry : public Call {
 public:
  Entry(const char* function, Needs needs);

  // The calling thread's context.
  const std::shared_ptr<Context>& context() const { return context_; }
  // A stream that work may be queued on: one of that context.
  std::shared_ptr<Stream> stream(CUstream handle) const;
  // Success, unless the context's device has failed.
  CUresult status() const;
  // Why the call is not to be carried out, or success.
  CUresult refusal() const;

 private:
  std::shared_ptr<Context> context_;
};

// Why no call can be made at all, or success. It takes no lock, which a forked child could not get.
CUresult check_process();
int driver_version();
// The live context that a handle names.
std::shared_ptr<Context> context_of(CUcontext handle);
int device_count();
void check_device(CUdevice device);
// The work of a kernel's launch, whether on a stream or in a graph.
Work checked_launch(const std::shared_ptr<Context>& context, CUfunction function, Extent grid,
                    Extent block, unsigned shared_bytes, void** parameters, void** extra);

}  // namespace sim::cuda

// Begins a function that works even on a failed device, because it only lets go of something.
#define ENTER_ALWAYS(needs)                                        \
  if (CUresult status = sim::cuda::check_process()) return status; \
  sim::cuda::Entry call(__func__, sim::cuda::Needs::needs)

// Begins any other function.
#define ENTER(needs)   \
  ENTER_ALWAYS(needs); \
  if (CUresult status = call.refusal()) return status

// Modules and kernel launches.

#include <cstring>
#include <sstream>

#include "image.h"
#include "runtime.h"

using namespace sim;
using namespace sim::hip;

namespace {

// A target is a processor and its features, as in gfx90a:xnack-. Code that leaves a feature out
// runs either way.
bool suits(const std::string& code, const std::string& device) {
  std::istringstream parts(code);
  for (std::string part; std::getline(parts, part, ':');) {
    if ((':' + device + ':').find(':' + part + ':') == std::string::npos) return false;
  }
  return true;
}

// `extra` is a list of keys and values, which give the arguments as one buffer.
std::vector<unsigned long long> unpack_arguments(const Code& code, void** extra) {
  SIM_REQUIRE(extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER &&
                  extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == HIP_LAUNCH_PARAM_END,
              "`extra` is not a buffer, its size and an end");
  std::vector<unsigned long long> arguments(code.words());
  size_t bytes = out(static_cast<size_t*>(extra[3]));
  SIM_REQUIRE(bytes == arguments.size() * 8, "the kernel does not take %zu bytes", bytes);
  std::memcpy(arguments.data(), extra[1], bytes);
  return arguments;
}

}  // namespace

hipError_t hipModuleLoadData(hipModule_t* handle, const void* image) {
  ENTER();
  SIM_REQUIRE(image, "the image is null");
  auto* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, kImageMagic.data(), kImageMagic.size()) != 0) {
    return result(hipErrorInvalidImage);
  }
  std::string target = bytes + kImageMagic.size();
  if (!suits(target, kModels[call.context()->ordinal].target))
    return result(hipErrorNoBinaryForGpu);
  auto module = std::make_shared<Module>(call.context());
  module->code = Code::load(bytes + kImageMagic.size() + target.size() + 1);
  if (!module->code) return result(hipErrorInvalidImage);
  out(handle) = objects().modules.add(module);
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t handle, const char* name) {
  ENTER();
  auto module = objects().modules[handle];
  SIM_REQUIRE(name, "the name is null");
  SIM_REQUIRE(module->context == call.context(), "the module is not of the current device");
  if (std::strcmp(name, Code::kEntry) != 0) return result(hipErrorNotFound);
  out(function) = function_of(module, name);
  return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
  ENTER_ALWAYS();
  unload_module(module, call.context());
  return call.refusal();
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void** parameters, void** extra) {
  ENTER();
  auto module = objects().functions[function]->module;
  Extent grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
  check_geometry(grid, kMaxGrid, block, kMaxBlock);
  for (int axis = 0; axis < 3; axis++) {
    SIM_REQUIRE(uint64_t{grid[axis]} * block[axis] <= UINT32_MAX,
                "%u blocks of %u make 2^32 threads or more on one axis", grid[axis], block[axis]);
  }
  SIM_REQUIRE(!shared_bytes, "dynamic shared memory is not simulated");
  SIM_REQUIRE(!parameters || !extra, "the arguments are given twice");
  auto arguments =
      extra ? unpack_arguments(*module->code, extra) : gather_arguments(*module->code, parameters);
  SIM_REQUIRE(arguments.size() * 8 <= 4096, "the kernel has too many parameters");
  call.stream(stream)->submit(launch_of(call.context(), module, grid, block, std::move(arguments)));
  return hipSuccess;
}

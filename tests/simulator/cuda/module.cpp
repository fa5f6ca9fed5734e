// Modules and kernel launches.

#include <cstring>

#include "driver.h"

using namespace sim;
using namespace sim::cuda;

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  ENTER(context);
  SIM_REQUIRE(image, "the image is null");
  const Code* code = Code::load(image);
  if (!code) return CUDA_ERROR_INVALID_IMAGE;
  auto module = std::make_shared<Module>(call.context());
  module->code = code;
  out(handle) = objects().modules.add(module);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER(context);
  auto loaded = objects().modules[module];
  SIM_REQUIRE(name, "the name is null");
  if (std::strcmp(name, Code::kEntry) != 0) return CUDA_ERROR_NOT_FOUND;
  out(function) = function_of(loaded, name);
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER_ALWAYS(context);
  unload_module(module, call.context());
  return call.refusal();
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(context);
  SIM_REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute %d is not simulated", attribute);
  SIM_REQUIRE(value >= 0 && value <= kMostShared, "a block cannot have %d bytes of shared memory", value);
  objects().functions[function]->module->most_dynamic_shared = value;
  return CUDA_SUCCESS;
}

Work sim::cuda::checked_launch(const std::shared_ptr<Context>& context, CUfunction function,
                               Extent grid, Extent block, unsigned shared_bytes, void** parameters,
                               void** extra) {
  auto module = objects().functions[function]->module;
  check_geometry(grid, kMaxGrid, block, kMaxBlock);
  SIM_REQUIRE(!extra, "`extra` is not simulated");

  auto arguments = gather_arguments(*module->code, parameters);
  SIM_REQUIRE(arguments.size() * 8 <= 32764, "the kernel has too many parameters");
  return launch_of(context, module, grid, block, std::move(arguments), shared_bytes);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  ENTER(context);
  Extent grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
  call.stream(stream)->submit(
      checked_launch(call.context(), function, grid, block, shared_bytes, parameters, extra));
  return CUDA_SUCCESS;
}

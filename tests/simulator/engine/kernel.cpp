#include "kernel.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <unordered_map>

namespace sim {
namespace {

constexpr std::string_view kMagic = "CNSIM001";

struct Loaded {
  // Never unloaded, since a stream may be running it when the process exits.
  std::unordered_map<std::string, void*> by_content;
  std::unordered_map<void*, Code> code;
  // Kernels take turns, because their shared memory is the host's static memory.
  std::mutex running;
};

Loaded& loaded() { return immortal<Loaded>(); }

}  // namespace

void* open_shared_object(const std::string& content) {
  auto& known = loaded().by_content;
  if (auto found = known.find(content); found != known.end()) return found->second;
  const char* cache = std::getenv("COMPNODE_SIM_CACHE");
  // The loader takes a name that it has seen before for the same object.
  auto path = (cache ? cache : std::filesystem::temp_directory_path()) /
              ("loaded-" + std::to_string(known.size()) + "-XXXXXX");
  std::string name = path;
  int file = mkstemp(name.data());
  SIM_REQUIRE(file >= 0, "cannot create %s", name.c_str());
  close(file);
  std::ofstream(name, std::ios::binary) << content;
  void* object = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  unlink(name.c_str());
  return known[content] = object;
}

const Code* Code::load(const void* image) {
  auto* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, kMagic.data(), kMagic.size()) != 0) return nullptr;
  uint64_t length;
  std::memcpy(&length, bytes + kMagic.size(), sizeof length);
  std::string content(bytes + kMagic.size() + sizeof length, length);

  void* object = open_shared_object(content);
  if (!object) return nullptr;
  auto* count = static_cast<const unsigned*>(dlsym(object, "compnode_sim_argument_count"));
  auto* launch = reinterpret_cast<decltype(Code::launch)>(dlsym(object, "compnode_sim_launch"));
  auto* by_value = static_cast<const unsigned*>(dlsym(object, "compnode_sim_bytes_by_value"));
  if (!count || !by_value || !launch) return nullptr;
  return &loaded().code.try_emplace(object, Code{*count, *by_value, launch}).first->second;
}

void check_geometry(Extent grid, Extent most_grid, Extent block, Extent most_block) {
  for (int axis = 0; axis < 3; axis++) {
    SIM_REQUIRE(grid[axis] >= 1 && grid[axis] <= most_grid[axis],
                "a grid of %u by %u by %u is out of range", grid[0], grid[1], grid[2]);
    SIM_REQUIRE(block[axis] >= 1 && block[axis] <= most_block[axis] &&
                    block[0] * block[1] * block[2] <= kMaxThreads,
                "a block of %u by %u by %u is out of range", block[0], block[1], block[2]);
  }
}

std::vector<unsigned long long> gather_arguments(const Code& code, void** parameters) {
  std::vector<unsigned long long> arguments(code.words());
  for (size_t index = 0; index < code.argument_count + (code.bytes_by_value > 0); index++) {
    SIM_REQUIRE(parameters && parameters[index], "parameter %zu is missing", index);
    std::memcpy(&arguments[index], parameters[index], index < code.argument_count ? 8 : code.bytes_by_value);
  }
  return arguments;
}

std::function<void()> as_kernel(std::function<const char*()> run) {
  return [run = std::move(run)] {
    {
      Lock lock = lock_engine();
      if (int status = injected_failure("kernel")) return fail_running_work(status);
      count("kernels run");
    }
    std::lock_guard turn(loaded().running);
    const char* complaint = run();
    SIM_REQUIRE(!complaint, "a kernel went wrong: %s", complaint);
  };
}

Work launch_of(const std::shared_ptr<Context>& context, const std::shared_ptr<Module>& module,
               Extent grid, Extent block, std::vector<unsigned long long> arguments,
               unsigned shared_bytes) {
  module->check_alive();
  SIM_REQUIRE(module->context == context, "the kernel and the stream are of different contexts");
  SIM_REQUIRE(shared_bytes <= module->most_dynamic_shared, "the function may not have so much shared memory");

  Work work;
  work.is_launch = true;
  work.accesses.push_back({module, 0, 1, Mode::read});
  for (size_t index = 0; index < module->code->argument_count; index += 2) {
    auto& address = arguments[index];
    size_t bytes = arguments[index + 1];
    if (address == 0 && bytes == 0) continue;
    SIM_REQUIRE(address % 4 == 0, "argument %zu is misaligned", index);
    Span span = kernel_span(*context, address, bytes, Mode::read);
    work.accesses.push_back(span.access);
    address = reinterpret_cast<uintptr_t>(span.data);
  }
  work.run = as_kernel([=, code = module->code] {
    return code->launch(grid.data(), block.data(), shared_bytes, arguments.data());
  });
  return work;
}

}  // namespace sim

// Loading and running the images that the simulated compiler makes.
#pragma once

#include <array>

#include "memory.h"
#include "stream.h"

namespace sim {

using Extent = std::array<unsigned, 3>;

constexpr unsigned kMaxThreads = 1024;

// An image is a header and a host shared object, which holds one kernel.
struct Code {
  static constexpr const char* kEntry = "compnode_main";

  // Null if the image is not one.
  static const Code* load(const void* image);

  // Of its arguments, with a structure that it takes by value after the others.
  size_t words() const { return argument_count + (bytes_by_value + 7) / 8; }

  unsigned argument_count, bytes_by_value;
  const char* (*launch)(const unsigned grid[3], const unsigned block[3], unsigned shared_bytes,
                        const unsigned long long* arguments);
};

// Loads a host shared object for good, or gives null. Equal contents give the same one.
void* open_shared_object(const std::string& content);

struct Module : Resource {
  explicit Module(std::shared_ptr<Context> context) : Resource("module", std::move(context)) {}

  // One of the two: what the simulated compiler made, or a stand-in for a vendor's binary.
  const Code* code = nullptr;
  void* stand_in = nullptr;
  unsigned most_dynamic_shared = 48 << 10;
  // The handles that have been given out, which end with the module.
  std::map<std::string, void*> functions;
};

// Checks that each axis is from 1 to its limit, and a block of at most 1,024 threads.
void check_geometry(Extent grid, Extent most_grid, Extent block, Extent most_block);
// Reads through each of a kernel's pointers to its arguments.
std::vector<unsigned long long> gather_arguments(const Code& code, void** parameters);

// Wraps a kernel's execution, which a test may ask to fail. `run` gives null, or a complaint.
std::function<void()> as_kernel(std::function<const char*()> run);

// The arguments are pairs of an address and a length in bytes, and then any that is by value.
Work launch_of(const std::shared_ptr<Context>& context, const std::shared_ptr<Module>& module,
               Extent grid, Extent block, std::vector<unsigned long long> arguments,
               unsigned shared_bytes = 0);

}  // namespace sim

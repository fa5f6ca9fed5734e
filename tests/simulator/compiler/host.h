// What the simulated NVRTC and hipRTC share: compiling a kernel for the host with g++.
//
//   COMPNODE_SIM_SOURCE  the folder that holds this one
//   COMPNODE_SIM_CACHE   a folder for results, which processes may share
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace sim::compiler {

using Strings = std::vector<std::string>;

// Ends a compilation; the message becomes its log.
struct Failure {
    enum { option, compilation, internal } kind;
    std::string message;
};

// Compiles a kernel between `device.hpp` and `launch.hpp`. The image is the bytes `CNSIM001`, a
// 64-bit length, and a shared object. If `contracts`, a multiply is fused into an add that follows
// it, as both vendors' compilers do by default.
std::string compile_for_host(const std::string& kernel, const Strings& definitions, bool contracts);

// Where the result of `inputs` is kept.
std::string cache_path(const Strings& inputs, const char* extension);
void write_file(const std::string& path, const std::string& text);

// What follows `prefix`, if `text` begins with it.
std::optional<std::string> after(const std::string& text, const std::string& prefix);

}  // namespace sim::compiler

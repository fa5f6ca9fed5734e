// A simulated hipRTC. It compiles a kernel for the host, and labels the result with its target.
//
// No small package has ROCm 6's hiprtc.h, so the declarations here are our own.

#include <algorithm>
#include <set>

#include "../compiler/host.h"
#include "../engine/control.h"
#include "../hip/image.h"

using namespace sim;
using namespace sim::compiler;
using std::string;

namespace {

enum Result {
  HIPRTC_SUCCESS = 0,
  HIPRTC_ERROR_OUT_OF_MEMORY = 1,
  HIPRTC_ERROR_INVALID_INPUT = 3,
  HIPRTC_ERROR_INVALID_OPTION = 5,
  HIPRTC_ERROR_COMPILATION = 6,
  HIPRTC_ERROR_INTERNAL_ERROR = 11,
};

struct Program {
  string source, log = "";
  bool was_compiled = false;
  std::optional<string> code = std::nullopt;
};

Handles<Program> programs{"hipRTC program"};

// The wave size of a target's processor. Only those before gfx10 have 64 lanes.
int wave_size_of(const string& target) {
  static const std::set<string> kKnown{"gfx900",  "gfx906",  "gfx908",  "gfx90a",  "gfx942",
                                       "gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1200"};
  string processor = target.substr(0, target.find(':'));
  if (!kKnown.count(processor)) throw Failure{Failure::compilation, "unknown target " + target};
  return processor[3] == '9' ? 64 : 32;
}

// Takes only the options that it can honour: any that loosens arithmetic is refused.
string target_among(const Strings& options) {
  static const std::set<string> kHarmless{"-std=c++17", "--std=c++17", "-O2", "-O3", "-w",
                                          "-fno-fast-math", "-ffp-contract=off"};
  std::optional<string> target;
  for (const string& option : options) {
    auto named = after(option, "--offload-arch=");
    if (!named) named = after(option, "--gpu-architecture=");
    if (named ? target.has_value() : !kHarmless.count(option)) {
      throw Failure{Failure::option, "the option " + option + " is unknown or repeated"};
    }
    if (named) target = named;
  }
  // The real one would pick whichever device the thread happens to have.
  if (!target) throw Failure{Failure::option, "--offload-arch is not given"};
  return *target;
}

string compile(const string& source, const Strings& options) {
  string target = target_among(options), wave_size = std::to_string(wave_size_of(target));
  Strings definitions{"-D__HIPCC_RTC__", "-D__HIP_DEVICE_COMPILE__"};
  // Kernels that do not ask are the same for every target, and so are compiled once.
  for (string name : {"warpSize", "__AMDGCN_WAVEFRONT_SIZE__"}) {
    if (source.find(name) != string::npos) definitions.push_back("-D" + name + "=" + wave_size);
  }
  // These two are only CUDA's.
  string text = "#pragma GCC poison __dp4a ptx\n#line 1\n" + source + '\n';
  bool contracts = !std::count(options.begin(), options.end(), "-ffp-contract=off");
  return string(hip::kImageMagic) + target + '\0' + compile_for_host(text, definitions, contracts);
}

// A program has a log once it has been compiled, and code if that succeeded.
const string& code_of(void* handle) {
  const auto& code = programs[handle]->code;
  SIM_REQUIRE(code, "the program has not been compiled");
  return *code;
}

}  // namespace

#define ENTER_COMPILER()             \
  Call call(Vendor::rocm, __func__); \
  if (int status = call.injected_failure()) return status

extern "C" {

// It is 9.0 in every release.
int hiprtcVersion(int* major, int* minor) {
  ENTER_COMPILER();
  out(major) = 9;
  out(minor) = 0;
  return HIPRTC_SUCCESS;
}

const char* hiprtcGetErrorString(int result) {
#define NAME(result) case result: return #result
  switch (result) {
    NAME(HIPRTC_SUCCESS);
    NAME(HIPRTC_ERROR_OUT_OF_MEMORY);
    NAME(HIPRTC_ERROR_INVALID_INPUT);
    NAME(HIPRTC_ERROR_INVALID_OPTION);
    NAME(HIPRTC_ERROR_COMPILATION);
    NAME(HIPRTC_ERROR_INTERNAL_ERROR);
    default: return "Invalid HIPRTC error code";
  }
#undef NAME
}

int hiprtcCreateProgram(void** program, const char* source, const char*, int header_count,
                        const char**, const char**) {
  ENTER_COMPILER();
  SIM_REQUIRE(source && header_count == 0, "the source must be there, and need no headers");
  out(program) = programs.add(std::make_shared<Program>(Program{source}));
  return HIPRTC_SUCCESS;
}

int hiprtcDestroyProgram(void** program) {
  Call call(Vendor::rocm, __func__);
  programs.remove(out(program));
  return call.injected_failure();
}

int hiprtcCompileProgram(void* handle, int count, const char** options) {
  ENTER_COMPILER();
  auto program = programs[handle];
  SIM_REQUIRE(!program->was_compiled, "the program has been compiled already");
  SIM_REQUIRE(
      count == 0 || (count > 0 && options && !std::count(options, options + count, nullptr)),
      "an option is missing");
  program->was_compiled = true;
  call.lock.unlock();
  try {
    program->code = compile(program->source, Strings(options, options + count));
    return HIPRTC_SUCCESS;
  } catch (const Failure& failure) {
    program->log = failure.message;
    return failure.kind == Failure::option        ? HIPRTC_ERROR_INVALID_OPTION
           : failure.kind == Failure::compilation ? HIPRTC_ERROR_COMPILATION
                                                  : HIPRTC_ERROR_INTERNAL_ERROR;
  }
}

// Unlike NVRTC's, the log has no terminator, and so may have a size of 0.
int hiprtcGetProgramLogSize(void* program, size_t* size) {
  ENTER_COMPILER();
  out(size) = programs[program]->log.size();
  return HIPRTC_SUCCESS;
}

int hiprtcGetProgramLog(void* program, char* log) {
  ENTER_COMPILER();
  programs[program]->log.copy(&out(log), string::npos);
  return HIPRTC_SUCCESS;
}

int hiprtcGetCodeSize(void* program, size_t* size) {
  ENTER_COMPILER();
  out(size) = code_of(program).size();
  return HIPRTC_SUCCESS;
}

int hiprtcGetCode(void* program, char* code) {
  ENTER_COMPILER();
  code_of(program).copy(&out(code), string::npos);
  return HIPRTC_SUCCESS;
}

}  // extern "C"

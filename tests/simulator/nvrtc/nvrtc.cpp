// A simulated NVRTC. It compiles a kernel for the host, and returns that as both cubin and PTX.
//
//   COMPNODE_SIM_CUDA_VERSION  the version for libnvrtc.so.12 to be; 12080 unless set
//   COMPNODE_SIM_REAL_NVRTC    NVIDIA's library (12.9 on), to compile each source for sm_90 too

#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "../compiler/host.h"
#include "../engine/control.h"

using namespace sim::compiler;
using std::string;

struct _nvrtcProgram {
    string source, name, log;
    bool was_compiled = false;
    // A `compute_` architecture has PTX but no cubin.
    bool is_virtual = false;
    std::optional<string> image;
};

namespace {

// Whether this copy was linked as libnvrtc.so.13.
bool is_version_13() {
    Dl_info self;
    return dladdr(reinterpret_cast<void*>(&is_version_13), &self) && strstr(self.dli_fname, ".so.13");
}

// Like NVIDIA's wheel of 13.0, that copy opens its builtins by name and has no path to its own folder.
void open_builtins() {
    const string name = "libnvrtc-builtins.so.13.0";
    if (is_version_13() && !dlopen(name.c_str(), RTLD_NOW)) {
        throw Failure{Failure::internal, "nvrtc: error: failed to open " + name};
    }
}

int version() {
    if (is_version_13()) return 13000;
    const char* text = getenv("COMPNODE_SIM_CUDA_VERSION");
    return text ? atoi(text) : 12080;
}

std::vector<int> architectures() {
    if (version() >= 13000) return {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
    std::vector<int> all{50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90};
    if (version() >= 12080) all.insert(all.end(), {100, 101, 120});
    return all;
}

// Options

struct Options {
    int architecture = 0;
    bool is_virtual = false;
    // All but the architecture.
    Strings others;
};

// Takes only the options that it can honour: any that loosens arithmetic is refused.
Options parse_options(const Strings& given) {
    const auto refusal = [](const string& why) {
        return Failure{Failure::option, "nvrtc: error: " + why};
    };
    const std::set<string> harmless{"--std=c++17", "-std=c++17", "-lineinfo", "--fmad=false"};
    Options options;
    for (const string& option : given) {
        auto target = after(option, "--gpu-architecture=");
        if (!target) target = after(option, "-arch=");
        if (!target) {
            if (!harmless.count(option)) throw refusal("unrecognized option " + option + " found");
            options.others.push_back(option);
            continue;
        }
        if (options.architecture) throw refusal("--gpu-architecture (-arch) is given twice");
        options.is_virtual = after(*target, "compute_").has_value();
        for (int known : architectures()) {
            const string name = (options.is_virtual ? "compute_" : "sm_") + std::to_string(known);
            if (*target == name) options.architecture = known;
        }
        if (!options.architecture) throw refusal("invalid value for --gpu-architecture (-arch)");
    }
    if (!options.architecture) throw refusal("--gpu-architecture (-arch) is not given");
    return options;
}

// Compiling for the host

// Turns `asm("a.b %0, %1;" : "=f"(x) : "h"(y));` into `ptx::a_b(x, y);`, which g++ refuses unless
// `device.hpp` has that instruction.
string without_ptx(string source) {
    for (const char* opening : {"asm(\"", "asm volatile(\""}) {
        for (size_t start; (start = source.find(opening)) != string::npos;) {
            const size_t end = source.find(");\n", start), first = start + strlen(opening);
            const string text = source.substr(first, end - first);
            string name = text.substr(0, text.find_first_of(" ;\"")), operands;
            std::replace(name.begin(), name.end(), '.', '_');
            for (size_t at = 0; (at = text.find("\"(", at)) != string::npos; at += 2) {
                operands += (operands.empty() ? "" : ", ") + text.substr(at + 2, text.find(')', at) - at - 2);
            }
            const string lines(std::count(text.begin(), text.end(), '\n'), '\n');
            source.replace(start, end - start, "::ptx::" + name + "(" + operands + lines);
        }
    }
    return source + '\n';
}

// Compiling with NVIDIA's library

void check_with_nvidia(const string& library, const _nvrtcProgram& program, Strings options) {
    // Its cache is in the driver, where it would look for private tables that the simulator lacks.
    options.insert(options.end(), {"--gpu-architecture=sm_90", "--no-cache"});
    Strings inputs = options;
    inputs.insert(inputs.end(), {library, program.source});
    const string verdict = cache_path(inputs, ".sm_90");
    if (access(verdict.c_str(), F_OK) == 0) return;

    // Deep binding keeps its calls to itself from coming to this library.
    void* real = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (!real) throw Failure{Failure::internal, dlerror()};
#define REAL(function) reinterpret_cast<decltype(&function)>(dlsym(real, #function))

    std::vector<const char*> words;
    for (const string& option : options) words.push_back(option.c_str());
    nvrtcProgram copy = nullptr;
    const char *source = program.source.c_str(), *name = program.name.c_str();
    REAL(nvrtcCreateProgram)(&copy, source, name, 0, nullptr, nullptr);
    const nvrtcResult result = REAL(nvrtcCompileProgram)(copy, int(words.size()), words.data());
    size_t size = 1;
    REAL(nvrtcGetProgramLogSize)(copy, &size);
    string log(size, '\0');
    REAL(nvrtcGetProgramLog)(copy, log.data());
    REAL(nvrtcDestroyProgram)(&copy);
#undef REAL
    if (result != NVRTC_SUCCESS) throw Failure{Failure::compilation, log.c_str()};
    write_file(verdict, "");
}

void compile(_nvrtcProgram& program, const Strings& given) {
    const Options options = parse_options(given);
    if (const char* library = getenv("COMPNODE_SIM_REAL_NVRTC"); library && *library) {
        check_with_nvidia(library, program, options.others);
    }
    const string architecture = "-D__CUDA_ARCH__=" + std::to_string(options.architecture * 10);
    const bool contracts = !std::count(given.begin(), given.end(), "--fmad=false");
    const Strings definitions{"-D__CUDACC_RTC__", architecture};
    program.image = compile_for_host(without_ptx(program.source), definitions, contracts);
    program.is_virtual = options.is_virtual;
}

// Programs

std::mutex programs_mutex;
std::set<nvrtcProgram> programs;

bool is_live(nvrtcProgram program) {
    const std::lock_guard lock(programs_mutex);
    return programs.count(program);
}

// Each output of a program, or nothing if it is too early to ask. Text includes its terminator.
using Output = std::optional<string> (*)(const _nvrtcProgram&);

std::optional<string> log_of(const _nvrtcProgram& program) { return program.log + '\0'; }

std::optional<string> ptx_of(const _nvrtcProgram& program) {
    return program.image ? std::optional(*program.image + '\0') : std::nullopt;
}

std::optional<string> cubin_of(const _nvrtcProgram& program) {
    return program.is_virtual ? "" : program.image;
}

nvrtcResult get(nvrtcProgram program, Output output, size_t* size, char* bytes) {
    const auto value = is_live(program) ? output(*program) : std::nullopt;
    if (!value) return NVRTC_ERROR_INVALID_PROGRAM;
    if (!size && !bytes) return NVRTC_ERROR_INVALID_INPUT;
    if (size) *size = value->size();
    if (bytes) value->copy(bytes, value->size());
    return NVRTC_SUCCESS;
}

// Counts a call, and gives the failure that a test has asked of it. Compiling holds no lock.
nvrtcResult injected(const char* function) {
    return nvrtcResult(sim::Call(sim::Vendor::cuda, function).injected_failure());
}

}  // namespace

#define ENTER_COMPILER() if (nvrtcResult status = injected(__func__)) return status

nvrtcResult nvrtcVersion(int* major, int* minor) {
    ENTER_COMPILER();
    if (!major || !minor) return NVRTC_ERROR_INVALID_INPUT;
    *major = version() / 1000;
    *minor = version() % 1000 / 10;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
    ENTER_COMPILER();
    if (!count) return NVRTC_ERROR_INVALID_INPUT;
    *count = int(architectures().size());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* list) {
    ENTER_COMPILER();
    if (!list) return NVRTC_ERROR_INVALID_INPUT;
    for (int architecture : architectures()) *list++ = architecture;
    return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) {
#define NAME(result) case result: return #result
    switch (result) {
        NAME(NVRTC_SUCCESS);
        NAME(NVRTC_ERROR_INVALID_INPUT);
        NAME(NVRTC_ERROR_INVALID_PROGRAM);
        NAME(NVRTC_ERROR_INVALID_OPTION);
        NAME(NVRTC_ERROR_COMPILATION);
        NAME(NVRTC_ERROR_BUILTIN_OPERATION_FAILURE);
        NAME(NVRTC_ERROR_INTERNAL_ERROR);
        default: return "NVRTC_ERROR unknown";
    }
#undef NAME
}

// Sources must be self-contained, so headers are refused.
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int header_count, const char* const*, const char* const*) {
    ENTER_COMPILER();
    if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
    if (!source || header_count != 0) return NVRTC_ERROR_INVALID_INPUT;
    *program = new _nvrtcProgram;
    (*program)->source = source;
    (*program)->name = name && *name ? name : "default_program";
    const std::lock_guard lock(programs_mutex);
    programs.insert(*program);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
    const std::lock_guard lock(programs_mutex);
    if (!program || !programs.erase(*program)) return NVRTC_ERROR_INVALID_PROGRAM;
    delete *program;
    *program = nullptr;
    return injected(__func__);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
    ENTER_COMPILER();
    if (!is_live(program) || program->was_compiled) return NVRTC_ERROR_INVALID_PROGRAM;
    if (count < 0 || (count > 0 && !options) || std::count(options, options + count, nullptr)) {
        return NVRTC_ERROR_INVALID_INPUT;
    }
    program->was_compiled = true;
    try {
        open_builtins();
        compile(*program, Strings(options, options + count));
        return NVRTC_SUCCESS;
    } catch (const Failure& failure) {
        program->log = failure.message;
        return failure.kind == Failure::option        ? NVRTC_ERROR_INVALID_OPTION
               : failure.kind == Failure::compilation ? NVRTC_ERROR_COMPILATION
                                                      : NVRTC_ERROR_INTERNAL_ERROR;
    }
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
    ENTER_COMPILER();
    return get(program, log_of, size, nullptr);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
    ENTER_COMPILER();
    return get(program, log_of, nullptr, log);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
    ENTER_COMPILER();
    return get(program, ptx_of, size, nullptr);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
    ENTER_COMPILER();
    return get(program, ptx_of, nullptr, ptx);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
    ENTER_COMPILER();
    return get(program, cubin_of, size, nullptr);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
    ENTER_COMPILER();
    return get(program, cubin_of, nullptr, cubin);
}

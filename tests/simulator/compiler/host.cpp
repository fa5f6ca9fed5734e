#include "host.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>

namespace sim::compiler {
namespace {

using std::string;

string required_variable(const char* name) {
    if (const char* value = getenv(name)) return value;
    throw Failure{Failure::internal, string("the simulated compiler: ") + name + " is not set"};
}

std::optional<string> read_file(const string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) return std::nullopt;
    std::ostringstream text;
    text << file.rdbuf();
    return text.str();
}

string own_file(const string& name) {
    const string path = required_variable("COMPNODE_SIM_SOURCE") + "/compiler/" + name;
    if (auto text = read_file(path)) return *text;
    throw Failure{Failure::internal, "the simulated compiler: cannot read " + path};
}

// A file of this thread's own, beside a result.
struct Scratch {
    const string path;

    explicit Scratch(const string& result) : path(unique(result)) {}
    ~Scratch() { unlink(path.c_str()); }

    static string unique(const string& result) {
        static std::atomic<int> count;
        return result + "." + std::to_string(getpid()) + "." + std::to_string(count++);
    }
};

bool run(const Strings& command, const string& log) {
    std::vector<char*> argv;
    for (const string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
    argv.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    const int flags = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), flags, 0666);
    pid_t child;
    const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) throw Failure{Failure::internal, command[0] + ": " + strerror(error)};
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    return status == 0;
}

string as_image(const string& object) {
    const uint64_t size = object.size();
    return "CNSIM001" + string(reinterpret_cast<const char*>(&size), sizeof size) + object;
}

}  // namespace

std::optional<string> after(const string& text, const string& prefix) {
    if (text.compare(0, prefix.size(), prefix) != 0) return std::nullopt;
    return text.substr(prefix.size());
}

void write_file(const string& path, const string& text) {
    if (!(std::ofstream(path, std::ios::binary) << text << std::flush)) {
        throw Failure{Failure::internal, "the simulated compiler: cannot write " + path};
    }
}

// The name is a 128-bit FNV-1a hash.
string cache_path(const Strings& inputs, const char* extension) {
    using Hash = unsigned __int128;
    Hash hash = Hash(0x6c62272e07bb0142) << 64 | 0x62b821756295c58d;
    for (const string& input : inputs) {
        for (unsigned char byte : input + '\0') hash = (hash ^ byte) * (Hash(1) << 88 | 0x13b);
    }
    char name[34];
    snprintf(name, sizeof name, "/%016lx%016lx", uint64_t(hash >> 64), uint64_t(hash));
    const string folder = required_variable("COMPNODE_SIM_CACHE");
    mkdir(folder.c_str(), 0777);
    return folder + name + extension;
}

string compile_for_host(const string& kernel, const Strings& definitions, bool contracts) {
    const auto named = [](const string& name, const string& text) {
        return "#line 1 \"" + name + "\"\n" + text;
    };
    // The program's name stays out of the text, so that equal kernels share a result.
    const string text = named("device.hpp", own_file("device.hpp")) +
                        named("kernel.cu", kernel) +
                        named("launch.hpp", own_file("launch.hpp"));
    Strings command{
        "g++", "-std=c++17", "-O1", "-pipe", "-w", "-fmax-errors=5", "-shared", "-fPIC",
        "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti", "-fno-math-errno",
        "-fno-threadsafe-statics", "-fcf-protection=none", "-nodefaultlibs", "-Wl,-z,defs",
        "-fsanitize=signed-integer-overflow,integer-divide-by-zero",
        "-fsanitize=shift-exponent,float-cast-overflow"};
    if (!__builtin_cpu_supports("fma")) {
        throw Failure{Failure::internal, "the simulated compiler needs a processor with FMA"};
    }
    // g++ contracts only in a pass that -O1 leaves out.
    command.insert(command.end(), {"-mfma", "-mf16c", contracts ? "-ffp-contract=fast" : "-ffp-contract=off"});
    if (contracts) command.push_back("-fexpensive-optimizations");
    command.insert(command.end(), definitions.begin(), definitions.end());
    if (kernel.find("dynamic_shared[]") != string::npos) command.push_back("-DSIM_DYNAMIC_SHARED");

    Strings inputs = command;
    inputs.push_back(text);
    const string path = cache_path(inputs, ".so");
    if (auto object = read_file(path)) return as_image(*object);

    const Scratch source(path), object(path), log(path);
    write_file(source.path, text);
    command.insert(command.end(), {"-x", "c++", source.path, "-o", object.path});
    command.insert(command.end(), {"-lm", "-lc", "-lgcc"});
    if (!run(command, log.path)) {
        throw Failure{Failure::compilation, read_file(log.path).value_or("g++ failed")};
    }
    const string bytes = read_file(object.path).value_or("");
    // Others see all of the file or none of it.
    rename(object.path.c_str(), path.c_str());
    return as_image(bytes);
}

}  // namespace sim::compiler

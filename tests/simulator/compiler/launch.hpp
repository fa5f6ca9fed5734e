// Runs the kernel above on the host, one block after another.
//
// A block's threads take turns on one fiber, until one of them waits at a barrier or for its warp:
// that thread keeps the fiber, and the next gets a new one. So a kernel without barriers switches stacks only
// once a block.

#if !defined(__x86_64__) || !defined(__linux__)
#error "the simulator's fibers are written for x86-64 Linux"
#endif

// The kernel is either in the writer's namespace or at the top level.
namespace wgsl {
constexpr auto simulated_kernel = compnode_main;
#ifdef SIM_DYNAMIC_SHARED
thread_local vec4<u32> dynamic_shared[(227 << 10) / 16];
#endif
}

#include <link.h>
#include <sched.h>
#include <sys/mman.h>

// Saves the registers that a callee must on this stack, and restores them from another.
extern "C" void compnode_sim_switch(void** from, void* to);
asm(R"(
    .pushsection .text
    .globl compnode_sim_switch
    .hidden compnode_sim_switch
compnode_sim_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rcx
    jmp *%rcx
    .popsection
)");

namespace simulator {
namespace {

constexpr unsigned MAX_THREADS = 1024;
// More than a CUDA thread's 512 KiB. The odd size keeps the stacks in different cache sets.
constexpr size_t STACK_BYTES = (1 << 20) + 320;

struct Fiber {
    void* stack_pointer;
    uint3 thread;
    unsigned index;
    // The line at which it waits, and unless that is a barrier, the lanes that it waits for.
    int barrier;
    Mask awaited;
};

// The launch in progress.
bool is_busy;
const unsigned long long* arguments;
const char* failure;
void* scheduler;
Fiber fibers[MAX_THREADS];
Fiber* current;
unsigned threads, started, finished;
// By thread: its fiber while it waits for other lanes, and the value that it has for them.
Fiber* waiting[MAX_THREADS];
Lane offered[MAX_THREADS];
// What the lanes that are being resumed have exchanged.
Lane delivered[WARP_SIZE];

template <class... T> constexpr unsigned count_parameters(void (*)(T...)) { return sizeof...(T); }

// Pointers and lengths come in pairs. One more parameter is a structure, by value.
template <class... T> constexpr unsigned bytes_by_value(void (*)(T...)) {
    constexpr unsigned sizes[] = {0, sizeof(T)...};
    return sizeof...(T) % 2 ? sizes[sizeof...(T)] : 0;
}

template <class T> T argument(const unsigned long long* words) {
    T value;
    memcpy(&value, words, sizeof value);
    return value;
}

template <unsigned... I> struct Caller {
    template <class... T> static void call(void (*kernel)(T...)) {
        kernel(argument<T>(arguments + I)...);
    }
};

template <unsigned N> void call_kernel() {
    Caller<__integer_pack(N)...>::call(wgsl::simulated_kernel);
}

constexpr unsigned ARGUMENT_COUNT = count_parameters(wgsl::simulated_kernel);

void yield() { compnode_sim_switch(&current->stack_pointer, scheduler); }

void resume(Fiber& fiber) {
    current = &fiber;
    threadIdx = fiber.thread;
    compnode_sim_switch(&scheduler, fiber.stack_pointer);
}

void run_threads() {
    while (started < threads) {
        const unsigned index = started++, row = index / blockDim.x;
        threadIdx = current->thread = {index % blockDim.x, row % blockDim.y, row / blockDim.y};
        current->index = index;
        call_kernel<ARGUMENT_COUNT>();
        finished++;
    }
    yield();
}

// Resumes the lanes that `lanes[own]` waits for, if all of them wait for the same.
bool release(Fiber** lanes, const Lane* values, unsigned own) {
    const Mask mask = lanes[own]->awaited;
    for (unsigned i = 0; i < WARP_SIZE; i++) {
        if (!(mask >> i & 1)) continue;
        if (!lanes[i] || lanes[i]->awaited != mask || lanes[i]->barrier != lanes[own]->barrier) return false;
    }
    memset(delivered, 0xcd, sizeof delivered);
    for (unsigned i = 0; i < WARP_SIZE; i++) {
        if (mask >> i & 1) delivered[i] = values[i];
    }
    for (unsigned i = 0; i < WARP_SIZE && !failure; i++) {
        if (!(mask >> i & 1)) continue;
        Fiber& fiber = *lanes[i];
        lanes[i] = nullptr;
        resume(fiber);
    }
    return true;
}

// Takes each warp as far as it can go without the others.
void run_warps() {
    for (unsigned first = 0; first < threads && !failure; first += WARP_SIZE) {
        for (bool is_waiting = true; is_waiting && !failure;) {
            bool has_moved = is_waiting = false;
            for (unsigned i = 0; i < WARP_SIZE && !has_moved; i++) {
                if (!waiting[first + i]) continue;
                is_waiting = true;
                has_moved = release(waiting + first, offered + first, i);
            }
            if (is_waiting && !has_moved) failure = "a lane is missing from an instruction whose mask names it";
        }
    }
}

void run_block(char* stacks) {
    unsigned count = 0;
    for (started = finished = 0; started < threads && !failure; count++) {
        // Six registers, where to go, and the slot of a return address.
        void** frame = reinterpret_cast<void**>(stacks + (count + 1) * STACK_BYTES) - 8;
        frame[6] = reinterpret_cast<void*>(run_threads);
        fibers[count] = {frame};
        resume(fibers[count]);
    }
    // The order alternates, so that a missing barrier shows whichever way its data flows.
    for (bool backward = true; run_warps(), finished < threads && !failure; backward = !backward) {
        if (finished > 0) failure = "divergent barrier: some threads of a block never reach it";
        for (unsigned i = 1; i < count && !failure; i++) {
            if (fibers[i].barrier != fibers[0].barrier) {
                failure = "divergent barrier: the threads of a block wait at different ones";
            }
        }
        for (unsigned i = 0; i < count && !failure; i++) {
            resume(fibers[backward ? count - 1 - i : i]);
        }
    }
}

// This object's thread-local storage, which is the kernel's shared memory.
struct SharedMemory {
    char* start = nullptr;
    size_t size = 0;

    SharedMemory() {
        // Using one variable makes the loader allocate them all.
        static thread_local char anchor;
        start = &anchor;
        dl_iterate_phdr(find, this);
    }

    static int find(dl_phdr_info* object, size_t, void* found) {
        auto& shared = *static_cast<SharedMemory*>(found);
        char* start = static_cast<char*>(object->dlpi_tls_data);
        for (int i = 0; start && i < object->dlpi_phnum; i++) {
            const auto& segment = object->dlpi_phdr[i];
            if (segment.p_type == PT_TLS && size_t(shared.start - start) < segment.p_memsz) {
                shared.start = start;
                shared.size = segment.p_memsz;
                return 1;
            }
        }
        return 0;
    }
};

// Whether the kernel has kept within the dynamic shared memory that it was launched with.
bool kept_within([[maybe_unused]] unsigned shared_bytes) {
#ifdef SIM_DYNAMIC_SHARED
    const auto* bytes = reinterpret_cast<const unsigned char*>(wgsl::dynamic_shared);
    for (size_t at = shared_bytes; at < sizeof wgsl::dynamic_shared; at++) {
        if (bytes[at] != 0xcd) return false;
    }
#endif
    return true;
}

const char* run_grid(unsigned shared_bytes) {
    const size_t bytes = threads * STACK_BYTES;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* stacks = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (stacks == MAP_FAILED) return "the host has no memory for the threads' stacks";
    madvise(stacks, bytes, MADV_NOHUGEPAGE);

    const SharedMemory shared;
    memset(waiting, 0, sizeof waiting);
    failure = nullptr;
    for (blockIdx.z = 0; blockIdx.z < gridDim.z && !failure; blockIdx.z++) {
        for (blockIdx.y = 0; blockIdx.y < gridDim.y && !failure; blockIdx.y++) {
            for (blockIdx.x = 0; blockIdx.x < gridDim.x && !failure; blockIdx.x++) {
                memset(shared.start, 0xcd, shared.size);
                run_block(static_cast<char*>(stacks));
                if (!kept_within(shared_bytes)) failure = "it has overrun its dynamic shared memory";
            }
        }
    }
    munmap(stacks, bytes);
    return failure;
}

}  // namespace

static void fail(const char* message) {
    failure = message;
    yield();
}

static const Lane* exchange(const void* value, size_t size, int line, Mask mask) {
    if (!(mask >> lane() & 1)) fail("a lane executes an instruction whose mask leaves it out");
    memcpy(offered + current->index, value, size);
    current->barrier = line;
    current->awaited = mask;
    waiting[current->index] = current;
    yield();
    return delivered;
}

}  // namespace simulator

static void __syncthreads(int line) {
    simulator::current->barrier = line;
    simulator::yield();
}

// g++ calls these where C++ leaves the result undefined, and so a card could give any.
#define SIM_UNDEFINED(check, what)                               \
    extern "C" void sim_##check() asm("__ubsan_handle_" #check); \
    void sim_##check() { simulator::fail("undefined behaviour: " what); }
SIM_UNDEFINED(add_overflow, "a signed addition overflowed")
SIM_UNDEFINED(sub_overflow, "a signed subtraction overflowed")
SIM_UNDEFINED(mul_overflow, "a signed multiplication overflowed")
SIM_UNDEFINED(negate_overflow, "a negation overflowed")
SIM_UNDEFINED(divrem_overflow, "a division was by zero, or overflowed")
SIM_UNDEFINED(shift_out_of_bounds, "a shift was by too many bits")
SIM_UNDEFINED(float_cast_overflow, "a float did not fit an integer")

extern "C" {

[[gnu::visibility("default")]] extern const unsigned compnode_sim_argument_count =
    simulator::ARGUMENT_COUNT / 2 * 2;
[[gnu::visibility("default")]] extern const unsigned compnode_sim_bytes_by_value =
    simulator::bytes_by_value(wgsl::simulated_kernel);

// Returns null, or why the kernel failed.
[[gnu::visibility("default")]] const char* compnode_sim_launch(
    const unsigned grid[3], const unsigned block[3], unsigned shared_bytes,
    const unsigned long long* values) {
    using namespace simulator;
    const double size = 1.0 * block[0] * block[1] * block[2];
    if (size < 1 || size > MAX_THREADS) return "a block has from 1 to 1024 threads";

    while (__atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE)) sched_yield();
    gridDim = {grid[0], grid[1], grid[2]};
    blockDim = {block[0], block[1], block[2]};
    threads = unsigned(size);
    arguments = values;
    const char* result = run_grid(shared_bytes);
    __atomic_clear(&is_busy, __ATOMIC_RELEASE);
    return result;
}

}  // extern "C"

// As much of CUDA C++ as simple kernels use, for g++. This comes before a kernel's source, and
// `launch.hpp` after it. Like NVRTC it includes no standard header, which also keeps it quick.
//
// Not modelled: how a compiler brings the lanes of a wavefront together, memory ordering, and blocks that run at the same time.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(n) alignas(n)
// Nothing else is thread-local, so a launch can find all of it, to fill it with garbage.
#define __shared__ thread_local

using size_t = decltype(sizeof 0);

#define SIM_VECTORS(T, name)                                           \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                 \
    struct name##3 { T x, y, z; };                                     \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };           \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float)
SIM_VECTORS(int, int)
SIM_VECTORS(unsigned, uint)

static uint3 threadIdx, blockIdx, blockDim, gridDim;

// Barriers are told apart by their lines.
static void __syncthreads(int line = __builtin_LINE());
namespace simulator {
// Ends the launch from inside a thread.
static void fail(const char* message);

#ifdef warpSize
constexpr unsigned WARP_SIZE = warpSize;
#else
constexpr unsigned WARP_SIZE = 32;
#endif
using Mask = unsigned long long;

// Waits for the lanes of `mask` to come to this line with the same mask, and gives each one's value. That has
// at most 32 bytes. The other lanes' values are garbage.
struct alignas(32) Lane { unsigned char bytes[32]; };
static const Lane* exchange(const void* value, size_t size, int line, Mask mask = ~0u);

inline unsigned lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % WARP_SIZE;
}

template <class T> T shuffle(Mask mask, T value, unsigned from, int line) {
    __builtin_memcpy(&value, exchange(&value, sizeof value, line, mask) + from % WARP_SIZE, sizeof value);
    return value;
}

inline Mask ballot(Mask mask, bool test, int line) {
    const Lane* votes = exchange(&test, sizeof test, line, mask);
    Mask set = 0;
    for (unsigned i = 0; i < WARP_SIZE; i++) set |= Mask(votes[i].bytes[0] & 1) << i;
    return set & mask;
}
}  // namespace simulator

#define WGSL_EXPECT(condition) \
    if (!(condition)) simulator::fail("a kernel without bounds checks has an index out of range")

#ifdef __HIPCC_RTC__
// HIP's functions involve whichever lanes the hardware is running. Fibers have no lockstep, so the kernel
// says which it expects, and each of those must then come and expect the same.
static simulator::Mask sim_expected_lanes;
#define WGSL_EXPECT_LANES(mask) sim_expected_lanes = mask
template <class T> T __shfl(T value, int from, int line = __builtin_LINE()) {
    return simulator::shuffle(sim_expected_lanes, value, from, line);
}
inline unsigned long long __ballot(int test, int line = __builtin_LINE()) {
    return simulator::ballot(sim_expected_lanes, test, line);
}
#else
template <class T> T __shfl_sync(unsigned mask, T value, unsigned from, int line = __builtin_LINE()) {
    return simulator::shuffle(mask, value, from, line);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned gap, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, simulator::lane() ^ gap, line);
}
inline unsigned __ballot_sync(unsigned mask, int test, int line = __builtin_LINE()) {
    return simulator::ballot(mask, test, line);
}
#endif
inline size_t __cvta_generic_to_shared(const void* address) { return size_t(address); }

inline void __threadfence() {}
inline void __threadfence_block() {}

// The C library's functions round at least as well as CUDA's.
#define SIM_MATH(name, parameters)                       \
    extern "C" float name##f parameters(float) noexcept; \
    extern "C" double name parameters(double) noexcept;
#define SIM_ONE(T) (T)
#define SIM_TWO(T) (T, T)
#define SIM_THREE(T) (T, T, T)
SIM_MATH(sin, SIM_ONE) SIM_MATH(cos, SIM_ONE) SIM_MATH(tan, SIM_ONE)
SIM_MATH(asin, SIM_ONE) SIM_MATH(acos, SIM_ONE) SIM_MATH(atan, SIM_ONE)
SIM_MATH(sinh, SIM_ONE) SIM_MATH(cosh, SIM_ONE) SIM_MATH(tanh, SIM_ONE)
SIM_MATH(asinh, SIM_ONE) SIM_MATH(acosh, SIM_ONE) SIM_MATH(atanh, SIM_ONE)
SIM_MATH(exp, SIM_ONE) SIM_MATH(exp2, SIM_ONE) SIM_MATH(expm1, SIM_ONE) SIM_MATH(erf, SIM_ONE)
SIM_MATH(log, SIM_ONE) SIM_MATH(log2, SIM_ONE) SIM_MATH(log10, SIM_ONE) SIM_MATH(log1p, SIM_ONE)
SIM_MATH(ceil, SIM_ONE) SIM_MATH(floor, SIM_ONE) SIM_MATH(trunc, SIM_ONE) SIM_MATH(rint, SIM_ONE)
SIM_MATH(round, SIM_ONE) SIM_MATH(sqrt, SIM_ONE) SIM_MATH(fabs, SIM_ONE)
SIM_MATH(atan2, SIM_TWO) SIM_MATH(pow, SIM_TWO) SIM_MATH(fmod, SIM_TWO) SIM_MATH(copysign, SIM_TWO)
SIM_MATH(fma, SIM_THREE)
extern "C" float ldexpf(float, int) noexcept;
extern "C" float frexpf(float, int*) noexcept;
extern "C" void* memcpy(void*, const void*, size_t) noexcept;
extern "C" void* memset(void*, int, size_t) noexcept;
inline float rsqrtf(float x) { return float(1 / sqrt(x)); }

// A NaN of either kind loses to a number, and -0 is below +0.
inline float fminf(float x, float y) {
    return x < y || y != y || (x == y && __builtin_signbit(x)) ? x : y;
}
inline float fmaxf(float x, float y) {
    return x > y || y != y || (x == y && __builtin_signbit(y)) ? x : y;
}

template <class T, class U> auto min(T x, U y) { return x < y ? x : y; }
template <class T, class U> auto max(T x, U y) { return x < y ? y : x; }
inline float min(float x, float y) { return fminf(x, y); }
inline float max(float x, float y) { return fmaxf(x, y); }
template <class T> T abs(T x) { return x < 0 ? -x : x; }
template <class T> T __ldg(const T* address) { return *address; }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

inline unsigned __dp4a(unsigned x, unsigned y, unsigned sum) {
    for (int bit = 0; bit < 32; bit += 8) sum += (x >> bit & 255) * (y >> bit & 255);
    return sum;
}
inline int __dp4a(int x, int y, int start) {
    unsigned sum = start;
    for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(x >> bit) * (signed char)(y >> bit);
    return sum;
}

// These are atomic on the host too, where two streams may run kernels over one buffer.
#define SIM_ATOMIC(T, name, ...)                                                        \
    inline T name(T* address, T value) {                                                \
        T old = *address, next;                                                         \
        do next = __VA_ARGS__;                                                          \
        while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_RELAXED, \
                                          __ATOMIC_RELAXED));                           \
        return old;                                                                     \
    }
#define SIM_INTEGER_ATOMICS(T)                                        \
    SIM_ATOMIC(T, atomicAdd, T(0ull + old + value))                   \
    SIM_ATOMIC(T, atomicSub, T(0ull + old - value))                   \
    SIM_ATOMIC(T, atomicAnd, old & value)                             \
    SIM_ATOMIC(T, atomicOr, old | value)                              \
    SIM_ATOMIC(T, atomicXor, old ^ value)                             \
    SIM_ATOMIC(T, atomicMin, old < value ? old : value)               \
    SIM_ATOMIC(T, atomicMax, old < value ? value : old)               \
    SIM_ATOMIC(T, atomicExch, value)                                  \
    inline T atomicCAS(T* address, T expected, T value) {             \
        return __sync_val_compare_and_swap(address, expected, value); \
    }
SIM_INTEGER_ATOMICS(int)
SIM_INTEGER_ATOMICS(unsigned)
SIM_ATOMIC(float, atomicAdd, old + value)

// An `asm` of one PTX instruction becomes a call of the function of that name, with all its operands.
namespace ptx {
inline void cvt_f32_f16(float& value, unsigned short bits) { value = __builtin_bit_cast(_Float16, bits); }
inline void cvt_rn_f16_f32(unsigned short& bits, float x) {
    bits = x != x ? 0x7fff : __builtin_bit_cast(unsigned short, _Float16(x));
}

// NVIDIA does not say which elements a lane has. Here it has half a row of the 16 by 16 matrix.
template <class T> T* own_elements(size_t address, unsigned stride, int line = __builtin_LINE()) {
    const size_t place[] = {address, stride};
    const simulator::Lane* all = simulator::exchange(place, sizeof place, line);
    if (__builtin_memcmp(all, place, sizeof place)) simulator::fail("a warp's lanes name different matrices");
    if (address % 32 || stride * sizeof(T) % 16) simulator::fail("a matrix is misaligned");
    return reinterpret_cast<T*>(address) + simulator::lane() / 2 * stride + simulator::lane() % 2 * 8;
}

// The registers of a fragment must be the elements of one array.
#define SIM_EIGHT(T, name) T name, T, T, T, T, T, T, T
#define SIM_LOAD(operand)                                                                            \
    inline void wmma_load_##operand##_sync_aligned_row_m16n16k16_shared_f16(                         \
        SIM_EIGHT(unsigned&, words), size_t address, unsigned stride) {                              \
        memset(&words, 0, 8 * sizeof words);                                                         \
        memcpy(&words, own_elements<_Float16>(address, stride), 8 * sizeof(_Float16));               \
    }
SIM_LOAD(a)
SIM_LOAD(b)

inline void wmma_store_d_sync_aligned_row_m16n16k16_shared_f32(size_t address, SIM_EIGHT(const float&, sums),
                                                               unsigned stride) {
    memcpy(own_elements<float>(address, stride), &sums, 8 * sizeof sums);
}

inline void wmma_mma_sync_aligned_row_row_m16n16k16_f32_f32(
    SIM_EIGHT(float&, sums), SIM_EIGHT(const unsigned&, left), SIM_EIGHT(const unsigned&, right)) {
    struct { _Float16 left[8], right[8]; } own, lanes[32];
    memcpy(own.left, &left, sizeof own.left);
    memcpy(own.right, &right, sizeof own.right);
    memcpy(lanes, simulator::exchange(&own, sizeof own, __LINE__), sizeof lanes);
    const unsigned row = simulator::lane() / 2, half = simulator::lane() % 2;
    for (unsigned k = 0; k < 16; k++) {
        const float term = lanes[2 * row + k / 8].left[k % 8];
        for (unsigned i = 0; i < 8; i++) (&sums)[i] += term * float(lanes[2 * k + half].right[i]);
    }
}
}  // namespace ptx

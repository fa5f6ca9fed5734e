// What CUDA does its own way. NVRTC has no `cuda_fp16.h` unless the toolkit is installed.

#define WGSL_FN __device__ __forceinline__
// NVRTC keeps a loop that never ends, so it needs no help: see `hip.hpp`.
#define WGSL_LOOP while (true)

// Without this, taking the address of an argument may copy it for each thread.
#if __CUDA_ARCH__ >= 700
#define WGSL_BY_VALUE __grid_constant__
#else
#define WGSL_BY_VALUE
#endif

#if __CUDA_ARCH__ >= 610
#define WGSL_HAS_DP4A
#endif

namespace wgsl {

WGSL_FN float from_half_bits(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

WGSL_FN unsigned short to_half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

}  // namespace wgsl

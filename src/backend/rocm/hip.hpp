// What HIP does its own way.

#define WGSL_FN __device__ inline __attribute__((always_inline))
#define WGSL_LOOP while (has_effect())
#define WGSL_BY_VALUE

namespace wgsl {

// Clang assumes that a loop without effects ends, and drops the bounds checks that this implies.
WGSL_FN bool has_effect() {
    asm volatile("");
    return true;
}

WGSL_FN float from_half_bits(unsigned short bits) {
    return static_cast<float>(__builtin_bit_cast(_Float16, bits));
}

WGSL_FN unsigned short to_half_bits(float value) {
    return __builtin_bit_cast(unsigned short, static_cast<_Float16>(value));
}

}  // namespace wgsl

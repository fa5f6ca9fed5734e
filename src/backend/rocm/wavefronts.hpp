// Subgroups are wavefronts, of 32 or 64 lanes. Those run in lockstep, so their functions take no mask.

namespace wgsl {

using Lanes = u64;

// The simulator has no lockstep, and has to be told which lanes are together.
#ifndef WGSL_EXPECT_LANES
#define WGSL_EXPECT_LANES(mask)
#endif

// It is not a constant expression from ROCm 7 on, though it is known when the kernel is optimised.
WGSL_FN u32 warp_size() { return u32(int(warpSize)); }

// The compiler may merge two branches that end alike, so more lanes than these can be voting.
WGSL_FN Lanes ballot(Lanes mask, bool test) {
    WGSL_EXPECT_LANES(mask);
    return __ballot(test) & mask;
}

template <class T> WGSL_FN T shuffle([[maybe_unused]] Lanes mask, T value, u32 lane) {
    WGSL_EXPECT_LANES(mask);
    return __shfl(value, int(lane));
}

}  // namespace wgsl

// Subgroups are warps, and cooperative matrices are the fragments of `wmma`. NVRTC has no `mma.h`
// unless the toolkit is installed. Every lane of a warp must take part in what is done to a fragment.

namespace wgsl {

using Lanes = u32;

WGSL_FN constexpr u32 warp_size() { return 32; }

WGSL_FN Lanes ballot(Lanes mask, bool test) { return __ballot_sync(mask, test) & mask; }

template <class T> WGSL_FN T shuffle(Lanes mask, T value, u32 lane) {
    return __shfl_sync(mask, value, lane);
}

#if __CUDA_ARCH__ >= 700

struct left_fragment {
    u32 words[8];

    static WGSL_FN left_fragment load(const f16* start, u32 stride) {
        const u64 address = __cvta_generic_to_shared(start);
        left_fragment it;
        asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 "
                     "{%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"
                     : "=r"(it.words[0]), "=r"(it.words[1]), "=r"(it.words[2]), "=r"(it.words[3]),
                       "=r"(it.words[4]), "=r"(it.words[5]), "=r"(it.words[6]), "=r"(it.words[7])
                     : "l"(address), "r"(stride)
                     : "memory");
        return it;
    }
};

struct right_fragment {
    u32 words[8];

    static WGSL_FN right_fragment load(const f16* start, u32 stride) {
        const u64 address = __cvta_generic_to_shared(start);
        right_fragment it;
        asm volatile("wmma.load.b.sync.aligned.row.m16n16k16.shared.f16 "
                     "{%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"
                     : "=r"(it.words[0]), "=r"(it.words[1]), "=r"(it.words[2]), "=r"(it.words[3]),
                       "=r"(it.words[4]), "=r"(it.words[5]), "=r"(it.words[6]), "=r"(it.words[7])
                     : "l"(address), "r"(stride)
                     : "memory");
        return it;
    }
};

struct sum_fragment {
    f32 sums[8];

    WGSL_FN void store(f32* start, u32 stride) const {
        const u64 address = __cvta_generic_to_shared(start);
        asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 "
                     "[%0], {%1,%2,%3,%4,%5,%6,%7,%8}, %9;"
                     :
                     : "l"(address),
                       "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]),
                       "f"(sums[4]), "f"(sums[5]), "f"(sums[6]), "f"(sums[7]),
                       "r"(stride)
                     : "memory");
    }
};

WGSL_FN sum_fragment coopMultiplyAdd(left_fragment a, right_fragment b, sum_fragment c) {
    asm volatile("wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11,%12,%13,%14,%15}, "
                 "{%16,%17,%18,%19,%20,%21,%22,%23}, {%0,%1,%2,%3,%4,%5,%6,%7};"
                 : "+f"(c.sums[0]), "+f"(c.sums[1]), "+f"(c.sums[2]), "+f"(c.sums[3]),
                   "+f"(c.sums[4]), "+f"(c.sums[5]), "+f"(c.sums[6]), "+f"(c.sums[7])
                 : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]),
                   "r"(a.words[4]), "r"(a.words[5]), "r"(a.words[6]), "r"(a.words[7]),
                   "r"(b.words[0]), "r"(b.words[1]), "r"(b.words[2]), "r"(b.words[3]),
                   "r"(b.words[4]), "r"(b.words[5]), "r"(b.words[6]), "r"(b.words[7]));
    return c;
}

#endif

}  // namespace wgsl


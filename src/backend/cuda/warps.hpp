// Subgroups are warps, and cooperative matrices are the fragments of `wmma`. NVRTC has no `mma.h`
// unless the toolkit is installed. Every lane of a warp must take part in each of these.

namespace wgsl {

constexpr u32 subgroup_size = 32;

template <class T> WGSL_FN T subgroupShuffle(T value, u32 lane) {
    return __shfl_sync(~0u, value, lane);
}

template <class T> WGSL_FN T subgroupAdd(T value) {
    for (u32 gap = 1; gap < subgroup_size; gap *= 2) {
        value = add(value, __shfl_xor_sync(~0u, value, gap));
    }
    return value;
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


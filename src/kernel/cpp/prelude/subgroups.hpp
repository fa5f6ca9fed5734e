// WGSL's subgroup functions, from a dialect's `Lanes`, `warp_size`, `ballot` and `shuffle`.

namespace wgsl {

// The invocations of a subgroup that are at one place in the kernel together. Every one of them must call
// each function that is given this. `convergence.rs` says how the mask is kept.
struct subgroup {
    Lanes mask;
    // The caller's `subgroup_invocation_id`.
    u32 own;

    static WGSL_FN Lanes lanes_below(u32 count) {
        return count >= 8 * sizeof(Lanes) ? ~Lanes(0) : (Lanes(1) << count) - 1;
    }

    // At the start of a kernel. The last subgroup of a workgroup may not be full.
    template <class Group> static WGSL_FN subgroup whole() {
        const u32 index = Group::local_invocation_index(), own = index % warp_size();
        const u32 rest = Group::size % warp_size() == 0 ? warp_size() : Group::size - (index - own);
        return {lanes_below(min(rest, warp_size())), own};
    }

    WGSL_FN bool is_full() const { return mask == lanes_below(warp_size()); }

    // Those that take the same `way` as the caller, of `count`.
    WGSL_FN subgroup going(u32 way, u32 count) const {
        Lanes alike = mask;
        for (u32 bit = 1; bit < count; bit *= 2) {
            const Lanes set = ballot(mask, way & bit);
            alike &= way & bit ? set : ~set;
        }
        return {alike, own};
    }
};

// How an invocation is leaving the statements around it.
enum class leaving { no, by_break, by_continue, by_return };

WGSL_FN u32 lowest_lane(Lanes lanes) {
    const u32 low = u32(lanes), high = u32(u64(lanes) >> 32);
    return low != 0 ? countTrailingZeros(low) : 32 + countTrailingZeros(high);
}

WGSL_FN vec4<u32> subgroupBallot(subgroup active, bool test) {
    const u64 set = ballot(active.mask, test);
    return {u32(set), u32(set >> 32), 0, 0};
}
WGSL_FN bool subgroupAny(subgroup active, bool test) { return ballot(active.mask, test) != 0; }
WGSL_FN bool subgroupAll(subgroup active, bool test) { return ballot(active.mask, !test) == 0; }

// The value from a lane that is not active is indeterminate, as in WGSL.
template <class T> WGSL_FN T subgroupShuffle(subgroup active, T value, u32 id) {
    return shuffle(active.mask, value, id % warp_size());
}
template <class T, u32 N> WGSL_FN auto subgroupShuffle(subgroup active, vec<T, N> value, u32 id) {
    WGSL_RETURN_LANES(N, subgroupShuffle(active, value[i], id))
}

#define WGSL_GATHER(name, source)                                                    \
    template <class T> WGSL_FN T name(subgroup active, T value, [[maybe_unused]] u32 id = 0) { \
        return subgroupShuffle(active, value, source);                               \
    }

WGSL_GATHER(subgroupBroadcast, id)
WGSL_GATHER(subgroupBroadcastFirst, lowest_lane(active.mask))
WGSL_GATHER(subgroupShuffleDown, active.own + id)
WGSL_GATHER(subgroupShuffleUp, active.own - id)
WGSL_GATHER(subgroupShuffleXor, active.own ^ id)
WGSL_GATHER(quadBroadcast, (active.own & ~3u) | (id & 3))
WGSL_GATHER(quadSwapX, active.own ^ 1)
WGSL_GATHER(quadSwapY, active.own ^ 2)
WGSL_GATHER(quadSwapDiagonal, active.own ^ 3)

// Combines `start` with the values of some `lanes`, in order, as far as the lane `end`.
template <class T, class Combine>
WGSL_FN T fold_lanes(subgroup active, Lanes lanes, u32 end, T start, T value, Combine combine) {
    for (; lanes != 0; lanes &= lanes - 1) {
        const T other = subgroupShuffle(active, value, lowest_lane(lanes));
        if (lowest_lane(lanes) < end) start = combine(start, other);
    }
    return start;
}

template <class T, class Combine> WGSL_FN T reduce(subgroup active, T value, Combine combine) {
    if (!active.is_full()) {
        const T first = subgroupBroadcastFirst(active, value);
        return fold_lanes(active, active.mask & (active.mask - 1), warp_size(), first, value, combine);
    }
    for (u32 gap = 1; gap < warp_size(); gap *= 2) {
        value = combine(value, subgroupShuffleXor(active, value, gap));
    }
    return value;
}

template <class T, class Combine>
WGSL_FN T exclusive_scan(subgroup active, T value, T identity, Combine combine) {
    if (!active.is_full()) return fold_lanes(active, active.mask, active.own, identity, value, combine);
    for (u32 gap = 1; gap < warp_size(); gap *= 2) {
        const T other = subgroupShuffleUp(active, value, gap);
        if (active.own >= gap) value = combine(other, value);
    }
    const T before = subgroupShuffleUp(active, value, 1);
    return active.own == 0 ? identity : before;
}

#define WGSL_COLLECTIVE(name, ...)                                                  \
    template <class T> WGSL_FN T name(subgroup active, T value) { return __VA_ARGS__; } \
    template <class T, u32 N> WGSL_FN auto name(subgroup active, vec<T, N> value) { \
        WGSL_RETURN_LANES(N, name(active, value[i]))                                \
    }
#define WGSL_REDUCTION(name, ...)                                                  \
    struct combine##name {                                                         \
        template <class T> WGSL_FN T operator()(T x, T y) const { return __VA_ARGS__; } \
    };                                                                             \
    WGSL_COLLECTIVE(subgroup##name, reduce(active, value, combine##name{}))
#define WGSL_SCANS(name, identity)                                                                     \
    WGSL_COLLECTIVE(subgroupExclusive##name, exclusive_scan(active, value, T(identity), combine##name{})) \
    WGSL_COLLECTIVE(subgroupInclusive##name, combine##name{}(subgroupExclusive##name(active, value), value))

WGSL_REDUCTION(Add, add(x, y))
WGSL_REDUCTION(Mul, mul(x, y))
WGSL_REDUCTION(Min, min(x, y))
WGSL_REDUCTION(Max, max(x, y))
WGSL_REDUCTION(And, x & y)
WGSL_REDUCTION(Or, x | y)
WGSL_REDUCTION(Xor, x ^ y)
WGSL_SCANS(Add, 0)
WGSL_SCANS(Mul, 1)

}  // namespace wgsl

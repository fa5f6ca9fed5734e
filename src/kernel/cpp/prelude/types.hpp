// WGSL's types, with its layout and its bounds checks. No name here may end in an underscore:
// those are the shader's.

namespace wgsl {

using i32 = int;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;

// Only stored; its arithmetic is done in `f32`.
struct f16 {
    unsigned short bits;
};

// Bytes that an assignment leaves alone, as WGSL requires.
template <u32 N> struct padding {
    unsigned char bytes[N];
    WGSL_FN void operator=(const padding&) {}
};

// A negative index has become a large one by now.
template <u32 N> WGSL_FN constexpr u32 clamped(u32 i) { return i < N ? i : N - 1; }

// A trusted kernel's indices are in range. Only the simulator looks whether that is so.
#ifndef WGSL_EXPECT
#define WGSL_EXPECT(condition)
#endif
WGSL_FN bool is_within([[maybe_unused]] u32 i, [[maybe_unused]] u32 length) {
#ifdef WGSL_TRUSTED
    WGSL_EXPECT(i < length);
    return true;
#else
    return i < length;
#endif
}

// Aligned so that one instruction loads it. A `vec3` cannot be: C++ would round its size up.
template <class T, u32 N> struct alignas(N == 3 ? sizeof(T) : N * sizeof(T)) vec {
    T lanes[N];
    WGSL_FN constexpr T& operator[](u32 i) { return lanes[clamped<N>(i)]; }
    WGSL_FN constexpr const T& operator[](u32 i) const { return lanes[clamped<N>(i)]; }
};

template <class T> using vec2 = vec<T, 2>;
template <class T> using vec3 = vec<T, 3>;
template <class T> using vec4 = vec<T, 4>;

// An element of an array. Only a `vec3` has a stride other than its size.
template <class T> struct slot {
    T value;
};

template <class T> struct alignas(4 * sizeof(T)) slot<vec3<T>> {
    vec3<T> value;
    padding<sizeof(T)> gap;
};

template <class T, u32 N> struct array {
    slot<T> slots[N];
    WGSL_FN T& operator[](u32 i) { return slots[is_within(i, N) ? i : N - 1].value; }
    WGSL_FN const T& operator[](u32 i) const { return slots[is_within(i, N) ? i : N - 1].value; }
};

// WGSL has no arithmetic on arrays, so the operators of matrices cannot be mistaken.
template <class T, u32 Columns, u32 Rows> using mat = array<vec<T, Rows>, Columns>;

// The bytes of a `T`, as a kernel's argument.
template <class T> struct alignas(16) argument {
    u32 words[(sizeof(T) + 15) / 16 * 4];
};

// The run-time array from `offset` to the end of a buffer. Ask `has` before indexing it.
template <class Slot> struct span {
    Slot* slots;
    u32 length;

    WGSL_FN span(const void* data, u64 bytes, u32 offset) {
        const u64 count = bytes < offset ? 0 : (bytes - offset) / sizeof(Slot);
        slots = (Slot*)(static_cast<const char*>(data) + offset);
        length = count >> 32 ? ~0u : u32(count);
    }
    WGSL_FN bool has(u32 i) const { return is_within(i, length); }
    WGSL_FN auto& operator[](u32 i) const { return slots[i].value; }
};

// Lets a scalar stand for a vector of copies of it.
template <class T> WGSL_FN constexpr T lane(T x, u32) { return x; }
template <class T, u32 N> WGSL_FN constexpr T lane(vec<T, N> v, u32 i) { return v[i]; }

template <u32 N, class T> WGSL_FN constexpr vec<T, N> splat(T x) {
    vec<T, N> v{};
    for (u32 i = 0; i < N; i++) v[i] = x;
    return v;
}

template <u32... I, class T, u32 N> WGSL_FN vec<T, sizeof...(I)> swizzle(vec<T, N> v) {
    return {v[I]...};
}

template <class T, u32 N> WGSL_FN constexpr void append(vec<T, N>& v, u32& len, T x) {
    v[len++] = x;
}

template <class T, u32 N, u32 M>
WGSL_FN constexpr void append(vec<T, N>& v, u32& len, vec<T, M> part) {
    for (u32 i = 0; i < M; i++) v[len++] = part[i];
}

// A vector from scalars and shorter vectors.
template <class V, class... Parts> WGSL_FN constexpr V join(Parts... parts) {
    V v{};
    u32 len = 0;
    (append(v, len, parts), ...);
    return v;
}

template <class To, class From> WGSL_FN To bitcast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// What one instruction can store at an alignment.
template <u32 Alignment> struct word { using type = vec<u32, Alignment / 4>; };
template <> struct word<2> { using type = unsigned short; };
template <> struct word<1> { using type = unsigned char; };

template <u32 X, u32 Y, u32 Z> struct workgroup {
    static constexpr u32 size = X * Y * Z;

    // The constant zeros let the compiler drop the axes that are not used.
    static WGSL_FN vec3<u32> local_invocation_id() {
        return {X > 1 ? threadIdx.x : 0u, Y > 1 ? threadIdx.y : 0u, Z > 1 ? threadIdx.z : 0u};
    }
    static WGSL_FN u32 local_invocation_index() {
        const vec3<u32> id = local_invocation_id();
        return id[0] + X * (id[1] + Y * id[2]);
    }
    static WGSL_FN vec3<u32> global_invocation_id() {
        const vec3<u32> id = local_invocation_id();
        return {blockIdx.x * X + id[0], blockIdx.y * Y + id[1], blockIdx.z * Z + id[2]};
    }
    static WGSL_FN vec3<u32> workgroup_id() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
    static WGSL_FN vec3<u32> num_workgroups() { return {gridDim.x, gridDim.y, gridDim.z}; }

    // Each invocation clears its share. A barrier must follow.
    template <class T> static WGSL_FN void zero(T& variable) {
        using Word = typename word<alignof(T)>::type;
        constexpr u32 count = sizeof(T) / sizeof(Word);
        for (u32 first = 0; first < count; first += X * Y * Z) {
            const u32 i = first + local_invocation_index();
            if (i < count) reinterpret_cast<Word*>(&variable)[i] = Word{};
        }
    }
};

}  // namespace wgsl

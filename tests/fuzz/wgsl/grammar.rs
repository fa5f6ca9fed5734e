//! Random kernels that are well typed, since changing text at random seldom gives one.

use fastrand::Rng;

use crate::fuzz::pick;

/// Each symbol's alternatives, with ` ¦ ` between them. In those, `‹name›` is a symbol. The ones
/// before a ` ‖ ` lead nowhere deep, and are taken once the text is deep enough.
///
/// Every function has the same variables, so a statement, which is one line, fits anywhere.
const RULES: &[(&str, &str)] = &[
    (
        "kernel",
        "enable f16; enable subgroups;
struct Inner { v: vec3f, h: f16, m: mat2x2f }
struct Outer { n: u32, inner: array<Inner, 2> }
struct Data { count: atomic<u32>, low: atomic<i32>, outer: Outer, words: array<u32> }
@group(0) @binding(0) var<uniform> settings: vec4u;
@group(0) @binding(1) var<storage> floats: array<f32>;
@group(0) @binding(2) var<storage, read_write> data: Data;
var<workgroup> tile: array<u32, 9>; var<workgroup> tally: atomic<u32>;
var<private> own: Outer; var<private> id: vec3u;
const table = array(1, -2, 3); override size = ‹size›;
fn bump(p: ptr<function, u32>) -> u32 { *p += 1; return *p; }
fn helper(given: u32) -> u32 {‹locals›
 ‹statement›
 if ‹bool› { return ‹u32›; }
 return u + given;
}
@compute @workgroup_size(size, 2) fn main(@builtin(global_invocation_id) at: vec3u) {‹locals› id = at;
 ‹statement›
 ‹statement›
 u += helper(‹u32›);
 ‹statement›
 data.words[id.x] = u + u32(i) + u32(f + v.x + m[1].y) + list[1] + s.n + u32(b);
}",
    ),
    ("size", "1 ¦ 3 ¦ 8 ¦ 16 ¦ 20"),
    (
        "locals",
        "var u = id.x; var i = i32(id.y) - 1; var f = floats[u]; var b = u > 1; var v = vec3f(id); \
         var m = mat2x2f(f, 1, 2, f); var list: array<u32, 4>; var s: Outer;",
    ),
    (
        "statement",
        "u = ‹u32›; ¦ i = ‹i32›; ¦ f = ‹f32›; ¦ b = ‹bool›; ¦ v = ‹vec›; ¦ m = ‹mat›; ¦ i++; ¦ \
         ‹word› = ‹u32›; ¦ ‹word› ‹bits›= ‹u32›; ¦ ‹inner› = ‹inner›; ¦ ‹outer› = ‹outer›; ¦ \
         ‹inner›.v[‹index›] ‹sum›= ‹f32›; ¦ ‹inner›.m[‹index›] = ‹vec›.zx; ¦ ‹inner›.h = ‹f16›; ¦ \
         atomicStore(&tally, ‹u32›); ‖ workgroupBarrier(); ¦ u = workgroupUniformLoad(&tile)[‹index›]; ¦ \
         ‹statement› ‹statement› ¦ if ‹bool› { ‹statement› } ¦ \
         if ‹bool› { ‹statement› } else if ‹bool› { ‹statement› } else { ‹statement› } ¦ \
         for (var k = 0u; k < ‹u32›; k++) { u ^= k; ‹pass› } ¦ \
         for (var k = 0u; k < 3; k++) { list[k] += u; ‹pass› } ¦ \
         if settings.x != 5 { ‹statement› workgroupBarrier(); ‹statement› } ¦ while ‹bool› { ‹pass› } ¦ \
         loop { ‹pass› continuing { u += ‹u32›; break if ‹bool›; } } ¦ \
         switch ‹i32› { case 0, -1 { ‹statement› } case 2 { if ‹bool› { break; } ‹statement› } default { ‹statement› } } ¦ \
         { let p = &‹word›; ‹statement› *p = ‹u32›; } ¦ { let old = ‹outer›; ‹statement› u = old.n; f = old.inner[‹index›].v.y; } ¦ \
         { var list: array<u32, 4>; ‹statement› u += list[‹index›]; }",
    ),
    (
        "pass",
        "‹statement› ¦ if ‹bool› { break; } ‹statement› ¦ if ‹bool› { continue; } ‹statement› ‖ \
         switch ‹u32› { case 1 { continue; } default { ‹pass› } }",
    ),
    ("outer", "s ¦ own ¦ data.outer"),
    ("inner", "‹outer›.inner[1] ‖ ‹outer›.inner[‹index›]"),
    ("word", "u ¦ ‹outer›.n ‖ list[‹index›] ¦ tile[‹index›] ¦ data.words[‹index›]"),
    ("index", "0 ¦ 1 ¦ u ¦ i ¦ ‹line› ‖ u + ‹u32› ¦ i - ‹i32›"),
    (
        "line",
        "id.x ¦ (id.x + id.y) ‖ (‹line› + ‹bound›) ¦ (‹line› - ‹bound›) ¦ (‹line› * 2) ¦ (‹line› & ‹bound›) ¦ \
         ‹pair›(‹line›, ‹bound›) ¦ (‹line› / ‹bound›) ¦ (‹line› % ‹bound›) ¦ (‹line› >> 4) ¦ \
         u32(clamp(i32(‹line›) - 3, 0, i32(‹bound›)))",
    ),
    ("bound", "1u ¦ 31u ¦ 40u ¦ settings.z ¦ settings.w ¦ arrayLength(&floats)"),
    ("sum", "+ ¦ - ¦ * ¦ / ¦ %"),
    ("bits", "+ ¦ - ¦ * ¦ & ¦ | ¦ ^"),
    ("order", "== ¦ != ¦ <= ¦ >="),
    ("pair", "min ¦ max"),
    (
        "count",
        "abs ¦ countOneBits ¦ countLeadingZeros ¦ countTrailingZeros ¦ firstLeadingBit ¦ \
         firstTrailingBit ¦ reverseBits",
    ),
    (
        "curve",
        "abs ¦ sign ¦ floor ¦ ceil ¦ round ¦ trunc ¦ fract ¦ sqrt ¦ inverseSqrt ¦ saturate ¦ exp ¦ \
         exp2 ¦ log ¦ log2 ¦ sin ¦ cos ¦ tan ¦ asin ¦ acos ¦ atan ¦ sinh ¦ cosh ¦ tanh ¦ asinh ¦ \
         acosh ¦ atanh ¦ degrees ¦ radians",
    ),
    ("two", "min ¦ max ¦ pow ¦ step ¦ atan2"),
    ("three", "clamp ¦ mix ¦ fma ¦ smoothstep"),
    ("atomic", "Add ¦ Sub ¦ Min ¦ Max ¦ And ¦ Or ¦ Xor ¦ Exchange"),
    ("across", "Add ¦ Max ¦ Xor ¦ InclusiveAdd ¦ ExclusiveMul ¦ BroadcastFirst"),
    ("packing", "2x16float ¦ 2x16snorm ¦ 2x16unorm"),
    (
        "u32",
        "u ¦ ‹line› ¦ settings.y ¦ 1u ¦ 33u ¦ 0xffffffffu ¦ arrayLength(&data.words) ¦ bump(&u) ‖ ‹word› ¦ \
         (‹word› ‹sum› ‹u32›) ¦ (‹u32› ‹bits› ‹word›) ¦ (‹u32› << u) ¦ ~‹u32› ¦ ‹count›(‹u32›) ¦ \
         ‹pair›(‹u32›, ‹u32›) ¦ u32(‹f32›) ¦ u32(‹bool›) ¦ bitcast<u32>(‹i32›) ¦ \
         select(‹u32›, ‹u32›, ‹bool›) ¦ insertBits(‹u32›, ‹u32›, u, ‹word›) ¦ \
         atomic‹atomic›(&data.count, ‹u32›) ¦ atomicCompareExchangeWeak(&tally, ‹u32›, u).old_value ¦ \
         pack‹packing›(‹vec›.xy) ¦ pack4x8snorm(‹vec›.xyzx) ¦ pack4xI8Clamp(vec4(‹i32›)) ¦ \
         subgroup‹across›(‹u32›) ¦ subgroupShuffle(‹u32›, u) ¦ subgroupBallot(‹bool›).x ¦ \
         dot4U8Packed(‹u32›, u) ¦ vec3u(‹vec›)[‹index›]",
    ),
    (
        "i32",
        "i ¦ -1i ¦ 7i ¦ i32(-2147483648) ¦ i32(size) ‖ table[‹index›] ¦ (‹i32› ‹sum› i) ¦ \
         (i ‹bits› ‹i32›) ¦ (‹i32› >> u) ¦ -(i + ‹i32›) ¦ ‹count›(‹i32›) ¦ clamp(‹i32›, i, ‹i32›) ¦ \
         i32(‹f32›) ¦ i32(‹f16›) ¦ i32(‹u32›) ¦ extractBits(‹i32›, u, ‹word›) ¦ frexp(‹f32›).exp ¦ \
         atomic‹atomic›(&data.low, ‹i32›) ¦ unpack4xI8(‹u32›).z ¦ dot(vec2(i), vec2(‹i32›))",
    ),
    (
        "f32",
        "f ¦ v.y ¦ 0.5f ¦ 3e38f ‖ floats[‹index›] ¦ (‹f32› ‹sum› f) ¦ ‹curve›(f + ‹f32›) ¦ \
         ‹two›(f, ‹f32›) ¦ ‹three›(‹f32›, f, ‹f32›) ¦ f32(‹i32›) ¦ f32(‹f16›) ¦ bitcast<f32>(‹word›) ¦ \
         ‹vec›[‹index›] ¦ ‹mat›[‹index›].x ¦ dot(v, ‹vec›) ¦ length(‹vec›) ¦ determinant(‹mat›) ¦ \
         ldexp(f, ‹i32›) ¦ modf(‹f32›).whole ¦ quantizeToF16(f) ¦ unpack‹packing›(‹word›).y",
    ),
    ("f16", "1.5h ¦ f16(f) ‖ ‹inner›.h ¦ (‹f16› ‹sum› f16(i)) ¦ ‹curve›(‹inner›.h) ¦ vec3h(‹vec›).z"),
    (
        "bool",
        "b ¦ true ¦ (settings.x == 0) ¦ (id.x % 2 == 0) ¦ (‹line› < ‹bound›) ‖ !‹bool› ¦ (‹bool› && ‹bool›) ¦ \
         (‹bool› || ‹bool›) ¦ (‹u32› ‹order› ‹u32›) ¦ (‹i32› ‹order› ‹i32›) ¦ (‹f32› ‹order› ‹f32›) ¦ \
         any(‹vec› ‹order› v) ¦ all(vec2(‹bool›, b)) ¦ bool(‹f32›)",
    ),
    (
        "vec",
        "v ¦ vec3f(id) ¦ vec3f() ‖ ‹inner›.v ¦ vec3(‹f32›) ¦ vec3(‹mat› * v.xy, ‹f32›) ¦ ‹vec›.zzx ¦ \
         (‹vec› ‹sum› f) ¦ ‹curve›(v - ‹vec›) ¦ ‹two›(v, ‹vec›) ¦ ‹three›(‹vec›, v, v) ¦ cross(v, ‹vec›) ¦ \
         normalize(v) ¦ reflect(v, ‹vec›) ¦ refract(v, ‹vec›, f) ¦ faceForward(v, v, ‹vec›) ¦ \
         select(v, ‹vec›, v >= ‹vec›)",
    ),
    ("mat", "m ¦ mat2x2f() ‖ ‹inner›.m ¦ (m * ‹mat›) ¦ (‹mat› - m) ¦ (‹mat› * f) ¦ transpose(‹mat›)"),
];

pub fn expand(rng: &mut Rng, symbol: &str) -> String {
    let mut text = String::new();
    write(rng, symbol, 4 + u8::from(symbol == "kernel"), &mut text);
    text
}

fn write(rng: &mut Rng, symbol: &str, depth: u8, text: &mut String) {
    let (_, rule) = RULES.iter().find(|(name, _)| *name == symbol).expect("it has a rule");
    let groups = rule.split(" ‖ ").take(if depth == 0 { 1 } else { 2 });
    let mut rest = pick(rng, &Vec::from_iter(groups.flat_map(|it| it.split(" ¦ "))));
    while let Some((before, after)) = rest.split_once('‹') {
        let (inner, after) = after.split_once('›').expect("a symbol is closed");
        text.push_str(before);
        write(rng, inner, depth.saturating_sub(1), text);
        rest = after;
    }
    text.push_str(rest);
}

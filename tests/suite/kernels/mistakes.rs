//! The mistakes that people make in WGSL: what each is called, and where it is said to be.

use crate::harness::*;

tests!(
    mismatched_types_are_named,
    a_mistake_is_found_before_what_it_leads_to,
    wrong_statements_are_explained,
    wrong_calls_are_explained,
    wrong_declarations_are_explained,
);

/// Each case has a `§` where its mistake is, and some words of the message. One that starts with `|` is
/// at module scope, and any other is in the entry point.
fn check(cases: &[(&str, &str)]) -> Result<()> {
    let mut wrong = Vec::new();
    for (text, expected) in cases {
        let (body, declarations) = text.split_once('|').unwrap_or((text, ""));
        let source = format!(
            "@compute @workgroup_size(8)
            fn main(@builtin(local_invocation_index) i: u32, @builtin(workgroup_id) g: vec3u) {{
                var x = 1f; var k = 1i; var v = vec4f(); var m = mat2x2f(); var s = S();
                var a = array<f32, 4>();
                {body}
            }}
            @group(0) @binding(0) var<uniform> n: u32;
            @group(0) @binding(1) var<storage, read> fixed: array<u32>;
            @group(0) @binding(2) var<storage, read_write> out: array<u32>;
            var<workgroup> count: atomic<u32>;
            struct S {{ a: f32, b: u32 }}
            fn twice(a: f32) -> f32 {{ return a + a; }}
            {declarations}"
        );
        let (before, after) = source.split_once('§').expect(text);
        let (line, column) =
            (before.split('\n').count(), before.rsplit('\n').next().unwrap().len());
        let place = format!("line {line}, column {}: ", column + 1);
        let Err(Error::Invalid(message)) = Kernel::from_wgsl(&[before, after].concat()) else {
            panic!("{text} is not refused as invalid");
        };
        // Handles look like `[4]`, and other debug text like `Some(` or `Vector {`.
        let mut prose = message.split('`').step_by(2);
        let has_debug_text = prose.any(|it| it.contains(['[', '{', '(']));
        if has_debug_text || !message.starts_with(&place) || !message.contains(expected) {
            wrong.push(format!("{text}: {message}; expected {place}{expected}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

async fn mismatched_types_are_named() -> Result<()> {
    check(&[
        ("§out[0] = vec4f(1.0);", "does not convert `vec4<f32>` to `u32`"),
        ("§out[0] = vec4u(i);", "`vec4<u32>` cannot be assigned to `u32`"),
        ("§x = v;", "`vec4<f32>` cannot be assigned to `f32`"),
        ("§x = k;", "does not convert `i32` to `f32`"),
        ("§a = array(x, x);", "`array<f32, 2>` cannot be assigned to `array<f32, 4>`"),
        ("§v += vec3f(x);", "no `+` for `vec4<f32>` and `vec3<f32>`"),
        ("out[0] = §i + f32(n);", "no `+` for `u32` and `f32`"),
        ("_ = §vec2(i) * g;", "no `*` for `vec2<u32>` and `vec3<u32>`"),
        ("_ = §m + i;", "no `+` for `mat2x2<f32>` and `u32`"),
        ("_ = s * §2;", "no `*` for `S` and `AbstractInt`"),
        ("h(§vec2(k) + vec2(1.5, 1));|fn h(p: vec2i) {}", "`vec2<i32>` and `vec2<AbstractFloat>`"),
        ("§_ = s == s;", "types of its operands"),
        ("_ = §k * 1.5;", "floating-point literal cannot be combined with an integer"),
        ("_ = §!x;", "`!` is not defined for operand type `f32`"),
        ("for (var j = 0; §j < i; j++) { }", "no `<` for `i32` and `u32`"),
        ("if §i & 1 == 0 { }", "less tightly than a comparison"),
        ("§if i { }", "must be `bool`, not `u32`"),
        ("§if v < v { }", "not `vec4<bool>`; use `all` or `any`"),
        ("loop {\n continuing { break if §k + 1; } }", "must be `bool`, not `i32`"),
        ("if §i > 1 && k { }", "need `bool`, not `i32`"),
        ("x = §a[x];", "index must be `i32` or `u32`, not `f32`"),
        ("x = f32(§v);", "`vec4<f32>` cannot be converted to `f32`"),
        ("let §y: u32 = x;", "`u32`, but got `f32`"),
        ("§s = S(x, x);", "expected `u32`, found `f32`"),
        ("|const c = f32(§array(1, 2));", "array<AbstractInt, 2>"),
    ])
}

async fn a_mistake_is_found_before_what_it_leads_to() -> Result<()> {
    const PRODUCT: &str = "no `*` for `f32` and `i32`";
    check(&[
        ("let y = §x * k;\n\n\nx = y;", PRODUCT),
        ("let y = §x * k;\nif x > 0 {\nx = sin(y);\n}", PRODUCT),
        ("let y = §x * k;\n_ = y + 1.5;", PRODUCT),
        ("x = §x * k;", PRODUCT),
        ("x = 2.0 +\n(§x * k) * 3;", PRODUCT),
        ("x = max(1.0,\nsin(§x * k));", PRODUCT),
        ("_ = h(x);|fn h(x: f32) -> f32 {\nlet y = §x * i32(x);\nreturn y;\n}", PRODUCT),
        ("x = 1;\n§let y = i[0];\nx = 2;", "only an array, a vector or a matrix can be indexed"),
        ("if x > 0 {\n§x = v[4];\n}", "the index 4 is out of bounds"),
        ("x = 1.0§ // no end\nx = 2.0;", "expected `;`"),
        ("x = 1;\n§out[0] = 1 / b;|override b = 0u;", "overrides' values, division by zero"),
    ])
}

async fn wrong_statements_are_explained() -> Result<()> {
    check(&[
        ("§fixed[0] = 1;", "read-only"),
        ("let y = 1; §y = 2;", "only a `var` can be assigned to"),
        ("§v.xy = vec2f(x);", "assign to each"),
        ("§x++;", "`i32` or `u32`"),
        ("count = §1;", "`atomicStore"),
        ("out[0] = §count;", "`atomicLoad"),
        ("x = §a[4];", "the index 4 is out of bounds"),
        ("x = §a[-1];", "cannot be negative"),
        ("_ = §i << 40;", "bit width"),
        ("k = §k / 0;", "division by zero"),
        ("const c = §x;", "constant expression"),
        ("§var y: array<f32>;", "cannot be `array<f32>`"),
        ("var y: §f16;", "`enable f16;`"),
        ("var y: §f64;", "`f64` is not supported"),
        ("§var y: u64;", "`u64` is not supported"),
        ("§switch i { case 1, 1 {} default {} }", "two `switch` cases have the value 1"),
        ("§switch i { case 1 {} }", "`default`"),
        ("switch §x { default {} }", "scalar integer"),
        ("§break;", "outside of a `loop`"),
        ("§discard;", "only for fragment shaders"),
        ("§return i;", "`main` has no return type"),
        ("return §1;", "`main` has no return type"),
        ("float §y = 1.0;", "starts with `let`, `var` or `const`"),
        ("x = k > 0 §? 1.0 : 2.0;", "`select("),
    ])
}

async fn wrong_calls_are_explained() -> Result<()> {
    check(&[
        ("x = §sin(k);", "argument 1 of `sin` cannot be `i32` here; it takes `f32`"),
        ("x = §dot(v, vec3f(x));", "argument 2 of `dot` cannot be `vec3<f32>`"),
        ("x = select(§x, k, true);", "between `f32` and `i32`"),
        ("x = §select(x, x, i);", "`u32` as its condition"),
        ("_ = §all(v);", "not `vec4<f32>`"),
        ("v = §vec4f(x, x, x);", "`vec4<f32>` is made of 4 values, not 3"),
        ("m = §mat2x2f(x, x, x);", "`mat2x2f` cannot be made from these arguments"),
        ("x = twice(§k);", "expected `f32`, found `i32`"),
        ("x = §twice(x, x);", "`twice` takes 1, not 2"),
        ("§sin(x);", "must be used"),
        ("_ = arrayLength(§out);", "take a pointer with `&`"),
        ("_ = §arrayLength(&a);", "an array without a size"),
        ("atomicAdd(§&out[0], 1u);", "pointer to an `atomic`"),
        ("§atomicAdd(&count, k);", "does not convert `i32` to `u32`"),
    ])
}

async fn wrong_declarations_are_explained() -> Result<()> {
    check(&[
        ("|§fn h(c: bool) -> f32 {\nif c { return 1.0; }\n}", "`h` must return `f32`, but can end"),
        ("|fn h() -> f32 {\n§return; }", "`h` must return `f32`"),
        ("|fn h() { n §}", "found \"}\""),
        ("|fn h() -> f32 {\nreturn §n; }", "expected `f32`, found `u32`"),
        ("|§fn h(b: array<f32>) { }", "`b` cannot be `array<f32>`"),
        ("|@group(1) @binding(0) §var<storage> b: bool;", "no `bool`"),
        ("|@group(1) @binding(0) §var<uniform> b: array<f32, 4>;", "multiple of 16 bytes, not 4"),
        ("|@group(1) @binding(0) §var b: array<f32>;", "needs an address space"),
        ("|§@group(1) var<storage> b: f32;", "both `@group` and `@binding`"),
        ("|§var<storage> b: array<f32>;", "must have a `@group` and a `@binding`"),
        ("|§var<private> b: array<u32>;", "without a size"),
        ("|§var<workgroup> b: f32 = 1.0;", "cannot have an initializer"),
        ("|§var<workgroup> b: atomic<f32>;", "only `i32` or `u32`"),
        ("|§struct T { a: array<u32>, b: u32 }", "`a` has no size"),
        ("|§@group(1) @binding(0); var<storage> b: f32;", "cannot be parsed"),
        ("|const b = §/* 1;", "comment is never closed"),
        ("|const b = §n;", "constant expression"),
        ("|§override b: vec2f;", "`b` is invalid: the type is not a scalar"),
        ("out[0] = b;|§override b: u32;", "`b` has no default"),
        ("out[0] = n + b;|@group(0) @binding(0) §var<uniform> b: u32;", "conflict"),
        ("|@compute @workgroup_size(0) fn §h() {}", "`@workgroup_size` of `h` is zero"),
        ("|@compute @workgroup_size(1) fn h(§b: vec3u) {}", "needs `@builtin`"),
        (
            "|@compute @workgroup_size(1) fn h(@builtin(global_invocation_id) §b: u32) {}",
            "`global_invocation_id` must have the type `vec3<u32>`",
        ),
    ])
}

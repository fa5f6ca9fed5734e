//! Valid WGSL that naga, or a driver, cannot take as it is.

use super::{launch, source};
use crate::harness::*;

tests!(
    a_function_must_return_on_every_path,
    wrong_constants_are_refused_with_their_line,
    evaluated_constants_keep_their_bits_and_types,
    wrong_pointers_are_refused_with_their_line,
    large_tables_of_constants_are_evaluated,
    what_cannot_be_rewritten_is_refused_when_it_is_built,
);

conformance!(
    pointers_may_lead_to_members_and_elements,
    pointers_may_lead_to_any_address_space,
    the_end_of_a_function_may_be_unreachable,
    constants_may_call_any_built_in_function,
    long_loops_are_right_or_refused,
    variables_may_hold_what_built_in_functions_return,
    a_kernel_with_a_loop_may_hide_built_in_names,
);

/// A kernel with `declarations` from line 2, whose `zero` is not known to any compiler.
fn kernel(declarations: &str, body: &str) -> Result<Kernel> {
    Kernel::from_wgsl(&format!(
        "@group(0) @binding(0) var<storage, read_write> out: array<f32>;\n{declarations}
        @compute @workgroup_size(1) fn main() {{ let zero = i32(out[0]); {body} }}"
    ))
}

async fn assert_gives(node: &CompNode, kernel: &Kernel, expected: &[f32]) -> Result<()> {
    assert_eq!(launch(node, kernel, &[1], &[], &vec![0f32; expected.len()]).await?, expected);
    Ok(())
}

async fn pointers_may_lead_to_members_and_elements(node: CompNode) -> Result<()> {
    let declarations = "struct Pair { a: f32, b: f32 }
        var<private> kept: array<Pair, 3>;
        fn bump(p: ptr<function, f32>) { *p += 1; }
        fn bump_both(by: f32, p: ptr<function, Pair>) -> f32 {
            var own = Pair(by, by);
            bump(&(*p).a);
            bump(&own.b);
            (*p).b += own.b;
            return (*p).b;
        }
        fn add(to: ptr<private, f32>, source: ptr<function, vec2f>) { *to += (*source).y; }";
    // A sum this long cannot be written with a pair of parentheses for each term.
    let body = format!(
        "var pair = Pair(1, 2);
        bump(&pair.b);
        out[0] = pair.b;

        var cells: array<array<Pair, 2>, 3>;
        var i = zero + 2;
        let chosen = &cells[i][u32(zero) + 1];
        i = 0;
        out[1] = bump_both(10, chosen) + bump_both(100, chosen);
        bump(&cells[i][0].a);
        out[2] = 10 * cells[2][1].a + cells[0][0].a;

        var matrix = mat2x2f(1, 2, 3, 4);
        for (var k = zero; k < 2; k++) {{ add(&kept[k + 1].b, &matrix[k]); }}
        out[3] = 10 * kept[1].b + kept[2].b;

        let one = pair.a;
        var whole = one{};
        bump(&whole);
        out[4] = whole;",
        " + one".repeat(297)
    );
    assert_gives(&node, &kernel(declarations, &body)?, &[3.0, 123.0, 21.0, 24.0, 299.0]).await
}

async fn pointers_may_lead_to_any_address_space(node: CompNode) -> Result<()> {
    let kernel = Kernel::builder(source!("pointers")).constant("SCALE", 2).build()?;
    let inputs = [
        ("x", Argument::values(&[1u32, 2, 3, 4, 5, 6])),
        ("weights", Argument::values(&[0u32, 0, 0, 0, 1, 10, 100, 1000])),
    ];
    // The second launch is folded on wgpu.
    for workgroups in [1, 65_536] {
        let result = launch(&node, &kernel, &[workgroups], &inputs, &[0u32; 5]).await?;
        assert_eq!(result, [4 * workgroups as u32, 8642 + 6, 8642 + 6, 8642 + 6, 8642 + 6]);
    }
    Ok(())
}

async fn the_end_of_a_function_may_be_unreachable(node: CompNode) -> Result<()> {
    let declarations = "struct Pair { a: f32, b: f32 }
        fn grow(start: f32) -> f32 { var t = start; loop { if t > 3 { return t; } t *= 2; } }
        fn count(Pair: i32) -> vec2f {
            for (var n = 0; ; n++) {
                switch n { case 0 { break; } case 1 { continue; } default {} }
                while true { break; }
                if n > Pair { return vec2(f32(n)); }
            }
        }
        fn pick(n: i32) -> Pair {
            switch n {
                case 0, 1 { loop { return Pair(5, 6); } }
                default { if n > 5 { return Pair(7, 8); } else { { loop { return Pair(); } } } }
            }
        }
        fn early() -> f32 { return 9; out[0] = 99; }
        fn never_called() -> bool { loop { return true; } }";
    let body = "out[0] = grow(f32(zero + 1));
        out[1] = count(zero + 2).y;
        out[2] = pick(zero).b + 10 * pick(zero + 6).a;
        out[3] = early();";
    assert_gives(&node, &kernel(declarations, body)?, &[4.0, 3.0, 76.0, 9.0]).await
}

async fn a_function_must_return_on_every_path() -> Result<()> {
    for body in [
        "",
        "if c { return 1; }",
        "loop { if c { break; } return 1; }",
        "while true { return 1; }",
        "loop { if c { return 1; } continuing { break if c; } }",
        "switch 1 { case 0 { if c { break; } loop { return 1; } } default { return 2; } }",
    ] {
        let function = format!("fn f(c: bool) -> f32 {{ {body} }}");
        assert_fails!(kernel(&function, ""), Invalid, "line 2", "without returning a value");
    }
    assert_fails!(kernel("fn f() -> f32 { loop { return; } }", ""), Invalid, "line 2");
    Ok(())
}

async fn constants_may_call_any_built_in_function(node: CompNode) -> Result<()> {
    let declarations = "const ONE = bitcast<f32>(0x3f800000u);
        const LEAST = bitcast<i32>(SIGN.bits);
        const SIGN = Bits(bitcast<u32>(-0.0f));
        struct Bits { bits: u32 }
        alias Reals = vec3f;
        const bits = bitcast<Reals>(vec3(0x40000000u, 0x40400000u, /* 4 */ 0x40800000u)).zyx;
        const NESTED = bitcast<f32>(bitcast<u32>(ONE) + (1u << 23));
        const BYTES = unpack4xU8(pack4x8unorm(vec4(0.0, 1.0, 0.2, 0.0)));
        const MIXED = mix(2, 4.0, 0.25);
        const SCALED = ldexp(vec2(1.0, 3.0), vec2(2, 1));
        const FLIPPED = transpose(mat3x2f(1, 2, 3, 4, 5, 6));
        const PARTS = modf(2.5f).fract + f32(frexp(8f).exp);
        const_assert LEAST < 0;
        override START = bitcast<f32>(0x41000000);
        var<private> row: array<f32, bitcast<u32>(3i)>;
        var<private> nine = determinant(mat2x2f(3, 0, 0, 3));";
    let body = "out[0] = ONE;
        out[1] = f32(LEAST);
        out[2] = 100 * bits.x + 10 * bits.y + bits.z;
        out[3] = NESTED;
        out[4] = f32(BYTES.y + BYTES.z);
        out[5] = MIXED + 10 * SCALED.y;
        out[6] = FLIPPED[1][zero + 2];
        out[7] = PARTS;
        row[2] = START;
        out[8] = row[zero + 2] + nine;
        const word = 0x40a00000u;
        { const word = 0u; }
        if zero == 0 {
            const ONE = word + (1u << 23);
            const TEN = bitcast<f32>(ONE);
            out[9] = TEN;
        }
        var from_override = bitcast<u32>(START);
        out[10] = f32(from_override >> 24);";
    let expected = [1.0, i32::MIN as f32, 432.0, 2.0, 306.0, 62.5, 6.0, 4.5, 17.0, 10.0, 65.0];
    assert_gives(&node, &kernel(declarations, body)?, &expected).await
}

async fn wrong_constants_are_refused_with_their_line() -> Result<()> {
    let infinite = kernel("const c = 2 * bitcast<f32>(0x7f800000u);", "");
    assert_fails!(infinite, Invalid, "line 2, column 15", "infinite");
    assert_fails!(kernel("const c = bitcast<f32>(out[0]);", ""), Invalid, "line 2");
    let later = "const c = bitcast<f32>(/* é\n */ 1u); const d = bitcast<f32>(2u) + absent;";
    assert_fails!(kernel(later, ""), Invalid, "line 3, column 39", "absent");
    Ok(())
}

async fn evaluated_constants_keep_their_bits_and_types() -> Result<()> {
    let kernel = Kernel::from_wgsl(
        "enable f16;
        const_assert all(bitcast<vec2h>(0xc0003c00u) == vec2(1h, -2h));
        const_assert bitcast<u32>(bitcast<f32>(1u)) == 1 && bitcast<u32>(bitcast<f32>(1u << 31)) != 0;
        const ABSTRACT: f16 = smoothstep(0.0, 2.0, 1.0);
        const_assert ABSTRACT == 0.5;
        @compute @workgroup_size(bitcast<u32>(2i)) fn main() {}",
    )?;
    assert_eq!(kernel.workgroup_size(), [2, 1, 1]);
    Ok(())
}

async fn wrong_pointers_are_refused_with_their_line() -> Result<()> {
    let first = "fn first(p: ptr<storage, array<f32>, read_write>) -> f32 { return p[0]; }";
    assert_fails!(kernel(first, "_ = first(&out, 1);"), Invalid, "line 3", "number of arguments");
    assert_fails!(kernel(first, "var v = 1f; _ = first(&v);"), Invalid, "line 3");
    let write =
        "@group(0) @binding(1) var<storage> x: f32; fn put(p: ptr<storage, f32>) { *p = 1; }";
    assert_fails!(kernel(write, "put(&x);"), Invalid, "line 2");
    let meet = "var<workgroup> w: f32; fn meet(p: ptr<workgroup, f32>) { if *p > 0 { workgroupBarrier(); } }";
    assert_fails!(kernel(meet, "meet(&w);"), Invalid, "line 2", "non-uniform");

    // Each function would need twice as many copies as the one that calls it.
    let levels = (0..14).map(|n| {
        format!(
            "alias T{n} = array<T{next}, 2>; fn f{n}(p: ptr<function, T{n}>) {{ f{next}(&p[0]); f{next}(&p[1]); }}",
            next = n + 1
        )
    });
    let doubling = String::from_iter(levels) + "alias T14 = f32; fn f14(p: ptr<function, f32>) {}";
    assert_fails!(kernel(&doubling, "var v: T0; f0(&v);"), Unsupported, "too many different");
    Ok(())
}

/// Mesa's software driver ends long loops early. That must be an error, never a wrong value.
async fn long_loops_are_right_or_refused(node: CompNode) -> Result<()> {
    let kernel = Kernel::from_wgsl(
        "struct Ids { @builtin(workgroup_id) group: vec3u }
        @group(0) @binding(0) var<uniform> passes: vec2u;
        @group(0) @binding(1) var<storage, read_write> out: array<u32>;
        fn scramble(seed: u32) -> u32 {
            var state = seed;
            for (var n = 0u; n < passes.y; n++) { state = state * 1664525 + n; }
            return state;
        }
        @workgroup_size((1), 1) @compute // Not fn main() {
        fn main(ids: Ids, @builtin(local_invocation_index) lane: u32,) {
            if ids.group.x > 0 { return; }
            for (var n = 0u; n < passes.x; n++) { out[lane] = scramble(out[lane]); }
            if passes.x > 0 { return; }
            out[lane] = 0;
        }",
    )?;
    let cases = [(1, [1, 100_000]), (1, [400, 400]), (65_536, [1, 100_000]), (1, [100, 100u32])];
    for (workgroups, passes @ [outer, inner]) in cases {
        let scramble = |seed, _| {
            (0..inner).fold(seed, |it: u32, n| it.wrapping_mul(1_664_525).wrapping_add(n))
        };
        let inputs = [("passes", Argument::value(&passes))];
        match launch(&node, &kernel, &[workgroups], &inputs, &[1u32]).await {
            Err(refused) if outer * inner > 65_535 => {
                assert_fails!(
                    Err::<(), _>(refused),
                    Unsupported,
                    "wgpu0",
                    "too long for this driver"
                );
            }
            result => assert_eq!(result?, [(0..outer).fold(1, scramble)], "{passes:?}"),
        }
    }
    Ok(())
}

async fn variables_may_hold_what_built_in_functions_return(node: CompNode) -> Result<()> {
    let kernel = Kernel::from_wgsl(
        "@group(0) @binding(0) var<storage, read_write> out: array<f32>;
        override START = 6.25;
        var<workgroup> signed: atomic<i32>;
        var<workgroup> unsigned: atomic<u32>;
        fn bump(p: ptr<function, f32>) { *p += 1; }
        fn exponent(x: f32) -> f32 { var parts = frexp(vec2(x)); return f32(parts.exp.y); }
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) group: vec3u) {
            if group.x > 0 { return; }
            var z = array<f32, 2>();
            bump(&z[1]);
            var parts = modf(z[1] + 0.5);
            out[0] = parts.fract;
            parts = modf(z[1] + 2.25);
            var both = array(parts, modf(z[1] * 7));
            out[1] = 10 * both[0].whole + both[1].whole + modf(z[1] / 4).fract;
            out[2] = exponent(8 * z[1]);
            atomicStore(&signed, -3);
            atomicStore(&unsigned, 5);
            var first = atomicCompareExchangeWeak(&signed, 1, 2);
            var second = atomicCompareExchangeWeak(&unsigned, 1, 2);
            out[3] = f32(first.old_value) * f32(second.old_value) + f32(second.exchanged);
            var fixed = modf(START);
            out[4] = fixed.whole;
        }",
    )?;
    // The second launch is folded on wgpu.
    for workgroups in [1, 65_536] {
        let result = launch(&node, &kernel, &[workgroups], &[], &[0f32; 5]).await?;
        assert_eq!(result, [0.5, 37.25, 4.0, -15.0, 6.0]);
    }
    Ok(())
}

async fn what_cannot_be_rewritten_is_refused_when_it_is_built() -> Result<()> {
    let body = "var all = array(modf(START)); out[0] = all[zero].whole;";
    assert_fails!(kernel("override START = 1.5;", body), Unsupported, "rewritten");
    Ok(())
}

async fn a_kernel_with_a_loop_may_hide_built_in_names(node: CompNode) -> Result<()> {
    for (declaration, two) in [
        ("const atomicAdd = 2.0;", "atomicAdd"),
        ("fn atomicLoad() -> f32 { return 2; }", "atomicLoad()"),
        ("struct atomic { a: f32 }", "atomic(2).a"),
        ("var<private> u32 = 2f;", "u32"),
        ("@id(1) override atomicAdd = 0.0;", "2"),
    ] {
        let body = format!("for (var n = zero; n < 3; n++) {{ out[0] += {two}; }}");
        assert_gives(&node, &kernel(declaration, &body)?, &[6.0]).await?;
    }
    Ok(())
}

/// With a parse of the source for each call, these would pass the limit on parsing again.
async fn large_tables_of_constants_are_evaluated() -> Result<()> {
    let padding = format!("/*{}*/", " ".repeat(500_000));
    let entries =
        |entry: &str| String::from_iter((0..100).map(|n| entry.replace('#', &n.to_string())));
    let nested = entries("bitcast<u32>(bitcast<i32>(BASE + #) + 1), pack4xU8(vec4(#u, 1, 0, 0)),");
    let declarations = format!(
        "{padding} const BASE = 7u; const TABLE = array({nested}); {}
        const_assert TABLE[198] == 107 && TABLE[199] == 355 && c42 == 42;",
        entries("const c# = bitcast<i32>(#u);")
    );
    let body = format!(
        "const BASE = 1u; const OWN = array({} bitcast<i32>(BASE));
        const_assert OWN[99] == 99 && OWN[100] == 1;",
        entries("bitcast<i32>(#u),")
    );
    kernel(&declarations, &body)?;

    let links = (0..100).map(|n| format!("const c{} = bitcast<u32>(c{n});", n + 1));
    let chain = format!("{padding} const c0 = 1u; {}", String::from_iter(links));
    assert_fails!(kernel(&chain, ""), Unsupported, "too many steps");
    Ok(())
}

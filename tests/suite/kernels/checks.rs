//! What is refused, when a kernel is built or before it is launched.

use super::{download, launch, source, upload};
use crate::harness::*;

tests!(
    errors_in_the_source_have_a_line_and_a_column,
    barriers_need_uniform_control_flow,
    overrides_are_checked,
    what_no_device_can_run_is_refused,
);

conformance!(
    wrong_launches_are_refused_before_anything_runs,
    a_source_may_have_several_entry_points,
    launches_are_ordered_between_streams,
    long_chains_and_awkward_comments_work,
    sources_and_names_come_as_they_were_saved,
    nesting_up_to_the_limits_works,
    a_long_function_works,
    a_rust_variant_is_preferred_on_the_cpu,
);

/// A kernel whose entry point's body is line 2.
fn with_body(body: &str, declarations: &str) -> Result<Kernel> {
    Kernel::from_wgsl(&format!(
        "@compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32, @builtin(workgroup_id) g: vec3u) {{\n{body}\n}}
         @group(0) @binding(0) var<uniform> n: u32;
         @group(0) @binding(1) var<storage, read> fixed: array<u32>;
         @group(0) @binding(2) var<storage, read_write> out: array<u32>;
         var<workgroup> near: u32;
         {declarations}"
    ))
}

fn sum(terms: usize) -> String {
    format!("out[i] = i{};", " + i".repeat(terms - 1))
}

fn calls(depth: usize) -> String {
    format!("out[i] += {}i{};", "abs(".repeat(depth), ")".repeat(depth))
}

/// `c0` is 1, by way of all the others.
fn constants(count: usize) -> String {
    let links = (0..count).map(|n| format!("const c{n} = c{};", n + 1));
    format!("{} const c{count} = 1u;", String::from_iter(links))
}

/// `A0` is that many arrays deep.
fn aliases(depth: usize) -> String {
    let links = (0..depth).map(|n| format!("alias A{n} = array<A{}, 1>;", n + 1));
    format!("{} alias A{depth} = u32;", String::from_iter(links))
}

/// `f0` starts a chain of calls, each from within so many blocks.
fn functions(count: usize, blocks: usize) -> String {
    let (open, close) = ("{".repeat(blocks), "}".repeat(blocks));
    let links = (0..count).map(|n| format!("fn f{n}() {open} f{}(); {close}", n + 1));
    format!("{} fn f{count}() {{ near = 1; }}", String::from_iter(links))
}

fn ladder(rungs: usize) -> String {
    (0..rungs)
        .map(|n| format!("if i + 54 == {n} {{ out[i] += {n}; }} else "))
        .chain(["{}".into()])
        .collect()
}

async fn errors_in_the_source_have_a_line_and_a_column() -> Result<()> {
    assert_fails!(with_body("out[0] = ;", ""), Invalid, "line 2, column 10");
    assert_fails!(
        with_body("/* é */ out[0] = absent;", ""),
        Invalid,
        "line 2, column 18",
        "absent"
    );
    assert_fails!(with_body("  fixed[0] = 1;", ""), Invalid, "line 2, column ");
    assert_fails!(with_body("out[0] = i + 1.5;", ""), Invalid, "line 2, column ");
    assert_fails!(Kernel::from_wgsl(""), Invalid, "no compute entry point \"main\"");

    for end in ["\n", "\r\n", "\r"] {
        let source = "\u{feff}// One\n\nconst c = ;".replace('\n', end);
        assert_fails!(Kernel::from_wgsl(&source), Invalid, "line 3, column 11");
    }
    assert_fails!(Kernel::from_wgsl("\u{feff}const c = ;"), Invalid, "line 1, column 11");
    Ok(())
}

async fn sources_and_names_come_as_they_were_saved(node: CompNode) -> Result<()> {
    let source = "\u{feff}// Two files from Windows, joined. \\
        @group(0) @binding(0) var<storage> données: array<f32>;
        \u{feff}@group(0) @binding(1) var<storage, read_write> class_: array<f32>;
        @compute @workgroup_size(1) fn main() {
            var größe: // of nothing yet
                f32;
            class_[0] = größe + 2 * données[0];
        }";
    let kernel = Kernel::from_wgsl(&source.replace('\n', "\r\n"))?;
    let (graph, name) = (Graph::new(&node), "*/ \"\0\\\n#error }");
    let x = graph.input(name, DType::F32, [name])?;
    let y = graph.kernel(&KernelCall::new(&kernel, [1]).output(DType::F32, [1]), [&x.relu()?])?;
    let mut saved = Sequence::from_onnx(&node, &graph.to_onnx([("__proto__", y[0].clone())])?)?;
    assert_eq!(saved.run([(name, vector(&[3f32]))]).await?["__proto__"], vector(&[6f32]));
    Ok(())
}

async fn barriers_need_uniform_control_flow() -> Result<()> {
    let functions = "fn meet() { workgroupBarrier(); }
        fn meet_if(c: bool) { if c { workgroupBarrier(); } }
        fn pick(c: bool) -> u32 { if c { return 1; } return 2; }
        fn put(p: ptr<function, u32>, v: u32) { *p = v; }";
    let build = |body: &str| with_body(&body.replace(" B", " workgroupBarrier();"), functions);
    for body in [
        "if i < 4 { out[i] = 1; } B",
        "if g.x < n && fixed[g.x] > arrayLength(&out) { B }",
        "if g.x > n { return; } B",
        "for (var k = 0u; k < n; k++) { B if i == k { out[i] = 1; } }",
        "for (var k = 0u; k < i; k++) { if k == 3 { break; } } B",
        "switch i { case 0 { break; } default { out[i] = 1; } } B",
        "var k = i; k = 0; if k == 0 { B }",
        "var k = i; put(&k, n); if k == 0 { B }",
        "if workgroupUniformLoad(&near) == 0 { B }",
        "meet_if(n == 0); if pick(n == 0) == 1 { meet(); }",
        "out[0] = pick(i == 0); B",
    ] {
        assert!(build(body).is_ok(), "{body}: {:?}", build(body));
    }
    for body in [
        "if i < 4 { B }",
        "if i < 4 { storageBarrier(); }",
        "if i > n { return; } B",
        "if out[0] == 0 { B }",
        "if near == 0 { B }",
        "if fixed[i] == 0 { B }",
        "for (var k = 0u; k < i; k++) { B }",
        "for (var k = 0u; k < n; k++) { B if k == i { break; } }",
        "for (var k = 0u; k < n; k++) { if k == i { continue; } B }",
        "loop { B continuing { break if i == 0; } }",
        "loop { if i == 0 { return; } if n == 0 { break; } } B",
        "var k = 0; if i == 0 { k = 1; } if k == 0 { B }",
        "var k = vec2(i, 0); k.y = 1; if k.x == 0 { B }",
        "var a = 0u; var b = 0u; loop { if a == 1 { B } a = b; b = i; if n == 0 { break; } }",
        "switch i { case 0, 1 { B } default { } }",
        "var k = 0u; put(&k, i); if k == 0 { B }",
        "if pick(i == 0) == 1 { B }",
    ] {
        assert_fails!(build(body), Invalid, "line 2, column ", "non-uniform control flow");
    }
    for body in [
        "if i == 0 { meet(); }",
        "meet_if(i == 0);",
        "if i == 0 { _ = workgroupUniformLoad(&near); }",
    ] {
        assert_fails!(build(body), Invalid, "line ", "uniform control flow");
    }
    Ok(())
}

async fn overrides_are_checked() -> Result<()> {
    let builder = || Kernel::builder(source!("reduction"));
    assert_fails!(builder().constant("size", 8).build(), Invalid, "no override `size`", "SIZE");
    assert_fails!(builder().constant("SIZE", 1.5).build(), Invalid, "whole number");
    assert_fails!(builder().constant("SIZE", -1).build(), Invalid);
    assert_fails!(builder().constant("SIZE", 0).build(), Invalid);
    assert_fails!(with_body("out[0] = unset;", "override unset: u32;"), Invalid, "unset");
    Ok(())
}

async fn what_no_device_can_run_is_refused() -> Result<()> {
    let texture = "@group(1) @binding(0) var image: texture_2d<u32>;";
    assert_fails!(
        with_body("out[0] = textureLoad(image, vec2(0), 0).x;", texture),
        Unsupported,
        "line 8",
        "textures"
    );
    assert_fails!(
        Kernel::builder(source!("reduction")).constant("SIZE", 2048).build(),
        Unsupported,
        "2048",
        "1024"
    );
    assert_fails!(
        with_body("vast[i] = 1;", "var<workgroup> vast: array<u32, 100000>;"),
        Unsupported,
        "400000 bytes"
    );
    let inherited = source!("layout").replace("@align(32) items", "items");
    assert_fails!(
        Kernel::from_wgsl(&inherited),
        Unsupported,
        "`items` must repeat the `@align(32)`"
    );
    assert_fails!(Kernel::from_wgsl(&" ".repeat(2 << 20)), Unsupported, "source");
    let chain = String::from_iter((0..100).map(|n| format!("fn f{n}() {{ f{}(); }}", n + 1)));
    for body in ["f0();", "f80(); f60(); f40(); f20(); f0();"] {
        assert_fails!(with_body(body, &format!("{chain} fn f100() {{}}")), Invalid, "nested");
    }
    assert_fails!(with_body(&sum(20_000), ""), Unsupported, "line 2", "400 operators");
    assert_fails!(with_body(&ladder(5000), ""), Unsupported, "line 2", "64 deep");
    for (global, value) in [("", "f16(3e38f)"), ("const c = vec2h(vec2(-7e4f));", "c[y]")] {
        let source = format!(
            "enable f16; {global} var<private> y: u32;
            @compute @workgroup_size(1) fn main() {{ var x = {value}; }}"
        );
        assert_fails!(Kernel::from_wgsl(&source), Invalid, "too large for f16");
    }
    // In a browser a panic cannot be caught.
    if cfg!(panic = "unwind") {
        let infinite = "enable f16; const c = i32(f16(3e38f));";
        assert_fails!(Kernel::from_wgsl(infinite), Invalid, "cannot be evaluated");
    }
    assert_fails!(with_body(&calls(5000), ""), Unsupported, "line 2", "brackets", "64 deep");
    assert_fails!(with_body("", &constants(40_000)), Unsupported, "declarations", "2048");
    assert_fails!(with_body("", &aliases(33)), Unsupported, "types", "32 deep");
    // naga recurses on a type that it names in an error, before its depth is known.
    assert_fails!(with_body("let x: u32 = A0();", &aliases(1000)), Invalid, "line 2");
    let inferred = (0..30_000).map(|n| format!("let a{}=array(a{n});", n + 1));
    assert_fails!(with_body(&String::from_iter(inferred), ""), Unsupported, "arrays", "2048");
    let doubling = (0..26).map(|n| format!("const d{} = array(d{n}, d{n});", n + 1));
    let doubling = Vec::from_iter(["const d0 = 1;".into()].into_iter().chain(doubling));
    assert_fails!(with_body(&doubling.concat(), ""), Unsupported, "constants spelled out");
    let backwards = String::from_iter(doubling.into_iter().rev());
    assert_fails!(with_body("", &backwards), Unsupported, "constants spelled out");
    assert_fails!(with_body("f0();", &functions(31, 60)), Invalid, "blocks and calls", "400");
    Ok(())
}

async fn wrong_launches_are_refused_before_anything_runs(node: CompNode) -> Result<()> {
    let kernel = Kernel::from_wgsl(source!("saxpy"))?;
    let out = upload(&node, &[5.0f32])?;
    let attempt = |workgroups: &[usize], changes: &[(&'static str, Option<Argument>)]| {
        let mut arguments = vec![
            ("a", Argument::value(&1.0f32)),
            ("x", Argument::value(&1.0f32)),
            ("out", (&out).into()),
        ];
        for (name, change) in changes {
            arguments.retain(|(other, _)| other != name);
            arguments.extend(change.clone().map(|argument| (*name, argument)));
        }
        node.launch(&kernel, workgroups, arguments)
    };
    let sized = |len| node.alloc(len).map(|buffer| Some((&buffer).into()));
    assert_fails!(
        attempt(&[1], &[("x", None)]),
        Invalid,
        "the kernel `main`",
        "nothing is given for `x`"
    );
    assert_fails!(attempt(&[1], &[("y", sized(4)?)]), Invalid, "no buffer `y`", "a, x, out");
    assert_fails!(attempt(&[1], &[("x", sized(0)?)]), Invalid, "`x` needs at least 4 bytes");
    assert_fails!(attempt(&[1], &[("x", sized(6)?)]), Invalid, "4-byte words");
    assert_fails!(attempt(&[1], &[("a", sized(1 << 20)?)]), Unsupported, "`a`", "at most");
    assert_fails!(attempt(&[1], &[("x", Some((&out).into()))]), Invalid, "both `x` and `out`");
    assert_fails!(
        attempt(&[1], &[("out", Some(Argument::value(&0u32)))]),
        Invalid,
        "needs a buffer"
    );
    assert_fails!(node.launch(&kernel, [1], [("x", &out), ("x", &out)]), Invalid, "twice");
    assert_fails!(attempt(&[], &[]), Invalid, "1 to 3");
    assert_fails!(attempt(&[1, 1, 1, 1], &[]), Invalid, "1 to 3");
    assert_fails!(attempt(&[1 << 24], &[]), Invalid, "32-bit");
    assert_fails!(attempt(&[1, usize::MAX, usize::MAX], &[]), Invalid, "32-bit");
    for other in other_nodes().await?.iter().filter(|other| !other.shares_memory_with(&node)) {
        assert_fails!(
            attempt(&[1], &[("x", Some((&other.alloc(4)?).into()))]),
            Invalid,
            &other.to_string()
        );
    }
    assert_eq!(download::<f32>(&out).await?, [5.0]);

    // A buffer that is only read may be bound twice.
    let both = Some((&upload(&node, &[3.0f32])?).into());
    attempt(&[1], &[("a", both.clone()), ("x", both)])?;
    assert_eq!(download::<f32>(&out).await?, [15.0]);
    Ok(())
}

async fn a_source_may_have_several_entry_points(node: CompNode) -> Result<()> {
    let source = "@id(7) override step: f32; override doubled: bool = false;
        @group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> out: array<f32>;
        @compute @workgroup_size(1) fn count() { out[0] += select(step, 2 * step, doubled); }
        @compute @workgroup_size(1) fn copy() { out[0] = x[0]; }
        @fragment fn draw() -> @location(0) vec4f { return vec4(x[0]); }";
    assert_fails!(Kernel::builder(source).entry("draw").build(), Invalid, "count, copy");
    let count = Kernel::builder(source).entry("count").constant("step", 0.25);
    let x = [("x", Argument::value(&9.0f32))];
    assert_eq!(launch(&node, &count.clone().build()?, &[1], &[], &[1.0f32]).await?, [1.25]);
    assert_eq!(
        launch(&node, &count.constant("doubled", true).build()?, &[1], &x, &[1.0f32]).await?,
        [1.5]
    );
    assert_eq!(
        launch(&node, &Kernel::builder(source).entry("copy").build()?, &[1], &x, &[1.0f32]).await?,
        [9.0]
    );
    Ok(())
}

async fn long_chains_and_awkward_comments_work(node: CompNode) -> Result<()> {
    let comments = "var variance /* unit: /* é */ m = */ : u32 // note: x\n; if variance > 0 // note: x\n && i > 0 { out[i] = 0; }";
    let kernel = with_body(&[&sum(395), &ladder(62), comments].concat(), "")?;
    assert_eq!(
        launch(&node, &kernel, &[1], &[], &[0u32; 8]).await?,
        Vec::from_iter((0..8).map(|i| 396 * i + 54))
    );
    Ok(())
}

/// It is long enough to be parsed in pieces. Comments take up most of it, so that it compiles quickly.
async fn a_long_function_works(node: CompNode) -> Result<()> {
    let step = |n| format!("let b{} = b{n} * 3 + i; a ^= b{n}; // {}\n", n + 1, "-".repeat(500));
    let steps = String::from_iter((0..100).map(step));
    let body = |last| {
        format!(
            "var a = 1u; for (var k = 0u; k < 2; k++) {{ let b0 = a + k;\n{steps}{last} }} out[i] = a;"
        )
    };
    let expected = (0..8u32).map(|i| {
        (0..2).fold(1u32, |a, k| {
            let next = |(a, b): (u32, u32), _| (a ^ b, b.wrapping_mul(3).wrapping_add(i));
            (0..100).fold((a, a.wrapping_add(k)), next).0
        })
    });
    let result = launch(&node, &with_body(&body(""), "")?, &[1], &[], &[0u32; 8]).await?;
    assert_eq!(result, Vec::from_iter(expected));
    assert_fails!(with_body(&body("a = g;"), ""), Invalid, "line 103, column 1", "`vec3<u32>`");
    assert_fails!(with_body(&body("a = b200;"), ""), Invalid, "line 103, column 5", "`b200`");
    Ok(())
}

async fn nesting_up_to_the_limits_works(node: CompNode) -> Result<()> {
    // A browser's own compiler has limits too.
    if cfg!(target_family = "wasm") && !node.locator().device_type().is_cpu() {
        return Ok(());
    }
    let deepest = format!("var a: A0; out[i] += c0 + a{};", "[0]".repeat(32));
    let body =
        [&"{".repeat(63), &*sum(395), &calls(64), &deepest, &"}".repeat(63), "f0();"].concat();
    let kernel = with_body(&body, &[constants(1900), aliases(32), functions(31, 12)].concat())?;
    assert_eq!(
        launch(&node, &kernel, &[1], &[], &[0u32; 8]).await?,
        Vec::from_iter((0..8).map(|i| 396 * i + 1))
    );
    Ok(())
}

async fn launches_are_ordered_between_streams(node: CompNode) -> Result<()> {
    let others = other_nodes().await?;
    let sibling = others.iter().find(|other| other.shares_memory_with(&node)).unwrap();
    let (kernel, out) = (Kernel::from_wgsl(source!("saxpy"))?, upload(&node, &[0.0f32])?);
    let x = upload(&node, &[1.0f32])?;
    let gate = Gate::before(sibling).await?;
    sibling.launch(
        &kernel,
        [1],
        [("a", Argument::value(&2.0f32)), ("x", (&x).into()), ("out", (&out).into())],
    )?;
    node.launch(
        &kernel,
        [1],
        [("a", Argument::value(&10.0f32)), ("x", (&out).into()), ("out", (&x).into())],
    )?;
    gate.open();
    assert_eq!((download::<f32>(&out).await?, download::<f32>(&x).await?), (vec![3.0], vec![32.0]));
    Ok(())
}

async fn a_rust_variant_is_preferred_on_the_cpu(node: CompNode) -> Result<()> {
    // It differs from the WGSL, to show which of them ran.
    let kernel = Kernel::builder(source!("saxpy")).cpu(|launch| {
        let (a, x, out) =
            (launch.read::<f32>("a")?[0], launch.read::<f32>("x")?, launch.write::<f32>("out")?);
        assert_fails!(launch.write::<f32>("out"), Invalid, "already taken");
        assert_fails!(launch.write::<f32>("x"), Invalid, "read-only");
        assert_fails!(launch.read::<u64>("x"), Invalid, "u64");
        out[0] = a * x[0] + launch.workgroups()[1] as f32 * 100.0;
        if a < 0.0 { launch.read::<f32>("absent").map(drop) } else { Ok(()) }
    });
    let kernel = kernel.build()?;
    let inputs = |a: f32| [("a", Argument::value(&a)), ("x", Argument::value(&3.0f32))];
    let is_cpu = node.locator().device_type().is_cpu() || is_npu(&node);
    assert_eq!(
        launch(&node, &kernel, &[1], &inputs(2.0), &[0.0f32]).await?,
        [if is_cpu { 106.0 } else { 7.0 }]
    );
    if is_cpu {
        assert_fails!(
            launch(&node, &kernel, &[1], &inputs(-1.0), &[0.0f32]).await,
            Invalid,
            "`main`",
            "absent"
        );
    }
    Ok(())
}

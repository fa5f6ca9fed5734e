//! A function that is parsed in pieces must come out as it does when it is parsed whole.

use naga::back::wgsl::{WriterFlags, write_string};
use naga::compact::{KeepUnused, compact};
use naga::front::wgsl::parse_str;
use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::parse_in_pieces;
use crate::kernel::visit::{find_statement, functions};

const AWKWARD: &str = "enable f16;
    struct Pair { a: f32, b: vec2h }
    const LIMIT = 3;
    override STEP = 2u;
    @group(0) @binding(0) var<storage, read_write> out: array<u32>;
    @group(0) @binding(1) var<storage, read_write> count: atomic<u32>;

    @compute @workgroup_size(1) fn main(@builtin(local_invocation_index) i: u32,) {
        const scale = 1.5; const twice = 2 * scale + LIMIT;
        var pair = Pair(twice, vec2h(scale)); var m = mat2x2f(); var x = i;
        let all = &out; let same = i; let column = &m[1]; let counter = &count; let whole = &pair;
        {
            let scale = x + 1; x += scale;
            var x = twice; x *= pair.a; (*column).y = x; (*whole).b.x = 1;
        }
        x += u32(scale) + same; atomicAdd(counter, x);
        for (var k = 0; k < LIMIT; k++) {
            var fresh: u32; fresh += STEP; var one = 1u;
            if k == 1 { x++; continue; } else if k == 2 && x > 1 { x--; x *= 2; break; } else { x = 1; x += one; }
            while x > 9 { x /= 2; x -= fresh; }
        }
        loop {
            let next = later(x, &pair); x = next; const two = vec2(2u, 3);
            continuing { x += two[i]; x += next; break if x > 7; }
        }
        switch x { case 1, 2 { x = 3; x++; } case LIMIT: { x = 4; break; } default { x = 5; x++; } }
        switch i32(x) { default { let y = x; x = y + y; } case 7 { x = 0; x++; } }
        if x > 1 { (*all)[0] = x; (*all)[1] = u32(m[1].y); } else { out[2] = 1; out[3] = 2; }
    }

    fn later(x: u32, p: ptr<function, Pair>) -> u32 {
        let y = x + 1; (*p).a += 1;
        if y > 2 { let z = y * y; return z + 1; } else { _ = y; return 7; }
    }";

/// As WGSL, without the names of `let`s, which a piece may give to the same value in another order.
fn written(mut module: naga::Module) -> String {
    let validate = |module: &naga::Module| {
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).unwrap()
    };
    validate(&module);
    compact(&mut module, KeepUnused::No);
    module.functions.iter_mut().for_each(|(_, it)| it.named_expressions.clear());
    module.entry_points.iter_mut().for_each(|it| it.function.named_expressions.clear());
    compact(&mut module, KeepUnused::No);
    let text = write_string(&module, &validate(&module), WriterFlags::empty()).unwrap();
    // Temporaries are numbered by their handles, so they are numbered again within each function.
    let mut seen = Vec::new();
    String::from_iter(text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').map(
        |word| {
            if word == "fn " {
                seen.clear();
            }
            let Some(rest) = word.strip_prefix("_e") else { return word.to_owned() };
            let (number, end) = rest.split_at(rest.len() - 1);
            seen.extend((!seen.contains(&number)).then_some(number));
            format!("_e{}{end}", seen.iter().position(|&it| it == number).unwrap())
        },
    ))
}

#[test]
fn a_cut_may_be_after_any_statement() {
    for source in [
        AWKWARD,
        include_str!("../data/kernels/histogram.wgsl"),
        include_str!("../data/kernels/matmul.wgsl"),
        include_str!("../data/kernels/scan.wgsl"),
    ] {
        let whole = written(parse_str(source).unwrap());
        for piece_bytes in (1..400).step_by(7) {
            let joined = parse_in_pieces(source, 40, piece_bytes).expect("it can be cut");
            assert_eq!(written(joined), whole, "in pieces of {piece_bytes} bytes");
        }
    }
}

#[test]
fn everything_keeps_its_place() {
    let places = |module: &naga::Module| {
        let exits = functions(module).filter_map(|it| {
            find_statement(&it.body, &|it| matches!(it, naga::Statement::Continue))
        });
        let variables = functions(module).flat_map(|function| {
            function.local_variables.iter().map(|it| function.local_variables.get_span(it.0))
        });
        let operators = functions(module).flat_map(|function| {
            let all = function.expressions.iter();
            let binary = all.filter(|it| matches!(it.1, naga::Expression::Binary { .. }));
            binary.map(|it| function.expressions.get_span(it.0))
        });
        let mut places = Vec::from_iter(exits.chain(variables).chain(operators));
        places.sort_by_key(|span| span.to_range().map(|it| (it.start, it.end)));
        places
    };
    let whole = places(&parse_str(AWKWARD).unwrap());
    assert_eq!(places(&parse_in_pieces(AWKWARD, 0, 1).unwrap()), whole);
}

#[test]
fn what_is_wrong_whole_is_wrong_in_pieces() {
    for body in [
        "let a = 1; let b = 2; let c = 3; let a = 4;",
        "{ let a = 1; let b = 2; } let c = 3; let d = a;",
        "let a = 1; let b = 2; let c = 3; a = 4;",
        "for (;;) { let a = 1; let b = 2; continuing { let c = 3; } }",
        "var a = 1; a++; a++; if true { a++; } else { a++; a++; } else { a++; }",
        "var a = 1; a++; a++; a++; f();",
    ] {
        let source = format!("fn f() {{ {body} }}");
        assert!(parse_str(&source).is_err() && parse_in_pieces(&source, 0, 1).is_none(), "{body}");
    }
}

#[test]
fn a_long_function_may_copy_an_array_of_an_alias() {
    let source = format!(
        "alias V = vec4f;
        @group(0) @binding(0) var<storage, read_write> out: vec4f;
        @compute @workgroup_size(1) fn main() {{ var a: array<V, 4>; {} var b = a; out = b[0]; }}",
        "a[0].x += 1.0;".repeat(3000)
    );
    crate::Kernel::from_wgsl(&source).unwrap();
}

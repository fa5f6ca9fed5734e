//! Kernels on the CPU, each both compiled and interpreted.

use std::ptr;
use std::sync::Arc;

use super::{Buffer, Executable, Grid, Scratch};
use crate::base::error::{Error, Result};
use crate::kernel::Module;

#[cfg(target_family = "wasm")]
use wasm_bindgen_test::wasm_bindgen_test as test;

const GUARD: u32 = 0xdead_beef;
const GUARD_WORDS: usize = 64;

type Both = [Arc<Executable>; 2];

fn both(source: &str) -> Result<Both> {
    let module = Module::parse(source, "main", &[])?;
    let [compiled, interpreted] =
        [true, false].map(|it| Executable::new(&module, it).map(Arc::new));
    let can_generate = cfg!(any(feature = "jit", target_family = "wasm"));
    assert!(compiled.iter().all(|it| it.is_compiled() == can_generate));
    Ok([compiled?, interpreted?])
}

/// `body` sees its global index as `i`, and its index within the workgroup as `lane`.
fn program(size: u32, declarations: &str, body: &str) -> Result<Both> {
    both(&format!(
        "{declarations}
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size({size})
        fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {{
            let i = id.x;
            {body}
        }}"
    ))
}

/// Runs a program over `len` zeros between guards, in each way. All must agree.
fn run(both: Both, workgroups: [u32; 3], len: usize) -> Vec<u32> {
    let mut scratch = Scratch::default();
    let [first, others @ ..] = [(0, true), (0, false), (1, true)].map(|(which, is_alone)| {
        let mut words = [vec![GUARD; GUARD_WORDS], vec![0; len], vec![GUARD; GUARD_WORDS]].concat();
        let bytes = ptr::from_mut(bytemuck::cast_slice_mut(&mut words[GUARD_WORDS..][..len]));
        let buffers = vec![Buffer { bytes, bound_size: (len * 4).max(8) }];
        let grid = Grid::new(both[which].clone(), buffers, workgroups).unwrap();
        grid.reserve(&mut scratch).unwrap();
        // SAFETY: `words` outlives the call, and nothing else uses it meanwhile.
        assert!(unsafe { grid.run(0..grid.batches(), &mut scratch, is_alone, &|| false) }.is_ok());
        let inside = words.drain(GUARD_WORDS..GUARD_WORDS + len).collect::<Vec<_>>();
        assert_eq!(words, [GUARD; 2 * GUARD_WORDS]);
        inside
    });
    others.iter().for_each(|other| assert_eq!(*other, first));
    first
}

/// Checks `out[i]` for batches that are whole, that overhang, and that leave lanes over.
#[track_caller]
fn check(declarations: &str, body: &str, expected: impl Fn(u32) -> u32) {
    for (size, groups) in [(1, 600), (7, 5), (64, 9), (200, 1), (256, 2)] {
        let len = size * groups;
        // Room to spare would show a lane that should not have run.
        let expected: Vec<_> = (0..len).map(&expected).chain([0; 512]).collect();
        let program = program(size, declarations, body).unwrap();
        assert_eq!(run(program, [groups, 1, 1], expected.len()), expected, "in groups of {size}");
    }
}

#[test]
fn lanes_leave_nested_loops_separately() {
    let body = "
        var sum = 0u;
        for (var a = 0u; a < i % 7; a++) {
            if a == i % 3 { continue; }
            var b: u32;
            loop {
                if a + b == 6 { break; }
                if sum > 40 { out[i] = 1000 + a; return; }
                let step = b + 1;
                if b == 1 { continue; }
                sum += a * step;
                continuing { b = step; break if b > i % 5; }
            }
        }
        out[i] = sum;";
    check("", body, |i| {
        let mut sum = 0;
        for a in (0..i % 7).filter(|&a| a != i % 3) {
            for b in (0..=i % 5).take_while(|b| a + b != 6) {
                if sum > 40 {
                    return 1000 + a;
                }
                sum += if b == 1 { 0 } else { a * (b + 1) };
            }
        }
        sum
    });
}

#[test]
fn a_break_leaves_the_switch_and_a_continue_the_iteration() {
    let body = "
        for (var k = 0u; k < 4; k++) {
            switch (i + k) % 6 {
                case 0, 4: { if i % 2 == 0 { break; } out[i] += 1; }
                case 1, default: { out[i] += 10; }
                case 2: { continue; }
                case 3: {}
            }
            out[i] += 100;
        }";
    check("", body, |i| {
        let step = |k| match (i + k) % 6 {
            0 | 4 => 100 + i % 2,
            2 => 0,
            3 => 100,
            _ => 110,
        };
        (0..4).map(step).sum()
    });
}

#[test]
fn calls_return_early_and_write_through_pointers() {
    let declarations = "
        var<private> calls = 5u;
        fn factor(n: u32, tried: ptr<function, u32>) -> u32 {
            calls++;
            for (var d = 2u; d * d <= n; d++) {
                *tried += 1;
                if n % d == 0 { return d; }
            }
            return n;
        }";
    let body = "
        var tried = 0u;
        let before = tried;
        if i % 4 != 0 && factor(i, &tried) > 2 { out[i] = factor(i + 2, &tried); }
        out[i] += 1000 * tried + 100000 * calls + before;";
    check(declarations, body, |i| {
        let (mut tried, mut calls) = (0, 5);
        let mut factor = |n: u32| {
            calls += 1;
            let divisors = (2..).take_while(|d| d * d <= n);
            divisors.inspect(|_| tried += 1).find(|&d| n.is_multiple_of(d)).unwrap_or(n)
        };
        let found = if i % 4 != 0 && factor(i) > 2 { factor(i + 2) } else { 0 };
        found + 1000 * tried + 100_000 * calls
    });
}

#[test]
fn a_value_outlives_changes_to_its_variable() {
    let body = "
        var pair = vec2(i, 1u);
        let first = pair;
        for (var k = 0u; k < i % 4; k++) { pair = vec2(pair.y, pair.x + first.x); }
        pair = pair.yx;
        out[i] = pair.x * 4096 + pair.y + first.y;";
    check("", body, |i| {
        let (y, x) = (0..i % 4).fold((i, 1), |(x, y), _| (y, x + i));
        x * 4096 + y + 1
    });
}

#[test]
fn local_arrays_and_values_take_any_index() {
    let declarations = "
        struct Cell { flag: bool, counts: array<vec3u, 2> }
        const PRIMES = array(2u, 3u, 5u, 7u);";
    let body = "
        var cells: array<Cell, 3>;
        for (var k = 0u; k < 3; k++) { cells[k].counts[1] = vec3(k); }
        if i % 5 != 0 { cells[i % 3].counts[i % 2][i / 2 % 3] += PRIMES[i % 4]; }
        let copy = cells;
        out[i] = dot(copy[i % 3].counts[1], vec3(1, 10, 100)) + u32(copy[i % 2].flag);";
    check(declarations, body, |i| {
        let added = if i % 5 != 0 && i % 2 == 1 { [2, 3, 5, 7][i as usize % 4] } else { 0 };
        i % 3 * 111 + added * 10u32.pow(i / 2 % 3)
    });
}

#[test]
fn variables_start_afresh_in_every_workgroup() {
    let declarations = "
        var<workgroup> seen: array<u32, 256>;
        var<private> own: array<u32, 2>;";
    let body = "
        seen[lane] += 1;
        own[i % 2] += 10;
        out[i] = seen[lane] + own[0] + own[1];";
    check(declarations, body, |_| 11);
}

#[test]
fn left_over_lanes_do_not_keep_a_loop_going() {
    let body = "
        while atomicAdd(&tickets, 1) < 50 {}
        workgroupBarrier();
        out[i] = atomicLoad(&tickets);";
    let program = program(5, "var<workgroup> tickets: atomic<u32>;", body).unwrap();
    assert_eq!(run(program, [2, 1, 1], 10), [55; 10]);
}

#[test]
fn batched_workgroups_know_where_they_are() {
    let source = "
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u }
        @compute @workgroup_size(3, 2, 4)
        fn main(ids: Ids, @builtin(global_invocation_id) id: vec3u,
                @builtin(local_invocation_index) lane: u32) {
            let group = (ids.group.z * ids.groups.y + ids.group.y) * ids.groups.x + ids.group.x;
            out[group * 24 + lane] += dot(id, vec3(1, 100, 10000));
        }";
    let program = both(source).unwrap();
    let expected = (0..13 * 2 * 3 * 24).map(|n| {
        let (group, lane) = (n / 24, n % 24);
        let (x, y) = (group % 13 * 3 + lane % 3, group / 13 % 2 * 2 + lane / 3 % 2);
        x + 100 * y + 10_000 * (group / 26 * 4 + lane / 6)
    });
    let expected: Vec<_> = expected.collect();
    assert_eq!(run(program, [13, 2, 3], expected.len()), expected);
}

#[test]
fn runs_stop_at_the_ends_of_a_buffer() {
    for len in [0, 1, 15, 16, 17, 40] {
        let program = program(64, "", "out[i - 8] = out[i + 100] + i; out[i32(i) - 99] = 1;");
        let expected: Vec<_> = (8..8 + len as u32).collect();
        assert_eq!(run(program.unwrap(), [1, 1, 1], len), expected);
    }
}

#[test]
fn wild_indices_stay_within_their_variable() {
    let declarations = "
        var<workgroup> before: u32;
        var<workgroup> tile: array<array<u32, 4>, 4>;
        var<workgroup> after: array<u32, 64>;";
    let body = "
        var low = 0u;
        var own: array<vec4u, 2>;
        var high = 0u;
        // Some of these would come back into range if their offsets wrapped.
        for (var shift = 2u; shift < 32; shift++) {
            let wild = (i % 3 + 1) << shift | 4;
            tile[wild][i] = 1;
            tile[3][wild] = 1;
            own[wild][wild] = 1;
            high += tile[wild][0] + own[wild].x;
        }
        out[i] = 1 + before + after[lane % 64] + tile[0][0] + low + high + dot(own[0], own[0]);";
    check(declarations, body, |_| 1);
}

#[test]
fn integer_division_is_exact_and_total() {
    const EDGES: [u32; 8] = [0, 1, 3, 641, 0x7fff_ffff, 0x8000_0000, 0xffff_fffe, 0xffff_ffff];
    let declarations =
        format!("const EDGES = array<u32, 8>({});", crate::base::error::listed(EDGES));
    let body = "
        let a = EDGES[i % 8];
        let b = EDGES[i / 8 % 8];
        out[i] = array(a / b, a % b, u32(i32(a) / i32(b)), u32(i32(a) % i32(b)))[i / 64 % 4];";
    check(&declarations, body, |i| {
        let (a, b) = (EDGES[i as usize % 8], EDGES[i as usize / 8 % 8]);
        match i / 64 % 4 {
            0 => a.checked_div(b).unwrap_or(a),
            1 => a.checked_rem(b).unwrap_or(0),
            2 => (a as i32).checked_div(b as i32).unwrap_or(a as i32) as u32,
            _ => (a as i32).checked_rem(b as i32).unwrap_or(0) as u32,
        }
    });
}

/// An index is taken to count up unless a guard says otherwise, so each is tried across its every edge.
#[test]
fn speculated_values_are_right_at_their_edges() {
    type Formula = fn(u32, u32) -> u32;
    let signed = |it: u32| it as i32;
    let formulas: [(&str, Formula); 14] = [
        ("min(a, b)", u32::min),
        ("max(b, a)", u32::max),
        ("u32(min(i32(a), i32(b)))", |a, b| (a as i32).min(b as i32) as u32),
        ("u32(max(i32(a), i32(b)))", |a, b| (a as i32).max(b as i32) as u32),
        ("a & b", |a, b| a & b),
        ("a >> b", u32::wrapping_shr),
        ("u32(i32(a) >> b)", |a, b| (a as i32).wrapping_shr(b) as u32),
        ("a / b", |a, b| a.checked_div(b).unwrap_or(a)),
        ("a % b", |a, b| a.checked_rem(b).unwrap_or(0)),
        ("u32(i32(a) / i32(b))", |a, b| {
            (a as i32).checked_div(b as i32).unwrap_or(a as i32) as u32
        }),
        ("u32(i32(a) % i32(b))", |a, b| (a as i32).checked_rem(b as i32).unwrap_or(0) as u32),
        ("a", |a, _| a),
        ("a * 3 - a", |a, _| a.wrapping_mul(2)),
        ("a / b * b + a % b", |a, b| if b == 0 { 0 } else { a }),
    ];
    const EDGES: [u32; 14] = [
        0,
        1,
        5,
        15,
        16,
        17,
        31,
        47,
        63,
        0x7fff_fffc,
        0x8000_0000,
        0x8000_0009,
        0xffff_fff7,
        0xffff_ffff,
    ];
    const SIDE: u32 = EDGES.len() as u32;
    for ((text, formula), stride) in formulas.into_iter().flat_map(|it| [(it, 1), (it, 3)]) {
        // A comparison goes by the speculated value, and so does an index.
        let source = format!(
            "const EDGES = array<u32, {SIDE}>({});
            const SQUARES = array<u32, 64>({});
            @group(0) @binding(0) var<storage, read_write> out: array<u32>;
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
                let a = EDGES[id.y] - 20 + id.x * {stride};
                let b = EDGES[id.z];
                let v = {text};
                let sides = u32(v < b) + 2 * u32(i32(v) <= 20) + 4 * u32(v == 33) + 8 * u32(v > 0x7ffffff0);
                out[(id.z * {SIDE} + id.y) * 64 + id.x] = sides + 16 * (SQUARES[v] + SQUARES[v - EDGES[id.y] + 20]);
            }}",
            crate::base::error::listed(EDGES),
            crate::base::error::listed((0..64).map(|it| it * it + 1)),
        );
        let expected = Vec::from_iter((0..SIDE * SIDE * 64).map(|n| {
            let (edge, b) = (EDGES[(n / 64 % SIDE) as usize], EDGES[(n / 64 / SIDE) as usize]);
            let start = edge.wrapping_sub(20);
            let v = formula(start.wrapping_add(n % 64 * stride), b);
            let sides = [v < b, signed(v) <= 20, v == 33, v > 0x7fff_fff0];
            let square = |it: u32| if it < 64 { it * it + 1 } else { 0 };
            sides.iter().rfold(square(v) + square(v.wrapping_sub(start)), |sum, &it| {
                2 * sum + u32::from(it)
            })
        }));
        let found = run(both(&source).unwrap(), [1, SIDE, SIDE], expected.len());
        assert!(found == expected, "{text}, with a stride of {stride}");
    }
}

#[test]
fn values_and_variables_outlive_barriers_in_branches_loops_and_calls() {
    let declarations = "
        var<workgroup> ring: array<u32, 256>;
        var<workgroup> last: u32;
        fn from_next(value: u32, lane: u32, size: u32) -> u32 {
            ring[lane] = value;
            workgroupBarrier();
            let next = ring[(lane + 1) % size];
            workgroupBarrier();
            return next;
        }";
    let body = "
        if i % 2 == 0 || lane > 0 { last = 0; }
        var history: array<u32, 3>;
        var value = lane;
        let odd = lane % 2 == 1;
        let start = lane * lane + 1;
        for (var round = workgroupUniformLoad(&last); round < 100; round++) {
            if round == 4 { break; }
            if round % 2 == 0 { value = from_next(value, lane, SIZE); }
            else if round == 1 { continue; }
            else { value += from_next(start, lane, SIZE); }
            for (var k = 0u; k < lane % 3; k++) { history[k] += value; }
        }
        if odd { out[i] = value + start; return; }
        out[i] = history[0] + 2 * history[lane % 2 + 1];";
    for size in [1, 5, 16, 24, 100, 256] {
        let program = program(size, &format!("const SIZE = {size}; {declarations}"), body).unwrap();
        let expected = Vec::from_iter((0..3 * size).map(|i| {
            let (lane, start) = (i % size, |lane: u32| lane * lane + 1);
            let [first, second] = [1, 2].map(|it| (lane + it) % size);
            let value = second + start(first);
            let total = |k| if k < lane % 3 { first + second + value } else { 0 };
            if lane % 2 == 1 { value + start(lane) } else { total(0) + 2 * total(1) }
        }));
        assert_eq!(run(program, [3, 1, 1], expected.len()), expected, "in groups of {size}");
    }
}

#[test]
fn an_unrolled_loop_may_change_its_own_counter() {
    let body = "
        var sums: array<u32, 4>;
        for (var k = 0u; k < 4; k++) {
            sums[k] += k + 1;
            if k == 1 && sums[1] < 2 * (i % 3) { k = 0; }
            if k == i % 5 + 1 { break; }
        }
        out[i] = sums[0] + 10 * sums[1] + 100 * sums[2] + 1000 * sums[3];";
    check("", body, |i| {
        let (mut sums, mut k) = ([0; 4], 0);
        while k < 4 {
            sums[k as usize] += k + 1;
            k = if k == 1 && sums[1] < 2 * (i % 3) { 0 } else { k };
            k = if k == i % 5 + 1 { 4 } else { k + 1 };
        }
        sums[0] + 10 * sums[1] + 100 * sums[2] + 1000 * sums[3]
    });
}

#[test]
fn a_kernel_too_large_to_compile_is_interpreted() {
    let link = |n| format!("fn f{n}(a: u32) -> u32 {{ return f{0}(f{0}(a)); }}", n - 1);
    let source = format!(
        "fn f0(a: u32) -> u32 {{ return (a ^ 5) + 1; }} {}
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(20) fn main(@builtin(global_invocation_id) id: vec3u) {{
            out[id.x] = f13(id.x);
        }}",
        (1..=13).map(link).collect::<String>()
    );
    let module = Module::parse(&source, "main", &[]).unwrap();
    let executable = Arc::new(Executable::new(&module, true).unwrap());
    assert!(!executable.is_compiled());
    let expected = Vec::from_iter((0..20).map(|i| (0..1 << 13).fold(i, |a, _| (a ^ 5) + 1)));
    assert_eq!(run([executable.clone(), executable], [1; 3], 20), expected);
}

/// Each of these would take gigabytes or minutes, or be refused, if it were treated as others are.
#[test]
fn awkward_kernels_still_run() {
    let each = |count: u32, part: &dyn Fn(u32) -> String| (1..count).map(part).collect::<String>();
    let calls = each(13, &|n| format!("fn f{n}() {{ f{0}(); f{0}(); }}", n - 1));
    let nests = each(12, &|n| {
        let (opened, closed) = ("while out[1] < 1 {".repeat(15), "break; }".repeat(15));
        format!("fn g{n}() {{ {opened} g{}(); {closed} }}", n - 1)
    });
    let cases = [
        // Unrolled, each call would have an array of its own.
        (
            "fn f(x: u32) -> u32 { var a: array<u32, 20000>; a[x] = 1; return a[x + out[1]]; }".into(),
            "var s = 0u; for (var k = 0u; k < 16; k++) { s += f(k + i); } workgroupBarrier(); out[0] = s;".into(),
            16,
        ),
        // Each array is seen to be indexed only once the one before is in memory.
        (
            String::new(),
            "var a0: array<u32, 2>; a0[min(i, 0)] = 1;".to_owned()
                + &each(400, &|n| format!("var a{n}: array<u32, 2>; a{n}[a{}[0] - 1] = 1;", n - 1))
                + "out[0] = a399[0];",
            1,
        ),
        // Many variables are live across many branches.
        (
            format!("fn f0() {{ if out[1] == 1 {{ out[1] = 2; }} }} {calls}"),
            each(12, &|n| format!("var a{n}: array<u32, 256>; a{n}[7] = out[1] + {n};"))
                + "f12(); while out[0] == 0 { out[0] = 0"
                + &each(12, &|n| format!("+ (a{n})[7]"))
                + "; let which = out[1];"
                + &each(12, &|n| format!("let b{n} = a{n}; out[1] += b{n}[which];"))
                + "}",
            66,
        ),
        (format!("fn g0() {{ out[0] = 5; }} {nests}"), "g11();".into(), 5),
    ];
    for (declarations, body, expected) in cases {
        let source = format!(
            "{declarations} @group(0) @binding(0) var<storage, read_write> out: array<u32>;
            @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}"
        );
        let module = Module::parse(&source, "main", &[]).unwrap();
        let both = [true, false].map(|it| Arc::new(Executable::new(&module, it).unwrap()));
        assert_eq!(run(both, [1; 3], 2), [expected, 0], "{body:.60}");
    }
}

#[test]
fn an_outer_index_out_of_range_reaches_no_element() {
    let declarations =
        "struct S { p: u32, m: array<array<u32, 4>, 2> } var<workgroup> s: array<S, 2>;";
    let body = "
        s[2 + i % 2].m[i % 2][i % 4] = 7;
        workgroupBarrier();
        out[i] = 1 + s[1].m[i / 4 % 2][i % 4];";
    check(declarations, body, |_| 1);
}

#[test]
fn every_endless_loop_is_asked_whether_to_stop() {
    for body in [
        "while out[0] == 0 {}",
        "loop { if out[i] == 1 { break; } if i % 2 == 0 { continue; } out[i] += 2; }",
        "for (var k = 0u; k != 1; k += 2) { workgroupBarrier(); out[i] = k; }",
    ] {
        for executable in program(64, "", body).unwrap() {
            let mut words = [0u32; 64];
            let bytes = ptr::from_mut(bytemuck::cast_slice_mut(&mut words));
            let grid =
                Grid::new(executable, vec![Buffer { bytes, bound_size: 256 }], [1; 3]).unwrap();
            let (mut scratch, asked) = (Scratch::default(), std::cell::Cell::new(0));
            grid.reserve(&mut scratch).unwrap();
            let should_stop = || asked.replace(asked.get() + 1) == 2;
            // SAFETY: `words` outlives the call, and nothing else uses it meanwhile.
            let outcome = unsafe { grid.run(0..grid.batches(), &mut scratch, true, &should_stop) };
            assert!(outcome.is_err());
            assert_eq!(asked.get(), 3, "{body}");
        }
    }
}

#[test]
fn unreasonable_kernels_are_refused() {
    let chain = |count, calls: usize| {
        let link = |n| format!("fn f{n}() {{ {} }}", format!("f{}();", n - 1).repeat(calls));
        format!("fn f0() {{ out[0]++; }} {}", (1..=count).map(link).collect::<String>())
    };
    let cases = [
        (String::new(), "var a: array<u32, 100000000>; out[i] = a[i];", "for its variables"),
        (
            String::new(),
            "var a: array<u32, 100000>; workgroupBarrier(); out[i] = a[i];",
            "for its variables",
        ),
        ("var<workgroup> a: array<u32, 100000000>;".into(), "out[i] = a[i];", "workgroup"),
        (chain(40, 2), "f40();", "too large"),
        (chain(450, 1), "f450();", "nest"),
    ];
    for (declarations, body, reason) in cases {
        match program(256, &declarations, body).err() {
            Some(Error::Unsupported(message)) => assert!(message.contains(reason), "{message}"),
            other => panic!("{body} gave {other:?}"),
        }
    }
}

//! Subgroup operations. No test knows the size of a subgroup, or which invocations share one: the
//! kernel reports that, and the expected results follow from it.

use std::collections::HashMap;

use super::launch;
use crate::harness::*;

tests!(the_extension_must_be_enabled, mistakes_are_refused, results_differ_between_subgroups);

conformance!(
    built_in_values_describe_the_subgroups,
    reductions_and_scans_take_the_active_invocations,
    votes_take_the_active_invocations,
    shuffles_and_broadcasts_reach_the_right_invocation,
    invocations_part_and_meet_with_control_flow,
    subgroups_survive_rewriting_and_saving,
);

/// What a slot holds if its invocation has not written it.
const UNSET: i32 = i32::MIN;
const SLOTS: usize = 48;
/// Full subgroups of any size, and then one that is not full.
const RAGGED: [usize; 3] = [142, 1, 1];

/// What an invocation has reported.
struct Invocation {
    /// Its place in the launch.
    index: usize,
    /// Its workgroup, and its `subgroup_id`.
    subgroup: (usize, i32),
    id: usize,
    size: usize,
    count: usize,
    slots: Vec<i32>,
}

/// A kernel whose `body` calls `put(slot, value)`, and may use its `index` and its `id`. Only the last
/// two workgroups along y run it.
fn kernel(size: [usize; 3], declarations: &str, body: &str) -> Result<Kernel> {
    let ([x, y, z], total) = (size, size.iter().product::<usize>());
    let depth = if z == 1 { "1" } else { "DEPTH" };
    Kernel::from_wgsl(&format!(
        "enable subgroups; {declarations} override DEPTH = {z};
        @group(0) @binding(0) var<storage, read_write> out: array<array<i32, {SLOTS}>>;
        var<private> index: u32;
        fn put(slot: u32, value: i32) {{ out[index][4 + slot] = value; }}
        struct Place {{ @builtin(subgroup_id) subgroup: u32, @builtin(num_subgroups) count: u32 }}

        @compute @workgroup_size({x}, {y}, {depth})
        fn main(
            @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_id) local: vec3u, place: Place,
            @builtin(subgroup_invocation_id) id: u32, @builtin(subgroup_size) size: u32,
        ) {{
            if group.y + 2 < groups.y {{ return; }}
            index = (group.y + 2 - groups.y) * {total} + local.x + {x} * (local.y + {y} * local.z);
            out[index][0] = i32(place.subgroup); out[index][1] = i32(id);
            out[index][2] = i32(size); out[index][3] = i32(place.count);
            {body}
        }}"
    ))
}

/// Gives nothing if the device lacks a feature, which only one of wgpu's may, and then by name.
async fn run(
    node: &CompNode,
    kernel: &Kernel,
    workgroups: usize,
) -> Result<Option<Vec<Invocation>>> {
    let total = kernel.workgroup_size().iter().product::<u32>() as usize;
    match launch(node, kernel, &[1, workgroups], &[], &vec![UNSET; 2 * total * SLOTS]).await {
        Err(Error::Unsupported(reason)) if reason.contains("which this device's shaders lack") => {
            assert!(node.to_string().starts_with("wgpu"), "{reason}");
            assert!(reason.contains("needs subgroups") || reason.contains("needs f16"), "{reason}");
            #[cfg(not(target_family = "wasm"))]
            assert!(!is_child(), "Mesa 26 has both: {reason}");
            Ok(None)
        }
        words => Ok(Some(invocations(&words?, total))),
    }
}

fn invocations(words: &[i32], workgroup_size: usize) -> Vec<Invocation> {
    Vec::from_iter(words.chunks(SLOTS).enumerate().map(|(index, words)| Invocation {
        index,
        subgroup: (index / workgroup_size, words[0]),
        id: words[1] as usize,
        size: words[2] as usize,
        count: words[3] as usize,
        slots: words[4..].to_vec(),
    }))
}

impl Invocation {
    /// The invocations of its subgroup whose index `is_active`, by their ids.
    fn peers<'a>(&self, all: &'a [Self], is_active: impl Fn(usize) -> bool) -> Vec<&'a Self> {
        let peers = all.iter().filter(|it| it.subgroup == self.subgroup && is_active(it.index));
        let mut peers = Vec::from_iter(peers);
        peers.sort_by_key(|it| it.id);
        peers
    }
}

/// A number from 0 to 15 that is scattered over the invocations, as `SCATTER` has it.
fn scatter(index: usize, seed: u32) -> i32 {
    ((index as u32 + 977 * seed).wrapping_mul(2_654_435_761) >> 28) as i32
}

const SCATTER: &str =
    "fn scatter(seed: u32) -> i32 { return i32(((index + 977 * seed) * 2654435761) >> 28); }";

/// In the first workgroup all are active, and in the second some.
const IS_ACTIVE: &str = "index < 142 || scatter(9) < 9";

fn is_active(index: usize) -> bool {
    index < 142 || scatter(index, 9) < 9
}

async fn built_in_values_describe_the_subgroups(node: CompNode) -> Result<()> {
    // The last launch is too long for a GPU's grid, and so is folded.
    for (size, workgroups) in [([1, 1, 1], 2), (RAGGED, 2), ([5, 3, 7], 2), ([6, 1, 1], 65_540)] {
        let kernel = kernel(size, "", "put(0, subgroupAdd(1));")?;
        assert_eq!(kernel.workgroup_size(), size.map(|it| it as u32));
        let Some(all) = run(&node, &kernel, workgroups).await? else { return Ok(()) };
        for it in &all {
            assert!(it.size.is_power_of_two() && (4..=128).contains(&it.size), "{}", it.size);
            assert_eq!((it.size, it.count), (all[0].size, all[0].count));
            assert!(it.id < it.size && (it.subgroup.1 as usize) < it.count, "{size:?}");
            let peers = it.peers(&all, |_| true);
            assert!(
                peers.windows(2).all(|it| it[0].id < it[1].id),
                "an id is repeated in {size:?}"
            );
            assert_eq!(it.slots[0], peers.len() as i32, "{size:?}");
        }
        let mut members = HashMap::new();
        all.iter().for_each(|it| *members.entry(it.subgroup).or_insert(0) += 1);
        assert_eq!(members.len(), 2 * all[0].count, "{size:?}");
    }
    Ok(())
}

async fn reductions_and_scans_take_the_active_invocations(node: CompNode) -> Result<()> {
    type Combine = fn(i32, i32) -> i32;
    let operations: [(&str, Combine); 11] = [
        ("Add", |a, b| a + b),
        ("ExclusiveAdd", |a, b| a + b),
        ("InclusiveAdd", |a, b| a + b),
        ("Mul", |a, b| a * b),
        ("ExclusiveMul", |a, b| a * b),
        ("InclusiveMul", |a, b| a * b),
        ("Min", i32::min),
        ("Max", i32::max),
        ("And", |a, b| a & b),
        ("Or", |a, b| a | b),
        ("Xor", |a, b| a ^ b),
    ];
    // Every sum and product is a small whole number, which each type holds exactly.
    for (ty, sign, count) in [("u32", 1, 11), ("i32", -1, 11), ("f32", -1, 8), ("f16", -1, 8)] {
        let term =
            |index, seed| scatter(index, seed) * if scatter(index, 5) < 8 { sign } else { 1 };
        let factor = |index: usize, seed: u32| match index % 16 == seed as usize {
            true => 2,
            false if scatter(index, seed) < 8 => sign,
            false => 1,
        };
        let functions = format!(
            "{} {SCATTER}
            fn term(seed: u32) -> {ty} {{ return {ty}(scatter(seed) * select(1, {sign}, scatter(5) < 8)); }}
            fn factor(seed: u32) -> {ty} {{
                return {ty}(select(select(1, {sign}, scatter(seed) < 8), 2, index % 16 == seed));
            }}",
            if ty == "f16" { "enable f16;" } else { "" }
        );
        let calls = operations[..count].iter().enumerate().map(|(n, (name, _))| {
            let (of, slot) = (if name.ends_with("Mul") { "factor" } else { "term" }, 3 * n);
            format!(
                "put({slot}, i32(subgroup{name}({of}(0))));
                let pair{n} = vec2i(subgroup{name}(vec2({of}(1), {of}(2))));
                put({slot} + 1, pair{n}.x); put({slot} + 2, pair{n}.y);"
            )
        });
        let body = format!("if {IS_ACTIVE} {{ {} }}", String::from_iter(calls));
        let Some(all) = run(&node, &kernel(RAGGED, &functions, &body)?, 2).await? else { continue };
        for it in all.iter().filter(|it| is_active(it.index)) {
            let peers = it.peers(&all, is_active);
            for slot in 0..3 * count {
                let ((name, combine), seed) = (operations[slot / 3], slot as u32 % 3);
                let is_product = name.ends_with("Mul");
                let values = peers
                    .iter()
                    .filter(|peer| !name.starts_with("Exclusive") || peer.id < it.id)
                    .filter(|peer| !name.starts_with("Inclusive") || peer.id <= it.id)
                    .map(|peer| {
                        if is_product { factor(peer.index, seed) } else { term(peer.index, seed) }
                    });
                let expected = values.reduce(combine).unwrap_or(is_product.into());
                assert_eq!(it.slots[slot], expected, "subgroup{name} of {ty}, in {}", it.index);
            }
        }
    }
    Ok(())
}

async fn votes_take_the_active_invocations(node: CompNode) -> Result<()> {
    let body = format!(
        "if {IS_ACTIVE} {{
            let ballot = bitcast<vec4i>(subgroupBallot(scatter(1) < 8));
            for (var word = 0u; word < 4; word++) {{ put(word, ballot[word]); }}
            put(4, i32(subgroupAny(index % 97 == 3))); put(5, i32(subgroupAll(index % 97 != 3)));
            put(6, i32(subgroupAll({IS_ACTIVE}))); put(7, i32(subgroupElect()));
            put(8, subgroupBroadcastFirst(i32(index)));
        }}"
    );
    let Some(all) = run(&node, &kernel(RAGGED, SCATTER, &body)?, 2).await? else { return Ok(()) };
    for it in all.iter().filter(|it| is_active(it.index)) {
        let peers = it.peers(&all, is_active);
        let voters = peers.iter().filter(|peer| scatter(peer.index, 1) < 8);
        let ballot = voters.fold(0u128, |bits, peer| bits | 1 << peer.id);
        let mut expected = Vec::from_iter((0..4).map(|word| (ballot >> (32 * word)) as i32));
        let any = peers.iter().any(|peer| peer.index % 97 == 3);
        expected.extend([any, !any, true, peers[0].id == it.id].map(i32::from));
        expected.push(peers[0].index as i32);
        assert_eq!(it.slots[..9], expected, "in {}", it.index);
    }
    Ok(())
}

async fn shuffles_and_broadcasts_reach_the_right_invocation(node: CompNode) -> Result<()> {
    /// The id that a call reads, from the caller's own and the size of a subgroup.
    type Source = fn(usize, usize) -> usize;
    let calls: [(&str, Source); 12] = [
        ("subgroupBroadcast(X, 2)", |_, _| 2),
        ("subgroupBroadcast(X, THREE)", |_, _| 3),
        ("subgroupShuffle(X, (3 * id + 1) % size)", |id, size| (3 * id + 1) % size),
        ("subgroupShuffle(X, i32(size - 1 - id))", |id, size| size - 1 - id),
        ("subgroupShuffleXor(X, 3)", |id, _| id ^ 3),
        ("subgroupShuffleXor(X, size / 2)", |id, size| id ^ (size / 2)),
        ("subgroupShuffleUp(X, 1)", |id, _| id.wrapping_sub(1)),
        ("subgroupShuffleDown(X, 2u)", |id, _| id + 2),
        ("quadBroadcast(X, 1)", |id, _| id & !3 | 1),
        ("quadSwapX(X)", |id, _| id ^ 1),
        ("quadSwapY(X)", |id, _| id ^ 2),
        ("quadSwapDiagonal(X)", |id, _| id ^ 3),
    ];
    for (enable, ty) in [("", "f32"), ("enable f16;", "f16")] {
        let puts = calls.iter().enumerate().map(|(n, (call, _))| {
            let [scalar, vector] = ["(index", "(triple"].map(|it| call.replacen("(X", it, 1));
            format!(
                "put(3 * {n}, i32({scalar})); let got{n} = vec3i({vector});
                put(3 * {n} + 1, got{n}.x); put(3 * {n} + 2, got{n}.z);"
            )
        });
        let body = format!(
            "let triple = vec3({ty}(index) + 1, 0, -{ty}(index)); if {IS_ACTIVE} {{ {} }}",
            String::from_iter(puts)
        );
        let kernel = kernel(RAGGED, &format!("{enable} {SCATTER} const THREE = 3i;"), &body)?;
        let Some(all) = run(&node, &kernel, 2).await? else { continue };
        for (n, (call, source)) in calls.into_iter().enumerate() {
            let mut compared = 0;
            for it in all.iter().filter(|it| is_active(it.index)) {
                // What an invocation that is not active gives is indeterminate.
                let peers = it.peers(&all, is_active);
                if let Some(peer) = peers.iter().find(|peer| peer.id == source(it.id, it.size)) {
                    let index = peer.index as i32;
                    assert_eq!(it.slots[3 * n..][..3], [index, index + 1, -index], "{call}");
                    compared += 1;
                }
            }
            // Subgroups of four give the fewest: half of those in the first workgroup.
            assert!(compared > RAGGED[0] / 2, "{call} was compared in only {compared} invocations");
        }
    }
    Ok(())
}

async fn invocations_part_and_meet_with_control_flow(node: CompNode) -> Result<()> {
    let functions = format!(
        "{SCATTER}
        fn meet(slot: u32) {{ put(slot, subgroupAdd(i32(index) + 1000)); }}
        fn search(first: u32) -> i32 {{
            for (var k = 0u; k < 3; k++) {{
                if scatter(20 + k) < 4 {{ return i32(k); }}
                meet(first + k);
            }}
            return 3;
        }}"
    );
    let body = "
        if scatter(1) < 5 { meet(0); } else if scatter(2) < 8 { meet(1); } else { meet(2); }
        meet(3);
        for (var k = 0u; k < 4; k++) {
            if scatter(3 + k) < 2 { break; }
            meet(4 + k);
            if scatter(7 + k) < 5 { continue; }
            meet(8 + k);
        }
        meet(12);
        switch scatter(11) % 4 {
            case 0, 2 { meet(13); if scatter(12) < 8 { break; } meet(14); }
            case 1 { }
            default { meet(15); }
        }
        put(16, search(17));
        meet(20);
        var k = 0u;
        loop {
            switch scatter(13 + k) % 8 { case 0 { continue; } case 1 { return; } default { } }
            meet(21 + k);
            continuing { meet(24 + k); k++; break if k == 3 || scatter(30 + k) < 4; }
        }
        meet(27);
        if scatter(17) < 8 { if scatter(18) < 8 { return; } meet(28); }
        meet(29);";
    // The slots at which an invocation meets others, and what `search` returns.
    let route = |index: usize| {
        let (mut met, scatter) = (Vec::new(), |seed: usize| scatter(index, seed as u32));
        met.extend([if scatter(1) < 5 { 0 } else { 1 + usize::from(scatter(2) >= 8) }, 3, 12, 20]);
        for k in (0..4).take_while(|k| scatter(3 + k) >= 2) {
            met.extend([4 + k].into_iter().chain((scatter(7 + k) >= 5).then_some(8 + k)));
        }
        match scatter(11) % 4 {
            0 | 2 => met.extend([13].into_iter().chain((scatter(12) >= 8).then_some(14))),
            1 => {}
            _ => met.push(15),
        }
        let found = (0..3).take_while(|k| scatter(20 + k) >= 4).count();
        met.extend(17..17 + found);
        for k in 0..3 {
            match scatter(13 + k) % 8 {
                0 => met.push(24 + k),
                1 => return (met, found),
                _ => met.extend([21 + k, 24 + k]),
            }
            if scatter(31 + k) < 4 {
                break;
            }
        }
        met.extend(match (scatter(17) < 8, scatter(18) < 8) {
            (true, true) => &[27][..],
            (true, false) => &[27, 28, 29],
            (false, _) => &[27, 29],
        });
        (met, found)
    };
    let Some(all) = run(&node, &kernel(RAGGED, &functions, body)?, 2).await? else { return Ok(()) };
    let routes = Vec::from_iter((0..all.len()).map(route));
    for slot in (0..30).filter(|&slot| slot != 16) {
        let is_there = |index: usize| routes[index].0.contains(&slot);
        assert!((0..all.len()).any(is_there), "no invocation gets to slot {slot}");
        for it in &all {
            let sum = it.peers(&all, is_there).iter().map(|peer| peer.index as i32 + 1000).sum();
            let expected = if is_there(it.index) { sum } else { UNSET };
            assert_eq!(it.slots[slot], expected, "slot {slot} of {}", it.index);
            assert_eq!(it.slots[16], routes[it.index].1 as i32);
        }
    }
    Ok(())
}

/// A pointer to workgroup memory has the kernel rewritten, and on a software adapter its loop is checked.
async fn subgroups_survive_rewriting_and_saving(node: CompNode) -> Result<()> {
    let functions = "requires subgroup_id; diagnostic(off, subgroup_uniformity);
        var<workgroup> sums: array<atomic<i32>, 2>;
        @diagnostic(off, subgroup_uniformity) fn add_to(sum: ptr<workgroup, atomic<i32>>, value: i32) {
            let part = subgroupAdd(value) + subgroupShuffleXor(0, 1) * 0 + i32(subgroupBallot(false).x);
            if subgroupElect() { atomicAdd(sum, part); }
        }";
    let body = "for (var k = 0; k < 2; k++) {
            @diagnostic(off, subgroup_uniformity) if index % 3 == 0 { add_to(&sums[k], i32(index) + k); }
        }
        workgroupBarrier();
        put(0, atomicLoad(&sums[0])); put(1, atomicLoad(&sums[1]));";
    let kernel = kernel(RAGGED, functions, body)?;
    let Some(launched) = run(&node, &kernel, 2).await? else { return Ok(()) };

    let graph = Graph::new(&node);
    let call = KernelCall::new(&kernel, [1, 2]).output(DType::I32, [2 * RAGGED[0] * SLOTS]);
    let file = graph.to_onnx([("y", graph.kernel(&call, [] as [&Var; 0])?.remove(0))])?;
    let outputs = Sequence::from_onnx(&node, &file)?.run([] as [(&str, Tensor); 0]).await?;
    for it in launched.iter().chain(&invocations(outputs["y"].as_slice()?, RAGGED[0])) {
        let first = it.subgroup.0 * RAGGED[0];
        let indices = || (first as i32..).take(RAGGED[0]).filter(|index| index % 3 == 0);
        assert_eq!(it.slots[..2], [0, 1].map(|k| indices().map(|index| index + k).sum::<i32>()));
    }
    Ok(())
}

/// `head` is line 1, and `body` line 3.
fn build(head: &str, inputs: &str, body: &str) -> Result<Kernel> {
    Kernel::from_wgsl(&format!(
        "{head}\n@compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32, {inputs}) {{\n{body}\n}}"
    ))
}

async fn the_extension_must_be_enabled() -> Result<()> {
    const ADVICE: &str = "`enable subgroups;`";
    for call in ["subgroupAdd(i)", "subgroupElect()", "quadSwapX(i)", "subgroupBallot(true)"] {
        let body = format!("_ = {call};");
        for head in ["", "enable f16;", "// enable subgroups;"] {
            assert_fails!(build(head, "", &body), Invalid, "line 3, column 5", ADVICE);
        }
        for head in
            ["enable subgroups;", "enable f16, subgroups;", "enable /* é */ subgroups , f16,;"]
        {
            build(head, "", &body)?;
        }
    }
    let input = "@builtin(subgroup_size) size: u32";
    assert_fails!(build("", input, ""), Invalid, "line 2", ADVICE);
    // What else the directive enables still holds, and what follows it keeps its place.
    build("enable subgroups, f16;", input, "_ = 1h;")?;
    assert_fails!(
        build("enable /* é\n */ subgroups; const c = ;", "", ""),
        Invalid,
        "line 2, column 26"
    );
    // A name of the extension is free for a kernel's own use.
    build("fn subgroupElect() -> u32 { return 1; }", "", "_ = subgroupElect() + i;").map(drop)
}

async fn mistakes_are_refused() -> Result<()> {
    for (body, words) in [
        ("_ = subgroupAnd(1.5);", "cannot take `f32`"),
        ("_ = subgroupAdd(i > 1);", "cannot take `bool`"),
        ("_ = subgroupAll(i);", "cannot take `u32`"),
        ("_ = subgroupBallot(i);", "cannot take `u32`"),
        ("_ = subgroupBallot();", "one argument"),
        ("_ = subgroupBroadcast(i, i);", "constant id"),
        ("_ = subgroupBroadcast(i, i32(i));", "constant id"),
        ("_ = subgroupShuffle(i, 1.5);", "must be `u32`, not `f32`"),
        ("_ = subgroupShuffleXor(i, i32(i));", "must be `u32`, not `i32`"),
        ("_ = subgroupShuffle(i, -1);", "from 0 to 127, not -1"),
        ("_ = quadBroadcast(i, 4u);", "from 0 to 3, not 4"),
        ("    subgroupBarrier();", "use `workgroupBarrier`"),
    ] {
        assert_fails!(build("enable subgroups;", "", body), Invalid, "line 3, column 5", words);
    }
    Ok(())
}

async fn results_differ_between_subgroups() -> Result<()> {
    let inputs = "@builtin(subgroup_size) size: u32, @builtin(num_subgroups) count: u32, \
        @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) id: u32";
    let barrier_if =
        |test| build("enable subgroups;", inputs, &format!("if {test} {{ workgroupBarrier(); }}"));
    barrier_if("size > count")?;
    for test in [
        "subgroup == 0",
        "id == 0",
        "subgroupAny(i == 0)",
        "subgroupBroadcastFirst(i) == 0",
        "subgroupBallot(true).x == 1",
        "subgroupElect()",
    ] {
        assert_fails!(barrier_if(test), Invalid, "line 3", "non-uniform control flow");
    }
    Ok(())
}

#[cfg(not(target_family = "wasm"))]
mod other_devices {
    use super::*;

    tests!(mesa_26_agrees, wavefronts_of_both_sizes_agree);

    async fn check_all(node: CompNode) -> Result<()> {
        built_in_values_describe_the_subgroups(node.clone()).await?;
        reductions_and_scans_take_the_active_invocations(node.clone()).await?;
        votes_take_the_active_invocations(node.clone()).await?;
        shuffles_and_broadcasts_reach_the_right_invocation(node.clone()).await?;
        invocations_part_and_meet_with_control_flow(node.clone()).await?;
        subgroups_survive_rewriting_and_saving(node).await
    }

    /// The system's own driver may be too old to have subgroups or `f16`.
    async fn mesa_26_agrees() -> Result<()> {
        if is_child() {
            check_all(CompNode::load("wgpu0").await?).await?;
        } else if let Some(driver) = std::env::var_os("COMPNODE_TEST_MESA") {
            run_in_child(&[("VK_ICD_FILENAMES", &driver), ("VK_DRIVER_FILES", &driver)]);
        } else {
            leave_out("COMPNODE_TEST_MESA names no driver");
        }
        Ok(())
    }

    /// The simulator's first card has wavefronts of 64, and its second of 32.
    async fn wavefronts_of_both_sizes_agree() -> Result<()> {
        if cfg!(feature = "rocm") && Simulator::of(DeviceType::Rocm).is_some() {
            for (name, size) in [("rocm0", 64), ("rocm1", 32)] {
                let node = CompNode::load(name).await?;
                let all = run(&node, &kernel([1; 3], "", "")?, 2).await?;
                assert_eq!(all.map(|it| it[0].size), Some(size));
                check_all(node).await?;
            }
        }
        Ok(())
    }
}

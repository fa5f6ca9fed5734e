//! Kernels that bring a binary, alone and in graphs.

use super::{ATLAS, CAMBRICON, Npu, assert_triples, samples, scale};
use crate::harness::*;

tests!(
    a_bad_description_of_a_binary_is_refused,
    a_workgroup_may_be_a_union_of_cores,
    an_ascend_kernel_may_overrun_by_a_piece,
);

on_each_npu!(
    the_manuals_kernel_runs_on_the_device,
    another_vendors_binary_leaves_a_kernel_on_the_host,
    a_binary_gets_its_buffers_and_its_place,
    a_launch_past_the_limits_is_refused,
    a_binary_that_cannot_be_loaded_fails_its_launch,
    binaries_are_captured_between_host_operators,
    branches_share_one_round_trip,
    without_capture_binaries_are_replayed_one_by_one,
    a_spoilt_capture_is_made_again,
    a_capture_that_runs_short_is_replayed_one_by_one,
    a_kernels_fault_loses_its_device,
);

async fn a_bad_description_of_a_binary_is_refused() -> Result<()> {
    let builder = || Kernel::builder(samples("wgsl")[0]);
    let named = |entry| KernelBinary::new([1], entry);
    // SAFETY: none of them is launched.
    let (cambricon, atlas) = unsafe { (|it| builder().cambricon(it), |it| builder().atlas(it)) };
    assert_fails!(atlas(KernelBinary::new([], "f")).build(), Invalid, "Atlas", "empty");
    assert_fails!(cambricon(named("")).build(), Invalid, "Cambricon", "name");
    assert_fails!(cambricon(named("f\0g")).build(), Invalid, "name");
    for cores in [0, 2, 5, 128] {
        assert_fails!(
            cambricon(named("f").with_cores_per_workgroup(cores)).build(),
            Invalid,
            "cores"
        );
    }
    assert_fails!(atlas(named("f").with_cores_per_workgroup(4)).build(), Invalid, "cores");
    Ok(())
}

async fn the_manuals_kernel_runs_on_the_device(npu: Npu) -> Result<()> {
    let scale = scale(&npu)?;
    let counts = || ["kernels run", npu.vendor.load].map(|it| npu.simulator.count(it));
    let [run, loaded] = counts();
    for device in [0, 1, 0] {
        assert_triples(&npu.node(device).await?, &scale).await?;
    }
    assert_triples(&CompNode::load("cpu0").await?, &scale).await?;
    assert_eq!(counts(), [run + 3, loaded + 2]);
    Ok(())
}

async fn another_vendors_binary_leaves_a_kernel_on_the_host(npu: Npu) -> Result<()> {
    let other = if npu.is_atlas() { "cambricon0" } else { "atlas0" };
    let all = Simulator::of_all().unwrap();
    let run = all.count("kernels run");
    assert_triples(&CompNode::load(other).await?, &scale(&npu)?).await?;
    assert_eq!(all.count("kernels run"), run);
    Ok(())
}

/// Each workgroup writes its id, the launch's size and its buffers' lengths. The bindings are not in
/// the order of a command's operands, and one is unused.
const PLACES: &str = "
    @group(1) @binding(0) var<storage, read> first: array<u32>;
    @group(0) @binding(7) var<storage, read> unused: array<u32>;
    @group(0) @binding(2) var<storage, read_write> rows: array<array<u32, 8>>;
    @compute @workgroup_size(1)
    fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) n: vec3u) {
        rows[(id.z * n.y + id.y) * n.x + id.x] =
            array(id.x, id.y, id.z, n.x, n.y, n.z, arrayLength(&rows), first[0] + arrayLength(&first));
    }";

/// The cores of a workgroup share out its row.
fn places_in_bang_c(cores: u32) -> String {
    format!(
        r#"#include <bang.h>
        extern "C" __mlu_global__ void places(uint32_t* rows, uint64_t rows_bytes, void* unused,
                                              uint64_t unused_bytes, uint32_t* first, uint64_t bytes) {{
          uint64_t x = taskIdX / {cores}, y = taskIdY, z = taskIdZ;
          uint64_t nx = taskDimX / {cores}, ny = taskDimY, nz = taskDimZ;
          uint64_t row[] = {{x, y, z, nx, ny, nz, rows_bytes / 32, *first + bytes / 4}};
          if (unused || unused_bytes) return;
          for (int i = taskIdX % {cores}; i < 8; i += {cores}) rows[((z * ny + y) * nx + x) * 8 + i] = row[i];
        }}"#
    )
}

const PLACES_IN_ASCEND_C: &str = r#"#include "kernel_operator.h"
    extern "C" __global__ __aicore__ void places(GM_ADDR rows, uint64_t rows_bytes, GM_ADDR unused,
        uint64_t unused_bytes, GM_ADDR first, uint64_t bytes, uint64_t nx, uint64_t ny, uint64_t nz) {
      uint64_t id = AscendC::GetBlockIdx();
      uint64_t row[] = {id % nx, id / nx % ny, id / nx / ny, nx, ny, nz, rows_bytes / 32,
                        *(uint32_t*)first + bytes / 4};
      if (unused || unused_bytes) return;
      for (int i = 0; i < 8; ++i) ((uint32_t*)rows)[id * 8 + i] = row[i];
    }"#;

fn places(npu: &Npu, cores: u32) -> Result<Kernel> {
    let binary = npu.compile([&places_in_bang_c(cores), PLACES_IN_ASCEND_C], "places");
    npu.kernel(PLACES, binary.with_cores_per_workgroup(cores))
}

async fn rows(node: &CompNode, places: &Kernel, sizes: &[usize]) -> Result<Vec<u8>> {
    let rows = node.alloc(32 * sizes.iter().product::<usize>())?;
    let arguments = [("rows", (&rows).into()), ("first", Argument::values(&[100u32, 0, 0]))];
    node.launch(places, sizes, arguments)?;
    Ok(rows.read(..).await?.to_vec())
}

async fn assert_matches_wgsl(npu: &Npu, places: &Kernel, launches: &[&[usize]]) -> Result<()> {
    let (node, cpu) = (npu.node(0).await?, CompNode::load("cpu0").await?);
    let run = npu.simulator.count("kernels run");
    for sizes in launches {
        assert!(rows(&node, places, sizes).await? == rows(&cpu, places, sizes).await?, "{sizes:?}");
    }
    assert_eq!(npu.simulator.count("kernels run"), run + launches.len() as i64);
    Ok(())
}

async fn a_binary_gets_its_buffers_and_its_place(npu: Npu) -> Result<()> {
    let launches: &[&[usize]] = &[&[1], &[5], &[3, 4], &[2, 3, 5], &[1, 1, 7], &[65_535]];
    assert_matches_wgsl(&npu, &places(&npu, 1)?, launches).await
}

async fn a_workgroup_may_be_a_union_of_cores() -> Result<()> {
    let test = async |npu: Npu| {
        for cores in [4, 8] {
            assert_matches_wgsl(&npu, &places(&npu, cores)?, &[&[1], &[3, 2, 5]]).await?;
        }
        let too_many = rows(&npu.node(0).await?, &places(&npu, 4)?, &[16_384]).await;
        assert_fails!(too_many, Unsupported, "65536 tasks along x", "65535");
        Ok(())
    };
    CAMBRICON.run(test).await
}

async fn a_launch_past_the_limits_is_refused(npu: Npu) -> Result<()> {
    let (node, places) = (npu.node(0).await?, places(&npu, 1)?);
    for sizes in [[65_536, 1, 1], [1, 65_536, 1], [1, 1, 65_536]] {
        assert_fails!(rows(&node, &places, &sizes).await, Unsupported, "`main`", "65536", "65535");
    }
    if npu.is_atlas() {
        assert_fails!(rows(&node, &places, &[256, 256]).await, Unsupported, "65536 blocks");
        return Ok(());
    }
    assert_matches_wgsl(&npu, &places, &[&[256, 256]]).await
}

async fn a_binary_that_cannot_be_loaded_fails_its_launch(npu: Npu) -> Result<()> {
    let (node, wgsl) = (npu.node(0).await?, samples("wgsl")[0]);
    let garbage = npu.kernel(wgsl, KernelBinary::new(pattern(4096, 1), "scale"))?;
    assert_fails!(assert_triples(&node, &garbage).await, Execution, "`main`", npu.vendor.load);

    let source = samples("cpp")[usize::from(npu.is_atlas())];
    let image = npu.simulator.stand_in(&format!("{source}\nSIM_EXPORT(scale);"));
    let misnamed = npu.kernel(wgsl, KernelBinary::new(image, "scales"))?;
    assert_fails!(assert_triples(&node, &misnamed).await, Execution, "`main`", npu.vendor.find);
    assert_triples(&node, &scale(&npu)?).await
}

const AXPB: &str = "
    @group(0) @binding(0) var<uniform> a: f32;
    @group(0) @binding(1) var<storage, read> x: array<f32>;
    @group(0) @binding(2) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
        y[id.x] += a * x[id.x] + 1;
    }";

const AXPB_SOURCES: [&str; 2] = [
    r#"#include <bang.h>
    extern "C" __mlu_global__ void axpb(float* a, uint64_t, float* x, uint64_t, float* y, uint64_t) {
      y[taskIdX] += *a * x[taskIdX] + 1;
    }"#,
    r#"#include "kernel_operator.h"
    extern "C" __global__ __aicore__ void axpb(GM_ADDR a, uint64_t, GM_ADDR x, uint64_t, GM_ADDR y,
                                               uint64_t, uint64_t, uint64_t, uint64_t) {
      auto i = AscendC::GetBlockIdx();
      ((float*)y)[i] += *(float*)a * ((float*)x)[i] + 1;
    }"#,
];

/// Two operators, the kernel twice, and two more operators.
async fn sandwich(npu: &Npu) -> Result<Sequence> {
    let kernel = npu.kernel(AXPB, npu.compile(AXPB_SOURCES, "axpb"))?;
    let call = KernelCall::new(&kernel, [Size::elements(1)]).output_like(1);
    let graph = Graph::new(&npu.node(0).await?);
    let (a, x) = (graph.input("a", DType::F32, dims![])?, graph.input("x", DType::F32, ["n"])?);
    let mut y = x.add(&x)?.relu()?;
    for _ in 0..2 {
        y = graph.kernel(&call, [&a, &y])?.remove(0);
    }
    graph.compile([("y", y.relu()?.add(&x)?)])
}

async fn assert_sandwich(sequence: &mut Sequence, a: f32, len: usize) -> Result<()> {
    let x = Vec::from_iter((0..len).map(|it| it as f32 - 3.0));
    let y = x.iter().map(|x| (a * (a * (x + x).max(0.0) + 1.0) + 1.0).max(0.0) + x);
    let outputs = sequence.run([("a", Tensor::scalar(a)), ("x", vector(&x))]).await?;
    assert_eq!(outputs["y"], vector(&Vec::from_iter(y)), "a = {a}");
    Ok(())
}

/// Runs a sandwich, and checks whether its two kernels were launched one by one.
async fn assert_replay(
    npu: &Npu,
    sequence: &mut Sequence,
    a: f32,
    is_captured: bool,
) -> Result<()> {
    let counters = [npu.vendor.replay, npu.vendor.launch, "kernels run"];
    let before = counters.map(|it| npu.simulator.count(it));
    assert_sandwich(sequence, a, 100).await?;
    let [replays, launches, run] =
        [0, 1, 2].map(|it| npu.simulator.count(counters[it]) - before[it]);
    assert_eq!([replays, launches, run], if is_captured { [1, 0, 2] } else { [0, 2, 2] });
    Ok(())
}

async fn assert_replays(npu: &Npu, is_captured: bool) -> Result<()> {
    let mut sequence = sandwich(npu).await?;
    for len in [7, 100] {
        assert_sandwich(&mut sequence, 1.0, len).await?;
    }
    let captures = npu.simulator.count(npu.vendor.begin_capture);
    for a in [2.0, -3.0] {
        assert_replay(npu, &mut sequence, a, is_captured).await?;
    }
    assert_eq!(npu.simulator.count(npu.vendor.begin_capture), captures);
    Ok(())
}

async fn binaries_are_captured_between_host_operators(npu: Npu) -> Result<()> {
    let x = vector(&[0.0f32; 9]);
    let plan = sandwich(&npu).await?.plan([("x", &x)])?;
    let computed = plan
        .commands
        .iter()
        .filter(|it| matches!(it.kind, CommandKind::Kernel | CommandKind::Host));
    let mut sides = Vec::from_iter(computed.map(|it| (it.kind.name(), it.is_fallback)));
    sides.dedup();
    assert_eq!(sides, [("host", true), ("kernel", false), ("host", true)]);
    assert_replays(&npu, true).await
}

/// By readiness alone, each branch would run to its end before the next began.
async fn branches_share_one_round_trip(npu: Npu) -> Result<()> {
    let kernel = npu.kernel(AXPB, npu.compile(AXPB_SOURCES, "axpb"))?;
    let call = KernelCall::new(&kernel, [Size::elements(1)]).output_like(1);
    let graph = Graph::new(&npu.node(0).await?);
    let (a, x) = (graph.input("a", DType::F32, dims![])?, graph.input("x", DType::F32, [4])?);
    let branch = |start: Var| graph.kernel(&call, [&a, &start.flatten(0)?])?[0].softmax(1);
    let sequence = graph.compile([("y", branch(x.relu()?)?), ("z", branch(x.erf()?)?)])?;
    let plan = sequence.plan([("x", [4])])?;
    let computed = plan
        .commands
        .iter()
        .filter(|it| matches!(it.kind, CommandKind::Kernel | CommandKind::Host));
    let mut kinds = Vec::from_iter(computed.map(|it| it.kind.name()));
    kinds.dedup();
    assert_eq!(kinds, ["host", "kernel", "host"]);
    Ok(())
}

async fn without_capture_binaries_are_replayed_one_by_one(npu: Npu) -> Result<()> {
    if !is_child() {
        run_in_child(&[("COMPNODE_SIM_HIDE", npu.vendor.begin_capture)]);
        run_in_child(&[("COMPNODE_SIM_CAPTURE", "0")]);
        return Ok(());
    }
    assert_replays(&npu, false).await
}

async fn a_spoilt_capture_is_made_again(npu: Npu) -> Result<()> {
    let Npu { vendor, simulator } = &npu;
    for skip in 0.. {
        let (mut sequence, injected) =
            (sandwich(&npu).await?, simulator.count("injected failures"));
        simulator.fail(vendor.end_capture, skip, vendor.capture_invalidated);
        assert_sandwich(&mut sequence, 1.0, 100).await?;
        simulator.fail(vendor.end_capture, 0, 0);
        assert_sandwich(&mut sequence, 2.0, 100).await?;
        assert_replay(&npu, &mut sequence, 3.0, true).await?;
        if simulator.count("injected failures") == injected {
            assert!(skip > 0, "nothing was captured");
            break;
        }
    }
    Ok(())
}

async fn a_capture_that_runs_short_is_replayed_one_by_one(npu: Npu) -> Result<()> {
    let Npu { vendor, simulator } = &npu;
    // Makes the nodes' own streams.
    assert_sandwich(&mut sandwich(&npu).await?, 1.0, 100).await?;
    for &(function, status) in vendor.capture_shortages {
        let mut were_launched = false;
        for skip in 0.. {
            let (mut sequence, injected) =
                (sandwich(&npu).await?, simulator.count("injected failures"));
            simulator.fail(function, skip, status);
            assert_sandwich(&mut sequence, 1.0, 100).await?;
            simulator.fail(function, 0, 0);
            if simulator.count("injected failures") == injected {
                break;
            }
            let counts = || [function, vendor.launch].map(|it| simulator.count(it));
            let [attempts, launches] = counts();
            assert_sandwich(&mut sequence, 2.0, 100).await?;
            assert_eq!(counts()[0], attempts, "{function} is tried again");
            were_launched |= counts()[1] == launches + 2;
        }
        assert!(were_launched, "{function} gave {status}");
    }
    Ok(())
}

/// On Cambricon the event after the kernel is reached as if nothing had happened.
async fn a_kernels_fault_loses_its_device(npu: Npu) -> Result<()> {
    if delegated().is_some() {
        return Ok(());
    }
    let scale = scale(&npu)?;
    let (node, other) = (npu.node(0).await?, npu.node(1).await?);
    let (mut host, x) = (node.alloc_host(4)?, node.alloc(4)?);
    host.fill(7);
    npu.simulator.fail("kernel", 0, npu.vendor.kernel_fault);
    node.launch(&scale, [1], [("a", Argument::value(&3.0f32)), ("x", (&x).into())])?;
    assert_fails!(node.sync().await, DeviceLost, &format!("{}0", npu.vendor.device_type));
    assert_fails!(x.read(..).await, DeviceLost);
    assert_eq!(*host, [7; 4]);
    assert_triples(&other, &scale).await?;

    drop((host, x, node));
    finalize().await?;
    assert_triples(&npu.node(1).await?, &scale).await
}

/// Ascend's manual lets a kernel touch 32 bytes past a buffer.
async fn an_ascend_kernel_may_overrun_by_a_piece() -> Result<()> {
    const OVERRUN: &str = r#"#include "kernel_operator.h"
    extern "C" __global__ __aicore__ void axpb(GM_ADDR a, uint64_t, GM_ADDR x, uint64_t, GM_ADDR y,
                                               uint64_t bytes, uint64_t, uint64_t, uint64_t) {
      for (uint64_t i = 0; i < bytes / 4; ++i) ((float*)y)[i] = *(float*)a * ((float*)x)[i] + 1;
      sim_use_padding(y, bytes);
    }"#;
    let test = async |npu: Npu| {
        let (node, kernel) =
            (npu.node(0).await?, npu.kernel(AXPB, npu.compile([OVERRUN; 2], "axpb"))?);
        let (ones, threes) = (vector(&[1.0f32; 16]), vector(&[3.0f32; 16]));
        let tensors = [(); 3].map(|()| DeviceTensor::from_host(&node, &ones).unwrap());
        let [x, y, next] = &tensors;
        node.launch(
            &kernel,
            [1],
            [("a", Argument::value(&2.0f32)), ("x", x.into()), ("y", y.into())],
        )?;
        assert_eq!((y.to_host().await?, next.to_host().await?), (threes, ones.clone()));

        let graph = Graph::new(&node);
        let (a, x) = (graph.input("a", DType::F32, dims![])?, graph.input("x", DType::F32, [16])?);
        let (call, mut values) = (KernelCall::new(&kernel, [1]).output_like(1), vec![x]);
        for index in 0..6 {
            values.push(graph.kernel(&call, [&a, &values[index]])?.remove(0));
        }
        // Every other value is kept, so that some reuse the memory before a live one.
        let kept = values.into_iter().enumerate().step_by(2).map(|(it, y)| (it.to_string(), y));
        let outputs =
            graph.compile(kept)?.run([("a", Tensor::scalar(2.0f32)), ("x", ones)]).await?;
        for (name, value) in [("0", 1.0f32), ("2", 7.0), ("4", 31.0), ("6", 127.0)] {
            assert_eq!(outputs[name], vector(&[value; 16]));
        }
        Ok(())
    };
    ATLAS.run(test).await
}

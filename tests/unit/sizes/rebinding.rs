//! `CompNodeBackend::rebind`, called directly.

use std::sync::Arc;

use super::Device;
use super::program::Action::{self, Copy, Fail, Fill, Measure, Mix, Scale};
use super::program::{CAPACITY, Machine};
use crate::backend::{Command, Features, HostTask, Op, Region, cpu};
use crate::{Error, Result};

tests_on!(cpu0:
    rebindings_alternate_and_overlap,
    a_fault_is_described_by_the_rebinding_that_ran,
    a_longer_output_may_not_overlap_an_input,
);
tests_on!(wgpu0:
    rebindings_alternate_and_overlap,
    a_fault_is_described_by_the_rebinding_that_ran,
    further_sizes_make_nothing,
    only_a_kernel_whose_operands_changed_is_bound_again,
);
#[cfg(feature = "cuda")]
tests_on!(gpu0:
    rebindings_alternate_and_overlap,
    a_fault_is_described_by_the_rebinding_that_ran,
    further_sizes_make_nothing,
    a_graph_is_whole_until_it_is_rebound_and_is_then_updated,
    a_failure_while_rebinding_spoils_no_later_run,
);
#[cfg(feature = "rocm")]
tests_on!(rocm0:
    rebindings_alternate_and_overlap,
    a_fault_is_described_by_the_rebinding_that_ran,
    further_sizes_make_nothing,
);

/// What a planner usually makes of a size `n`: built-in kernels, aligned transfers and a GEMM, among
/// commands that never change.
fn usual(device: &Device, n: usize) -> Vec<Action> {
    let fixed = |from, to| Mix { from, to, words: CAPACITY };
    let mut actions = vec![
        fixed(0, 1),
        Mix { from: 1, to: 2, words: n },
        fixed(2, 3),
        Copy { from: (3, 8), to: (1, 256), len: n },
        fixed(1, 0),
        Fill { to: (2, 4), len: n, byte: 0 },
        fixed(2, 0),
        fixed(0, 3),
        Mix { from: 3, to: 1, words: CAPACITY + 1 - n },
        fixed(1, 2),
    ];
    if device.node.backend().properties().features.contains(Features::BLAS) {
        actions.push(Scale { rows: n });
    }
    actions
}

/// The same, and then all that a backend need not make cheap.
fn awkward(device: &Device, n: usize) -> Vec<Action> {
    let mut actions = usual(device, n);
    // This one stays in a graph, with a kernel that changes.
    actions.extend(
        device
            .node
            .backend()
            .properties()
            .features
            .contains(Features::BLAS)
            .then_some(Scale { rows: 9 }),
    );
    actions.extend([
        Mix { from: 2, to: 0, words: CAPACITY },
        Measure { to: 0, words: n },
        // This has no workgroups below 200, which a graph has no node for.
        Mix { from: 0, to: 1, words: n.saturating_sub(200) },
        Mix { from: 1, to: 3, words: CAPACITY },
        Copy { from: (3, 1), to: (2, 6), len: n },
        // The two ranges overlap above 400.
        Copy { from: (2, 0), to: (2, 400), len: n },
        Fill { to: (1, 3), len: n, byte: 7 },
        Fill { to: (0, 0), len: n.saturating_sub(200), byte: 9 },
        Mix { from: 2, to: 0, words: CAPACITY },
    ]);
    actions
}

async fn rebindings_alternate_and_overlap(device: Device) -> Result<()> {
    let mut machine = Machine::new(device.node.backend()).await?;
    for (recorded_at, is_replayed_first) in [(300, true), (150, false)] {
        let original = machine.record(awkward(&device, recorded_at))?;
        if is_replayed_first {
            machine.replay(&[&original]).await?;
        }
        // The first changes one kernel, and the later ones change more.
        let mut one_change = awkward(&device, recorded_at);
        one_change[1] = Mix { from: 1, to: 2, words: 900 };
        let mut versions = vec![machine.rebind(&original, one_change)?];
        for n in [301, 702, recorded_at, 3, CAPACITY] {
            versions.push(machine.rebind(&original, awkward(&device, n))?);
        }
        versions.insert(0, original);

        // A simulated card starts none of these until all have been launched.
        let order = [0, 1, 0, 2, 1, 3, 3, 0, 4, 5, 6, 2];
        let simulator = device.simulator.as_ref().filter(|_| is_replayed_first);
        let events = || simulator.map(|it| it.count("cuEventRecord") + it.count("hipEventRecord"));
        let when_launched = events().map(|count| count + 2 * order.len() as i64);
        simulator.inspect(|it| it.hold(true));
        let batches = order.map(|index| machine.replay(&[&versions[index]]));
        while events() < when_launched {
            std::thread::yield_now();
        }
        simulator.inspect(|it| it.hold(false));
        for batch in batches {
            batch.await?;
        }
        machine.assert_as_modelled().await?;

        machine.replay(&order.map(|index| &versions[index])).await?;
        machine.assert_as_modelled().await?;

        let last = versions.swap_remove(3);
        drop(versions);
        machine.replay(&[&last]).await?;
        machine.assert_as_modelled().await?;
    }
    Ok(())
}

async fn a_fault_is_described_by_the_rebinding_that_ran(device: Device) -> Result<()> {
    let mut machine = Machine::new(device.node.backend()).await?;
    let actions = |number| vec![Mix { from: 0, to: 1, words: 1 }, Fail(number)];
    let original = machine.record(actions(0))?;
    let (first, second) =
        (machine.rebind(&original, actions(1))?, machine.rebind(&original, actions(2))?);
    for (number, version) in [(1, &first), (0, &original), (2, &second), (1, &first)] {
        let message = machine.replay(&[version]).await.unwrap_err().to_string();
        assert!(message.ends_with(&format!("fault {number}")), "{message}");
    }
    Ok(())
}

async fn further_sizes_make_nothing(device: Device) -> Result<()> {
    let mut machine = Machine::new(device.node.backend()).await?;
    let original = machine.record(usual(&device, 130))?;
    machine.replay(&[&original]).await?;
    machine.replay(&[&machine.rebind(&original, usual(&device, 131))?]).await?;
    assert!(!device.take_made().is_empty());
    for n in (132..CAPACITY).step_by(37) {
        machine.replay(&[&machine.rebind(&original, usual(&device, n))?]).await?;
        machine.replay(&[&original]).await?;
        assert_eq!(device.take_made(), [""; 0], "at {n}");
    }
    machine.assert_as_modelled().await
}

async fn only_a_kernel_whose_operands_changed_is_bound_again(device: Device) -> Result<()> {
    let machine = Machine::new(device.node.backend()).await?;
    let actions = |words| vec![Mix { from: 0, to: 1, words }, Measure { to: 1, words }];
    let original = machine.record(actions(10))?;
    device.take_made();
    machine.rebind(&original, actions(20))?;
    assert_eq!(device.take_made(), ["bind group"]);
    Ok(())
}

async fn a_longer_output_may_not_overlap_an_input(device: Device) -> Result<()> {
    let (backend, memory) = (device.node.backend(), Region::host(&cpu::allocate(128)?));
    let task = |len| {
        let (inputs, outputs) = (vec![memory.slice(64, 64)], vec![memory.slice(0, len)]);
        Command(Op::Host(HostTask {
            label: "it".into(),
            run: Arc::new(|_| Ok(())),
            is_pure: true,
            inputs,
            outputs,
        }))
    };
    let original = backend.record(vec![task(8)])?;
    backend.rebind(&original, vec![(0, task(64))])?;
    let refusal = backend.rebind(&original, vec![(0, task(65))]).err();
    assert!(matches!(refusal, Some(Error::Execution(it)) if it.contains("overwrite")));
    Ok(())
}

#[cfg(feature = "cuda")]
async fn a_graph_is_whole_until_it_is_rebound_and_is_then_updated(device: Device) -> Result<()> {
    let mut machine = Machine::new(device.node.backend()).await?;
    let counts = || {
        let calls =
            ["StreamBeginCapture", "GraphLaunch", "GraphExecKernelNodeSetParams", "LaunchKernel"];
        calls.map(|call| device.simulator.as_ref().unwrap().count(&format!("cu{call}")))
    };
    let original = machine.record(usual(&device, 130))?;
    machine.replay(&[&original, &original]).await?;
    assert_eq!(counts(), [1, 2, 0, 8]);
    assert!(!device.take_made().contains(&"cuStreamGetCaptureInfo"));

    // Two pieces hold seven kernels, and no GEMM, so neither is captured. The eighth is alone between the copy and the fill.
    let longer = machine.rebind(&original, usual(&device, 700))?;
    machine.replay(&[&longer]).await?;
    assert_eq!(counts(), [1, 4, 2, 9]);
    machine.replay(&[&longer]).await?;
    assert_eq!(counts(), [1, 6, 2, 10]);
    // The grids are the same, so only the arguments change.
    machine.replay(&[&machine.rebind(&original, usual(&device, 701))?]).await?;
    assert_eq!(counts(), [1, 8, 4, 11]);
    machine.assert_as_modelled().await
}

#[cfg(feature = "cuda")]
async fn a_failure_while_rebinding_spoils_no_later_run(device: Device) -> Result<()> {
    const UPDATE: &str = "cuGraphExecKernelNodeSetParams";
    let (simulator, log) = (device.simulator.as_ref().unwrap(), super::logging::Log::start());
    let mut machine = Machine::new(device.node.backend()).await?;
    let failures = [
        (UPDATE, 2),
        ("cuGraphCreate", 2),
        ("cuGraphAddKernelNode", 7),
        ("cuGraphInstantiateWithFlags", 2),
        ("cuGraphLaunch", 2),
    ];
    for (function, skip) in
        failures.into_iter().flat_map(|(it, calls)| (0..calls).map(move |n| (it, n)))
    {
        let original = machine.record(usual(&device, 130))?;
        let longer = machine.rebind(&original, usual(&device, 700))?;
        machine.replay(&[&original]).await?;
        simulator.fail(function, skip, 999);
        let outcome = machine.replay(&[&longer]).await;
        if function == UPDATE {
            outcome?;
            let said = log.take();
            assert!(said.contains("step by step") && said.contains(UPDATE), "{said}");
        } else {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(function), "{message}");
            machine.reset().await?;
        }
        machine.replay(&[&longer, &original, &longer]).await?;
        machine.assert_as_modelled().await?;
    }
    Ok(())
}

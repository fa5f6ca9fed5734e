//! `enable_sublinear_memory_opt`, and its settings.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use plugin::{Call, ExternOperator, register_loader, unregister_loader};

use super::{WIDTH, assert_same, graph_with, perceptron, training};
use crate::harness::*;

conformance!(a_deep_perceptron_needs_a_third_of_the_memory);

tests!(
    results_are_the_same_however_it_is_compiled,
    an_affordable_peak_is_used_up,
    more_searching_finds_a_lower_peak,
    both_spellings_name_one_setting,
    blocks_end_only_at_marks,
    kernels_and_effects_are_never_repeated,
    a_state_is_read_again_as_it_was,
);

const ON: (&str, i64) = ("enable_sublinear_memory_opt", 1);
/// The batch at which a layer's result takes 1 MiB.
const LARGE: usize = (1 << 20) / 4 / WIDTH;

/// The peak of live bytes, and the number of commands.
fn size(sequence: &Sequence) -> Result<(usize, usize)> {
    let plan = sequence.plan([("x", [LARGE, WIDTH])])?;
    Ok((plan.memory[0].peak_live_bytes, plan.commands.len()))
}

async fn size_with(settings: &[(&str, i64)]) -> Result<(usize, usize)> {
    let graph = graph_with(&CompNode::load("cpu0").await?, &[ON])?;
    for (name, value) in settings {
        graph.set_option(&format!("sublinear_mem_config.{name}"), *value)?;
    }
    size(&graph.compile(perceptron(&graph, 64, WIDTH)?.0)?)
}

async fn a_deep_perceptron_needs_a_third_of_the_memory(node: CompNode) -> Result<()> {
    let (mut plain, mut saving) = (training(&node, 64, &[])?, training(&node, 64, &[ON])?);
    let x = [("x", random(&[256, WIDTH], 2))];
    assert_same(&saving.run(x.clone()).await?, &plain.run(x).await?);
    let [plain, saving] = [plain, saving].map(|it| it.latest_plan().unwrap().arena_bytes);
    // Against one result for each layer too, so that a wasteful plain plan cannot flatter it.
    let least = plain.min(65 * 256 * WIDTH * 4 + 64 * WIDTH * WIDTH * 4);
    assert!(saving * 100 <= least * 35, "{saving} bytes, against {plain}");
    Ok(())
}

async fn results_are_the_same_however_it_is_compiled() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for option in [
        ("graph_opt_level", 0),
        ("graph_opt_level", -2),
        ("graph_opt.jit", 0),
        ("seq_opt.enable_mem_plan_opt", 0),
        ("force_dynamic_alloc", 1),
        ("var_sanity_check_first_run", 1),
        ("sublinear_mem_config.thresh_nr_try", 1),
        ("sublinear_mem_config.genetic_nr_iter", 3),
    ] {
        let (mut plain, mut saving) =
            (training(&node, 16, &[option])?, training(&node, 16, &[option, ON])?);
        assert!(size(&saving)?.0 < size(&plain)?.0, "{option:?}");
        for batch in [64, 1, 64] {
            let x = [("x", random(&[batch, WIDTH], 2))];
            assert_same(&saving.run(x.clone()).await?, &plain.run(x).await?);
        }
        saving.run([("x", random(&[0, WIDTH], 2))]).await?;
    }
    Ok(())
}

async fn an_affordable_peak_is_used_up() -> Result<()> {
    let plain = size(&training(&CompNode::load("cpu0").await?, 64, &[])?)?;
    let mut former = size_with(&[]).await?;
    assert_eq!(size_with(&[("lb_memory", 1)]).await?, former);
    for affordable in [30, 50] {
        let (peak, commands) = size_with(&[("lb_memory", affordable)]).await?;
        assert!(former.0 < peak && peak <= (affordable as usize) << 20, "{peak}");
        assert!(plain.1 < commands && commands < former.1, "{commands}");
        former = (peak, commands);
    }
    assert_eq!(size_with(&[("lb_memory", i32::MAX.into())]).await?, plain);
    Ok(())
}

async fn more_searching_finds_a_lower_peak() -> Result<()> {
    let (one_try, swept) = (size_with(&[("thresh_nr_try", 1)]).await?, size_with(&[]).await?);
    let bred = |pool, workers| {
        [("genetic_nr_iter", 30), ("genetic_pool_size", pool), ("num_worker", workers)]
    };
    let (few, many) = (size_with(&bred(1, 1)).await?, size_with(&bred(20, 1)).await?);
    assert!(many.0 < swept.0 && swept.0 < one_try.0, "{many:?} {swept:?} {one_try:?}");
    assert!(many.0 < few.0, "{many:?} {few:?}");
    assert_eq!(size_with(&bred(20, 3)).await?, many);
    Ok(())
}

async fn both_spellings_name_one_setting() -> Result<()> {
    let mut options = Options::default();
    assert!(options.sublinear_mem_config.num_worker >= 1);
    for field in
        ["lb_memory", "genetic_nr_iter", "genetic_pool_size", "thresh_nr_try", "num_worker"]
    {
        let [right, wrong] = ["config", "cofig"].map(|it| format!("sublinear_mem_{it}.{field}"));
        options.set(&wrong, 300)?;
        assert_eq!((options.set(&right, 7)?, options.get(&wrong)?), (300, 7));
    }
    assert_fails!(options.set("sublinear_mem_cofig.num_worker", 0), Invalid, "from 1");
    assert_fails!(options.set("sublinear_mem_cofig.log_level", 0), Invalid, "no option");
    Ok(())
}

#[cfg(not(target_family = "wasm"))]
define_test!(the_environment_overrides_the_settings, async {
    let variable = |name: &str| format!("MGB_SUBLINEAR_MEMORY_{name}");
    if is_child() {
        println!("{:?}", size_with(&[("lb_memory", 1000)]).await.map_err(|it| it.to_string()));
        return Ok(());
    }
    let printed = run_in_child(&[(&variable("LOWER_BOUND_MB"), "30")]);
    assert!(
        printed.contains(&format!("{:?}", size_with(&[("lb_memory", 30)]).await?)),
        "{printed}"
    );
    for (name, value, words) in [
        ("LOWER_BOUND_MB", "much", " is \\\"much\\\", not an integer"),
        ("GENETIC_NR_ITER", "-1", ": the option sublinear_mem_config.genetic_nr_iter is from"),
        ("GENETIC_POOL_SIZE", "0", ": the option sublinear_mem_config.genetic_pool_size is from"),
        ("THRESH_NR_TRY", "0", ": the option sublinear_mem_config.thresh_nr_try is from"),
        ("WORKERS", "0", ": the option sublinear_mem_config.num_worker is from"),
    ] {
        let printed = run_in_child(&[(&variable(name), value)]);
        assert!(printed.contains(&(variable(name) + words)), "{printed}");
    }
    Ok(())
});

/// The steps whose commands come in more than one stretch.
fn repeated(sequence: &Sequence) -> Result<BTreeSet<usize>> {
    let plan = sequence.plan([("x", [LARGE, WIDTH])])?;
    let mut steps: Vec<_> = plan.commands.iter().filter_map(|command| command.step).collect();
    steps.dedup();
    let mut seen = BTreeSet::new();
    Ok(steps.into_iter().filter(|&step| !seen.insert(step)).collect())
}

async fn blocks_end_only_at_marks() -> Result<()> {
    let graph = graph_with(&CompNode::load("cpu0").await?, &[ON])?;
    let (gradients, results) = perceptron(&graph, 16, WIDTH)?;
    let layers_repeated = || {
        let sequence = graph.compile(gradients.clone())?;
        let steps = repeated(&sequence)?;
        let is_repeated =
            |&it: &usize| sequence.step_of(&results[it]).is_some_and(|step| steps.contains(&step));
        Ok::<_, Error>(Vec::from_iter((0..16).filter(is_repeated)))
    };
    assert!(layers_repeated()?.len() > 6);
    // Of two blocks, the second reads all that the first has left.
    results[5].mark_sublinear_endpoint()?;
    assert_eq!(layers_repeated()?, [0; 0]);
    results[9].mark_sublinear_endpoint()?;
    assert_eq!(layers_repeated()?, [0, 1, 2, 3, 4]);
    let constant = graph.constant(vector(&[1]))?;
    assert_fails!(constant.mark_sublinear_endpoint(), Invalid, "cannot end a block");
    Ok(())
}

/// Copies its input, and counts its calls.
struct Counter(Arc<AtomicUsize>);

impl ExternOperator for Counter {
    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].to_vec()])
    }

    fn execute(&mut self, call: Call<'_>) -> Result<()> {
        self.0.fetch_add(1, SeqCst);
        call.outputs[0].as_mut_slice::<f32>()?.copy_from_slice(call.inputs[0].as_slice()?);
        Ok(())
    }
}

const COPY: &str = "
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        if id.x < arrayLength(&y) { y[id.x] = x[id.x]; }
    }";

async fn kernels_and_effects_are_never_repeated() -> Result<()> {
    let (node, calls) = (CompNode::load("cpu0").await?, Arc::new(AtomicUsize::new(0)));
    let shared = calls.clone();
    register_loader("tally", move |_, _| Ok(Counter(shared.clone())))?;
    let copy = KernelCall::new(&Kernel::from_wgsl(COPY)?, [Size::elements(0).div_ceil(64)]);
    let copy = copy.output_like(0);
    let build = |options: &[_]| {
        let graph = graph_with(&node, options)?;
        let mut values = vec![graph.input("x", DType::F32, dims!["batch", WIDTH])?];
        for layer in 0..40 {
            let last = &values[layer];
            values.push(match layer % 10 {
                3 => graph.kernel(&copy, [last])?.remove(0),
                7 => graph.external("tally", [], [last])?.remove(0),
                // Through a view, and in place.
                _ => last.reshape([-1])?.cos()?.reshape([-1, WIDTH as i64])?,
            });
        }
        let mut y = values[40].clone();
        for value in values.iter().rev() {
            y = y.add(value)?.softmax(1)?;
        }
        graph.compile([("y", y)])
    };
    let (plain, saving) = (build(&[]), build(&[ON]));
    unregister_loader("tally");
    let (mut plain, mut saving) = (plain?, saving?);

    let operator = |step| saving.steps().nth(step).unwrap().operator;
    assert_eq!(BTreeSet::from_iter(repeated(&saving)?.into_iter().map(operator)), ["Cos"].into());
    let x = [("x", random(&[8, WIDTH], 2))];
    assert_same(&saving.run(x.clone()).await?, &plain.run(x).await?);
    assert_eq!(calls.load(SeqCst), 2 * 4);
    Ok(())
}

async fn a_state_is_read_again_as_it_was() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let build = |options: &[_]| {
        let graph = graph_with(&node, options)?;
        let shift = graph.state("shift", random(&[256, WIDTH], 1))?;
        let mut values = vec![graph.input("x", DType::F32, [256, WIDTH])?];
        for layer in 0..25 {
            values.push(values[layer].add(&shift)?.cos()?);
        }
        // As built, this is the state's last reader, and so could overwrite it.
        let next = shift.add(&values[25])?;
        shift.assign(&next)?;
        let y = values.iter().rev().try_fold(next, |y, value| y.add(value)?.softmax(1))?;
        graph.compile([("y", y)])
    };
    let (mut plain, mut saving) = (build(&[])?, build(&[ON])?);
    for seed in 0..3 {
        let x = [("x", random(&[256, WIDTH], seed))];
        assert_same(&saving.run(x.clone()).await?, &plain.run(x).await?);
    }
    let [plain, saving] = [plain, saving].map(|it| it.latest_plan().unwrap().arena_bytes);
    assert!(saving < plain * 2 / 3, "{saving} bytes, against {plain}");
    Ok(())
}

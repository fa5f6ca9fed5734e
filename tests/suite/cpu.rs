//! Threads: which of them do the work, and what becomes of a panic.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::harness::*;

tests!(
    each_node_works_on_its_own_threads,
    held_inline_work_does_not_borrow_another_worker,
    a_parallel_task_runs_each_index_once,
    workers_are_pinned_only_on_request,
    without_new_threads_work_fails_or_borrows_the_callers,
    only_cpu_nodes_take_rust_tasks,
    a_plan_larger_than_memory_is_refused,
);

conformance!(
    a_panic_becomes_an_error_and_the_first_is_kept,
    a_callback_may_queue_work_but_not_wait_for_itself,
    every_sync_level_waits,
    many_threads_share_one_node,
);

fn thread_name() -> String {
    thread::current().name().unwrap_or_default().into()
}

/// What `observe` gives on each of a node's threads, by thread index.
async fn on_each_thread<T: Send + 'static>(locator: &str, observe: fn() -> T) -> Result<Vec<T>> {
    let (node, seen) = (CompNode::load(locator).await?, Arc::new(Mutex::new(Vec::new())));
    let log = seen.clone();
    node.for_each_thread(move |thread| log.lock().unwrap().push((thread, observe())))?;
    node.sync().await?;
    let mut seen = std::mem::take(&mut *seen.lock().unwrap());
    seen.sort_by_key(|&(thread, _)| thread);
    assert!(seen.iter().map(|&(thread, _)| thread).eq(0..seen.len()));
    Ok(seen.into_iter().map(|(_, value)| value).collect())
}

async fn each_node_works_on_its_own_threads() -> Result<()> {
    let caller = thread_name();
    for (locator, threads) in [
        ("cpu:default", vec![&*caller]),
        ("cpu70:3", vec!["cpu70:3"]),
        ("multithread3:1", vec!["multithread3:1/0", "multithread3:1/1", "multithread3:1"]),
        ("multithread:default:2", vec!["multithread:default:2/0", &caller]),
    ] {
        assert_eq!(on_each_thread(locator, thread_name).await?, threads);
    }
    assert!(CompNode::load("cpu:default").await?.sync().is_ready());
    assert_fails!(CompNode::load("multithread1025").await, Unsupported, "1024");
    Ok(())
}

async fn held_inline_work_does_not_borrow_another_worker() -> Result<()> {
    let node = CompNode::load("cpu:default").await?;
    let (gate, (sender, name)) = (Gate::before(&node).await?, std::sync::mpsc::channel());
    node.add_callback(move || sender.send(thread_name()).unwrap())?;
    gate.open();
    assert_eq!(name.recv().unwrap(), "cpu:default/host");
    Ok(())
}

async fn a_parallel_task_runs_each_index_once() -> Result<()> {
    for (locator, threads) in
        [("cpu0", 1), ("multithread1", 1), ("multithread4", 4), ("multithread:default:3", 3)]
    {
        let (node, seen) = (CompNode::load(locator).await?, Arc::new(Mutex::new(Vec::new())));
        let counts = [0, 1, 2, 5, 1000];
        for count in counts {
            let log = seen.clone();
            node.parallel_for(count, move |index, thread| {
                log.lock().unwrap().push((count, index, thread))
            })?;
        }
        node.sync().await?;
        let seen = seen.lock().unwrap();
        assert!(seen.is_sorted_by_key(|&(count, ..)| count), "a task overtook an earlier one");
        assert!(
            seen.iter().all(|&(count, _, thread)| thread < threads && (count > 1 || thread == 0))
        );
        let calls: HashSet<_> = seen.iter().map(|&(count, index, _)| (count, index)).collect();
        assert!(calls.iter().all(|(count, index)| index < count));
        assert_eq!([calls.len(), seen.len()], [counts.iter().sum::<usize>(); 2]);
    }
    Ok(())
}

async fn workers_are_pinned_only_on_request() -> Result<()> {
    let allowed =
        || Vec::from_iter(core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id));
    let all = allowed();
    if !cfg!(target_os = "linux") || all.len() < 2 {
        leave_out("affinity is observed on Linux with two processors or more");
        return Ok(());
    }
    assert_eq!(on_each_thread(&format!("cpu{}", all[1]), allowed).await?, [&all[..]]);
    assert!(!config::set_affinity(true));
    assert_eq!(on_each_thread(&format!("cpu{}:1", all[1]), allowed).await?, [[all[1]]]);
    assert_eq!(
        on_each_thread(&format!("multithread2:{}", all[0]), allowed).await?,
        [&all, &all[..1]]
    );
    // A worker is started by whichever thread releases its first work: here, a pinned one.
    let (pinned, late) = (format!("cpu{}:2", all[0]), format!("cpu{}:2", all[1]));
    let (first, (open, shut)) = (CompNode::load(&pinned).await?, std::sync::mpsc::channel::<()>());
    first.add_callback(move || _ = shut.recv())?;
    let event = first.create_event(EventFlags::empty())?;
    event.record()?;
    event.device_wait_by(&CompNode::load(&late).await?)?;
    drop(open);
    assert_eq!(on_each_thread(&late, allowed).await?, [[all[1]]]);

    assert_eq!(on_each_thread("cpu5000", allowed).await?, [all]);
    Ok(())
}

async fn without_new_threads_work_fails_or_borrows_the_callers() -> Result<()> {
    if !is_child() {
        // No system has room for such a stack. A lone test runs on the main thread.
        let stack = (usize::MAX / 4).to_string();
        run_in_child(&[("RUST_MIN_STACK", &*stack), ("RUST_TEST_THREADS", "1")]);
        return Ok(());
    }
    assert!(thread::Builder::new().spawn(|| ()).is_err());
    for locator in ["cpu0", "multithread:default:2"] {
        assert_fails!(CompNode::load(locator).await?.sync().await, Execution);
    }
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    graph.set_option("async_exec_level", 4)?;
    let x = graph.input("x", DType::U8, [1])?;
    let outputs = graph.compile([("y", x.add(&x)?)])?.run([("x", vector(&[4u8]))]).await?;
    assert_eq!(outputs["y"], vector(&[8u8]));
    Ok(())
}

async fn only_cpu_nodes_take_rust_tasks() -> Result<()> {
    if let Some(gpu) = gpu().await {
        assert_fails!(gpu.parallel_for(1, |_, _| ()), Unsupported, "wgpu0");
    }
    let node = CompNode::load("multithread2").await?;
    node.parallel_for(100, |index, _| assert_ne!(index, 70, "in a task"))?;
    assert_fails!(node.sync().await, Execution, "in a task");
    node.for_each_thread(|thread| assert_ne!(thread, 0, "on a thread"))?;
    assert_fails!(node.sync().await, Execution, "on a thread");
    node.sync().await
}

async fn a_plan_larger_than_memory_is_refused() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let side = (node.memory_status().total.unwrap() as usize * 2 / 3).isqrt();
    if side * side > 512 << 30 {
        leave_out("no tensor may be two thirds of this much memory");
        return Ok(());
    }
    let (bytes, bad_index) = (vector(&vec![1u8; side]), vector(&[-1 - side as i64]));
    // Were it accepted, the bad index would fail the run before any memory is touched.
    let inputs = [&bytes, &bad_index];
    let outcome = compute(&node, &inputs, |v| {
        let square = v[0].gather(&v[1], 0)?.add(&v[0])?.unsqueeze([1])?.mul(&v[0])?;
        square.transpose([1, 0])?.add(&square)?.slice(0, 0, 1, 1)
    });
    assert_fails!(outcome.await, OutOfMemory, "the whole plan");
    Ok(())
}

async fn a_panic_becomes_an_error_and_the_first_is_kept(node: CompNode) -> Result<()> {
    let buffer = node.alloc(1)?;
    node.add_callback(|| panic!("the first"))?;
    node.add_callback(|| panic!("the second"))?;
    buffer.fill(3, ..)?;
    assert_fails!(node.sync().await, Execution, "the first", "callback", &node.to_string());
    assert_eq!(*buffer.read(..).await?, [3]);
    node.sync().await
}

async fn a_callback_may_queue_work_but_not_wait_for_itself(node: CompNode) -> Result<()> {
    let buffer = node.alloc(1)?;
    let inner = buffer.clone();
    node.add_callback(move || {
        inner.fill(5, ..).unwrap();
        assert_fails!(inner.node().sync_blocking(), Invalid, "its own node");
        assert_fails!(finalize_blocking(), Invalid, "callback");
    })?;
    node.sync().await?;
    assert_eq!(*buffer.read(..).await?, [5]);
    Ok(())
}

async fn every_sync_level_waits(node: CompNode) -> Result<()> {
    use config::SyncLevel::{Sleep, Spin, Yield};
    for (level, former) in [(Yield, Sleep), (Spin, Yield), (Sleep, Spin)] {
        assert_eq!(config::set_sync_level(level), former);
        let (event, gate) = (node.create_event(EventFlags::empty())?, Gate::before(&node).await?);
        event.record()?;
        node.add_callback(|| ())?;
        let opener = thread::spawn(|| {
            thread::sleep(std::time::Duration::from_millis(20));
            gate.open();
        });
        event.host_wait_blocking()?;
        assert!(event.finished()?);
        opener.join().unwrap();
    }
    Ok(())
}

async fn many_threads_share_one_node(node: CompNode) -> Result<()> {
    let nodes = [vec![node], other_nodes().await?].concat();
    let relay = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..40 {
            let bytes = pattern(random.usize(1..5000), seed * 100 + round);
            let mut buffer = nodes[0].alloc(bytes.len())?;
            buffer.write(0, &bytes)?;
            for _ in 0..3 {
                let next = random.choice(&nodes).unwrap().alloc(bytes.len())?;
                next.copy_from(0, &buffer, ..)?;
                next.node().add_callback(|| ())?;
                buffer = next;
            }
            assert!(*buffer.read_blocking(..)? == bytes);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|seed| scope.spawn(move || relay(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

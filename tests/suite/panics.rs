//! Wherever a user's code runs, its panic becomes an error and the node works on.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::pin::Pin;
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, Wake, Waker};

use compnode::plugin::{Call, ExternOperator, register_loader, unregister_loader};

use crate::harness::*;

tests!(
    in_a_payload_that_the_threads_of_a_node_drop,
    in_a_host_kernel,
    in_each_method_of_an_extern_operator,
    in_a_scope_of_a_graph,
    in_what_finalize_calls_and_drops,
    a_task_cannot_wait_for_its_own_node,
);

conformance!(in_a_waker, in_the_memory_hook, in_dropping_a_callback_or_its_payload);

/// Calls its function when dropped.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn bomb() -> impl Send + Sync {
    OnDrop(|| panic!("in a destructor"))
}

async fn assert_works(node: &CompNode) -> Result<()> {
    let buffer = node.alloc(3)?;
    buffer.write(1, &[7])?;
    assert_eq!(*buffer.read(..).await?, [0, 7, 0]);
    node.sync().await
}

async fn in_a_waker(node: CompNode) -> Result<()> {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("in an executor");
        }
    }
    let (log, gate) = (Log::start(), Gate::before(&node).await?);
    let (event, other) = (node.create_event(EventFlags::empty())?, CompNode::load("cpu1").await?);
    event.record()?;
    let waker = Waker::from(Arc::new(Broken));
    assert!(Pin::new(&mut event.host_wait()).poll(&mut Context::from_waker(&waker)).is_pending());
    // This node is next in line to be woken.
    event.device_wait_by(&other)?;
    gate.open();
    assert_works(&node).await?;
    assert_works(&other).await?;
    assert!(log.take().contains("a waker: panicked: in an executor"));
    Ok(())
}

async fn in_the_memory_hook(node: CompNode) -> Result<()> {
    for action in [MemoryAction::Allocated, MemoryAction::Freeing] {
        node.set_memory_hook(move |event| assert_ne!(event.action, action, "it is broken"));
        drop(node.alloc(1)?);
        node.clear_memory_hook();
        assert_fails!(node.sync().await, Execution, "memory hook", "it is broken");
        assert_eq!(node.memory_status().used, 0);
    }
    assert_works(&node).await
}

async fn in_dropping_a_callback_or_its_payload(node: CompNode) -> Result<()> {
    let captured = bomb();
    node.add_callback(move || _ = &captured)?;
    assert_fails!(node.sync().await, Execution, "callback", "in a destructor");
    node.add_callback(|| panic_any(bomb()))?;
    assert_fails!(node.sync().await, Execution, "callback", "panicked");
    assert_works(&node).await
}

async fn in_a_payload_that_the_threads_of_a_node_drop() -> Result<()> {
    for locator in ["multithread3", "multithread:default:3"] {
        let (node, all_here) = (CompNode::load(locator).await?, Barrier::new(3));
        node.parallel_for(3, move |_, _| {
            all_here.wait();
            panic_any(bomb())
        })?;
        assert_fails!(node.sync().await, Execution, "parallel task", "panicked");

        let captured = bomb();
        node.parallel_for(3, move |_, _| _ = &captured)?;
        assert_fails!(node.sync().await, Execution, "in a destructor");

        // This ends only if every thread is still there.
        node.for_each_thread(|_| ())?;
        assert_works(&node).await?;
    }
    Ok(())
}

/// Copies one word, by way of `on_the_way`.
fn host_kernel(on_the_way: impl Fn(i32) -> Result<()> + Send + Sync + 'static) -> Result<Kernel> {
    let source = "@group(0) @binding(0) var<storage> x: array<i32>;
        @group(0) @binding(1) var<storage, read_write> y: array<i32>;
        @compute @workgroup_size(1) fn main() { y[0] = x[0]; }";
    let builder = Kernel::builder(source).cpu(move |launch| {
        let x = launch.read::<i32>("x")?[0];
        launch.write::<i32>("y")?[0] = x;
        on_the_way(x)
    });
    builder.build()
}

async fn in_a_host_kernel() -> Result<()> {
    let kernel = host_kernel(|x| if x == 0 { panic!("a zero") } else { Ok(()) })?;
    for locator in ["cpu:default", "cpu0", "multithread2"] {
        let node = CompNode::load(locator).await?;
        node.launch(&kernel, [1], [("x", &node.alloc(4)?), ("y", &node.alloc(4)?)])?;
        assert_fails!(node.sync().await, Execution, "kernel `main`", "a zero");

        let graph = Graph::new(&node);
        let x = graph.input("x", DType::I32, [1])?;
        let y = graph.kernel(&KernelCall::new(&kernel, [1]).output_like(0), [&x])?.remove(0);
        let mut sequence = graph.compile([("y", y)])?;
        // The first run is checked, and the later ones are replays.
        for _ in 0..3 {
            assert_fails!(sequence.run([("x", vector(&[0]))]).await, Execution, "Kernel", "a zero");
            assert_eq!(sequence.run([("x", vector(&[5]))]).await?["y"], vector(&[5]));
        }
        assert_works(&node).await?;
    }
    Ok(())
}

/// Gives zeros, and panics in the method that its blob names.
struct Fragile(String);

impl Fragile {
    fn enter(&self, method: &str) {
        assert!(self.0 != method, "broken in {method}");
    }
}

impl ExternOperator for Fragile {
    fn output_count(&self) -> usize {
        self.enter("output_count");
        1
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.enter("dtypes");
        Ok(inputs.to_vec())
    }

    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        self.enter("shapes");
        Ok(vec![inputs[0].to_vec()])
    }

    fn execute(&mut self, _: Call<'_>) -> Result<()> {
        self.enter("execute");
        Ok(())
    }

    fn is_same(&self, _: &Self) -> bool {
        self.enter("is_same");
        true
    }

    fn merge_hash(&self) -> u64 {
        self.enter("merge_hash");
        0
    }
}

async fn in_each_method_of_an_extern_operator() -> Result<()> {
    register_loader("fragile", |blob, _| {
        let operator = Fragile(String::from_utf8_lossy(blob).into());
        operator.enter("create");
        Ok(operator)
    })?;
    let node = CompNode::load("cpu0").await?;
    let twice = async |method: &str| {
        let apply = |x: &Var| x.graph().external("fragile", method, [x]);
        compute(&node, &[&vector(&[7])], |x| apply(&x[0])?[0].add(&apply(&x[0])?[0])).await
    };
    for method in ["create", "output_count", "dtypes", "shapes", "execute"] {
        assert_fails!(twice(method).await, Execution, "\"fragile\"", method);
    }
    // Two that cannot be compared are merely not merged.
    for method in ["is_same", "merge_hash"] {
        assert_eq!(twice(method).await?, vector(&[0]));
    }
    unregister_loader("fragile");
    assert_works(&node).await
}

/// This runs on the caller's thread, so the panic is the caller's.
async fn in_a_scope_of_a_graph() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let build =
        || graph.with_priority(1, || graph.with_tracker::<()>("a", || panic!("in a scope")));
    assert!(catch_unwind(AssertUnwindSafe(build)).is_err());
    // Neither could be entered if it were still open.
    graph.with_priority(2, || graph.with_tracker("b", || Ok(())))
}

async fn in_what_finalize_calls_and_drops() -> Result<()> {
    struct Broken;
    impl Dependent for Broken {
        fn on_finalize(&self) -> Result<()> {
            assert_fails!(finalize_blocking(), Invalid, "finalize again");
            panic!("in a dependent");
        }
    }
    let (log, dependent, captured) = (Log::start(), Arc::new(Broken), bomb());
    add_dependent(&dependent);
    CompNode::load("cpu0").await?.set_memory_hook(move |_| _ = &captured);
    let other = CompNode::load("cpu1").await?;
    finalize().await?;
    let log = log.take();
    assert!(log.contains("in a dependent") && log.contains("in a destructor"), "{log}");
    assert_fails!(other.sync().await, Finalized);
    assert_works(&CompNode::load("cpu0").await?).await
}

async fn a_task_cannot_wait_for_its_own_node() -> Result<()> {
    for locator in ["cpu:default", "cpu0"] {
        let node = CompNode::load(locator).await?;
        let own = node.clone();
        let kernel = host_kernel(move |_| own.sync_blocking())?;
        node.launch(&kernel, [1], [("x", &node.alloc(4)?), ("y", &node.alloc(4)?)])?;
        assert_fails!(node.sync().await, Invalid, "its own node");

        // Nor can the destructor of what it has captured.
        let (own, (sender, waited)) = (node.clone(), mpsc::channel());
        let captured = OnDrop(move || sender.send(own.sync_blocking()).unwrap());
        node.parallel_for(1, move |_, _| _ = &captured)?;
        assert_fails!(waited.recv().unwrap(), Invalid, "its own node");
        assert_works(&node).await?;
    }
    Ok(())
}

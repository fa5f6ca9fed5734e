//! Events, and how failures travel.

use std::time::Duration;

use crate::harness::*;

conformance!(
    an_event_finishes_with_the_work_before_it,
    any_node_can_wait_for_any_other,
    a_wait_is_for_the_place_at_the_time_of_the_call,
    elapsed_time_grows_with_the_work,
    a_pool_lends_events_and_checks_their_return,
    a_failure_is_returned_once,
    a_failure_travels_through_events,
    what_a_failed_run_wrote_cannot_be_read,
);

fn recorded(node: &CompNode, flags: EventFlags) -> Result<Event> {
    let event = node.create_event(flags)?;
    event.record().map(|()| event)
}

/// The output of a run that will fail, by dividing by zero.
fn doomed(node: &CompNode) -> Result<Buffer> {
    let graph = Graph::new(node);
    let x = graph.input("x", DType::I32, [1])?;
    Ok(graph.compile([("y", x.div(&x)?)])?.execute([("x", vector(&[0]))])?["y"].buffer().clone())
}

/// Queues work on `node` that will fail, with nobody waiting for it.
fn queue_failure(node: &CompNode) -> Result<()> {
    node.alloc(4)?.copy_from(0, &doomed(node)?, ..)
}

async fn an_event_finishes_with_the_work_before_it(node: CompNode) -> Result<()> {
    let event = node.create_event(EventFlags::empty())?;
    assert_fails!(event.finished(), Invalid, "never recorded");
    assert_fails!(event.host_wait().await, Invalid, "never recorded");
    assert_fails!(event.device_wait_by(&node), Invalid, "never recorded");
    for _ in 0..2 {
        let gate = Gate::before(&node).await?;
        let read = node.alloc(16)?.read(..);
        event.record()?;
        assert!(!event.finished()?);
        gate.open();
        event.host_wait().await?;
        assert!(event.finished()? && read.is_ready());
    }
    Ok(())
}

async fn any_node_can_wait_for_any_other(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        for (first, second) in [(&node, &other), (&other, &node)] {
            let gate = Gate::before(first).await?;
            let event = recorded(first, EventFlags::empty())?;
            event.device_wait_by(second)?;
            event.device_wait_by(first)?;
            let behind = second.sync();
            assert!(!behind.is_ready(), "{second} did not wait for {first}");
            gate.open();
            behind.await?;
            assert!(event.finished()?);

            event.device_wait_by(second)?;
            second.sync().await?;
        }
    }
    Ok(())
}

async fn a_wait_is_for_the_place_at_the_time_of_the_call(node: CompNode) -> Result<()> {
    let is_default = node.to_string() == "cpu:default";
    let other = CompNode::load(if is_default { "cpu1" } else { "cpu:default" }).await?;
    let event = recorded(&node, EventFlags::empty())?;
    event.host_wait().await?;
    event.device_wait_by(&other)?;
    let (earlier, gate) = (event.host_wait(), Gate::before(&node).await?);
    event.record()?;
    earlier.await?;
    other.sync().await?;
    assert!(!event.finished()?);
    gate.open();
    event.host_wait().await
}

async fn elapsed_time_grows_with_the_work(node: CompNode) -> Result<()> {
    let buffer = node.alloc(16 << 20)?;
    let gate = Gate::before(&node).await?;
    let mut events = vec![recorded(&node, EventFlags::TIMING)?];
    for _ in 0..2 {
        buffer.fill(1, ..)?;
        events.push(recorded(&node, EventFlags::TIMING)?);
    }
    assert_fails!(events[0].elapsed_until(&events[2]), Invalid, "not finished");
    gate.open();
    node.sync().await?;

    let between = |start: usize, end: usize| events[start].elapsed_until(&events[end]);
    assert!(between(0, 1)? > Duration::ZERO && between(1, 2)? > Duration::ZERO);
    assert_eq!(between(0, 1)? + between(1, 2)?, between(0, 2)?);
    assert_eq!(between(2, 0)?, Duration::ZERO);
    assert_fails!(
        events[0].elapsed_until(&recorded(&node, EventFlags::empty())?),
        Invalid,
        "timing"
    );
    let foreign = recorded(&CompNode::load("cpu1").await?, EventFlags::TIMING)?;
    assert_fails!(events[0].elapsed_until(&foreign), Invalid, "different nodes");
    Ok(())
}

async fn a_pool_lends_events_and_checks_their_return(node: CompNode) -> Result<()> {
    let pool = EventPool::new(&node, EventFlags::TIMING);
    let (first, second) = (pool.alloc()?, pool.alloc()?);
    assert_eq!((first.node(), first.flags()), (&node, EventFlags::TIMING));
    second.record()?;
    pool.free(first.clone())?;
    pool.free(second.clone())?;
    assert_fails!(pool.free(first.clone()), Invalid, "not on loan");
    assert_fails!(pool.free(node.create_event(EventFlags::TIMING)?), Invalid, "not on loan");

    assert_eq!([pool.alloc()?, pool.alloc()?], [second.clone(), first]);
    assert_fails!(second.finished(), Invalid, "never recorded");
    assert_fails!(pool.close(), Invalid, "2 on loan");
    second.record()?;
    EventPool::new(&node, EventFlags::empty()).close()
}

async fn a_failure_is_returned_once(node: CompNode) -> Result<()> {
    let buffer = node.alloc(1)?;
    let calls: [&dyn Fn() -> Result<()>; 4] = [
        &|| buffer.write(0, &[1]),
        &|| buffer.copy_from(0, &buffer, ..),
        &|| node.alloc_host(1).map(drop),
        &|| node.create_event(EventFlags::empty()).map(drop),
    ];
    for call in calls {
        let gate = Gate::before(&node).await?;
        queue_failure(&node)?;
        let later_work = buffer.read(..);
        gate.open();
        later_work.await?;
        assert_fails!(call(), Execution, "divided by zero", &node.to_string());
        call()?;
    }
    queue_failure(&node)?;
    assert_fails!(node.sync().await, Execution, "Div #0");
    node.sync().await
}

async fn a_failure_travels_through_events(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        let event = node.create_event(EventFlags::empty())?;
        queue_failure(&node)?;
        event.record()?;
        event.device_wait_by(&other)?;
        assert_fails!(other.sync().await, Execution, "divided by zero");
        for _ in 0..2 {
            assert_fails!(event.host_wait().await, Execution, "divided by zero");
        }
        assert_fails!(event.finished(), Execution);
        sync_all().await?;
    }
    Ok(())
}

async fn what_a_failed_run_wrote_cannot_be_read(node: CompNode) -> Result<()> {
    let buffer = doomed(&node)?;
    assert_fails!(buffer.read(..).await, Execution, "divided by zero");
    buffer.fill(1, ..3)?;
    assert_fails!(node.sync().await, Execution);
    assert_fails!(buffer.read(..).await, Execution);
    buffer.fill(1, ..)?;
    assert_eq!(*buffer.read(..).await?, [1; 4]);
    Ok(())
}

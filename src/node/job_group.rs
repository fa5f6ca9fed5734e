//! Jobs for several nodes that are queued as one.

use super::job::Tickets;
use super::{CompNode, Job, Marker};
use crate::base::error::Result;
use crate::platform::Worker;

/// Either all of its jobs are queued or none is, and no other job comes between them.
#[derive(Default)]
pub(crate) struct JobGroup<'a>(Vec<(&'a CompNode, Job<'a>, Vec<usize>)>);

impl<'a> JobGroup<'a> {
    /// Adds a job that follows earlier ones of the group, and fails if they do. Gives its number.
    pub fn push(
        &mut self,
        node: &'a CompNode,
        job: Job<'a>,
        after: impl IntoIterator<Item = usize>,
    ) -> usize {
        self.0.push((node, job, after.into_iter().collect()));
        self.0.len() - 1
    }

    /// Gives the jobs' markers. A node's jobs reach its backend by way of its `dispatcher`, or
    /// else of this thread.
    pub fn submit(
        self,
        dispatcher: impl Fn(&CompNode) -> Option<&'a Worker>,
    ) -> Result<Vec<Marker>> {
        let mut nodes = Vec::new();
        for &(node, ..) in &self.0 {
            if !nodes.contains(&node) {
                nodes.push_mut(node).check_takes_work()?;
            }
        }
        let mut tickets = Tickets::admit(nodes.iter().map(|node| node.stream()))?;
        let mut markers = Vec::<Marker>::new();
        for (node, job, after) in self.0 {
            let job = after.into_iter().fold(job, |job, it| job.after(markers[it].clone()));
            markers.push(job.hold(node.stream(), &mut tickets));
        }
        drop(tickets);
        let mut own = Vec::new();
        for node in nodes {
            let stream = node.stream().clone();
            match dispatcher(node).filter(|worker| worker.start().is_ok()) {
                Some(worker) => worker.push(move || stream.drain()),
                None => own.push(stream),
            }
        }
        // Inline nodes that wait only for each other can take turns here, and need no thread.
        while own.iter().filter(|stream| stream.advance()).count() > 0 {}
        own.iter().for_each(|stream| stream.drain());
        Ok(markers)
    }
}

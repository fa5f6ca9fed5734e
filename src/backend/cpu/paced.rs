//! Executing a batch on a page's main thread, without keeping the page from its user.
//!
//! Tasks that only compute go to a worker where there can be one. Otherwise they are done here, with
//! a pause between them whenever the page is due for its turn. Copies and users' callbacks never wait.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::Threads;
use super::recording::{Runner, TaskList};
use crate::backend::{AbortSignal, Batch, Op, TimeSpan, inside};
use crate::base::error::{Error, Result};
use crate::platform::{self, Leader};

pub(super) fn submit(batch: Batch, threads: Arc<Threads>) {
    platform::schedule(async move {
        let (start, mut execution) =
            (platform::now(), Execution { threads, abort: batch.abort, paused: Duration::ZERO });
        let outcome = {
            let mut commands = pin!(execution.execute(batch.commands));
            poll_fn(|context| inside(batch.stream, || commands.as_mut().poll(context))).await
        };
        let span = TimeSpan { start: start + execution.paused, end: platform::now() };
        batch.completion.complete(outcome.map(|()| span));
    });
}

struct Execution {
    threads: Arc<Threads>,
    abort: Option<AbortSignal>,
    /// The page's own time, which is no part of the batch's.
    paused: Duration,
}

impl Execution {
    fn runner(&self) -> Runner<'_> {
        Runner { threads: &self.threads, abort: self.abort.as_ref() }
    }

    async fn execute(&mut self, commands: Vec<Op>) -> Result<()> {
        for command in commands {
            match command {
                Op::Replay(recording) => self.replay(recording.downcast()?).await?,
                Op::Dispatch(_) | Op::Host(_) => {
                    self.replay(TaskList::new([command])?.into()).await?
                }
                _ => TaskList::execute(vec![command], self.runner())?,
            }
        }
        Ok(())
    }

    async fn replay(&mut self, list: Arc<TaskList>) -> Result<()> {
        let mut next = 0;
        while next < list.len() {
            let start = next;
            next += 1;
            if !list.is_pure(start) {
                list.replay_some(start..next, self.runner())?;
                continue;
            }
            // Handing a brief kernel over takes longer than running it, unless that brings in helpers.
            let stays = list.is_brief(start) && self.threads.count() == 1;
            let leader = || Leader::get().filter(|_| !stays);
            if !leader().is_some_and(Leader::expects_long_job) {
                let before = platform::now();
                platform::pause().await;
                self.paused += platform::now() - before;
            }

            let leader = leader();
            while leader.is_some() && next < list.len() && list.is_pure(next) {
                next += 1;
            }
            // We hold these for longer than the job does, so nothing of a user's is dropped on a worker.
            let (list, threads, abort) = (list.clone(), self.threads.clone(), self.abort.clone());
            let job = move || {
                let runner = Runner { threads: &threads, abort: abort.as_ref() };
                let mut outcome = Ok(());
                platform::contain(|| outcome = list.replay_some(start..next, runner))
                    .map_err(|message| Error::Execution(format!("panicked: {message}")))?;
                outcome
            };
            match leader {
                Some(leader) => leader.run(job).await?,
                None => job()?,
            }
        }
        Ok(())
    }
}

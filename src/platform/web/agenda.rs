//! The CPU's work on a page's main thread, which is done in order, but not all in one task.
//!
//! Work begins as it is scheduled, so what is short has ended by the time that the call returns.
//! What is long stops at a [`pause`], or goes to the [leader](super::leader), and the page can paint.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::engine::engine;

/// A program that queues more than this, and never waits, is held up as if all were done at once.
const LONGEST: usize = 256;

type Task = Pin<Box<dyn Future<Output = ()>>>;

thread_local! {
    static TASKS: RefCell<VecDeque<Task>> = const { RefCell::new(VecDeque::new()) };
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
    static IS_URGENT: Cell<bool> = const { Cell::new(false) };
}

/// Does `task` after all earlier ones. It has no waker: [`resume`] polls it again.
pub(crate) fn schedule(task: impl Future<Output = ()> + 'static) {
    TASKS.with_borrow_mut(|tasks| tasks.push_back(Box::pin(task)));
    work(LONGEST);
}

/// Goes on with the CPU's work, for a while.
pub fn resume() {
    work(usize::MAX);
}

/// Finishes the CPU's work, however long it takes, and says whether there was any. In one of its
/// callbacks, this does nothing.
pub(super) fn catch_up() -> bool {
    let is_behind = !IS_WORKING.get() && TASKS.with_borrow(|tasks| !tasks.is_empty());
    work(0);
    is_behind
}

fn work(may_remain: usize) {
    if IS_WORKING.replace(true) {
        return;
    }
    // A task may schedule others.
    while let Some(mut task) = TASKS.with_borrow_mut(VecDeque::pop_front) {
        IS_URGENT.set(TASKS.with_borrow(VecDeque::len) >= may_remain);
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            TASKS.with_borrow_mut(|tasks| tasks.push_front(task));
            break;
        }
    }
    IS_WORKING.set(false);
}

/// Whether the present task must end without returning to the page.
pub(super) fn is_urgent() -> bool {
    IS_URGENT.get()
}

/// Lets the page have its turn, if that is due.
pub(crate) async fn pause() {
    let is_due = || !is_urgent() && engine().is_some_and(|it| it.is_overdue());
    poll_fn(|_| if is_due() { Poll::Pending } else { Poll::Ready(()) }).await;
}

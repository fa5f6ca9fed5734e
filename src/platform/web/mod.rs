//! The platform's services in a browser, which has no process to speak of.
//!
//! One thread does all the queueing, and has JavaScript to itself. Workers only compute.

mod agenda;
mod engine;
mod generated;
mod leader;

use std::cmp::Ordering;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

pub use agenda::resume;
pub(crate) use agenda::{pause, schedule};
pub use engine::{Engine, set_engine};
pub(crate) use engine::{
    Helper, contain, has_helpers, is_page, logical_processors, now, resume_panic,
};
pub(crate) use generated::Generated;
pub(crate) use leader::Leader;
use wasm_bindgen_futures::js_sys::{self, Function, Reflect};
use wasm_bindgen_futures::wasm_bindgen::{JsCast, JsValue};

use crate::base::error::Result;

/// Whether a stream can have a thread of its own.
pub(crate) const HAS_THREADS: bool = false;

pub(crate) fn system_memory() -> Option<(u64, u64)> {
    None
}

pub(crate) fn processor_name() -> Option<String> {
    Some("WebAssembly".into())
}

pub(crate) fn unpin_thread() {}

pub(crate) fn pin_thread(_processor: usize) -> bool {
    false
}

pub(crate) fn prefer_huge_pages(_start: *mut u8, _len: usize) {}

pub(crate) fn at_exit(_handler: extern "C" fn()) {}

pub(crate) fn run_at_exit<F: Future>(_task: impl FnOnce() -> F + Send + 'static) {}

pub(crate) fn check_not_forked() -> Result<()> {
    Ok(())
}

pub(crate) fn with_deep_stack<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    work()
}

/// A page cannot wait, so this gives nothing unless the future needs only the CPU.
pub fn block_on<T>(future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(output);
        }
        if !agenda::catch_up() {
            return None;
        }
    }
}

/// Runs futures one after another, on the event loop.
pub(crate) struct TaskChain {
    /// Resolves when the latest task ends.
    last: Option<futures_channel::oneshot::Receiver<()>>,
}

impl TaskChain {
    pub fn new(_name: String) -> Self {
        Self { last: None }
    }

    pub fn push(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        let (running, ended) = futures_channel::oneshot::channel();
        let previous = self.last.replace(ended);
        wasm_bindgen_futures::spawn_local(async move {
            if let Some(previous) = previous {
                _ = previous.await;
            }
            task.await;
            drop(running);
        });
    }
}

/// A stable sort. Each use of the standard one is another 3 kB to download, so all share this one.
pub(crate) fn sort_by_key<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    #[inline(never)]
    fn order(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        order.sort_by(|&a, &b| compare(a, b));
        order
    }
    let order = order(items.len(), &|a, b| key(&items[a]).cmp(&key(&items[b])));
    let mut unsorted: Vec<_> = items.drain(..).map(Some).collect();
    items.extend(order.into_iter().filter_map(|index| unsorted[index].take()));
}

pub(crate) fn variable(_name: &str) -> Option<String> {
    None
}

/// Calls a method of `localStorage`, which a worker lacks and a page may be denied.
fn local_storage(method: &str, name: &str, text: &str) -> Option<JsValue> {
    let storage = Reflect::get(&js_sys::global(), &"localStorage".into()).ok()?;
    let method = Reflect::get(&storage, &method.into()).ok()?.dyn_into::<Function>().ok()?;
    method.call2(&storage, &format!("compnode/{name}").into(), &text.into()).ok()
}

/// A page has no files.
pub(crate) fn cache_folder() -> Option<std::path::PathBuf> {
    None
}

/// The text of a cache, which is empty if there is none.
pub(crate) fn read_cache(name: &str) -> String {
    local_storage("getItem", name, "").and_then(|it| it.as_string()).unwrap_or_default()
}

/// Adds to its end. A cache that cannot be written only costs time later.
pub(crate) fn add_to_cache(name: &str, text: &str) {
    local_storage("setItem", name, &(read_cache(name) + text));
}

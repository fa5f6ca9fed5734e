//! The crate's [`Engine`], on `../lib/threads`.
//!
//! A worker has none of wasm-bindgen's JavaScript, so only numbers cross here.

use std::cell::Cell;
use std::time::Duration;

use compnode::engine::{self, Engine};
use wasm_bindgen::prelude::*;

use crate::error::throw_internal;

type Main = Box<dyn FnOnce() + Send>;

#[allow(improper_ctypes, reason = "JavaScript only passes the pointers on")]
#[link(wasm_import_module = "../../threads/imports.js")]
unsafe extern "C" {
    safe fn processors() -> usize;
    safe fn now() -> f64;
    #[link_name = "isPage"]
    safe fn is_page() -> bool;
    #[link_name = "isOverdue"]
    safe fn is_overdue() -> bool;
    #[link_name = "wakePage"]
    safe fn wake_page();
    #[link_name = "sharesMemory"]
    safe fn shares_memory() -> bool;
    #[link_name = "runGenerated"]
    fn run_generated(id: u32, file: *const u8, len: usize, help: usize, argument: *mut ()) -> bool;
    /// Has a new worker call [`thread_main`] with the pointer.
    fn spawn(main: *mut Main);
    /// Calls [`call_contained`] with the pointer, and says whether that returned.
    fn contain(work: *mut &mut dyn FnMut()) -> bool;
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static LATEST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

pub struct JavaScript;

impl Engine for JavaScript {
    fn processors(&self) -> Option<usize> {
        Some(processors()).filter(|&count| count > 0)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos((now() * 1e6) as u64)
    }

    fn spawn(&self, main: Main) {
        // SAFETY: the pointer is handed to `thread_main` at most once.
        unsafe { spawn(Box::into_raw(Box::new(main))) };
    }

    fn contain(&self, mut work: &mut dyn FnMut()) -> Result<(), String> {
        // SAFETY: the pointer is used only during the call.
        let has_returned = unsafe { contain(&raw mut work) };
        let message = || LATEST_PANIC.take().unwrap_or_else(|| "see the console".into());
        has_returned.then_some(()).ok_or_else(message)
    }

    fn throw(&self, message: String) -> ! {
        LATEST_PANIC.set(Some(message.clone()));
        if IS_WORKER.get() { std::process::abort() } else { throw_internal(&message) }
    }

    fn is_page(&self) -> bool {
        !IS_WORKER.get() && is_page()
    }

    fn is_overdue(&self) -> bool {
        is_overdue()
    }

    fn wake_page(&self) {
        wake_page();
    }

    fn shares_memory(&self) -> bool {
        IS_WORKER.get() || shares_memory()
    }

    unsafe fn run_generated(&self, id: u32, file: &[u8], help: usize, argument: *mut ()) -> bool {
        // SAFETY: the file is only read, and the caller answers for what it does.
        unsafe { run_generated(id, file.as_ptr(), file.len(), help, argument) }
    }
}

/// # Safety
/// `main` must be what [`spawn`] was given.
#[unsafe(export_name = "threadMain")]
unsafe extern "C" fn thread_main(main: *mut Main) {
    IS_WORKER.set(true);
    // SAFETY: it came from `Box::into_raw`, and nobody else has it.
    let main = unsafe { Box::from_raw(main) };
    main();
}

/// # Safety
/// `work` must be what a call of [`contain`] that has not yet returned was given.
#[unsafe(export_name = "callContained")]
unsafe extern "C" fn call_contained(work: *mut &mut dyn FnMut()) {
    // SAFETY: that call has the only other reference, and is waiting for us.
    unsafe { (*work)() };
}

#[wasm_bindgen]
pub fn resume() {
    engine::resume();
}

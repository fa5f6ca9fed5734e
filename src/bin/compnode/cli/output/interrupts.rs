//! Putting off the signals that end the process, while its files are half written.

use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::atomic::{AtomicI32, Ordering};

#[cfg(unix)]
const SIGNALS: [c_int; 5] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGXFSZ];
#[cfg(not(unix))]
const SIGNALS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];

/// The signal that has been put off, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: c_int) {
    PENDING.store(signal, Ordering::SeqCst);
}

/// While it lives, a signal is only noted. Dropping it gives the signal its usual effect.
pub struct Interrupts {
    former: [libc::sighandler_t; SIGNALS.len()],
}

impl Interrupts {
    pub fn defer() -> Self {
        let handler = note as extern "C" fn(c_int) as libc::sighandler_t;
        // SAFETY: the handler only stores to an atomic, which is allowed during a signal.
        let former = SIGNALS.map(|signal| unsafe {
            let former = libc::signal(signal, handler);
            // What `nohup` or a shell has the process ignore stays ignored.
            if former == libc::SIG_IGN {
                libc::signal(signal, former);
            }
            former
        });
        Self { former }
    }

    /// Fails once a signal has come.
    pub fn check(&self) -> io::Result<()> {
        match PENDING.load(Ordering::SeqCst) {
            0 => Ok(()),
            _ => Err(io::Error::other("interrupted")),
        }
    }

    /// A writer that fails once a signal has come, so that a long file need not be finished.
    pub fn watch(&self, to: impl Write) -> impl Write {
        Watched(self, to)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        for (signal, former) in SIGNALS.into_iter().zip(self.former) {
            // SAFETY: this is the handler that the signal had before.
            unsafe { libc::signal(signal, former) };
        }
        let pending = PENDING.swap(0, Ordering::SeqCst);
        if pending != 0 {
            // SAFETY: the signal was sent to this process, and now does what it would have done.
            unsafe { libc::raise(pending) };
        }
    }
}

struct Watched<'a, W>(&'a Interrupts, W);

impl<W: Write> Write for Watched<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.check()?;
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

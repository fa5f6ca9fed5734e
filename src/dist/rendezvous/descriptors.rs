//! The process's file descriptors, of which each rank takes one.

use std::time::{Duration, Instant};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Says when they have run out. ZeroMQ itself then only stops accepting connections.
pub(super) struct Descriptors {
    limit: Option<u64>,
    checked: Instant,
    are_exhausted: bool,
}

impl Descriptors {
    /// Raises the soft limit, which is often 1,024, as far as the hard one.
    pub fn claim_all() -> Self {
        let limit = rlimit::increase_nofile_limit(u64::MAX).ok();
        Self { limit, checked: Instant::now(), are_exhausted: false }
    }

    pub fn check(&mut self, now: Instant) {
        let Some(limit) = self.limit.filter(|_| now >= self.checked + CHECK_EVERY) else { return };
        self.checked = now;
        let is_exhaustion = |it: std::io::Error| it.raw_os_error() == Some(libc::EMFILE);
        let are_exhausted = std::io::pipe().is_err_and(is_exhaustion);
        if are_exhausted && !self.are_exhausted {
            log::error!(
                "the rendezvous server has used its {limit} file descriptors, and no more ranks can \
                 connect; raise the hard limit, which `ulimit -Hn` shows"
            );
        }
        self.are_exhausted = are_exhausted;
    }
}

//! Taking turns at a folder with other processes.

use std::fs::File;
use std::path::Path;

/// Held until it is dropped, or the process ends in any way. It leaves no file behind.
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Waits for the folder. Gives nothing if it cannot be locked, as on some network file systems.
    #[cfg(unix)]
    pub fn take(folder: &Path) -> Option<Self> {
        let file = File::open(folder).ok()?;
        if let Err(error) = file.try_lock() {
            let std::fs::TryLockError::WouldBlock = error else { return None };
            announce_wait(folder);
            file.lock().ok()?;
        }
        Some(Self { _file: file })
    }

    /// Windows cannot lock a folder, but has files that one process opens at a time, and that vanish
    /// when they are closed.
    #[cfg(windows)]
    pub fn take(folder: &Path) -> Option<Self> {
        use std::os::windows::fs::OpenOptionsExt;
        const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
        const ERROR_SHARING_VIOLATION: i32 = 32;
        let mut options = File::options();
        options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        let announcement = std::sync::Once::new();
        loop {
            match options.open(folder.join(".compnode.lock")) {
                Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => {
                    announcement.call_once(|| announce_wait(folder));
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
                opened => return Some(Self { _file: opened.ok()? }),
            }
        }
    }
}

fn announce_wait(folder: &Path) {
    log::warn!("waiting for another process to finish with {}", folder.display());
}

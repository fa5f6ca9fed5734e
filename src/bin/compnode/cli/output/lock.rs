//! Taking turns at a folder with other commands.
//!
//! The lock is on a file of our own, since the caller may hold one on the folder, as `flock DIR` does.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use super::interrupts::Interrupts;

/// Held until it is dropped, or the process ends in any way. Dropping it removes its file.
pub struct FolderLock {
    #[cfg(unix)]
    path: std::path::PathBuf,
    _file: File,
}

impl FolderLock {
    /// Waits for the folder, and fails if an interrupt comes first. Gives nothing if the folder
    /// cannot be locked, as on some network file systems.
    pub fn take(folder: &Path, interrupts: &Interrupts) -> io::Result<Option<Self>> {
        let announcement = Once::new();
        loop {
            match Self::try_take(&folder.join(".compnode.lock")) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => interrupts.check()?,
                taken => return Ok(taken.ok()),
            }
            announcement.call_once(|| {
                log::warn!("waiting for another process to finish with {}", folder.display());
            });
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[cfg(unix)]
    fn try_take(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::OpenOptionsExt;
        let open = |writes| {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            File::options().read(true).write(writes).create(writes).custom_flags(flags).open(path)
        };
        // NFS locks only a file that is open for writing, but another user's may be read-only.
        let file = open(true).or_else(|_| open(false))?;
        let locked = match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Err(ErrorKind::WouldBlock.into()),
            locked => locked,
        };
        // From here on, a failure removes the file too.
        let lock = Self { path: path.into(), _file: file };
        locked?;
        // The former holder may have removed the file between its opening and its locking.
        if lock.is_in_place() { Ok(lock) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    #[cfg(unix)]
    fn is_in_place(&self) -> bool {
        use super::destinations::identity;
        identity(self._file.metadata()) == identity(fs::symlink_metadata(&self.path))
    }

    /// Windows has files that one process opens at a time, and that vanish when they are closed.
    #[cfg(windows)]
    fn try_take(path: &Path) -> io::Result<Self> {
        use std::os::windows::fs::OpenOptionsExt;
        const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
        const ERROR_SHARING_VIOLATION: i32 = 32;
        let mut options = File::options();
        options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        match options.open(path) {
            Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => {
                Err(ErrorKind::WouldBlock.into())
            }
            opened => Ok(Self { _file: opened? }),
        }
    }
}

#[cfg(unix)]
impl Drop for FolderLock {
    fn drop(&mut self) {
        if self.is_in_place() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// What a folder is, whichever path leads to it: a mount or a change of case gives it another. The
/// inode comes first in the order, since machines that share a folder number its device differently.
#[cfg(unix)]
pub fn folder_id(folder: &Path) -> io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(folder).map(|it| (it.ino(), it.dev()))
}

#[cfg(windows)]
pub fn folder_id(folder: &Path) -> io::Result<std::path::PathBuf> {
    fs::canonicalize(folder)
}

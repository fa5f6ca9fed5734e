//! Opening operator libraries, and keeping each open for as long as anything from it lives.
//!
//! A library belongs to the loaders that it registers, and a loader to the table and its operators.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::abi::Init;
use super::api::{GETTER, mgb_get_extern_c_opr_api_versioned};
use crate::base::error::{Error, Result, invalid, listed};
use crate::node;
use crate::ops::external::{Loader, LoaderInfo, loaders, unregister_loader};
use crate::platform;

const DEFAULT_INIT: &str = "mgb_c_opr_init";

pub(super) struct Library {
    path: PathBuf,
    init: Option<String>,
    /// Set only once its constructors have run, and perhaps registered.
    handle: OnceLock<libloading::Library>,
}

/// A library that is being loaded, and how its attempts to register have ended.
struct Loading {
    library: Arc<Library>,
    registered: Vec<String>,
    refusals: Vec<Error>,
}

thread_local! {
    static LOADING: RefCell<Option<Loading>> = const { RefCell::new(None) };
}

static OPEN: Mutex<Vec<Weak<Library>>> = Mutex::new(Vec::new());

/// The loaders that C code has unregistered since the last load.
static RETIRED: Mutex<Vec<Arc<Loader>>> = Mutex::new(Vec::new());

/// Loads the C plug-in in the file `path`, and gives the loaders that it has registered: from its
/// function `mgb_c_opr_init` if it has one, or from its constructors.
///
/// The library is closed once those are [unregistered](super::super::unregister_loader) and their
/// operators are dropped. Until they are unregistered, loading it again only lists them.
///
/// # Safety
/// The library's code runs in this process. It must be sound, and keep to `extern_c_opr.h` for
/// every blob, tensor and parameter that it is given.
pub unsafe fn load_library(path: impl AsRef<Path>) -> Result<Vec<LoaderInfo>> {
    // SAFETY: the caller vouches for the library.
    unsafe { load(path.as_ref(), None) }
}

/// The same for a plug-in whose init function is called `init`, by way of `MGB_C_OPR_INIT_FUNC`.
///
/// # Safety
/// As for [`load_library`]; and `init` must name an init function, if anything.
pub unsafe fn load_library_with_init(
    path: impl AsRef<Path>,
    init: &str,
) -> Result<Vec<LoaderInfo>> {
    // SAFETY: the caller vouches for the library.
    unsafe { load(path.as_ref(), Some(init)) }
}

/// # Safety
/// As for [`load_library`].
unsafe fn load(given: &Path, init: Option<&str>) -> Result<Vec<LoaderInfo>> {
    /// Init functions are not written to run side by side.
    static TURN: Mutex<()> = Mutex::new(());
    platform::check_not_forked()?;
    let _turn = TURN.lock();
    let retired = std::mem::take(&mut *RETIRED.lock());
    drop(retired);

    let named = |error: Error| error.within(format_args!("the plug-in {}", given.display()));
    // A whole path, since the system would search its own folders for a bare name.
    let path = given.canonicalize().map_err(|error| named(error.into()))?;
    let own =
        || Vec::from_iter(loaders().into_iter().filter(|it| it.library.as_ref() == Some(&path)));
    let is_loaded = open_libraries().iter().any(|it| it.path == path && it.init.as_deref() == init);
    if is_loaded && !own().is_empty() {
        return Ok(own());
    }

    let (init, handle) = (init.map(String::from), OnceLock::new());
    let library = Arc::new(Library { path: path.clone(), init, handle });
    OPEN.lock().push(Arc::downgrade(&library));
    LOADING.set(Some(Loading { library: library.clone(), registered: vec![], refusals: vec![] }));
    // SAFETY: the caller vouches for the library.
    let started = unsafe { library.start() };
    let Loading { registered, refusals, .. } = LOADING.take().expect("it was set above");
    node::finalize_before_loaded_libraries();

    let failure = match started {
        Err(error) => error,
        Ok(_) if !registered.is_empty() => {
            refusals.into_iter().for_each(|refusal| log::warn!("{}", named(refusal)));
            return Ok(own());
        }
        Ok(_) if !refusals.is_empty() => invalid!("it registered no loader: {}", listed(refusals)),
        Ok(Started::ByInit) => invalid!("its init function registered no loader"),
        Ok(Started::ByItself) => {
            invalid!("it has no function {DEFAULT_INIT}, and registered no loader by itself")
        }
    };
    registered.iter().for_each(|name| _ = unregister_loader(name));
    Err(named(failure))
}

enum Started {
    ByInit,
    ByItself,
}

impl Library {
    /// Runs its constructors and its init function.
    ///
    /// # Safety
    /// As for [`load_library`].
    unsafe fn start(&self) -> Result<Started> {
        // SAFETY: the caller vouches for the library.
        let opened = unsafe { open(&self.path) }.map_err(cannot_open)?;
        let handle = self.handle.get_or_init(|| opened);
        // SAFETY: the caller vouches that a symbol of this name is an init function.
        let init = unsafe { handle.get::<Init>(self.init.as_deref().unwrap_or(DEFAULT_INIT)) };
        match (init, &self.init) {
            (Ok(init), _) => {
                // SAFETY: as above.
                unsafe { init(mgb_get_extern_c_opr_api_versioned) };
                Ok(Started::ByInit)
            }
            (Err(_), None) => Ok(Started::ByItself),
            (Err(_), Some(name)) => Err(invalid!("it has no function {name}")),
        }
    }
}

/// Resolves every symbol now. Left until its first use, a missing one would end the process.
///
/// # Safety
/// As for [`load_library`].
#[cfg(unix)]
unsafe fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: the caller vouches for the library.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

/// # Safety
/// As for [`load_library`].
#[cfg(not(unix))]
unsafe fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller vouches for the library.
    unsafe { libloading::Library::new(path) }
}

fn cannot_open(error: libloading::Error) -> Error {
    let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
    if !cause.contains(GETTER) {
        return invalid!("it cannot be opened: {cause}");
    }
    invalid!(
        "it calls {GETTER}, which this program does not export; add this line to the program's \
         build.rs: println!(\"cargo::rustc-link-arg={}\");",
        env!("COMPNODE_EXPORT_GETTER")
    )
}

fn open_libraries() -> Vec<Arc<Library>> {
    let mut open = OPEN.lock();
    open.retain(|library| library.strong_count() > 0);
    open.iter().filter_map(Weak::upgrade).collect()
}

/// The path of the library whose code is calling, and what keeps that open. Outside a load there
/// is no telling which it is, so all are kept.
pub(super) fn of_caller() -> (Option<PathBuf>, Vec<Arc<Library>>) {
    match with_loading(|loading| loading.library.clone()) {
        Some(library) => (Some(library.path.clone()), vec![library]),
        None => (None, open_libraries()),
    }
}

/// Takes the name of a loader that C code has registered, or why it could not.
pub(super) fn note_registration(outcome: Result<String>) {
    let noted = with_loading(|loading| match outcome.clone() {
        Ok(name) => loading.registered.push(name),
        Err(refusal) => loading.refusals.push(refusal),
    });
    if let (None, Err(refusal)) = (noted, outcome) {
        log::warn!("a plug-in could not register: {refusal}");
    }
}

/// Keeps a loader that C code has unregistered until the next load. To drop it now could close the
/// very library that is calling, as from its destructor at exit.
pub(super) fn retire(loader: Arc<Loader>) {
    RETIRED.lock().push(loader);
}

fn with_loading<T>(work: impl FnOnce(&mut Loading) -> T) -> Option<T> {
    LOADING.try_with(|loading| loading.borrow_mut().as_mut().map(work)).ok()?
}

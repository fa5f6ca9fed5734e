//! The functions that a plug-in calls. None of them lets a panic out.

use std::ffi::{CStr, c_char, c_int};

use super::abi::{self, Api, Version};
use super::descriptor::Descriptor;
use super::library;
use crate::base::error::{Result, catch_panic, ensure, invalid};
use crate::ops::external::{Loader, LoaderInfo};

pub(super) const GETTER: &str = "mgb_get_extern_c_opr_api_versioned";

/// The table that a plug-in registers through decides the layout of its descriptors.
#[unsafe(no_mangle)]
pub(super) extern "C" fn mgb_get_extern_c_opr_api_versioned(version: c_int) -> *const Api {
    static V23: Api = Api { register_loader: register::<false>, unregister_loader: unregister };
    static V24: Api = Api { register_loader: register::<true>, unregister_loader: unregister };
    match version {
        0x23 => &V23,
        0x24 => &V24,
        _ => std::ptr::null(),
    }
}

/// # Safety
/// `loader` must be null, or a loader of that version.
unsafe extern "C" fn register<const IS_V24: bool>(loader: *const abi::Loader) -> c_int {
    let version = if IS_V24 { Version::V24 } else { Version::V23 };
    let registered = catch_panic(|| {
        // SAFETY: a plug-in passes null or a loader.
        let outcome = unsafe { try_to_register(loader.as_ref(), version) };
        let is_registered = outcome.is_ok();
        library::note_registration(outcome);
        is_registered
    });
    registered.unwrap_or(false).into()
}

/// Gives the loader's name.
///
/// # Safety
/// The loader must keep to the interface of `version`.
unsafe fn try_to_register(loader: Option<&abi::Loader>, version: Version) -> Result<String> {
    let loader = loader.ok_or_else(|| invalid!("the loader is null"))?;
    // SAFETY: the caller vouches for the name.
    let name = unsafe { text(loader.name) }?;
    let create = loader.create_desc;
    let create = create.ok_or_else(|| invalid!("the loader {name:?} has a null create_desc"))?;
    let (library, keep_open) = library::of_caller();
    let create = move |data: &[u8], inputs| {
        let _ = &keep_open;
        // SAFETY: the caller vouches for the function, and an operator keeps its loader alive.
        unsafe { Descriptor::create(create, version, inputs, data) }
    };
    Loader::new(LoaderInfo { name: name.into(), library }, create).register()?;
    Ok(name.into())
}

/// # Safety
/// `name` must be null or a string.
unsafe extern "C" fn unregister(name: *const c_char) -> c_int {
    let removed = catch_panic(|| {
        // SAFETY: a plug-in passes null or a string.
        let loader = unsafe { text(name) }.ok().and_then(Loader::unregister);
        loader.map(library::retire).is_some()
    });
    removed.unwrap_or(false).into()
}

/// # Safety
/// `name` must be null, or a string that lives for `'a`.
unsafe fn text<'a>(name: *const c_char) -> Result<&'a str> {
    ensure!(!name.is_null(), "the loader's name is null");
    // SAFETY: the caller vouches for it.
    let name = unsafe { CStr::from_ptr(name) };
    name.to_str().map_err(|_| invalid!("the loader's name {name:?} is not UTF-8"))
}

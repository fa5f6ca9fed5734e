//! The crate's errors as the package's classes.

use compnode::Error;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "../../errors.js")]
extern "C" {
    #[wasm_bindgen(js_name = createError)]
    fn create_error(code: &str, message: &str) -> JsValue;
}

pub type Result<T> = std::result::Result<T, Thrown>;

/// What JavaScript will catch.
pub struct Thrown(pub JsValue);

impl From<Error> for Thrown {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(_) => "invalid",
            Error::Unsupported(_) => "unsupported",
            Error::DeviceNotFound(_) => "device-not-found",
            Error::OutOfMemory { .. } => "out-of-memory",
            Error::Busy(_) => "busy",
            Error::Execution(_) => "execution",
            Error::Aborted(_) => "aborted",
            Error::DeviceLost(_) => "device-lost",
            Error::Finalized(_) => "finalized",
            Error::Io { .. } => "io",
            _ => "internal",
        };
        Self(create_error(code, &error.to_string()))
    }
}

impl From<Thrown> for JsValue {
    fn from(thrown: Thrown) -> Self {
        thrown.0
    }
}

pub fn invalid(message: String) -> Thrown {
    Error::Invalid(message).into()
}

pub fn out_of_memory(bytes: usize) -> Thrown {
    let message = format!("out of memory: cannot allocate {bytes} bytes: the system refused");
    Thrown(create_error("out-of-memory", &message))
}

/// Leaves the module by an exception that says what happened, where a panic would only trap.
pub fn throw_internal(message: &str) -> ! {
    wasm_bindgen::throw_val(create_error("internal", message))
}

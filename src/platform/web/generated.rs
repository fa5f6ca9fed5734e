//! Running WebAssembly that was generated at run time.
//!
//! Such a module imports `host.memory` and `host.help`, and exports `run`. Both functions take a pointer.

pub(crate) use chosen::Generated;

/// In the npm package any thread may run it, and each needs an instance of its own.
#[cfg(for_size)]
mod chosen {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use crate::platform::system::engine::engine;

    pub(crate) struct Generated {
        id: u32,
        file: Vec<u8>,
        help: usize,
    }

    impl Generated {
        pub fn shares_memory() -> bool {
            engine().is_some_and(|it| it.shares_memory())
        }

        /// `help` is a function pointer. Gives nothing if the engine will not compile `file`.
        pub fn new(file: Vec<u8>, help: usize) -> Option<Self> {
            static NEXT_ID: AtomicU32 = AtomicU32::new(0);
            let id = NEXT_ID.fetch_add(1, Relaxed);
            // SAFETY: without an argument, nothing is run.
            let compiles =
                unsafe { engine()?.run_generated(id, &file, help, std::ptr::null_mut()) };
            compiles.then_some(Self { id, file, help })
        }

        /// # Safety
        /// The module must be safe to run with `argument`, which must not be null.
        pub unsafe fn call(&self, argument: *mut ()) {
            let engine = engine().expect("it was there when the module was compiled");
            // SAFETY: the caller promises that.
            let has_run = unsafe { engine.run_generated(self.id, &self.file, self.help, argument) };
            assert!(has_run, "the engine no longer compiles a kernel");
        }
    }
}

#[cfg(not(for_size))]
mod chosen {
    use wasm_bindgen_futures::js_sys::WebAssembly::{Instance, Module, Table};
    use wasm_bindgen_futures::js_sys::{Function, Object, Reflect, Uint8Array};
    use wasm_bindgen_futures::wasm_bindgen::{self, JsCast, JsValue};

    pub(crate) struct Generated(Function);

    impl Generated {
        pub fn shares_memory() -> bool {
            false
        }

        /// `help` is a function pointer. Gives nothing if the engine will not compile `file`.
        pub fn new(file: Vec<u8>, help: usize) -> Option<Self> {
            let help =
                wasm_bindgen::function_table().unchecked_into::<Table>().get(help as u32).ok()?;
            let (imports, host) = (Object::new(), Object::new());
            Reflect::set(&host, &"memory".into(), &wasm_bindgen::memory()).ok()?;
            Reflect::set(&host, &"help".into(), &help).ok()?;
            Reflect::set(&imports, &"host".into(), &host).ok()?;
            let module = Module::new(&Uint8Array::from(&file[..])).ok()?;
            let exports = Instance::new(&module, &imports).ok()?.exports();
            Some(Self(Reflect::get(&exports, &"run".into()).ok()?.unchecked_into()))
        }

        /// # Safety
        /// The module must be safe to run with `argument`.
        pub unsafe fn call(&self, argument: *mut ()) {
            if let Err(exception) = self.0.call1(&JsValue::UNDEFINED, &(argument as usize).into()) {
                wasm_bindgen::throw_val(exception);
            }
        }
    }
}

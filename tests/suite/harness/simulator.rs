//! The levers of the simulated libraries, which `scripts/simulate` puts in place.

use std::ffi::{CStr, CString, c_char, c_int, c_longlong, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, Once};
use std::{env, fs};

use super::{DeviceType, leave_out_once};

/// One vendor's libraries. See `tests/simulator/engine/control.h`.
pub struct Simulator {
    /// What the names of its counters and functions begin with.
    prefix: &'static str,
    count: extern "C" fn(*const c_char) -> c_longlong,
    fail: extern "C" fn(*const c_char, c_int, c_int),
    take_call: extern "C" fn() -> *const c_char,
    hold: extern "C" fn(bool),
    delay: extern "C" fn(c_longlong),
}

impl Simulator {
    /// CUDA's, once its devices have been found. No node is loaded.
    pub async fn find() -> Option<Self> {
        if super::cuda_is_present().await { Self::of(DeviceType::Cuda) } else { None }
    }

    /// `None` once it has been said that something is left out. No vendor's library is opened.
    pub fn of(vendor: DeviceType) -> Option<Self> {
        Self::open(match vendor {
            DeviceType::Cuda => "cuda/",
            DeviceType::Rocm => "rocm/",
            DeviceType::Cambricon => "cambricon/",
            DeviceType::Atlas => "atlas/",
            _ => panic!("{vendor:?} is not simulated"),
        })
    }

    /// The same for all vendors together.
    pub fn of_all() -> Option<Self> {
        Self::open("")
    }

    fn open(prefix: &'static str) -> Option<Self> {
        static SAID: Once = Once::new();
        // SAFETY: the library is never closed, and the types are those of its header.
        unsafe {
            /// # Safety
            /// `F` must be the type of the function `name`.
            unsafe fn lever<F>(engine: *mut c_void, name: &CStr) -> F {
                // SAFETY: `F` is a function pointer, so null is `None`.
                let found: Option<F> =
                    unsafe { std::mem::transmute_copy(&libc::dlsym(engine, name.as_ptr())) };
                found.unwrap()
            }
            let engine = libc::dlopen(c"libcompnode_sim.so".as_ptr(), libc::RTLD_NOW);
            if engine.is_null() {
                leave_out_once(&SAID, "the simulator; `scripts/simulate cargo test` has it");
                return None;
            }
            Some(Self {
                prefix,
                count: lever(engine, c"compnode_sim_count"),
                fail: lever(engine, c"compnode_sim_fail"),
                take_call: lever(engine, c"compnode_sim_take_call"),
                hold: lever(engine, c"compnode_sim_hold"),
                delay: lever(engine, c"compnode_sim_delay"),
            })
        }
    }

    fn name(&self, name: &str) -> CString {
        CString::new(format!("{}{name}", self.prefix)).unwrap()
    }

    /// The number of calls so far to a function, or the value of another counter.
    pub fn count(&self, counter: &str) -> i64 {
        (self.count)(self.name(counter).as_ptr())
    }

    /// Lets `skip` calls pass, and makes the next return `status`. A status of 0 takes that back.
    /// The function `*` is any, and `kernel` is a kernel's execution.
    pub fn fail(&self, function: &str, skip: i32, status: i32) {
        (self.fail)(self.name(function).as_ptr(), skip, status);
    }

    /// The functions called since any vendor's were last taken, in order. One that was made to
    /// fail ends with `!`.
    pub fn take_calls(&self) -> Vec<&'static str> {
        std::iter::repeat_with(|| (self.take_call)())
            .take_while(|call| !call.is_null())
            // SAFETY: the simulator keeps each name for good.
            .map(|call| unsafe { CStr::from_ptr(call) }.to_str().unwrap())
            .filter_map(|call| call.strip_prefix(self.prefix))
            .collect()
    }

    /// While held, no vendor's devices make progress.
    pub fn hold(&self, held: bool) {
        (self.hold)(held);
    }

    /// With a seed, every vendor's streams overtake each other at random.
    pub fn delay(&self, seed: Option<u32>) {
        (self.delay)(seed.map_or(-1, i64::from));
    }

    /// `LD_LIBRARY_PATH` for a child with other libraries. A variant is `rocm-6`, `nvrtc-13`, or
    /// `no-` and a library's name without its `lib`. The first wins. To hide symbols, set
    /// `COMPNODE_SIM_HIDE`.
    pub fn library_path(&self, variants: &[&str]) -> String {
        let root = env::var("COMPNODE_SIM_LIBRARIES").unwrap();
        let mut folders: Vec<_> = variants.iter().map(|it| format!("{root}/{it}")).collect();
        assert!(folders.iter().all(|it| Path::new(it).is_dir()), "what is {variants:?}?");
        folders.push(env::var("LD_LIBRARY_PATH").unwrap());
        folders.join(":")
    }

    /// Builds a stand-in for a Cambricon or an Atlas kernel binary. See `tests/simulator/standin`.
    pub fn stand_in(&self, source: &str) -> Vec<u8> {
        static BUILDING: Mutex<()> = Mutex::new(());
        let _turn = BUILDING.lock();
        let mut hasher = DefaultHasher::new();
        source.hash(&mut hasher);
        // The folder is named for the headers' content, among much else.
        let folder = env::var("COMPNODE_SIM_LIBRARIES").unwrap();
        let path = format!("{folder}/stand-in-{:x}", hasher.finish());
        if !Path::new(&path).exists() {
            let partial = format!("{path}.{}", std::process::id());
            let headers = format!("{}/standin", env::var("COMPNODE_SIM_SOURCE").unwrap());
            let mut compiler = Command::new("g++")
                .args(["-std=c++17", "-O1", "-shared", "-fPIC", "-I", &headers])
                .args(["-o", &partial, "-x", "c++", "-"])
                .stdin(Stdio::piped())
                .spawn()
                .unwrap();
            compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
            assert!(compiler.wait().unwrap().success(), "the kernel does not compile");
            fs::rename(partial, &path).unwrap();
        }
        fs::read(path).unwrap()
    }
}

//! What a recorded CPU replay adds to a call of a C plug-in, beside the same function called bare.
//!
//! `cargo bench --bench plugin` fails if that is over 50 ns. It needs `cc`.

#[cfg(not(unix))]
fn main() {}

#[cfg(unix)]
use unix::main;

#[cfg(unix)]
mod unix {
    use std::error::Error;
    use std::ffi::c_void;
    use std::process::{Command, ExitCode};
    use std::time::Instant;

    use compnode::{CompNode, DType, Graph, Tensor, plugin};

    const CALLS: usize = 1000;
    const ROUNDS: usize = 2001;
    const TARGET_NS: f64 = 50.0;
    const FACTOR: f32 = 1.001;
    const X: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

    type CreateBare = extern "C" fn(f32) -> *mut c_void;
    type RunBare = unsafe extern "C" fn(*const *mut c_void, usize, *mut [f32; 4]);

    /// Gives the result, and the nanoseconds per call.
    fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
        let start = Instant::now();
        (work(), start.elapsed().as_secs_f64() * 1e9 / CALLS as f64)
    }

    fn median(values: impl Iterator<Item = f64>) -> f64 {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    }

    pub fn main() -> Result<ExitCode, Box<dyn Error>> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("libscale.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/plugin.c");
        let mut compile = Command::new("cc");
        compile.args(["-std=c99", "-O2", "-shared", "-fPIC", source, "-o"]).arg(&path);
        assert!(compile.status()?.success(), "the plug-in does not compile");
        // SAFETY: the library is ours.
        let library =
            unsafe { plugin::load_library(&path).map(|_| libloading::Library::new(&path)) }??;
        // SAFETY: these are the functions' types in `plugin.c`.
        let (create, run_bare) = unsafe {
            (library.get::<CreateBare>("create_bare")?, library.get::<RunBare>("run_bare")?)
        };

        let chain = Vec::from_iter((0..CALLS).map(|_| create(FACTOR)));
        let graph = Graph::new(&CompNode::load_blocking("cpu:default")?);
        let mut y = graph.input("x", DType::F32, [4])?;
        for _ in 0..CALLS {
            y = graph.external("scale", FACTOR.to_le_bytes(), [&y])?.remove(0);
        }
        let (mut sequence, x) = (graph.compile([("y", y)])?, Tensor::from_slice([4], &X)?);

        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let mut values = X;
            // SAFETY: the chain has this many descriptors.
            let ((), bare) = timed(|| unsafe { run_bare(chain.as_ptr(), CALLS, &raw mut values) });
            let (outputs, replayed) = timed(|| sequence.run_blocking([("x", &x)]));
            assert_eq!(outputs?["y"].as_slice::<f32>()?, values);
            rounds.push([replayed, bare, replayed - bare]);
        }
        let [replayed, bare, added] = [0, 1, 2].map(|at| median(rounds.iter().map(|it| it[at])));
        println!("| Work | Replayed | Bare | Added |\n|---|---|---|---|");
        println!("| A plug-in on four floats | {replayed:.1} ns | {bare:.1} ns | {added:.1} ns |");
        if added > TARGET_NS {
            eprintln!("the time added is above its target of {TARGET_NS} ns");
            return Ok(ExitCode::FAILURE);
        }
        Ok(ExitCode::SUCCESS)
    }
}

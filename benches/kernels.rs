//! Times WGSL on one CPU thread beside vectorised Rust, and fails if it is too far behind.

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
fn main() -> compnode::Result<std::process::ExitCode> {
    native::main()
}

#[cfg(not(target_family = "wasm"))]
#[expect(clippy::disallowed_methods, reason = "this is native")]
mod native {
    use std::hint::black_box;
    use std::process::ExitCode;
    use std::time::{Duration, Instant};

    use compnode::{Argument, Buffer, CompNode, Kernel, Result};
    use rten_simd::{Isa, SimdOp};

    const SIDE: usize = 2048;
    const LEN: usize = SIDE * SIDE;
    const FACTOR: f32 = 0.25;
    const ROUNDS: usize = 31;

    const BINDINGS: &str = "
        struct Params { factor: f32, width: u32, height: u32 }
        @group(0) @binding(0) var<uniform> params: Params;
        @group(0) @binding(1) var<storage, read> input: array<f32>;
        @group(0) @binding(2) var<storage, read_write> output: array<f32>;";

    const SAXPY: &str = "
        @compute @workgroup_size(256)
        fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x < arrayLength(&output) {
                output[id.x] = params.factor * input[id.x] + output[id.x];
            }
        }";

    const STENCIL_WITH_CHECK: &str = "
        @compute @workgroup_size(16, 16)
        fn main(@builtin(global_invocation_id) id: vec3u) {
            let w = params.width;
            if id.x == 0 || id.y == 0 || id.x >= w - 1 || id.y >= params.height - 1 {
                return;
            }
            let i = id.y * w + id.x;
            let around = input[i - 1] + input[i + 1] + input[i - w] + input[i + w];
            output[i] = params.factor * around - input[i];
        }";

    const STENCIL_WITH_CLAMPS: &str = "
        fn at(p: vec2i) -> f32 {
            let size = vec2i(vec2(params.width, params.height));
            let inside = clamp(p, vec2(0), size - 1);
            return input[inside.y * size.x + inside.x];
        }

        @compute @workgroup_size(16, 16)
        fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x >= params.width || id.y >= params.height {
                return;
            }
            let p = vec2i(id.xy);
            let around =
                at(p - vec2(1, 0)) + at(p + vec2(1, 0)) + at(p - vec2(0, 1)) + at(p + vec2(0, 1));
            output[id.y * params.width + id.x] = params.factor * around - at(p);
        }";

    #[derive(Clone, Copy)]
    enum Work {
        Saxpy,
        Stencil { edges: bool },
    }

    pub fn main() -> Result<ExitCode> {
        let tiles = [SIDE / 16; 2];
        let cases = [
            ("saxpy", SAXPY, [LEN / 256, 1], Work::Saxpy, 4.0),
            (
                "stencil, edge check",
                STENCIL_WITH_CHECK,
                tiles,
                Work::Stencil { edges: false },
                12.0,
            ),
            ("stencil, clamps", STENCIL_WITH_CLAMPS, tiles, Work::Stencil { edges: true }, 12.0),
        ];
        // This node computes on the caller's thread.
        let node = CompNode::load_blocking("cpu:default")?;
        let mut status = ExitCode::SUCCESS;
        println!("{LEN} floats on one thread; the fastest of {ROUNDS} alternations");
        println!(
            "{:20} {:>8} {:>8} {:>6} {:>7}",
            "kernel", "WGSL ms", "Rust ms", "ratio", "target"
        );
        for (name, source, workgroups, work, target) in cases {
            let times = compare(&node, source, workgroups, work)?;
            let [wgsl, rust] = times.map(|time| time.as_secs_f64() * 1e3);
            let ratio = wgsl / rust;
            let verdict = if ratio <= target { "" } else { "  missed" };
            println!("{name:20} {wgsl:8.2} {rust:8.2} {ratio:6.2} {target:7.1}{verdict}");
            if ratio > target {
                status = ExitCode::FAILURE;
            }
        }
        Ok(status)
    }

    /// The best times of the WGSL and of the Rust, which must give the same results.
    fn compare(
        node: &CompNode,
        source: &str,
        workgroups: [usize; 2],
        work: Work,
    ) -> Result<[Duration; 2]> {
        let kernel = Kernel::from_wgsl(&format!("{BINDINGS}{source}"))?;
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = || (0..LEN).map(|_| random.f32()).collect::<Vec<_>>();
        let (input, mut output) = (values(), values());
        let (their_input, their_output) = (upload(node, &input)?, upload(node, &output)?);
        let arguments = [
            ("params", Argument::value(&[FACTOR.to_bits(), SIDE as u32, SIDE as u32])),
            ("input", Argument::from(&their_input)),
            ("output", Argument::from(&their_output)),
        ];

        let (mut wgsl, mut rust) = (Duration::MAX, Duration::MAX);
        for _ in 0..ROUNDS {
            let start = Instant::now();
            node.launch(&kernel, workgroups, arguments.clone())?;
            pollster::block_on(node.sync())?;
            wgsl = wgsl.min(start.elapsed());

            let start = Instant::now();
            Reference { work, input: black_box(&input), output: black_box(&mut output) }.dispatch();
            rust = rust.min(start.elapsed());
        }
        let theirs = pollster::block_on(their_output.read(..))?;
        assert!(bytemuck::cast_slice::<_, f32>(&theirs) == output, "the results differ");
        Ok([wgsl, rust])
    }

    fn upload(node: &CompNode, values: &[f32]) -> Result<Buffer> {
        let buffer = node.alloc(size_of_val(values))?;
        buffer.write(0, bytemuck::cast_slice(values)).map(|()| buffer)
    }

    /// Plain loops, compiled for the widest vectors that the processor has.
    struct Reference<'a> {
        work: Work,
        input: &'a [f32],
        output: &'a mut [f32],
    }

    impl SimdOp for Reference<'_> {
        type Output = ();

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) {
            match self.work {
                Work::Saxpy => saxpy(self.input, self.output),
                Work::Stencil { edges } => stencil(self.input, self.output, edges),
            }
        }
    }

    #[inline(always)]
    fn saxpy(input: &[f32], output: &mut [f32]) {
        for (y, x) in output.iter_mut().zip(input) {
            *y += FACTOR * x;
        }
    }

    #[inline(always)]
    fn stencil(input: &[f32], output: &mut [f32], edges: bool) {
        const LAST: usize = SIDE - 1;
        let row = |y: usize| &input[y.min(LAST) * SIDE..][..SIDE];
        for y in if edges { 0..SIDE } else { 1..LAST } {
            let (above, here, below) = (row(y.saturating_sub(1)), row(y), row(y + 1));
            let point = |left: usize, x: usize, right: usize| {
                FACTOR * (here[left] + here[right] + above[x] + below[x]) - here[x]
            };
            let output = &mut output[y * SIDE..][..SIDE];
            for (x, result) in (1..LAST).zip(&mut output[1..LAST]) {
                *result = point(x - 1, x, x + 1);
            }
            if edges {
                (output[0], output[LAST]) = (point(0, 0, 1), point(LAST - 1, LAST, LAST));
            }
        }
    }
}

//! How the time that `Kernel::from_wgsl` takes grows with the length of a source.
//!
//! `cargo bench --bench wgsl` fails if eight times the lines take over 12 times as long.

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
use native::main;

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::process::ExitCode;
    use std::time::Instant;

    use compnode::{Kernel, Result};

    const LINES: [usize; 2] = [4000, 32_000];
    const ROUNDS: usize = 7;
    const TARGET: f64 = 12.0;

    /// Gives the source of about so many lines.
    type Write = fn(usize) -> String;

    const SOURCES: [(&str, Write); 9] = [
        ("`a = a * a + 1.;`", assignments),
        ("The same within an `if` and a loop", |count| {
            let body = lines(count, |_| "a = a * a + 1.;".into());
            kernel("", &format!("if a > 0. {{ for (var k = 0; k < 2; k++) {{ {body} }} }}"))
        }),
        ("The same with an override", |count| {
            kernel("override K = 1.;", &lines(count, |_| "a = a * a + K;".into()))
        }),
        ("A chain of `let`s", |count| {
            let chain = lines(count, |n| format!("let b{} = b{n} * a;", n + 1));
            kernel("", &format!("let b0 = a; {chain} a = b{count};"))
        }),
        ("`if`s, each with a `var`", |count| {
            kernel("", &lines(count, |_| "if a > 1 { var b = a; a -= b; }".into()))
        }),
        ("Loops with barriers", |count| {
            let repeat =
                |_| "for (var k = 0; k < 2; k++) {\na += 1.;\nworkgroupBarrier();\n}".into();
            kernel("", &lines(count / 4, repeat))
        }),
        ("The cases of a `switch`", |count| {
            let cases = lines(count, |n| format!("case {n} {{ a += 1.; }}"));
            kernel("", &format!("switch id.x {{ {cases} default {{}} }}"))
        }),
        ("Functions of 16 lines", |count| {
            let body = lines(14, |_| "a = a * a + 1.;".into());
            let declare =
                |n| format!("fn step{n}(x: f32) -> f32 {{ var a = x;\n{body} return a; }}");
            kernel(&lines(count / 16, declare), &lines(count / 16, |n| format!("a = step{n}(a);")))
        }),
        ("Calls with pointers, which are rewritten", |count| {
            let bump = "fn bump(p: ptr<function, f32>) { *p += 1.; }";
            let calls = lines(count, |_| "bump(&pair[1]);".into());
            kernel(bump, &format!("var pair = array(a, a); {calls} a = pair[1];"))
        }),
    ];

    fn assignments(count: usize) -> String {
        kernel("", &lines(count, |_| "a = a * a + 1.;".into()))
    }

    fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
        (0..count).map(|n| line(n) + "\n").collect()
    }

    fn kernel(declarations: &str, body: &str) -> String {
        format!(
            "@group(0) @binding(0) var<storage, read_write> out: array<f32>; {declarations}
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
                var a = out[id.x]; {body} out[id.x] = a;
            }}"
        )
    }

    /// The fastest time for each source. They take turns, so that a busy machine slows all alike.
    fn milliseconds<const N: usize>(sources: [String; N]) -> Result<[f64; N]> {
        let mut fastest = [f64::INFINITY; N];
        for _ in 0..ROUNDS {
            for (fastest, source) in fastest.iter_mut().zip(&sources) {
                let start = Instant::now();
                Kernel::from_wgsl(source)?;
                *fastest = fastest.min(start.elapsed().as_secs_f64() * 1e3);
            }
        }
        Ok(fastest)
    }

    pub fn main() -> Result<ExitCode> {
        let mut status = ExitCode::SUCCESS;
        println!("| Source | 4,000 lines | 32,000 | Ratio |\n|---|---|---|---|");
        for (name, write) in SOURCES {
            let [short, long] = milliseconds(LINES.map(write))?;
            println!("| {name} | {short:.0} ms | {long:.0} ms | {:.1} |", long / short);
            if long / short > TARGET {
                eprintln!("{name}: the ratio is above its target of {TARGET}");
                status = ExitCode::FAILURE;
            }
        }
        println!("\n100 lines take {:.2} ms.", milliseconds([assignments(100)])?[0]);
        Ok(status)
    }
}

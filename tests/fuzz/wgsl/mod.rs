//! WGSL, through the checks, the C++ writer, and the CPU's generated code beside its interpreter.

mod grammar;

use std::ptr;
use std::sync::Arc;

use fastrand::Rng;

use super::{Target, accepted, bytes, files, one_of};
use crate::kernel::cpp::{self, Dialect};
use crate::kernel::cpu::{Buffer, Executable, Grid, Scratch};
use crate::kernel::source::without_comments;
use crate::kernel::{Kernel, Limits, Module, Shader, Space};

pub const TARGET: Target = Target { name: "wgsl", seeds, mutate, check };

const WORKGROUPS: [u32; 3] = [3, 2, 1];

fn seeds() -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(0);
    let generated = (0..60).map(|_| grammar::expand(&mut rng, "kernel").into_bytes());
    files("tests/data/kernels").into_iter().chain(generated).collect()
}

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "f32", "f16", "u32", "i32", "bool", "let", "var", "const", "override", "private", "workgroup",
    "uniform", "storage", "read", "break", "continue", "return", "loop", "default", "@align(32) ",
    "@size(64) ", "+", "-", "*", "/", "%", "&", "<<", "(", ")", "{", "}", "/*", "*/", "//", "\r", "é",
];

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut lines = Vec::from_iter(input.split(|&byte| byte == b'\n'));
    let is_statement = |line: &[u8]| line.starts_with(b" ");
    let at = one_of(rng, (0..lines.len()).filter(|&at| is_statement(lines[at])));
    let fresh = format!(" {}", grammar::expand(rng, "statement"));
    match (rng.u8(..10), at) {
        (0, _) => return grammar::expand(rng, "kernel").into(),
        (1, Some(at)) => _ = lines.remove(at),
        (2, Some(at)) => {
            let theirs = donor.split(|&byte| byte == b'\n').filter(|it| is_statement(it));
            lines.splice(at..at, one_of(rng, theirs));
        }
        (3 | 4, Some(at)) => lines[at] = fresh.as_bytes(),
        (5, Some(at)) => lines.insert(at, fresh.as_bytes()),
        _ => return bytes::mutate(rng, input, donor, WORDS),
    }
    lines.join(&b'\n')
}

fn check(input: &[u8]) -> bool {
    let Some(kernel) = accepted(Kernel::from_wgsl(&String::from_utf8_lossy(input))) else {
        return false;
    };
    let parse = |it: &Shader| Module::parse(&it.source, &it.entry, &it.overrides);
    let shader = kernel.fit(&Limits::WIDEST, WORKGROUPS).unwrap().shader;
    let module = parse(shader).expect("what a device is given is as valid as the source");
    let dialect = Dialect {
        prelude: "",
        subgroups: "",
        without_contraction: "",
        most_static_shared: 48 << 10,
    };
    let text = cpp::write(&module, &dialect).expect("every kernel can be written as C++");
    assert_eq!(text.matches('{').count(), text.matches('}').count());

    let narrow = Limits { workgroups: [2; 3], ..Limits::WIDEST };
    let software = Limits { takes_wgsl: true, cuts_loops_short: true, ..Limits::WIDEST };
    for limits in [narrow, software] {
        if let Some(fitted) = accepted(kernel.fit(&limits, WORKGROUPS)) {
            let module = parse(fitted.shader).expect("an adapted kernel is valid");
            assert!(!module.needs_rewriting, "naga could not compile the adapted kernel");
        }
    }

    let shader = Shader { source: with_fuel(&shader.source).into(), ..shader.clone() };
    let Some(module) = accepted(Module::of_shader(&shader)) else { return true };
    if let [Some(compiled), Some(interpreted)] =
        [true, false].map(|generates| accepted(Executable::new(&module, generates)).map(Arc::new))
    {
        assert!(
            compiled.is_compiled() || !cfg!(feature = "jit") || input.len() > 2000,
            "it is not compiled"
        );
        // Each run finds what the one before has left in the scratch memory.
        let mut scratch = Scratch::default();
        let expected = run(&interpreted, &mut scratch, true);
        for alone in [true, false] {
            assert!(run(&compiled, &mut scratch, alone) == expected, "the interpreter disagrees");
        }
    }
    true
}

/// Makes every loop end: an invocation has only so many passes for all of them.
fn with_fuel(source: &str) -> String {
    let (mut fuelled, mut in_header) = (String::new(), false);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    for piece in without_comments(source).split_inclusive(|c| !is_word(c)) {
        in_header |= ["loop", "for", "while"].contains(&piece.trim_end_matches(|c| !is_word(c)));
        fuelled.push_str(piece);
        if piece.ends_with('{') && std::mem::take(&mut in_header) {
            fuelled.push_str("if fuel_left == 0 { break; } fuel_left--;");
        }
    }
    fuelled + "\nvar<private> fuel_left = 24u;"
}

/// Gives each buffer's words afterwards. Nothing else may have changed.
fn run(program: &Arc<Executable>, scratch: &mut Scratch, alone: bool) -> Option<Vec<Vec<u32>>> {
    const GUARD: usize = 64;
    const INSIDE: std::ops::Range<usize> = GUARD..GUARD + 101;
    let before = Vec::from_iter((0..(INSIDE.end + GUARD) as u32).map(|it| match it % 3 {
        0 => it % 7,
        1 => (it as f32 - 100.5).to_bits(),
        _ => it.wrapping_mul(0x9e37_79b9),
    }));
    let mut memory = vec![before.clone(); program.bindings().len()];
    let buffers = memory.iter_mut().map(|words| {
        let bytes = ptr::from_mut(bytemuck::cast_slice_mut(&mut words[INSIDE]));
        Buffer { bytes, bound_size: bytes.len() }
    });
    let grid = accepted(Grid::new(program.clone(), buffers.collect(), WORKGROUPS))?;
    accepted(grid.reserve(scratch))?;
    // SAFETY: the buffers are distinct, outlive the call, and are not used meanwhile.
    assert!(unsafe { grid.run(0..grid.batches(), scratch, alone, &|| false) }.is_ok());
    for (words, binding) in memory.iter().zip(program.bindings()) {
        let may_change = |at| binding.space == Space::ReadWrite && INSIDE.contains(&at);
        let stray = (0..words.len()).find(|&at| words[at] != before[at] && !may_change(at));
        assert_eq!(stray, None, "a word of {binding:?} is overwritten");
    }
    // Which of two NaNs a sum passes on is up to the processor and the compiler.
    // Small negative integers look like NaNs too, and are spared.
    let nans = memory.iter_mut().flatten().filter(|word| f32::from_bits(**word).is_nan());
    nans.for_each(|word| *word = if *word >= 0xffff_0000 { *word } else { f32::NAN.to_bits() });
    Some(memory)
}

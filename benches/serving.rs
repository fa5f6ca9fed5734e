//! What a server asks of MiniLM: the memory of eight instances beside that of one, and a new length
//! on every run beside the same lengths each repeated.
//!
//! `cargo bench --bench serving -- MODEL [LOCATOR]` fails if either misses its target.

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
use native::main;

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::process::ExitCode;
    use std::time::Instant;

    use compnode::{CompNode, Error, Result, Sequence, Tensor};
    use sysinfo::{Pid, ProcessesToUpdate, System};

    const LENGTHS: usize = 64;
    const REPEATS: usize = 3;
    const ROUNDS: usize = 5;

    pub fn main() -> Result<ExitCode> {
        let mut arguments = std::env::args().skip(1).filter(|it| it != "--bench");
        let usage = || Error::Invalid("usage: serving MODEL [LOCATOR]".into());
        let model = arguments.next().ok_or_else(usage)?;
        let node = CompNode::load_blocking(&arguments.next().unwrap_or("cpu0".into()))?;
        println!("MiniLM on {node}");
        let mut sequence = Sequence::from_onnx_file(&node, model)?;
        let met = [instances(&mut sequence)?, lengths(&mut sequence)?];
        Ok(u8::from(met.contains(&false)).into())
    }

    fn instances(first: &mut Sequence) -> Result<bool> {
        time(first, [128])?;
        let one = megabytes(first.node());
        let mut others: Vec<_> = (1..8).map(|_| first.instance()).collect::<Result<_>>()?;
        others.iter_mut().try_for_each(|other| time(other, [128]).map(drop))?;
        let eight = megabytes(first.node());
        let figures = format!("{eight:.1} MB, one {one:.1} MB");
        Ok(report("Eight instances at 1x128", &figures, eight / one, 1.25))
    }

    fn lengths(sequence: &mut Sequence) -> Result<bool> {
        // From 1 to 64, with none next to its like.
        let in_turn = || (0..LENGTHS).map(|index| index * 27 % LENGTHS + 1);
        let cold = time(sequence, in_turn())?;
        // Each shape's variants are timed in its first seven runs.
        time(sequence, in_turn().cycle().take(7 * LENGTHS))?;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let changing = time(sequence, in_turn().cycle().take(REPEATS * LENGTHS))?;
            let mut repeated = 0.0;
            for length in in_turn() {
                time(sequence, [length])?;
                repeated += time(sequence, [length; REPEATS])? / LENGTHS as f64;
            }
            rounds.push((changing, repeated));
        }
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (changing, repeated) = rounds[ROUNDS / 2];
        let figures = format!("{changing:.2} ms, repeated {repeated:.2} ms");
        let is_met = report("64 lengths in turn", &figures, changing / repeated, 1.15);
        println!("  their first runs, which plan: {cold:.2} ms, {:.3} times", cold / repeated);
        Ok(is_met)
    }

    /// The mean of one run of each length, in milliseconds.
    fn time(sequence: &mut Sequence, lengths: impl IntoIterator<Item = usize>) -> Result<f64> {
        let (began, mut runs) = (Instant::now(), 0.0);
        for length in lengths {
            let all = |value: i64| Tensor::from_vec([1, length], vec![value; length]);
            let ids = Tensor::from_vec([1, length], (2000i64..).take(length).collect())?;
            let others = [("attention_mask", all(1)?), ("token_type_ids", all(0)?)];
            sequence.run_blocking(others.into_iter().chain([("input_ids", ids)]))?;
            runs += 1.0;
        }
        Ok(began.elapsed().as_secs_f64() * 1e3 / runs)
    }

    /// What the process has resident; or, on a device, what its pool has reserved.
    fn megabytes(node: &CompNode) -> f64 {
        if !node.locator().device_type().is_cpu() {
            return node.memory_status().reserved as f64 / 1e6;
        }
        let (mut system, own) = (System::new(), Pid::from_u32(std::process::id()));
        system.refresh_processes(ProcessesToUpdate::Some(&[own]), false);
        system.process(own).map_or(f64::NAN, |process| process.memory() as f64 / 1e6)
    }

    fn report(name: &str, figures: &str, ratio: f64, target: f64) -> bool {
        let verdict = if ratio <= target { "" } else { "  MISSED" };
        println!("{name:<28}{figures:>32}{ratio:>8.3}{target:>8}{verdict}");
        ratio <= target
    }
}

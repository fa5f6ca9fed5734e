//! The time of a run at a length never seen before, beside that of the same run repeated.
//!
//! `cargo bench --bench lengths -- MODEL [LOCATOR]` takes an encoder such as MiniLM, or a decoder with
//! a KV cache as Optimum exports it. For each length it prints the two times, in milliseconds.

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
use native::main;

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::time::Instant;

    use compnode::{CompNode, Dim, Error, InputInfo, Outputs, Result, Sequence, Tensor};

    const LENGTHS: usize = 64;
    const PROMPT: usize = 32;
    /// Autotuning may take this many runs, which would slow the repeated side and flatter the ratio.
    const SETTLING: usize = 7;
    const REPEATS: usize = 3;
    const CACHE: &str = "past_key_values";

    type Inputs = Vec<(String, Tensor)>;

    pub fn main() -> Result<()> {
        let mut arguments = std::env::args().skip(1).filter(|it| it != "--bench");
        let usage = || Error::Invalid("usage: lengths MODEL [LOCATOR]".into());
        let model = arguments.next().ok_or_else(usage)?;
        let node = CompNode::load_blocking(&arguments.next().unwrap_or("cpu0".into()))?;
        let mut sequence = Sequence::from_onnx_file(&node, model)?;
        let is_decoder = sequence.inputs().any(|it| it.name.starts_with(CACHE));

        // The very first run also packs the weights, so it is not compared.
        let mut outputs = sequence.run_blocking(inputs(&sequence, 0, PROMPT + 1, None)?)?;
        for index in 0..LENGTHS {
            let inputs = match is_decoder {
                true => inputs(&sequence, PROMPT + 1 + index, 1, Some(&outputs))?,
                // The even lengths up to 128, with none next to its like.
                false => inputs(&sequence, 0, 2 * (index * 27 % LENGTHS + 1), None)?,
            };
            let mut times = Vec::new();
            for _ in 0..1 + SETTLING + REPEATS {
                let start = Instant::now();
                outputs = sequence.run_blocking(inputs.iter().map(|(name, it)| (name, it)))?;
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
            let mut repeated = times.split_off(1 + SETTLING);
            repeated.sort_by(f64::total_cmp);
            println!("{} {}", times[0], repeated[REPEATS / 2]);
        }
        Ok(())
    }

    /// For `tokens` new tokens after `past` others, whose cache is among the `previous` outputs.
    fn inputs(
        sequence: &Sequence,
        past: usize,
        tokens: usize,
        previous: Option<&Outputs>,
    ) -> Result<Inputs> {
        let row = |values: Vec<i64>| Tensor::from_vec([1, values.len()], values);
        let positions = || (past as i64..).take(tokens);
        let tensor = |input: &InputInfo| match (&*input.name, previous) {
            ("input_ids", _) => row(positions().map(|it| 2000 + it).collect()),
            ("position_ids", _) => row(positions().collect()),
            ("attention_mask", _) => row(vec![1; past + tokens]),
            ("token_type_ids", _) => row(vec![0; tokens]),
            (name, Some(previous)) => Ok(previous[&name.replace(CACHE, "present")].clone()),
            (_, None) => empty_cache(input),
        };
        sequence.inputs().map(|input| Ok((input.name.clone(), tensor(input)?))).collect()
    }

    fn empty_cache(input: &InputInfo) -> Result<Tensor> {
        match input.dims.as_deref() {
            Some(&[_, Dim::Fixed(heads), _, Dim::Fixed(depth)]) => {
                Tensor::zeros(input.dtype, [1, heads, 0, depth])
            }
            _ => Err(Error::Invalid(format!("{input} is neither tokens nor a cache"))),
        }
    }
}

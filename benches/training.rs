//! One side of `scripts/python/training_bench.py`: a model's mean squared error, and its weights' gradients.
//!
//! `cargo bench --bench training -- (gradients | time) FOLDER LOCATOR`. The folder has `model.onnx`,
//! `weights.txt` with the names of those to train, and `NAME.npy` for each input and for `target`.

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
use native::main;

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::fs;
    use std::path::Path;
    use std::time::{Duration, Instant};

    use anyhow::{Context, Result, bail};
    use compnode::{CompNode, DType, Model, Sequence, Tensor};

    pub fn main() -> Result<()> {
        let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
        let [task, folder, locator] = &arguments[..] else {
            bail!("usage: training (gradients | time) FOLDER LOCATOR")
        };
        let folder = Path::new(folder);
        let model =
            Model::from_onnx_file(&CompNode::load_blocking(locator)?, folder.join("model.onnx"))?;
        let (graph, names) = (model.graph(), fs::read_to_string(folder.join("weights.txt"))?);
        let weights =
            names.lines().map(|it| model.make_state(it)).collect::<Result<Vec<_>, _>>()?;

        let output = model.value(model.output_names().next().context("there is no output")?)?;
        let target = graph.constant(read(folder, "target", DType::F32)?)?;
        let loss = output.sub(&target)?.pow(2.0)?.mean([], false)?;
        let gradients = graph.gradients(&loss, &weights)?;

        if task == "gradients" {
            let mut sequence = graph.compile(names.lines().zip(gradients))?;
            let outputs = sequence.run_blocking(inputs(folder, &sequence)?)?;
            for (index, (_, gradient)) in outputs.iter().enumerate() {
                fs::write(folder.join(format!("{index}.f32")), gradient.as_bytes())?;
            }
            return Ok(());
        }

        for (weight, gradient) in weights.iter().zip(&gradients) {
            weight.sgd(gradient, 1e-4, 0.9)?;
        }
        let mut step = graph.compile([("loss", loss)])?;
        let (inputs, mut times) = (inputs(folder, &step)?, Vec::new());
        // The first seven runs time the kernels' variants.
        for _ in 0..8 {
            step.run_blocking(inputs.clone())?;
        }
        while times.len() < 5 || times.iter().sum::<Duration>().as_secs() < 2 {
            let start = Instant::now();
            step.run_blocking(inputs.clone())?;
            times.push(start.elapsed());
        }
        times.sort();
        println!("{}", times[times.len() / 2].as_secs_f64() * 1e3);
        Ok(())
    }

    fn inputs(folder: &Path, sequence: &Sequence) -> Result<Vec<(String, Tensor)>> {
        sequence
            .inputs()
            .map(|it| Ok((it.name.clone(), read(folder, &it.name, it.dtype)?)))
            .collect()
    }

    fn read(folder: &Path, name: &str, dtype: DType) -> Result<Tensor> {
        let bytes = fs::read(folder.join(format!("{name}.npy")))?;
        let file = npyz::NpyFile::new(&bytes[..])?;
        let shape = Vec::from_iter(file.shape().iter().map(|&it| it as usize));
        Ok(match dtype {
            DType::I64 => Tensor::from_vec(shape, file.into_vec::<i64>()?)?,
            _ => Tensor::from_vec(shape, file.into_vec::<f32>()?)?,
        })
    }
}

//! `--temperature`, `--top-k`, `--top-p` and `--seed`.

use super::*;

tests!(tokens_are_drawn_in_their_proportions, a_seed_repeats_a_run);

/// Those of every step, whatever came before.
const PROBABILITIES: [f64; 5] = [0.1, 0.4, 0.0, 0.2, 0.3];

async fn with_dice() -> Result<Scratch> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let ids = graph.input("input_ids", DType::I64, ["batch", "length"])?;
    // So large that their exponentials would overflow.
    let logits = graph.constant(vector(&PROBABILITIES.map(|it| it.ln() as f32 + 800.0)))?;
    let zeros = ids.sum([1], true)?.unsqueeze([2])?.cast(DType::F32)?.mul(0.0)?;
    let scratch = Scratch::new();
    scratch.write("m.onnx", graph.to_onnx([("logits", zeros.add(&logits)?)])?);
    Ok(scratch)
}

async fn tokens_are_drawn_in_their_proportions() -> Result<()> {
    const DRAWS: f64 = 2000.0;
    let scratch = with_dice().await?;
    for (options, weights) in [
        ("", [0, 1, 0, 0, 0]),
        ("--temperature 1", [1, 4, 0, 2, 3]),
        ("--temperature 0.5", [1, 16, 0, 4, 9]),
        ("--temperature 1e-300", [0, 1, 0, 0, 0]),
        ("--temperature 0 --top-k 3", [0, 1, 0, 0, 0]),
        ("--top-k 3", [0, 4, 0, 2, 3]),
        ("--top-k 0", [1, 4, 0, 2, 3]),
        ("--top-p 0.65", [0, 4, 0, 0, 3]),
        ("--top-p 0.75", [0, 4, 0, 2, 3]),
        ("--top-p 0", [0, 1, 0, 0, 0]),
        // Top-p sees the probabilities as the others have left them.
        ("--top-k 3 --top-p 0.75", [0, 4, 0, 0, 3]),
        ("--temperature 0.5 --top-p 0.75", [0, 16, 0, 0, 9]),
    ] {
        let line = format!("m.onnx --ids 0 --tokens {DRAWS} --seed 1 {options}");
        let report = scratch.generate(&line);
        for (token, weight) in weights.into_iter().enumerate() {
            let count = report["ids"].as_array().unwrap().iter().filter(|&it| it == token).count();
            let share = f64::from(weight) / f64::from(weights.iter().sum::<i32>());
            let deviation = (DRAWS * share * (1.0 - share)).sqrt();
            let error = (count as f64 - DRAWS * share).abs();
            assert!(error <= 4.0 * deviation, "{options}: {token} came {count} times");
        }
    }
    Ok(())
}

async fn a_seed_repeats_a_run() -> Result<()> {
    let scratch = with_dice().await?;
    let run = |options: &str| scratch.generate(&format!("m.onnx --ids 0 --tokens 64 {options}"));
    let (first, second) = (run("--temperature 1"), run("--temperature 1"));
    assert_ne!(first["ids"], second["ids"]);
    assert_eq!(run(&format!("--temperature 1 --seed {}", first["seed"]))["ids"], first["ids"]);
    assert_eq!(run("")["seed"], Value::Null);
    Ok(())
}

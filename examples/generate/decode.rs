//! Greedy decoding, and how near its speed comes to what the memory allows.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use compnode::{CommandKind, CompNode, DType, Graph, Sequence, Tensor};
use rten_text::Tokenizer;
use serde_json::{Value, json};

use crate::gpt2;
use crate::weights::Weights;

/// Writes the continuation to standard output, and the figures to standard error.
pub fn run(arguments: &[String]) -> Result<()> {
    let [locator, folder, prompt, count] = arguments else {
        bail!("usage: generate LOCATOR FOLDER PROMPT TOKENS");
    };
    let count: usize = count.parse().with_context(|| format!("{count:?} is not a count"))?;
    let [model, words] =
        ["model.safetensors", "tokenizer.json"].map(|name| Path::new(folder).join(name));
    let tokenizer = tokenizer(&words).with_context(|| words.display().to_string())?;
    let mut tokens =
        tokenizer.encode(prompt.as_str(), None).map_err(|it| anyhow!("{it}"))?.into_token_ids();
    ensure!(!tokens.is_empty(), "the prompt is empty");

    let node = CompNode::load_blocking(locator)?;
    let weights = Weights::open(&model).with_context(|| model.display().to_string())?;
    let (mut sequence, bytes) = gpt2::compile(&node, &weights, tokens.len().saturating_add(count))?;
    let shapes = |n: usize| [("tokens", [n]), ("positions", [n])];
    sequence.prepare([shapes(tokens.len()), shapes(1)])?;

    let (mut cached, mut printed, mut times) = (0, tokens.len(), Vec::new());
    for _ in 0..count {
        let began = Instant::now();
        let next = next_token(&mut sequence, &tokens[cached..], cached)?;
        times.push(began.elapsed());
        cached = tokens.len();
        tokens.push(next);
        // A token may be only part of a character.
        if let Ok(text) = tokenizer.decode(&tokens[printed..]) {
            write!(std::io::stdout(), "{text}").and_then(|()| std::io::stdout().flush())?;
            printed = tokens.len();
        }
    }
    writeln!(std::io::stdout())?;

    let commands = sequence.plan(shapes(1))?.commands;
    let copies = commands
        .iter()
        .filter(|it| matches!(it.kind, CommandKind::Copy | CommandKind::Transfer))
        .count();
    eprintln!("on {node}: {} commands per token, {copies} of them copies", commands.len());
    drop(sequence);
    // The first run also read the prompt.
    if let Some(times @ [_, ..]) = times.get_mut(1..) {
        times.sort();
        let (speed, bandwidth) = (times[times.len() / 2].as_secs_f64().recip(), bandwidth(&node)?);
        let (limit, megabytes) = (bandwidth / bytes as f64, bytes as f64 / 1e6);
        eprintln!(
            "{speed:.1} tokens/s, {:.0}% of the {limit:.1} that {megabytes:.0} MB each allow at {:.1} GB/s",
            100.0 * speed / limit,
            bandwidth / 1e9,
        );
    }
    Ok(())
}

/// The library insists on some fields that GPT-2's file predates.
fn tokenizer(path: &Path) -> Result<Tokenizer> {
    let mut file: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    for (part, field, default) in [
        ("pre_tokenizer", "use_regex", json!(true)),
        ("model", "type", json!("BPE")),
        ("model", "ignore_merges", json!(false)),
    ] {
        if let Some(part) = file.get_mut(part).and_then(Value::as_object_mut) {
            part.entry(field).or_insert(default);
        }
    }
    Tokenizer::from_json(&file.to_string()).map_err(|error| anyhow!("{error}"))
}

/// Feeds the tokens from position `first` on. The earlier ones are in the cache.
fn next_token(sequence: &mut Sequence, tokens: &[u32], first: usize) -> Result<u32> {
    let positions =
        Tensor::from_vec([tokens.len()], (first as i32..).take(tokens.len()).collect())?;
    let tokens = Tensor::from_vec([tokens.len()], tokens.iter().map(|&it| it as i32).collect())?;
    let outputs = sequence.run_blocking([("tokens", tokens), ("positions", positions)])?;
    Ok(outputs["next"].as_slice::<i64>()?[0] as u32)
}

/// The most bytes per second that the node reads, in summing about as many as the model has.
fn bandwidth(node: &CompNode) -> Result<f64> {
    let (graph, block) = (Graph::new(node), Tensor::zeros(DType::F32, [1 << 11, 1 << 13])?);
    let sum =
        |name: &'static str| anyhow::Ok((name, graph.state(name, block.clone())?.sum([1], false)?));
    let sums = ["a", "b", "c", "d", "e"].into_iter().map(sum).collect::<Result<Vec<_>>>()?;
    let bytes = sums.len() * block.as_bytes().len();
    let (mut sequence, mut best) = (graph.compile(sums)?, Duration::MAX);
    for _ in 0..5 {
        sequence.run_blocking([] as [(&str, Tensor); 0])?;
        best = best.min(sequence.previous_time()?);
    }
    Ok(bytes as f64 / best.as_secs_f64())
}

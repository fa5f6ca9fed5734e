//! `compnode generate`.

mod decoder;
mod sampling;
pub mod text;

use super::*;
use decoder::{Form, OPTIMUM};

tests!(
    every_form_of_decoder_continues_its_ids,
    the_cache_stays_right_on_every_device,
    a_folder_is_searched_for_its_model,
    the_head_size_may_be_in_the_configuration,
    ids_must_fit_the_context,
    other_models_are_refused,
    wrong_usage_exits_with_2,
);

const PROMPT: [usize; 5] = [7, 0, 60, 13, 2];
const IDS: &str = "--ids 7,0,60,13,2";

impl Scratch {
    /// Writes a file, and makes the folders that it is in.
    fn place(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.0.path().join(name).parent().unwrap()).unwrap();
        self.write(name, bytes);
    }

    #[track_caller]
    fn generate(&self, arguments: &str) -> Value {
        self.json(&format!("generate --on cpu0 {arguments}"), &[])
    }

    #[track_caller]
    fn assert_refuses(&self, arguments: &str, words: &str) {
        let output = self.run(&format!("generate --on cpu0 {arguments}"), &[]);
        let outcome = (output.status.code(), output.stdout.len());
        let said = errors(output);
        assert!(said.starts_with("error: ") && said.contains(words), "{arguments}: {said}");
        assert_eq!(outcome, (Some(1), 0), "{arguments}");
    }
}

async fn every_form_of_decoder_continues_its_ids() -> Result<()> {
    for form in [
        OPTIMUM,
        Form { has_positions: false, ..OPTIMUM },
        Form { integers: DType::I32, floats: DType::F16, ..OPTIMUM },
        Form { cache: Some(["past_0", "present_0"]), ..OPTIMUM },
        Form { cache: None, ..OPTIMUM },
        Form { is_merged: true, ..OPTIMUM },
        Form { keeps_logits: true, ..OPTIMUM },
        Form { fixed_tokens: Some(1), ..OPTIMUM },
    ] {
        let scratch = Scratch::new();
        scratch.write("m.onnx", form.model().await?);
        for chunk in ["", "--chunk 2"] {
            let report = scratch.generate(&format!("m.onnx {IDS} --tokens 12 {chunk}"));
            assert_eq!(report["ids"], json!(form.continuation(&PROMPT, 12)), "{form:?} {chunk}");
            let times = report["token_ms"].as_array().unwrap();
            assert_eq!((times.len(), report.get("text")), (11, None));
            assert!(times.iter().chain([&report["prompt_ms"]]).all(|it| it.as_f64() > Some(0.0)));
        }
    }
    Ok(())
}

async fn the_cache_stays_right_on_every_device() -> Result<()> {
    let scratch = Scratch::new();
    let form = Form { floats: DType::F16, ..OPTIMUM };
    scratch.write("m.onnx", form.model().await?);
    let expected = Vec::from_iter(form.continuation(&PROMPT, 40).iter().map(usize::to_string));
    let cards = [gpu().await.map(|_| "wgpu0"), cuda().await.map(|_| "gpu0")];
    for locator in cards.into_iter().flatten().chain(["multithread2"]) {
        let line = format!("generate m.onnx {IDS} --tokens 40 --chunk 4 --on {locator}");
        let output = scratch.run(&line, &[]);
        let printed = String::from_utf8(output.stdout.clone()).unwrap();
        assert_eq!(printed, expected.join(",") + "\n", "{locator}: {}", errors(output));
    }
    Ok(())
}

async fn a_folder_is_searched_for_its_model() -> Result<()> {
    let (scratch, right) = (Scratch::new(), OPTIMUM.model().await?);
    for (folder, chosen, others) in [
        ("optimum", "model.onnx", &["a.onnx", "onnx/model.onnx"][..]),
        ("older", "decoder_model_merged.onnx", &["decoder_model.onnx"]),
        ("js", "onnx/model.onnx", &["onnx/model_q4.onnx"]),
        ("lone", "onnx/model_q4.onnx", &["onnx/model_q4.onnx_data"]),
        ("genai", "phi.onnx", &["model.onnx"]),
    ] {
        scratch.place(&format!("{folder}/{chosen}"), &right);
        for other in others {
            scratch.place(&format!("{folder}/{other}"), "not this one");
        }
    }
    let genai = json!({ "model": { "decoder": { "filename": "phi.onnx" } } });
    scratch.place("genai/genai_config.json", genai.to_string());
    for folder in ["optimum", "older", "js", "js/onnx", "lone", "genai"] {
        let report = scratch.generate(&format!("{folder} {IDS} --tokens 1"));
        assert_eq!(report["ids"], json!(OPTIMUM.continuation(&PROMPT, 1)), "{folder}");
    }

    scratch.place("lone/onnx/model_int8.onnx", &right);
    scratch.assert_refuses("lone --ids 1", "several models, so name one");
    scratch.place("torch/model.safetensors", "");
    scratch.assert_refuses("torch --ids 1", "torch has no .onnx file");
    scratch.assert_refuses("absent --ids 1", "absent");
    scratch.place("js/config.json", "{");
    scratch.assert_refuses("js --ids 1", "cannot read the model's config.json");
    Ok(())
}

async fn the_head_size_may_be_in_the_configuration() -> Result<()> {
    let (scratch, form) = (Scratch::new(), Form { head: Some("kv_cache_dim"), ..OPTIMUM });
    scratch.write("m.onnx", form.model().await?);
    scratch.assert_refuses("m.onnx --ids 1", "needs the head_size of a genai_config.json");
    let genai = json!({ "model": { "decoder": { "head_size": 2 } } });
    scratch.write("genai_config.json", genai.to_string());
    let report = scratch.generate(&format!("m.onnx {IDS} --tokens 3"));
    assert_eq!(report["ids"], json!(form.continuation(&PROMPT, 3)));
    Ok(())
}

async fn ids_must_fit_the_context() -> Result<()> {
    for (file, settings) in [
        ("config.json", json!({ "max_position_embeddings": 8 })),
        ("config.json", json!({ "n_positions": 8 })),
        ("config.json", json!({ "text_config": { "max_position_embeddings": 8 } })),
        ("genai_config.json", json!({ "model": { "context_length": 8 } })),
    ] {
        let scratch = Scratch::new();
        scratch.place("onnx/m.onnx", OPTIMUM.model().await?);
        scratch.write(file, settings.to_string());
        // The last token is never fed back.
        let report = scratch.generate(&format!("onnx/m.onnx {IDS} --tokens 4"));
        assert_eq!(report["ids"], json!(OPTIMUM.continuation(&PROMPT, 4)));
        scratch.assert_refuses(&format!("onnx/m.onnx {IDS} --tokens 5"), "context of 8");
        scratch.assert_refuses(&format!("onnx/m.onnx {IDS},1,1,1,1 --tokens 1"), "context of 8");
    }
    Ok(())
}

async fn other_models_are_refused() -> Result<()> {
    let (scratch, node) = (Scratch::new(), CompNode::load("cpu0").await?);
    type Logits = fn(&Graph, Var) -> Result<Var>;
    let cases: [(Logits, &str); 5] = [
        (|_, ids| ids.sum([1], true), "its logits are [1, 1], not [1, tokens, vocabulary]"),
        (|_, ids| ids.unsqueeze([2])?.cast(DType::I32), "its logits are i32"),
        (|_, ids| ids.neg()?.sqrt()?.unsqueeze([2]), "logits that are not finite"),
        (
            |graph, ids| ids.add(&graph.input("encoder_hidden_states", DType::F32, [1])?),
            "takes only tokens: it needs encoder_hidden_states",
        ),
        (
            |graph, ids| ids.add(&graph.input("attention_mask", DType::F32, [1, 1, 2, 2])?),
            "only a mask of [batch, length]",
        ),
    ];
    for (logits, words) in cases {
        let graph = Graph::new(&node);
        let ids = graph.input("input_ids", DType::I64, ["batch", "new"])?.cast(DType::F32)?;
        scratch.write("m.onnx", graph.to_onnx([("logits", logits(&graph, ids)?)])?);
        scratch.assert_refuses("m.onnx --ids 1,2", words);
    }
    scratch.write("m.onnx", Form { fixed_tokens: Some(2), ..OPTIMUM }.model().await?);
    scratch.assert_refuses("m.onnx --ids 1,2", "exactly 2 tokens");
    scratch.write("m.onnx", fs::read(&*DIGITS)?);
    scratch.assert_refuses("m.onnx --ids 1", "not a decoder, which takes input_ids");
    scratch.write("m.onnx", Form { cache: None, ..OPTIMUM }.model().await?);
    scratch.write("config.json", json!({ "architectures": ["BertForMaskedLM"] }).to_string());
    scratch.assert_refuses("m.onnx --ids 1", "not a decoder, but a BertForMaskedLM");
    Ok(())
}

async fn wrong_usage_exits_with_2() -> Result<()> {
    for usage in [
        "",
        "--ids 1,a",
        "--ids=-1",
        "--ids 1 --prompt a",
        "--ids 1 --raw",
        "--prompt a --raw --system b",
        "--ids 1 --tokens 0",
        "--ids 1 --chunk 0",
        "--ids 1 --temperature=-1",
        "--ids 1 --temperature nan",
        "--ids 1 --temperature inf",
        "--ids 1 --top-p 1.1",
    ] {
        let output = Scratch::new().run(&format!("generate m.onnx {usage}"), &[]);
        assert_eq!(output.status.code(), Some(2), "{usage}");
    }
    Ok(())
}

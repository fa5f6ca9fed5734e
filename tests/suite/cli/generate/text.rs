//! Prompts, chat templates, end tokens and streaming.

use std::io::Read;
use std::process::Stdio;

use super::*;

tests!(
    the_answer_comes_in_whole_characters_until_an_end_token,
    broken_characters_and_controls_are_replaced,
    end_tokens_are_found_in_every_file,
    the_template_is_found_in_every_place,
    templates_have_what_transformers_gives_them,
    a_message_cannot_write_special_tokens,
    a_prompt_must_fit_the_context,
    what_is_missing_or_broken_is_named,
    a_closed_pipe_ends_it,
);

/// The tokens below these are bytes.
const SPACE: usize = 256;
const START: usize = 257;
pub const END: usize = 258;
const TURN: usize = 259;

const TEMPLATE: &str = "{{ bos_token }}{% for it in messages %}{{ it.role[0] }}:{{ it.content }}<turn>\
                        {% endfor %}{% if add_generation_prompt %}>{% endif %}";

/// A tokenizer in the manner of Llama 2's, which spells almost everything in bytes.
fn tokenizer() -> Value {
    let specials = [(START, "<s>"), (END, "</s>"), (TURN, "<turn>")];
    let bytes = (0..SPACE).map(|byte| (format!("<0x{byte:02X}>"), json!(byte)));
    let others = [(SPACE, "▁")].into_iter().chain(specials).map(|(id, it)| (it.into(), json!(id)));
    let added = specials.map(|(id, content)| {
        json!({ "id": id, "content": content, "special": true, "normalized": false,
                "single_word": false, "lstrip": false, "rstrip": false })
    });
    let start = json!({ "SpecialToken": { "id": "<s>", "type_id": 0 } });
    let text = |id| json!({ "Sequence": { "id": id, "type_id": 0 } });
    json!({
        "version": "1.0",
        "truncation": { "direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0 },
        "added_tokens": added,
        "normalizer": { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text("A")],
            "pair": [start, text("A"), text("B")],
            "special_tokens": { "<s>": { "id": "<s>", "ids": [START], "tokens": ["<s>"] } },
        },
        "decoder": { "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
        ] },
        "model": {
            "type": "BPE",
            "byte_fallback": true,
            "vocab": Value::from_iter(bytes.chain(others)),
            "merges": [],
        },
    })
}

fn spelled(text: &str) -> Vec<usize> {
    text.bytes().map(|byte| if byte == b' ' { SPACE } else { byte.into() }).collect()
}

/// Writes a folder as transformers.js lays it out. Its model follows each token of `script` with the
/// next, and any other with the first.
pub async fn write_folder(scratch: &Scratch, folder: &str, script: &[usize]) -> Result<()> {
    let mut successors = vec![script[0] as i64; TURN + 1];
    for pair in script.windows(2) {
        successors[pair[0]] = pair[1] as i64;
    }
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let ids = graph.input("input_ids", DType::I64, ["batch", "length"])?;
    let next = graph.constant(vector(&successors))?.gather(&ids, 0)?.unsqueeze([2])?;
    let tokens = graph.constant(vector(&Vec::from_iter(0..=TURN as i64)))?;
    let model = graph.to_onnx([("logits", next.equal(&tokens)?.select(30.0, 0.0)?)])?;
    let settings = json!({
        "bos_token": { "content": "<s>" },
        "eos_token": "</s>",
        "chat_template": TEMPLATE,
    });
    scratch.place(&format!("{folder}/onnx/model.onnx"), model);
    scratch.place(&format!("{folder}/tokenizer.json"), tokenizer().to_string());
    scratch.place(&format!("{folder}/tokenizer_config.json"), settings.to_string());
    Ok(())
}

async fn saying(script: &[usize]) -> Result<Scratch> {
    let scratch = Scratch::new();
    write_folder(&scratch, "m", script).await?;
    Ok(scratch)
}

impl Scratch {
    /// What is printed for people, on standard output and standard error.
    #[track_caller]
    fn shown(&self, arguments: &str) -> (String, String) {
        let output = self.run(&format!("generate --on cpu0 {arguments}"), &[]);
        assert!(output.status.success(), "{arguments}: {}", errors(output));
        (String::from_utf8(output.stdout.clone()).unwrap(), errors(output))
    }

    #[track_caller]
    fn prompt_ids(&self, arguments: &[&str]) -> Vec<usize> {
        let mut report = self.json("generate m --on cpu0 --tokens 1", arguments);
        serde_json::from_value(report["prompt_ids"].take()).unwrap()
    }
}

async fn the_answer_comes_in_whole_characters_until_an_end_token() -> Result<()> {
    let script = [spelled(" né€🌊\n!"), vec![END]].concat();
    let scratch = saying(&script).await?;
    for model in ["m", "m/onnx", "m/onnx/model.onnx"] {
        let report = scratch.generate(&format!("{model} --prompt hi"));
        assert_eq!((&report["ids"], &report["text"]), (&json!(script), &json!("né€🌊\n!")));
        assert_eq!(report["stop"], "end");
        assert_eq!(report["token_ms"].as_array().unwrap().len(), script.len() - 1);
    }
    let (text, footnote) = scratch.shown("m --prompt hi");
    assert_eq!(text, "né€🌊\n!\n");
    assert!(footnote.contains("tokens/s") && footnote.lines().count() == 1, "{footnote}");

    // A continuation keeps the space that parts it from the prompt.
    let (text, footnote) = scratch.shown("m --prompt hi --raw --tokens 2");
    assert!(text == " n\n" && footnote.contains("limit of --tokens"), "{text:?} {footnote}");
    // Ids go on past the end token.
    let report = scratch.generate("m --ids 104,10 --tokens 4");
    assert_eq!((&report["text"], &report["stop"]), (&json!("! n"), &json!("tokens")));
    Ok(())
}

async fn broken_characters_and_controls_are_replaced() -> Result<()> {
    let scratch = saying(&spelled("a€")).await?;
    assert_eq!(scratch.shown("m --prompt hi --tokens 2").0, "a�\n");
    // The prompt is not printed, though it ends within a character.
    assert_eq!(scratch.shown("m --ids 256,104,256,255 --tokens 1").0, "a\n");

    let scratch = saying(&[0xc3, 0xa9, 0xff, SPACE, 0x7a, END]).await?;
    assert_eq!(scratch.shown("m --prompt hi").0, "é� z\n");

    let scratch = saying(&[spelled("\x1b[2J\t\r."), vec![END]].concat()).await?;
    assert_eq!(scratch.shown("m --prompt hi").0, "�[2J\t�.\n");
    assert_eq!(scratch.generate("m --prompt hi")["text"], "\x1b[2J\t\r.");
    Ok(())
}

async fn end_tokens_are_found_in_every_file() -> Result<()> {
    for (file, settings) in [
        ("generation_config.json", json!({ "eos_token_id": [END, TURN] })),
        ("config.json", json!({ "eos_token_id": TURN })),
        ("genai_config.json", json!({ "model": { "eos_token_id": [TURN] } })),
        ("tokenizer_config.json", json!({ "eos_token": { "content": "<turn>" } })),
    ] {
        let scratch = saying(&[97, TURN, 98, END]).await?;
        assert_eq!(scratch.generate("m --prompt hi")["text"], "ab");
        scratch.write(format!("m/{file}"), settings.to_string());
        assert_eq!(scratch.generate("m --prompt hi")["ids"], json!([97, TURN]), "{file}");
    }
    Ok(())
}

async fn the_template_is_found_in_every_place() -> Result<()> {
    let scratch = saying(&[END]).await?;
    let chat = [vec![START], spelled("s:Be brief"), vec![TURN], spelled("u:-é?"), vec![TURN, 62]];
    assert_eq!(scratch.prompt_ids(&["--system", "Be brief", "--prompt", "-é?"]), chat.concat());
    assert_eq!(scratch.prompt_ids(&["--prompt", "a b", "--raw"]), [START, 97, SPACE, 98]);

    let named = [("tool_use", "no"), ("default", "a{{ eos_token }}")];
    let named = named.map(|(name, it)| json!({ "name": name, "template": it }));
    for (file, contents, expected) in [
        ("tokenizer_config.json", "{}".into(), &[START, 120][..]),
        ("tokenizer_config.json", json!({ "chat_template": named }).to_string(), &[97]),
        ("special_tokens_map.json", json!({ "eos_token": "</s>" }).to_string(), &[97, END]),
        ("chat_template.json", json!({ "chat_template": "b" }).to_string(), &[98]),
        ("chat_template.jinja", "c\n".into(), &[99]),
    ] {
        scratch.write(format!("m/{file}"), contents);
        assert_eq!(scratch.prompt_ids(&["--prompt", "x"]), expected, "{file}");
    }
    Ok(())
}

async fn templates_have_what_transformers_gives_them() -> Result<()> {
    let scratch = saying(&[END]).await?;
    for (template, expected) in [
        ("  {% if true %}\na\n  {% endif %}\nb", "a\nb"),
        ("{{ messages[-1]['content'].strip().split('&')[0].upper() }}", "<X"),
        ("{{ messages[0].content | trim }}", "<x&y>"),
        ("{% for it in 'ab' %}{{ it }}{% break %}{% endfor %}", "a"),
        ("{% macro m(x) %}{{ x }}{% endmacro %}{% set n = namespace(a=1) %}{{ m(n.a) }}", "1"),
        ("a {%- generation -%} generation{% endgeneration %}\nb", "agenerationb"),
        ("{% if tools is none and tools is not iterable %}a{% endif %}", "a"),
        ("{{ strftime_now('%Y-%m-%d') | length }}", "10"),
    ] {
        scratch.write("m/chat_template.jinja", template);
        assert_eq!(scratch.prompt_ids(&["--prompt", " <x&y> "]), spelled(expected), "{template}");
    }
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for (template, words) in [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "chat template failed, and --raw does without it"),
        (endless, "out of fuel"),
    ] {
        scratch.write("m/chat_template.jinja", template);
        scratch.assert_refuses("m --prompt x", words);
    }
    Ok(())
}

async fn a_message_cannot_write_special_tokens() -> Result<()> {
    let (scratch, text) = (saying(&[END]).await?, "a<turn></s>{{ b }}");
    let chat = [vec![START], spelled("u:"), spelled(text), vec![TURN, 62]];
    assert_eq!(scratch.prompt_ids(&["--prompt", text]), chat.concat());
    let raw = [vec![START, 97, TURN, END], spelled("{{ b }}")];
    assert_eq!(scratch.prompt_ids(&["--prompt", text, "--raw"]), raw.concat());
    Ok(())
}

async fn a_prompt_must_fit_the_context() -> Result<()> {
    let scratch = saying(&spelled("abcdef")).await?;
    scratch.write("m/config.json", json!({ "max_position_embeddings": 5 }).to_string());
    // The start token and these two leave room to feed two more back.
    let report = scratch.generate("m --raw --prompt xy");
    assert_eq!((&report["text"], &report["stop"]), (&json!("abc"), &json!("context")));
    assert!(scratch.shown("m --raw --prompt xyzw").1.contains("end of the context"));
    let words = "the prompt has 6 tokens, which is past the model's context of 5";
    scratch.assert_refuses("m --raw --prompt xyzwv", words);
    Ok(())
}

async fn what_is_missing_or_broken_is_named() -> Result<()> {
    let scratch = saying(&[END]).await?;
    scratch.write("m/tokenizer_config.json", "{}");
    scratch.assert_refuses("m --system a --prompt b", "--system needs a chat template");
    scratch.write("m/chat_template.jinja", "");
    scratch.assert_refuses("m --prompt b", "the prompt is empty");
    scratch.assert_refuses("m --ids 260", "index 260 is out of range");
    scratch.write("m/tokenizer.json", "version https://git-lfs.github.com/spec/v1");
    scratch.assert_refuses("m --prompt b", "cannot read the model's tokenizer.json");
    assert_eq!(scratch.shown("m --ids 1 --tokens 2").0, "258,258\n");
    fs::remove_file(scratch.0.path().join("m/tokenizer.json"))?;
    scratch.assert_refuses("m --prompt b", "there is no tokenizer.json");
    Ok(())
}

/// This would not end if the text came only at the end, or went on with no reader.
async fn a_closed_pipe_ends_it() -> Result<()> {
    let scratch = saying(&spelled("ab")).await?;
    let mut command = scratch.command("generate m --on cpu0 --prompt hi --tokens 1000000000");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut start = [0; 4];
    child.stdout.take().unwrap().read_exact(&mut start)?;
    assert!(child.wait()?.success() && &start == b"abab");
    Ok(())
}

//! The inputs that `bench`, `plan` and `compare` make up.

use super::*;
use crate::protobuf::{Message, input, message};

tests!(
    a_decoders_inputs_agree_however_its_mask_is_named,
    a_decoders_masks_and_positions_are_sensible,
    a_dimension_may_be_an_expression,
    a_failure_says_what_was_made_up,
    plan_makes_up_the_values_that_decide_a_shape,
);

const COMMANDS: [&str; 3] = ["bench --runs 1", "plan", "compare --against cpu:default"];
const F32: i64 = 1;
const I64: i64 = 7;

/// A folder with `m.onnx`, whose output is `y`.
fn with_model(inputs: &[Message], nodes: &[Message], weights: &[Message]) -> Scratch {
    let body = message().each(1, nodes).each(11, inputs).each(5, weights);
    let scratch = Scratch::new();
    scratch.write("m.onnx", model(13, body.bytes(12, message().bytes(1, "y"))));
    scratch
}

impl Scratch {
    /// What a command that must succeed says on standard error.
    #[track_caller]
    fn notes(&self, command: &str, arguments: &str) -> String {
        let output = self.run(&format!("{command} m.onnx --on cpu0 {arguments}"), &[]);
        assert!(output.status.success(), "{command} {arguments}: {}", errors(output));
        errors(output)
    }

    #[track_caller]
    fn failure(&self, command: &str, arguments: &str) -> String {
        let output = self.run(&format!("{command} m.onnx --on cpu0 {arguments}"), &[]);
        assert_eq!(output.status.code(), Some(1), "{command} {arguments}");
        errors(output).split_once("error: ").unwrap().1.into()
    }
}

/// Joins `a` and `b` along their second axis, and fails unless that gives the shape of `c`.
fn joined_like(a: &str, b: &str, c: &str) -> [Message; 3] {
    [
        node("Concat", &[a, b], "joined").with_int("axis", 1),
        node("Shape", &[c], "shape"),
        node("Reshape", &["joined", "shape"], "y"),
    ]
}

async fn a_decoders_inputs_agree_however_its_mask_is_named() -> Result<()> {
    for (total, past) in [
        ("past_sequence_length + sequence_length", "past_sequence_length"),
        ("past_sequence_length + 1", "past_sequence_length"),
        ("total_sequence_length", "past_sequence_length"),
        ("total_seq_len", "past_seq_len"),
        ("sequence_length", "kv_length"),
    ] {
        let inputs = [
            input("attention_mask", I64, &["batch", total]),
            input("past_key_values.0.key", I64, &["batch", past]),
            input("past_key_values.0.value", I64, &["batch", past]),
            input("input_ids", I64, &["batch", "sequence_length"]),
        ];
        let cache = node("Add", &["past_key_values.0.key", "past_key_values.0.value"], "cache");
        let nodes = [&[cache][..], &joined_like("cache", "input_ids", "attention_mask")].concat();
        let scratch = with_model(&inputs, &nodes, &[]);
        for command in COMMANDS {
            let notes = scratch.notes(command, "");
            let sizes = format!("note: made up a size of 1 for batch, sequence_length, {past}; ");
            assert!(notes.starts_with(&sizes) && notes.lines().count() == 1, "{notes}");
        }
        for (shapes, open) in [
            ("--shape input_ids=2x5", Some(past)),
            ("--shape attention_mask=2x65", Some("sequence_length")),
            ("--shape input_ids=2x5 --shape attention_mask=2x5", None),
            ("--shape input_ids=1x3 --shape input_ids=1x4 --shape past_key_values.0.key=1x9", None),
        ] {
            let notes = scratch.notes(COMMANDS[0], shapes);
            let named = notes.strip_prefix("note: made up a size of 1 for ");
            assert_eq!(named.and_then(|it| it.split(';').next()), open, "{shapes}: {notes}");
        }
    }
    Ok(())
}

async fn a_decoders_masks_and_positions_are_sensible() -> Result<()> {
    for (name, dims, expected) in [
        ("position_ids", &["batch", "new"][..], &[4i64, 5, 6, 4, 5, 6][..]),
        ("token_type_ids", &["batch", "new"], &[0; 6]),
        ("attention_mask", &["batch", "past + new"], &[1; 14]),
        ("seqlens_k", &["batch"], &[6, 6]),
    ] {
        // An index is out of range unless the input has the values that are expected.
        let inputs = [
            input("input_ids", I64, &["batch", "new"]),
            input("past_0", I64, &["batch", "past"]),
            input(name, if name == "attention_mask" { F32 } else { I64 }, dims),
        ];
        let nodes = [
            node("Concat", &["past_0", "input_ids"], "table").with_int("axis", 1),
            node("Cast", &[name], "integers").with_int("to", I64),
            node("Reshape", &["integers", "flat"], "actual"),
            node("Sub", &["actual", "expected"], "difference"),
            node("Mul", &["difference", "far"], "index"),
            node("Gather", &["table", "index"], "y"),
        ];
        let weights = [("flat", &[-1][..]), ("expected", expected), ("far", &[100])];
        let weights = weights.map(|(name, values)| initializer(name, &vector(values)));
        let scratch = with_model(&inputs, &nodes, &weights);
        scratch.notes(COMMANDS[0], "--shape input_ids=2x3 --shape past_0=2x4");
    }
    Ok(())
}

async fn a_dimension_may_be_an_expression() -> Result<()> {
    let inputs = [("c", "3*s0 + s-1 - 1"), ("a", "2*s0"), ("b", "s0 + s-1 - 1")];
    let inputs = inputs.map(|(name, length)| input(name, F32, &["batch", length]));
    let scratch = with_model(&inputs, &joined_like("a", "b", "c"), &[]);
    for shapes in ["", "--shape a=1x10", "--shape c=1x30", "--shape a=1x10 --shape c=1x30"] {
        scratch.notes("plan", shapes);
    }
    let inputs = [input("x", F32, &["n"]), input("z", F32, &["n - 5"])];
    let scratch = with_model(&inputs, &[node("Add", &["x", "z"], "y")], &[]);
    assert!(scratch.failure("plan", "--shape x=2").contains("no shape of z: f32[n - 5] fits"));
    Ok(())
}

async fn a_failure_says_what_was_made_up() -> Result<()> {
    let weights = [initializer("w", &random(&[4, 4], 0))];
    let inputs = [input("x", F32, &["batch", "width"])];
    let scratch = with_model(&inputs, &[node("MatMul", &["x", "w"], "y")], &weights);
    for command in COMMANDS {
        let said = scratch.failure(command, "");
        let remedy = "made up a size of 1 for batch, width; choose with --shape x=batch,width\n";
        assert!(said.contains("MatMul") && said.ends_with(remedy), "{said}");
        assert!(!scratch.failure(command, "--shape x=2,3").contains("made up"));
        assert_eq!(scratch.notes(command, "--shape x=2,4"), "");
    }

    let weights = [initializer("table", &vector(&[1f32]))];
    let lookup = node("Gather", &["table", "ids"], "y");
    let scratch = with_model(&[input("ids", I64, &[])], &[lookup], &weights);
    let said = scratch.failure(COMMANDS[0], "");
    assert!(said.contains("out of range") && said.contains("made up the values of ids"), "{said}");
    Ok(())
}

async fn plan_makes_up_the_values_that_decide_a_shape() -> Result<()> {
    let inputs = [input("x", F32, &["n"]), input("repeats", I64, &["rank"])];
    with_model(&inputs, &[node("Tile", &["x", "repeats"], "y")], &[]).notes("plan", "--shape x=3");
    Ok(())
}

//! What only a model's file can say.

use super::*;
use crate::protobuf::*;

tests!(
    a_body_may_take_its_index_as_a_list,
    a_body_in_a_function_may_reuse_a_name,
    a_value_of_a_subgraph_is_not_read_outside_it,
    an_override_may_add_or_remove_stages,
);

/// A loop of two iterations, whose body gives its condition `c` and then `t`.
fn twice(carried: &[&str], output: &str, parameters: &[Message], step: Message) -> Message {
    let results = ["c", "t"].map(|name| message().bytes(1, name));
    let body = message().bytes(1, step).each(11, parameters).each(12, &results);
    let inputs = [&["two", ""], carried].concat();
    node("Loop", &inputs, output).bytes(5, message().bytes(1, "body").bytes(6, body).int(20, 5))
}

fn two() -> Message {
    node("Constant", &[], "two").with_int("value_int", 2)
}

async fn load(bytes: &[u8]) -> Result<Sequence> {
    Sequence::from_onnx(&CompNode::load("cpu0").await?, bytes)
}

async fn a_body_may_take_its_index_as_a_list() -> Result<()> {
    for (dims, shape) in [(&[][..], &[2][..]), (&["one"], &[2, 1])] {
        let parameters = [input("i", 7, dims), input("c", 9, dims)];
        let nodes = [two(), twice(&[], "y", &parameters, node("Gather", &["x", "i"], "t"))];
        let mut sequence = load(&model(17, graph(&nodes, &["y"]))).await?;
        let outputs = sequence.run([("x", vector(&[5f32, 6.0, 7.0]))]).await?;
        assert_eq!(outputs["y"], tensor(shape, &[5f32, 6.0]));
    }
    Ok(())
}

async fn a_body_in_a_function_may_reuse_a_name() -> Result<()> {
    let parameters = [input("i", 7, &[]), input("c", 9, &[]), float_input("sum")];
    let sums = twice(&["a"], "t", &parameters, node("Add", &["sum", "a"], "t"));
    let nodes = [two(), sums, node("Neg", &["t"], "b")];
    let function =
        message().bytes(1, "F").bytes(4, "a").bytes(5, "b").each(7, &nodes).bytes(10, "local");
    let main = graph(&[node("F", &["x"], "y").bytes(7, "local")], &["y"]);
    let mut sequence = load(&Message(model(17, main)).bytes(25, function).0).await?;
    assert_eq!(y_of(&mut sequence, &[2.0]).await?, [-6.0]);
    Ok(())
}

async fn a_value_of_a_subgraph_is_not_read_outside_it() -> Result<()> {
    let parameters = [input("i", 7, &[]), input("c", 9, &[])];
    let negations = || twice(&[], "y", &parameters, node("Neg", &["x"], "t"));
    let mut sequence = load(&model(17, graph(&[two(), negations()], &["y"]))).await?;
    assert_eq!(y_of(&mut sequence, &[3.0]).await?, [-3.0, -3.0]);

    let as_output = graph(&[two(), negations()], &["y", "t"]);
    let as_input = graph(&[two(), negations(), node("Add", &["y", "t"], "z")], &["z"]);
    for leaking in [as_output, as_input] {
        assert_fails!(load(&model(17, leaking)).await, Invalid, "\"t\" belongs to a subgraph");
    }
    Ok(())
}

/// The host looks a size up in a long table only if the index is constant too, or if the table is an
/// input of integers. The cuts decide what counts the runs for the random numbers.
async fn an_override_may_add_or_remove_stages() -> Result<()> {
    let nodes = [
        node("Gather", &["table", "at"], "size"),
        node("RandomUniformLike", &["x"], "noise"),
        node("Floor", &["noise"], "zero"),
        node("Expand", &["zero", "size"], "y"),
    ];
    let table = vector(&Vec::from_iter(0..2000i64));
    let weights = [initializer("table", &table), initializer("at", &vector(&[0i64]))];
    let inputs = [input("at", 7, &["one"]), input("table", 7, &["len"])];
    for weights in [&weights[..1], &weights] {
        let main = graph(&nodes, &["y"]).each(5, weights).each(11, &inputs);
        let mut sequence = load(&model(17, main)).await?;
        let mut given = vec![("x", vector(&[1f32])), ("at", vector(&[1i64]))];
        assert_eq!(floats(&sequence.run(given.clone()).await?["y"]), [0.0]);
        given.push(("table", vector(&[0i64, 2])));
        assert_eq!(floats(&sequence.run(given).await?["y"]), [0.0; 2]);
    }
    Ok(())
}

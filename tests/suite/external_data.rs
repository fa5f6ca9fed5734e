//! Weights in separate files.

use std::io::Cursor;

use crate::harness::*;
use crate::protobuf::{Message, graph, message, model, node};

tests!(
    weights_are_given_as_bytes,
    locations_stay_within_the_folder,
    functions_and_float64_may_have_separate_data,
    bad_ranges_name_the_tensor,
    a_placeholder_does_not_pass_for_weights
);

/// Two floats, with these entries for where they are.
fn external(name: &str, entries: &[(&str, &str)]) -> Message {
    let entries = entries.iter().map(|(key, value)| message().bytes(1, key).bytes(2, value));
    message().int(1, 2).int(2, 1).bytes(8, name).each(13, &Vec::from_iter(entries)).int(14, 1)
}

pub fn adding(entries: &[(&str, &str)]) -> Vec<u8> {
    model(13, graph(&[node("Add", &["x", "w"], "y")], &["y"]).bytes(5, external("w", entries)))
}

fn read(model: &[u8]) -> Result<OnnxFile> {
    OnnxFile::read(model, model.len() as u64)
}

async fn at_zero(model: Model) -> Result<Vec<f64>> {
    Ok(floats(&model.compile()?.run([("x", vector(&[0.0f32]))]).await?["y"]))
}

async fn weights_are_given_as_bytes() -> Result<()> {
    let value = message().bytes(1, "value").bytes(5, external("", &[("location", "c")])).int(20, 4);
    let nodes = [
        node("Constant", &[], "c").bytes(5, value),
        node("Concat", &["b", "a", "c"], "w").with_int("axis", 0),
        node("Add", &["x", "w"], "y"),
    ];
    let weights = [
        external("a", &[("location", "both"), ("offset", "9"), ("length", "8")]),
        external("b", &[("offset", "1"), ("location", "both")]),
    ];
    let (cpu, bytes) =
        (CompNode::load("cpu:default").await?, model(13, graph(&nodes, &["y"]).each(5, &weights)));
    assert_fails!(Model::from_onnx(&cpu, &bytes), Invalid, "\"a\"", "\"both\"", "not given");

    let mut file = read(&bytes)?;
    assert_fails!(file.provide("other", Cursor::new([])), Invalid, "\"other\"");
    let both = [&[9], vector(&[1.0f32, 2.0, 3.0, 4.0]).as_bytes()].concat();
    let last = vector(&[5.0f32, 6.0]).as_bytes().to_vec();
    for (location, tensor, data) in [("both", "a", both), ("c", "c", last)] {
        let missing = file.next_missing()?.unwrap();
        assert_eq!([missing.location, missing.tensor], [location, tensor]);
        file.provide(location, Cursor::new(data))?;
    }
    assert_eq!(file.next_missing()?, None);
    assert_eq!(at_zero(file.load(&cpu)?).await?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    Ok(())
}

async fn functions_and_float64_may_have_separate_data() -> Result<()> {
    let [doubles, unread] = [11, 17].map(|code| external("w", &[("location", "d")]).int(2, code));
    let value = message().bytes(1, "value").bytes(5, doubles).int(20, 4);
    let body =
        [node("Constant", &[], "c").bytes(5, value), node("Cast", &["c"], "b").with_int("to", 1)];
    let function = message().bytes(1, "Weights").bytes(5, "b").each(7, &body);
    let bytes = model(13, graph(&[node("Weights", &[], "y")], &["y"]).bytes(5, unread));
    let mut file = read(&Message(bytes).bytes(25, function).0)?;
    file.provide("d", Cursor::new([1f64, 2.0].map(f64::to_le_bytes).concat()))?;
    assert_eq!(at_zero(file.load(&CompNode::load("cpu:default").await?)?).await?, [1.0, 2.0]);
    Ok(())
}

async fn locations_stay_within_the_folder() -> Result<()> {
    let missing = |location| read(&adding(&[("location", location)]))?.next_missing();
    for location in [
        "",
        "/w",
        "\\w",
        "//h/w",
        "C:w",
        "file:w",
        "..",
        "../w",
        "a/../../w",
        "a\\..\\w",
        ".. /w",
        "w\0",
    ] {
        assert_fails!(missing(location), Invalid, "the tensor \"w\"", "within the model's folder");
    }
    for location in [".w", "..w", ".ssh/id_rsa", "a/.git/config", "a\\.env"] {
        assert_fails!(missing(location), Invalid, "the tensor \"w\"", "hidden");
    }
    for location in ["w", "./w", "a/w", "w..", "w ?#%2e"] {
        assert_eq!(missing(location)?.unwrap().location, location);
    }
    Ok(())
}

async fn bad_ranges_name_the_tensor() -> Result<()> {
    let cases = [
        ("offset", "5", "has only 12"),
        ("offset", "18446744073709551615", "has only 12"),
        ("offset", "-1", "offset is \"-1\""),
        ("length", "12", "8 bytes, not 12"),
    ];
    for (key, value, words) in cases {
        let mut file = read(&adding(&[("location", "data"), (key, value)]))?;
        assert_fails!(file.provide("data", Cursor::new([0; 12])), Invalid, "tensor \"w\"", words);
    }
    Ok(())
}

async fn a_placeholder_does_not_pass_for_weights() -> Result<()> {
    let provide = |data| read(&adding(&[("location", "data")]))?.provide("data", Cursor::new(data));
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    assert_fails!(provide(pointer), Invalid, "data: this is a Git LFS pointer");
    assert_fails!(provide("\n<!doctype html>"), Invalid, "data: this is an HTML page");
    // Weights may be anything else, and may lie within a safetensors file.
    provide("<<<<<<<<")?;
    provide("\x02\0\0\0\0\0\0\0{}")
}

#[cfg(not(target_family = "wasm"))]
mod files {
    use std::fs;

    use super::*;

    tests!(weights_are_found_beside_the_model);

    #[cfg(unix)]
    mod links {
        use std::os::unix::fs::symlink;

        use super::*;

        tests!(links_lead_only_within_the_models_folders);

        /// The folders are those of a hub's cache, which itself may be hidden.
        async fn links_lead_only_within_the_models_folders() -> Result<()> {
            let (cpu, root) = (CompNode::load("cpu:default").await?, tempfile::tempdir()?);
            let at = |path: &str| root.path().join(".cache").join(path);
            for path in ["blobs/w", "blobs/.w", "snapshot/own", "snapshot/.ssh/w", "blobs2/w"] {
                fs::create_dir_all(at(path).parent().unwrap())?;
                fs::write(at(path), vector(&[1.0f32, 2.0]).as_bytes())?;
            }
            symlink("../blobs/model", at("snapshot/model.onnx"))?;
            let load = |target: &str, location: &str| {
                _ = fs::remove_file(at("snapshot/link"));
                symlink(target, at("snapshot/link"))?;
                fs::write(at("blobs/model"), adding(&[("location", location)]))?;
                Model::from_onnx_file(&cpu, at("snapshot/model.onnx"))
            };
            for (target, location) in [("../blobs/w", "link"), ("own", "link"), (".", "link/own")] {
                assert_eq!(at_zero(load(target, location)?).await?, [1.0, 2.0]);
            }
            for (target, location) in [
                ("../blobs2/w", "link"),
                ("..", "link/blobs2/w"),
                ("../blobs/.w", "link"),
                (".ssh", "link/w"),
            ] {
                assert_fails!(load(target, location), Invalid, "tensor \"w\"", "hidden or outside");
            }
            Ok(())
        }
    }

    async fn weights_are_found_beside_the_model() -> Result<()> {
        let (cpu, root) = (CompNode::load("cpu:default").await?, tempfile::tempdir()?);
        fs::create_dir_all(root.path().join("model/data"))?;
        let outside = root.path().join("w");
        for path in [&outside, &root.path().join("model/data/w")] {
            fs::write(path, vector(&[1.0f32, 2.0]).as_bytes())?;
        }
        let path = root.path().join("model/model.onnx");
        let load = |location: &str| {
            fs::write(&path, adding(&[("location", location)]))?;
            Model::from_onnx_file(&cpu, &path)
        };
        assert_eq!(at_zero(load("data/w")?).await?, [1.0, 2.0]);
        assert_fails!(load("absent"), Io, "model.onnx", "tensor \"w\"", "absent");
        fs::write(root.path().join("model/short"), [0; 7])?;
        assert_fails!(load("short"), Invalid, "tensor \"w\"", "has only 7");
        assert_fails!(load("data"), Invalid, "tensor \"w\"", "not a file");
        assert_fails!(load("../w"), Invalid, "tensor \"w\"");
        assert_fails!(load(outside.to_str().unwrap()), Invalid, "tensor \"w\"");
        Ok(())
    }
}

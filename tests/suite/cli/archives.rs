//! `--inputs FILE.npz`.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::*;
use crate::protobuf::{input, message};

tests!(
    numpys_archives_give_their_values,
    every_command_takes_an_archive,
    bad_archives_are_refused,
    an_archive_is_unpacked_only_as_far_as_it_is_an_input,
);

/// A file that NumPy wrote, for `scripts/python/npy_files.py`.
fn from_numpy(name: &str) -> Vec<u8> {
    fs::read(crate_path("tests/data/npy").join(name)).unwrap()
}

fn zipped(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    for (name, bytes) in entries {
        writer.start_file(*name, options).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// A folder whose `m.onnx` is `y = -x`, for a vector `x`, and has an input of strings that it ignores.
fn negating() -> Scratch {
    let inputs = [input("x", 1, &["n"]), input("text", 8, &[])];
    let body = message().bytes(1, node("Neg", &["x"], "y")).each(11, &inputs);
    let scratch = Scratch::new();
    scratch.write("m.onnx", model(13, body.bytes(12, message().bytes(1, "y"))));
    scratch
}

fn floats_npy(values: &[f32]) -> Vec<u8> {
    npy("<f4", "False", &format!("{},", values.len()), vector(values).as_bytes())
}

#[track_caller]
fn assert_refused(archive: &[u8], words: &str) {
    let scratch = negating();
    scratch.write("in.npz", archive);
    let output = scratch.run("run m.onnx --on cpu0 --inputs in.npz --out out", &[]);
    assert_eq!(output.status.code(), Some(1), "{words}: {output:?}");
    let said = errors(output);
    assert!(said.starts_with("error: ") && said.contains(words), "{words}: {said}");
    assert!(said.lines().count() == 1 && !scratch.0.path().join("out").exists(), "{said}");
}

async fn numpys_archives_give_their_values() -> Result<()> {
    let (scratch, names) = (Scratch::new(), ["past.0.key", "/layer/é:0", "x.npy"]);
    let inputs = names.map(|name| input(name, 1, &["a", "b", "c", "d"]));
    let body = message().bytes(1, node("Sum", &names, "y")).each(11, &inputs);
    scratch.write("m.onnx", model(13, body.bytes(12, message().bytes(1, "y"))));
    let expected = tensor(&[2, 3, 1, 4], &Vec::from_iter((-3..21).map(|it| 3.0 * it as f32)));
    for name in ["stored.npz", "compressed.npz"] {
        scratch.write("in.npz", from_numpy(name));
        let said = errors(scratch.run("run m.onnx --on cpu0 --inputs in.npz --out", &[name]));
        let converted = "/layer/é:0 from float64 to f32, x.npy from int64 to f32";
        assert_eq!(said, format!("note: in.npz holds arrays that were converted: {converted}\n"));
        assert_eq!(scratch.read_npy(format!("{name}/y.npy")), expected);
    }
    Ok(())
}

async fn every_command_takes_an_archive() -> Result<()> {
    let scratch = negating();
    let text = npy("|S3", "False", "", b"cat");
    scratch.write("in.npz", zipped(&[("x.npy", &floats_npy(&[1.0; 300])), ("text.npy", &text)]));
    for command in ["bench --runs 1", "plan", "compare --against cpu:default"] {
        let output = scratch.run(&format!("{command} m.onnx --on cpu0 --inputs in.npz"), &[]);
        // A note would say that `n` was made up.
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }

    scratch.write("x.npy", floats_npy(&[2.0]));
    scratch.json("run m.onnx --on cpu0 --inputs in.npz --input x=x.npy --out out", &[]);
    assert_eq!(scratch.read_npy("out/y.npy"), vector(&[-2f32]));

    let before = fs::read(scratch.0.path().join("in.npz"))?;
    let output = scratch.run("plan m.onnx --on cpu0 --inputs in.npz --svg in.npz", &[]);
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(fs::read(scratch.0.path().join("in.npz"))?, before);
    Ok(())
}

async fn bad_archives_are_refused() -> Result<()> {
    let x = floats_npy(&[1.0, 2.0]);
    let whole = from_numpy("archive.npz");
    let mut flipped = whole.clone();
    flipped[whole.windows(8).position(|it| it == 1f64.to_le_bytes()).unwrap()] ^= 1;
    for (archive, words) in [
        (&x[..], "in.npz: this is one array, not a .npz archive; give it with --input"),
        (b"", "in.npz: not a .npz archive"),
        (&whole[..whole.len() - 30], "in.npz: this archive is damaged, or cut short"),
        (&flipped, "in.npz: the array \"x\": it is damaged"),
        (&zipped(&[("model/data.pkl", b"")]), "not a .npz: it holds \"model/data.pkl\""),
        (&zipped(&[("x.npy", b"1,2\n")]), "the array \"x\": not a .npy file"),
        (&zipped(&[("x.npy", &x[..x.len() - 1])]), "the array \"x\": it is cut short"),
        (&from_numpy("objects.npz"), "the array \"x\": it holds pickled Python objects"),
        (&zipped(&[("arr_0.npy", &x)]), "there is no input \"arr_0\"; the inputs are: x"),
        (&zipped(&[]), "missing input: x"),
    ] {
        assert_refused(archive, words);
    }
    Ok(())
}

async fn an_archive_is_unpacked_only_as_far_as_it_is_an_input() -> Result<()> {
    const LEN: usize = 1 << 20;
    // Each has a wrong checksum too, which is found only by unpacking all of it.
    let unverifiable = |shape: &str| {
        let mut archive = zipped(&[("x.npy", &npy("<f4", "False", shape, &vec![0; LEN]))]);
        let directory = archive.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap();
        archive[directory + 16] ^= 1;
        (archive, directory)
    };
    let (vector, directory) = unverifiable(&format!("{},", LEN / 4));
    assert_refused(&vector, "it cannot be unpacked");
    assert_refused(&unverifiable("1,").0, "bytes follow its array");
    assert_refused(
        &unverifiable("512, 512").0,
        "shape is [512, 512], but the model wants x: f32[n]",
    );

    // A second entry in the directory, under another name, for the same bytes.
    let (start, end) = vector.split_at(vector.len() - 22);
    let (mut second, mut end) = (start[directory..].to_vec(), end.to_vec());
    second[46] = b'z';
    (end[8], end[10], end[12]) = (2, 2, 2 * second.len() as u8);
    assert_refused(&[start, &second, &end].concat(), "its entries claim more bytes than it has");
    Ok(())
}

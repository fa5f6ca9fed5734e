//! Files as people save and name them, and names as models have them.

use super::*;
use crate::protobuf::{Message, float_input, input, message};

tests!(
    numpys_files_give_their_values,
    bf16_is_read_and_written_as_f32,
    what_does_not_fit_is_refused,
    damaged_tensor_files_are_refused,
    an_unused_input_may_be_given,
    an_initializer_may_be_overridden,
    a_float64_input_is_cast_as_the_model_casts_it,
    names_and_paths_may_hold_anything,
    outputs_stay_in_their_folder,
    a_failure_keeps_the_former_outputs,
    names_do_not_drive_the_terminal,
    a_closed_pipe_is_no_failure,
);

/// A file that NumPy wrote, for `scripts/python/npy_files.py`.
fn from_numpy(name: &str) -> Vec<u8> {
    let name = if name.contains('.') { name.into() } else { format!("{name}.npy") };
    fs::read(crate_path("tests/data/npy").join(name)).unwrap()
}

/// Runs `y = x` on a file, for a model whose `x` has `dtype`.
fn pass(file: &[u8], dtype: DType) -> (Scratch, Output) {
    let code = match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::BF16 => 16,
        other => unreachable!("no case has {other}"),
    };
    let x = message().bytes(1, "x").bytes(2, message().bytes(1, message().int(1, code)));
    let body = message().bytes(1, node("Identity", &["x"], "y")).bytes(11, x);
    let scratch = Scratch::new();
    scratch.write("m.onnx", model(13, body.bytes(12, message().bytes(1, "y"))));
    scratch.write("x.npy", file);
    let output = scratch.run("run m.onnx --on cpu0 --input x=x.npy --out out", &[]);
    (scratch, output)
}

#[track_caller]
fn assert_refused(file: &[u8], dtype: DType, words: &str) {
    let (scratch, output) = pass(file, dtype);
    assert_eq!(output.status.code(), Some(1), "{words}: {output:?}");
    let said = errors(output);
    assert!(said.starts_with("error: x.npy: ") && said.contains(words), "{words}: {said}");
    assert!(said.lines().count() == 1 && !scratch.0.path().join("out").exists(), "{said}");
}

async fn numpys_files_give_their_values() -> Result<()> {
    fn counted<T: Element>(convert: fn(i8) -> T) -> Tensor {
        tensor(&[2, 3, 1, 4], &Vec::from_iter((-3..21).map(convert)))
    }
    let (f32s, f16s) = (counted(f32::from), counted(f16::from));
    let (i32s, i64s) = (counted(i32::from), counted(i64::from));
    let python_2 = npy("<f4", "False", "2L, 3L, 1L, 4L", f32s.as_bytes());
    let as_onnx = initializer("x", &i64s).0;
    let doubles = Vec::from_iter(floats(&f32s).into_iter().flat_map(f64::to_le_bytes));
    let onnx_doubles = |tag| message().ints(1, &[2, 3, 1, 4]).int(2, 11).bytes(tag, &doubles).0;
    let cases = [
        (from_numpy("float32"), &f32s, None),
        (from_numpy("format-2"), &f32s, None),
        (from_numpy("format-3"), &f32s, None),
        (from_numpy("fortran"), &f32s, None),
        (from_numpy("big-endian"), &f32s, None),
        (python_2, &f32s, None),
        (from_numpy("float16"), &f16s, None),
        (from_numpy("int64"), &i64s, None),
        (from_numpy("bool"), &vector(&[false, true, true]), None),
        (from_numpy("float64"), &f32s, Some("float64")),
        (from_numpy("float64"), &f16s, Some("float64")),
        (from_numpy("float64"), &i64s, Some("float64")),
        (from_numpy("float32"), &f16s, Some("float32")),
        (from_numpy("float16"), &f32s, Some("float16")),
        (from_numpy("int64"), &i32s, Some("int64")),
        (from_numpy("int64"), &f32s, Some("int64")),
        (from_numpy("int32"), &i64s, Some("int32")),
        (from_numpy("int8"), &i32s, Some("int8")),
        (from_numpy("uint8"), &vector(&[0i32, 1, 255]), Some("uint8")),
        (as_onnx, &i32s, Some("int64")),
        (onnx_doubles(9), &f32s, Some("float64")),
        (onnx_doubles(10), &i64s, Some("float64")),
        (from_numpy("fortran-big-endian-float64"), &f32s, Some("float64")),
        (from_numpy("fortran-big-endian-int16"), &i32s, Some("int16")),
        (from_numpy("int32-ends"), &vector(&[i32::MIN, i32::MAX]), Some("int64")),
        (from_numpy("scalar"), &Tensor::scalar(0.1f32), Some("float64")),
        (from_numpy("empty"), &tensor::<f32>(&[3, 0], &[]), Some("float64")),
        (
            from_numpy("not-finite"),
            &vector(&[f32::INFINITY, f32::NEG_INFINITY, f32::NAN]),
            Some("float64"),
        ),
    ];
    for (case, (file, expected, stored)) in cases.into_iter().enumerate() {
        let dtype = expected.dtype();
        let (scratch, output) = pass(&file, dtype);
        let note =
            stored.map(|it| format!("note: x.npy holds {it}, which was converted to {dtype}\n"));
        assert_eq!(errors(output), note.unwrap_or_default(), "case {case}");
        let written = fs::read(scratch.0.path().join("out/y.npy"))?;
        let mut data = &written[..];
        let shape = npyz::NpyHeader::from_reader(&mut data)?.shape().to_vec();
        assert!(shape.iter().map(|&it| it as usize).eq(expected.shape().iter().copied()));
        assert_eq!(data, expected.as_bytes(), "case {case}");
    }
    Ok(())
}

async fn bf16_is_read_and_written_as_f32() -> Result<()> {
    let file = |values: [f32; 2]| npy("<f4", "False", "2,", vector(&values).as_bytes());
    let (scratch, output) = pass(&file([257.0, -1e30]), DType::BF16);
    assert_eq!(errors(output), "note: x.npy holds float32, which was converted to bf16\n");
    let written = fs::read(scratch.0.path().join("out/y.npy"))?;
    let values: Vec<f32> = npyz::NpyFile::new(&written[..])?.into_vec()?;
    assert_eq!(values, [256.0, bf16::from_f32(-1e30).to_f32()]);
    assert_refused(&file([0.0, f32::MAX]), DType::BF16, "element 1 is 3.4028235e38");
    Ok(())
}

async fn what_does_not_fit_is_refused() -> Result<()> {
    for (name, dtype, words) in [
        ("past-int32", DType::I32, "element 1 is 2147483648, which does not fit the model's i32"),
        ("past-int64", DType::I64, "element 0 is 9223372036854775808"),
        ("int64", DType::U8, "element 0 is -3"),
        ("int64", DType::Bool, "element 0 is -3"),
        ("past-int32", DType::Bool, "element 1 is 2147483648"),
        ("int32-ends", DType::F32, "element 1 is 2147483647"),
        ("past-float16", DType::F16, "element 1 is 65520.0"),
        ("past-float32", DType::F32, "element 0 is 1e39"),
        ("scalar", DType::I64, "element 0 is 0.1"),
        ("not-finite", DType::I64, "element 0 is inf"),
        ("uint8", DType::F32, "holds uint8, but the model wants f32"),
        ("float32", DType::I64, "`.astype(\"int64\")`"),
        ("objects", DType::F32, "pickled Python objects"),
        ("strings", DType::F32, "strings"),
        ("records", DType::F32, "records"),
        ("complex", DType::F32, "complex"),
        ("dates", DType::I64, "<M8[D]"),
        ("two-arrays", DType::F32, "only one"),
        ("archive.npz", DType::F32, ".npz"),
    ] {
        assert_refused(&from_numpy(name), dtype, words);
    }
    Ok(())
}

async fn damaged_tensor_files_are_refused() -> Result<()> {
    let whole = from_numpy("float32");
    for len in [0, 6, 9, 10, 127, 128, whole.len() - 1] {
        assert_refused(&whole[..len], DType::F32, "cut short");
    }
    let vast = format!("{0}, {0}", u64::MAX);
    for (file, words) in [
        (&b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"[..], "cut short"),
        (b"\x93NUMPY\x04\x00\0\0\0\0", "format 4.0"),
        (&npy("<f4", "False", "1000000, 1000000", &[]), "cut short"),
        (&npy("<f4", "False", &vast, &[]), "\"shape\""),
        (&npy("<f4", "False", &"(".repeat(60_000), &[]), "\"shape\""),
        (&npy("<f4", "False", "-1,", &[]), "\"shape\""),
        (&npy("<f4", "False", &"1, ".repeat(99), &[0; 4]), "99 dimensions"),
        (&npy("<f4", "Maybe", "0,", &[]), "\"fortran_order\""),
        (&npy("<i0", "False", "0,", &[]), "\"descr\""),
        (&message().int(1, 2).int(2, 11).bytes(9, [0; 8]).0, "do not fit its shape"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "an HTML page"),
        (b"1.5,2.5\r\n3.5,4.5\r\n", "not a .npy file: this is text"),
    ] {
        assert_refused(file, DType::F32, words);
    }
    Ok(())
}

/// A folder with `x.npy`, and `m.onnx`, in which each output is a function of `x`.
fn with_outputs(names: &[&str]) -> Scratch {
    let nodes: Vec<Message> = names.iter().map(|name| node("Relu", &["x"], name)).collect();
    let scratch = Scratch::new();
    scratch.write("m.onnx", model(13, graph(&nodes, names).bytes(11, float_input("unused"))));
    scratch.write("x.npy", npy("<f4", "False", "", &2f32.to_le_bytes()));
    scratch
}

const RUN: &str = "run m.onnx --on cpu0 --input x=x.npy --out out";

pub fn listing(folder: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names = Vec::from_iter(fs::read_dir(folder).unwrap().flatten().map(name));
    names.sort();
    names
}

async fn an_unused_input_may_be_given() -> Result<()> {
    let scratch = with_outputs(&["y"]);
    let unused = [float_input("unused"), input("text", 8, &[])];
    scratch
        .write("m.onnx", model(13, graph(&[node("Relu", &["x"], "y")], &["y"]).each(11, &unused)));
    scratch.write("unused.npy", from_numpy("float64"));
    scratch.write("text.npy", npy("|S3", "False", "", b"cat"));
    scratch.json(RUN, &["--input", "unused=unused.npy", "text=text.npy"]);
    assert_eq!(scratch.read_npy("out/y.npy"), Tensor::scalar(2f32));
    Ok(())
}

async fn an_initializer_may_be_overridden() -> Result<()> {
    let scratch = with_outputs(&[]);
    let body = graph(&[node("Mul", &["x", "gain"], "y")], &["y"]).bytes(11, float_input("gain"));
    scratch.write("m.onnx", model(13, body.bytes(5, initializer("gain", &Tensor::scalar(1f32)))));
    scratch.write("gain.npy", npy("<i8", "False", "", &10i64.to_le_bytes()));
    scratch.json(RUN, &["--input", "gain=gain.npy"]);
    assert_eq!(scratch.read_npy("out/y.npy"), Tensor::scalar(20f32));
    Ok(())
}

async fn a_float64_input_is_cast_as_the_model_casts_it() -> Result<()> {
    let scratch = with_outputs(&[]);
    let values = [1.5, -2.7, 0.999_999_999_9, 1e-60, 0.0, 1e300];
    scratch.write("w.npy", npy("<f8", "False", "6,", &values.map(f64::to_le_bytes).concat()));
    for (code, expected) in [
        (7, [1.0, -2.0, 0.0, 0.0, 0.0, i64::MAX as f32]),
        (3, [1.0, -2.0, 0.0, 0.0, 0.0, 127.0]),
        (2, [1.0, 0.0, 0.0, 0.0, 0.0, 255.0]),
        (9, [1.0, 1.0, 1.0, 1.0, 0.0, 1.0]),
        (1, [1.5, -2.7, 1.0, 0.0, 0.0, f32::INFINITY]),
    ] {
        let nodes = [
            node("Identity", &["w"], "moved"),
            node("Cast", &["moved"], "cast").with_int("to", code),
            node("Cast", &["cast"], "y").with_int("to", 1),
        ];
        scratch.write("m.onnx", model(13, graph(&nodes, &["y"]).bytes(11, input("w", 11, &["n"]))));
        scratch.json(RUN, &["--input", "w=w.npy"]);
        assert_eq!(scratch.read_npy("out/y.npy"), vector(&expected), "{code}");
    }
    Ok(())
}

async fn names_and_paths_may_hold_anything() -> Result<()> {
    let scratch = Scratch::new();
    let mut folders = vec![OsString::from("données d'été = 1")];
    #[cfg(target_os = "linux")]
    folders.push(std::os::unix::ffi::OsStringExt::from_vec(b"latin \xe9".to_vec()));
    for folder in folders.iter().map(Path::new) {
        let difference = graph(&[node("Sub", &["x", "x=é"], "y")], &["y"]);
        fs::create_dir(scratch.0.path().join(folder))?;
        scratch.write(folder.join("m.onnx"), model(13, difference.bytes(11, float_input("x=é"))));
        let mut command = scratch.command("run --on cpu0 --json");
        command.arg(folder.join("m.onnx")).arg("--out").arg(folder.join("o ut"));
        command.arg("--trace").arg(folder.join("o ut/trace.json"));
        for (name, file, value) in [("x=", "a=b.npy", 5f32), ("x=é=", "c.npy", 2.0)] {
            scratch.write(folder.join(file), npy("<f4", "False", "", &value.to_le_bytes()));
            let argument = OsString::from_iter([name.as_ref(), folder.join(file).as_os_str()]);
            command.arg("--input").arg(argument);
        }
        let output = command.output()?;
        assert!(serde_json::from_slice::<Value>(&output.stdout).is_ok(), "{output:?}");
        assert_eq!(scratch.read_npy(folder.join("o ut/y.npy")), Tensor::scalar(3f32));
        assert_eq!(listing(&scratch.0.path().join(folder).join("o ut")), ["trace.json", "y.npy"]);
    }
    let shapes = ["données d'été = 1/m.onnx", "--shape", "x=(2, 3)", "--shape", "x=é=2x3"];
    scratch.json("plan --on cpu0", &shapes);
    Ok(())
}

async fn outputs_stay_in_their_folder() -> Result<()> {
    let long = "n".repeat(300);
    let (first, second) = (format!("{long}1"), format!("{long}2"));
    let names = ["..", "../up", "/root", "a\\b", "C:\0", "é", "link", &first, &second];
    let scratch = with_outputs(&names);
    let out = scratch.0.path().join("out");
    fs::create_dir(&out)?;
    scratch.write("precious", "kept");
    #[cfg(unix)]
    std::os::unix::fs::symlink("../precious", out.join("link.npy"))?;

    let report = scratch.json(RUN, &[]);
    let cut = |index| format!("{index}~{}", &long[..200]);
    let stems = ["..", ".._up", "_root", "a_b", "C__", "_", "link", &cut(7), &cut(8)];
    for (index, stem) in stems.iter().enumerate() {
        let (row, file) = (&report["outputs"][index], Path::new("out").join(format!("{stem}.npy")));
        assert_eq!((&row["name"], &row["file"]), (&json!(names[index]), &json!(file)));
        assert_eq!(scratch.read_npy(file), Tensor::scalar(2f32));
    }
    assert_eq!(listing(&out).len(), names.len());
    assert_eq!(listing(scratch.0.path()), ["m.onnx", "out", "precious", "x.npy"]);
    assert_eq!(read(&scratch, "precious"), "kept");

    // They are two files, or else an error.
    let scratch = with_outputs(&["y", "Y"]);
    let ignores_case = scratch.0.path().join("M.ONNX").exists();
    assert_eq!(scratch.run(RUN, &[]).status.success(), !ignores_case);
    assert_eq!(listing(&scratch.0.path().join("out")).len(), if ignores_case { 0 } else { 2 });
    Ok(())
}

async fn a_failure_keeps_the_former_outputs() -> Result<()> {
    let scratch = with_outputs(&["a", "b"]);
    let out = scratch.0.path().join("out");
    fs::create_dir_all(out.join("b.npy"))?;
    scratch.write("out/a.npy", "former");
    assert!(errors(scratch.run(RUN, &[])).contains("b.npy is a folder"));
    fs::remove_dir(out.join("b.npy"))?;
    assert!(errors(scratch.run(RUN, &["--trace", "absent/t"])).contains("absent/t"));
    assert_eq!((read(&scratch, "out/a.npy"), listing(&out).len()), ("former".into(), 1));

    for line in [
        "plan m.onnx --svg ./m.onnx",
        "bench m.onnx --input x=x.npy --trace x.npy",
        "bench m.onnx --input x=y=x.npy --trace x.npy",
        "run m.onnx --input x=out/a.npy --out out",
    ] {
        assert!(errors(scratch.run(line, &["--on", "cpu0"])).contains("will not be replaced"));
    }
    let onto_a_file = scratch.run("run m.onnx --on cpu0 --input x=x.npy --out x.npy", &[]);
    assert!(errors(onto_a_file).contains("--out takes a folder"));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        fs::set_permissions(out.join("a.npy"), PermissionsExt::from_mode(0o600))?;
        scratch.json(RUN, &[]);
        assert_eq!(fs::metadata(out.join("a.npy"))?.permissions().mode() & 0o777, 0o600);
    }
    Ok(())
}

async fn names_do_not_drive_the_terminal() -> Result<()> {
    let name = "\x1b]0;title\x07\u{9b}2J\r\u{202e}\x7f\u{ffff}\nerror: forged";
    let scratch = with_outputs(&[name]);
    let dims = message().bytes(1, message().bytes(2, name));
    let ty = message().bytes(1, message().int(1, 1).bytes(2, dims));
    let body = graph(&[node("Relu", &[name], "y").bytes(3, name)], &["y"]);
    scratch.write("in.onnx", model(13, body.bytes(11, message().bytes(1, name).bytes(2, ty))));
    scratch.write("operator.onnx", model(13, graph(&[node(name, &["x"], "y")], &["y"])));
    for line in [
        RUN,
        &format!("{RUN} --json"),
        "run in.onnx --on cpu0 --out out",
        "plan in.onnx --on cpu0 --json --option log_level=2",
        "plan in.onnx --on cpu0 --svg plan.svg --trace trace.json",
        "plan operator.onnx --on cpu0",
    ] {
        let Output { stdout, stderr, .. } = scratch.run(line, &[]);
        let said = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_is_text(&said);
    }
    assert_is_text(&read(&scratch, "plan.svg"));
    assert_is_text(&read(&scratch, "trace.json"));
    assert_eq!(scratch.json(RUN, &[])["outputs"][0]["name"], name);
    Ok(())
}

#[track_caller]
fn assert_is_text(said: &str) {
    assert!(said.contains("forged") && !said.contains("\nerror: forged"), "{said:?}");
    assert!(said.chars().all(|c| matches!(c, ' '..='~' | '\n' | '\u{fffd}')), "{said:?}");
}

async fn a_closed_pipe_is_no_failure() -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let output = Scratch::new().command("operators").stdout(writer).output()?;
    assert_eq!((output.status.code(), errors(output)), (Some(0), String::new()));
    Ok(())
}

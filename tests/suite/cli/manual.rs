//! The manual's samples of the command.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};

use super::*;
use crate::api::{manual, samples};
use crate::plugins::{extern_node, model_of};

tests!(every_sample_of_the_command_succeeds);

/// The lines that are run. The others install, download or build something.
const PROGRAMS: [&str; 2] = ["compnode ", "cc "];
/// The samples' rendezvous, in whose place a free port is used.
const ADDRESS: &str = "127.0.0.1:7070";

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

async fn every_sample_of_the_command_succeeds() -> Result<()> {
    let Some(_) = gpu().await else { return Ok(()) };
    let mut count = 0;
    for (name, page) in manual()? {
        for (_, sample) in samples(&page, "sh") {
            if sample.contains("compnode rendezvous") && !cfg!(feature = "dist") {
                leave_out("a sample needs the feature `dist`");
                continue;
            }
            let script = sample.replace("\\\n", "");
            let lines = script.lines().map(|line| line.split('#').next().unwrap().trim());
            let lines = lines.filter(|line| PROGRAMS.iter().any(|it| line.starts_with(it)));
            count += run(&name, lines).await?;
        }
    }
    assert!(count >= 10, "only {count} lines were found");
    Ok(())
}

/// Runs one sample in a folder of its own, and counts its lines.
async fn run<'a>(page: &str, lines: impl Iterator<Item = &'a str>) -> Result<usize> {
    let scratch = Scratch::new();
    for folder in ["assets", "bindings"] {
        symlink(crate_path(folder), scratch.0.path().join(folder))?;
    }
    scratch.write("model.onnx", model_of(&[extern_node("scale", &3f32.to_le_bytes(), "x", "y")]));
    scratch.write("x.npy", npy("<f4", "False", "2,", vector(&[2f32, -1.0]).as_bytes()));
    generate::text::write_folder(&scratch, "smollm2", &[b'a'.into(), generate::text::END]).await?;

    let (mut address, mut count) = ("127.0.0.1:0".to_owned(), 0);
    let (mut servers, mut unfinished) = (Vec::new(), Vec::new());
    for line in lines {
        count += 1;
        let typed = line.trim_end_matches('&').replace(ADDRESS, &address);
        let (program, arguments) = typed.split_once(' ').unwrap();
        let mut command = match program {
            "compnode" => scratch.command(""),
            _ => Command::new(program),
        };
        command.args(words(arguments)).current_dir(&scratch.0);
        if line.contains("rendezvous serve") {
            let mut server = Running(command.stdout(Stdio::piped()).spawn()?);
            address = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap()?;
            servers.push(server);
            continue;
        }
        unfinished.push((line, Running(command.stdout(Stdio::null()).spawn()?)));
        while let Some((line, mut process)) = unfinished.pop_if(|_| !line.ends_with('&')) {
            assert!(process.0.wait()?.success(), "{page}: {line}");
        }
    }
    Ok(count)
}

/// Splits at spaces, but not between double quotes.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('"').enumerate().flat_map(|(index, part)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    })
}

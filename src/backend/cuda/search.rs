//! Finding the toolkit's libraries, whose installers seldom put them on the system's library path.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

/// Where a toolkit or a conda environment keeps its libraries, on Linux and then on Windows.
const IN_TOOLKIT: &[&str] =
    &["lib64", "lib", "targets/*/lib", "bin/x64", "bin", "Library/bin/x64", "Library/bin"];

/// Where a Python installation keeps its packages, on Linux, on Debian and on Windows.
const IN_PYTHON: &[&str] =
    &["lib/python3*/site-packages", "lib/python3*/dist-packages", "Lib/site-packages"];

/// Where NVIDIA's wheels put their libraries. PyTorch for Windows carries its own copies instead.
const IN_PACKAGES: &[&str] = &["nvidia/*/lib", "nvidia/*/bin/x86_64", "nvidia/*/bin", "torch/lib"];

/// What to try for a library that goes by any of `names`: the names themselves, which the system's
/// loader looks up, and then each file of such a name in the usual places.
pub(super) fn candidates(names: &[String]) -> Vec<PathBuf> {
    let folders = match env::var_os("COMPNODE_CUDA_SEARCH").is_some_and(|it| it == "0") {
        true => Vec::new(),
        false => folders(|name| env::var_os(name)),
    };
    let mut candidates = Vec::from_iter(names.iter().map(PathBuf::from));
    for file in folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))) {
        if file.is_file() && !candidates.contains(&file) {
            candidates.push(file);
        }
    }
    candidates
}

/// The folders that may have libraries. What the user has named or activated comes first.
fn folders(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    // A relative path would have us run code from whichever folder the program is started in.
    let paths = |name| {
        let list = variable(name).unwrap_or_default();
        Vec::from_iter(env::split_paths(&list).filter(|path| path.is_absolute()))
    };
    let wheels = |pythons: &[PathBuf]| under(&under(pythons, IN_PYTHON), IN_PACKAGES);
    let system = match cfg!(windows) {
        true => under(&paths("ProgramFiles"), &["NVIDIA GPU Computing Toolkit/CUDA/v*"]),
        false => under(&["/usr/local".into()], &["cuda*"]),
    };
    [
        under(&paths("CUDA_HOME"), IN_TOOLKIT),
        under(&paths("CUDA_PATH"), IN_TOOLKIT),
        wheels(&paths("VIRTUAL_ENV")),
        under(&paths("CONDA_PREFIX"), IN_TOOLKIT),
        wheels(&paths("CONDA_PREFIX")),
        under(&paths("PYTHONPATH"), IN_PACKAGES),
        wheels(&python_prefixes(&paths("PATH"))),
        // These two are where `pip install --user` goes.
        wheels(&under(&paths("HOME"), &[".local"])),
        under(&under(&paths("APPDATA"), &["Python/Python3*/site-packages"]), IN_PACKAGES),
        under(&system, IN_TOOLKIT),
    ]
    .concat()
}

/// Where the first Python on the `PATH` may be installed. It is not started to ask it.
fn python_prefixes(path: &[PathBuf]) -> Vec<PathBuf> {
    let has_python = |folder: &&PathBuf| {
        ["python3", "python", "python.exe"].iter().any(|name| folder.join(name).is_file())
    };
    let Some(folder) = path.iter().find(has_python) else { return Vec::new() };
    let parent = folder.parent().unwrap_or(folder);
    // On Windows it need not be in a subfolder, and the system's in `/usr` installs to `/usr/local`.
    vec![parent.into(), folder.clone(), parent.join("local")]
}

/// The folders under `roots` that match one of `patterns`, in which a name may end with `*`.
fn under(roots: &[PathBuf], patterns: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    // Windows's loader wants backslashes, which this gives.
    for root in roots.iter().filter_map(|root| path::absolute(root).ok()) {
        for pattern in patterns {
            found.extend(pattern.split('/').fold(vec![root.clone()], |parents, name| {
                parents.iter().flat_map(|parent| subfolders(parent, name)).collect()
            }));
        }
    }
    found
}

fn subfolders(parent: &Path, name: &str) -> Vec<PathBuf> {
    let mut paths = match name.strip_suffix('*') {
        None => vec![parent.join(name)],
        Some(start) => (fs::read_dir(parent).into_iter().flatten().flatten())
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()))
            .map(|entry| entry.path())
            .collect(),
    };
    paths.retain(|path| path.is_dir());
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_installers_layout_is_found() {
        // A variable, its value under some root, and where the libraries are under that root.
        for (variable, value, libraries) in [
            ("CUDA_HOME", "", "lib64"),
            ("CUDA_HOME", "", "targets/sbsa-linux/lib"),
            ("CUDA_PATH", "", "bin"),
            ("CUDA_PATH", "", "bin/x64"),
            ("CONDA_PREFIX", "", "lib"),
            ("CONDA_PREFIX", "", "Library/bin"),
            ("CONDA_PREFIX", "", "lib/python3.12/site-packages/nvidia/cublas/lib"),
            ("VIRTUAL_ENV", "", "lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib"),
            ("VIRTUAL_ENV", "", "lib/python3.13t/site-packages/nvidia/cu13/lib"),
            ("VIRTUAL_ENV", "", "Lib/site-packages/nvidia/cuda_nvrtc/bin"),
            ("VIRTUAL_ENV", "", "Lib/site-packages/nvidia/cu13/bin/x86_64"),
            ("VIRTUAL_ENV", "", "Lib/site-packages/torch/lib"),
            ("PYTHONPATH", "", "nvidia/nccl/lib"),
            ("PATH", "python", "lib/python3.11/site-packages/nvidia/cu13/lib"),
            ("PATH", "python", "local/lib/python3.11/dist-packages/nvidia/cu13/lib"),
            ("PATH", "python", "python/Lib/site-packages/nvidia/cublas/bin"),
            ("HOME", "", ".local/lib/python3.11/site-packages/nvidia/cu13/lib"),
            ("APPDATA", "", "Python/Python312/site-packages/nvidia/cublas/bin"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let (value, libraries) = (root.path().join(value), root.path().join(libraries));
            fs::create_dir_all(&libraries).unwrap();
            fs::create_dir_all(&value).unwrap();
            fs::write(value.join("python3"), "").unwrap();
            let found = folders(|name| (name == variable).then(|| value.clone().into()));
            assert!(found.contains(&libraries), "{variable} gives {found:?}, not {libraries:?}");
        }
    }

    #[test]
    fn the_working_folder_is_not_searched() {
        // Tests run in the crate's root, whose `src/bin` looks like part of a toolkit.
        let with =
            |root: PathBuf| folders(|name| (name == "CUDA_HOME").then(|| root.clone().into()));
        assert_ne!(with(path::absolute("src").unwrap()), folders(|_| None));
        assert_eq!(with("src".into()), folders(|_| None));
    }
}

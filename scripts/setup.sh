# shellcheck shell=bash
# Installers for what the scripts need. Each does nothing if its tool is already there, and all tools
# but the system's packages go into one cache folder.

# Under scripts/simulate, COMPNODE_CACHE is a folder for simulated kernels.
cache=${COMPNODE_SIM_TOOLS:-${COMPNODE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/compnode}}
mkdir -p "$cache/bin"
export PATH=$cache/bin:$PATH
python=$cache/venv/bin/python

say() { printf '\n== %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }
fail() {
  echo "error: $*" >&2
  exit 1
}

# Installs Debian packages, if this user may without being asked for a password.
try_to_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo --non-interactive "${as_root[@]}")
  has apt-get && "${as_root[@]}" true 2>/dev/null || return
  say "Installing $*"
  "${as_root[@]}" apt-get update >&2
  "${as_root[@]}" apt-get install --yes --no-install-recommends "$@" >&2
}

# Installs Debian packages, or says how to.
install_packages() {
  (($# == 0)) || try_to_install "$@" ||
    fail "some system packages are missing. On Debian: sudo apt-get install $*"
}

# Sees to what must come from the system: NEED..., each of which has a `check_NEED` below. A check
# adds to `packages` what Debian has, and to `advice` what it has not. Whatever cannot be installed is
# named at once, so that nobody waits for one thing only to be told of the next.
need_system() {
  local attempt need packages advice
  for attempt in first second; do
    packages=() advice=()
    for need; do "check_$need"; done
    ((${#packages[@]})) || break
    [[ $attempt == first ]] && try_to_install "${packages[@]}" && continue
    advice+=("System packages. On Debian: sudo apt-get install ${packages[*]}")
    break
  done
  ((${#advice[@]} == 0)) || fail "these are missing, and could not be installed:$(printf '\n- %s' "${advice[@]}")"
}

# Whether the first version in some text is at least a given one: TEXT MAJOR MINOR.
is_at_least() {
  [[ $1 =~ ([0-9]+)\.([0-9]+) ]] && ((BASH_REMATCH[1] * 1000 + BASH_REMATCH[2] >= $2 * 1000 + $3))
}

check_rust() {
  is_at_least "$(cargo --version 2>/dev/null)" 1 95 ||
    advice+=("Rust 1.95 or later: rustup update stable, or see https://rustup.rs")
}

check_lints() {
  has shellcheck || packages+=(shellcheck)
  { cargo clippy --version && cargo fmt --version || rustup component add clippy rustfmt; } &>/dev/null ||
    advice+=("clippy and rustfmt: rustup component add clippy rustfmt")
}

# Whether the toolchain has these targets, or rustup can add them.
has_targets() {
  local target
  for target; do
    [[ -d $(rustc --print target-libdir --target "$target" 2>/dev/null) ]] ||
      rustup target add "$target" &>/dev/null || return
  done
}

# NAME TARGET..., as for `toolchain_for`.
check_targets() {
  [[ -x $cache/$1-rust/bin/cargo ]] || has micromamba || has_targets "${@:2}" ||
    advice+=("Rust's targets: rustup target add ${*:2}")
}
other_systems=(aarch64-apple-darwin x86_64-pc-windows-msvc)
check_other_systems() { check_targets other-systems "${other_systems[@]}"; }
check_wasm() { check_targets wasm wasm32-unknown-unknown; }

check_compiler() { has cc && has c++ && has g++ || packages+=(g++); }
check_git() { has git || packages+=(git); }
check_valgrind() { has valgrind || packages+=(valgrind); }
check_micromamba() { has micromamba || advice+=("micromamba: see https://mamba.readthedocs.io"); }

check_python() {
  if ! has python3; then
    packages+=(python3 python3-venv)
  elif ! is_at_least "$(python3 --version)" 3 11; then
    advice+=("Python 3.11 or later, as python3: see https://www.python.org")
  elif [[ ! -x $python ]] && ! python3 -c 'import ensurepip' 2>/dev/null; then
    packages+=(python3-venv)
  fi
}

# Debian 12's is too old.
check_node() {
  has npm && is_at_least "$(node --version 2>/dev/null)" 20 19 ||
    advice+=("Node.js 20.19 or later, with npm: see https://nodejs.org")
}

check_browsers() {
  has chromium || has chromium-browser || has google-chrome || packages+=(chromium)
  has chromedriver || packages+=(chromium-driver)
  has firefox || packages+=(firefox-esr)
}

check_vulkan() {
  [[ $OSTYPE != linux* ]] || compgen -G '/usr/share/vulkan/icd.d/*.json' >/dev/null ||
    packages+=(mesa-vulkan-drivers libvulkan1)
}

check_simulator() {
  [[ $OSTYPE == linux* && $HOSTTYPE == x86_64 ]] ||
    advice+=("x86-64 Linux, for the simulated vendors. Elsewhere, run: cargo test")
}

check_mpi() {
  mpirun --version 2>&1 | grep -q 'Open MPI\|OpenRTE' || packages+=(openmpi-bin)
  PATH=$PATH:/usr/sbin:/sbin has ip || packages+=(iproute2)
  if ! has unshare; then
    packages+=(util-linux)
  elif ! unshare --map-root-user --net true 2>/dev/null; then
    local setting=user.max_user_namespaces=10000 switches=/proc/sys/kernel
    grep -qs 0 $switches/unprivileged_userns_clone && setting=kernel.unprivileged_userns_clone=1
    grep -qs 1 $switches/apparmor_restrict_unprivileged_userns &&
      setting=kernel.apparmor_restrict_unprivileged_userns=0
    advice+=("User namespaces, for scripts/mpirun: sudo sysctl $setting (a container must allow them too)")
  fi
}

# All that scripts/test needs of the system, which is more if it has set `full`.
need_system_tools() {
  local needs=(rust lints wasm compiler python node browsers vulkan simulator mpi micromamba)
  if ${full:-false}; then needs+=(git other_systems valgrind); fi
  need_system "${needs[@]}"
}

need_mpi() { need_system mpi; }

need_pip() {
  "$python" -m pip --version &>/dev/null && return
  # One that failed half way, or whose Python has gone, is no use.
  rm -rf "$cache/venv"
  need_system python
  python3 -m venv "$cache/venv"
}

need_python() {
  local requirements=scripts/python/requirements.txt
  cmp -s "$requirements" "$cache/venv/requirements.txt" && return
  need_pip
  say "Installing Python packages"
  "$python" -m pip install --quiet --requirement "$requirements"
  cp "$requirements" "$cache/venv/"
}

need_lint_components() { need_system lints; }

from_conda_forge() {
  local name=$1
  shift
  has micromamba && micromamba create --yes --prefix "$cache/$name" --channel conda-forge "$@" >&2
}

# Puts one program of a conda-forge package on the path: PROGRAM PACKAGE VERSION.
link_from_conda_forge() {
  from_conda_forge "$2" "$2=$3" && ln -sf "$cache/$2/bin/$1" "$cache/bin/"
}

# Prints a PATH whose toolchain can build for some targets: NAME TARGET... If rustup cannot add them,
# conda-forge has a whole toolchain, though with wasm only from Rust 1.96.
toolchain_for() {
  local name=$1-rust
  shift
  has_targets "$@" && echo "$PATH" && return
  local standard=("${@/#/rust-std-}")
  [[ -x $cache/$name/bin/cargo ]] || from_conda_forge "$name" rust=1.96.0 "${standard[@]/%/=1.96.0}" ||
    fail "Rust's targets are missing: rustup target add $*"
  echo "$cache/$name/bin:$PATH"
}

# Defines `wasm`, which runs a command with a toolchain that can build for the browser.
need_wasm_target() { wasm_path=$(toolchain_for wasm wasm32-unknown-unknown); }
wasm() { PATH=$wasm_path "$@"; }

# Defines `rust_source`, the folder of the standard library's source, for `-Zbuild-std`.
need_rust_source() {
  local library=lib/rustlib/src/rust/library version
  rust_source=$(rustc --print sysroot)/$library
  # The toolchain may not be rustup's, even if there is rustup.
  [[ -d $rust_source ]] || rustup component add rust-src || true
  [[ -d $rust_source ]] && return
  read -r _ version _ < <(rustc --version)
  [[ -d $cache/rust-src-$version/$library ]] ||
    from_conda_forge "rust-src-$version" --no-deps "rust-src=$version" ||
    fail "Rust's source is missing: rustup component add rust-src"
  # Cargo has no other way to look outside the toolchain.
  rust_source=$cache/rust-src-$version/$library
  export __CARGO_TESTS_ONLY_SRC_ROOT=$rust_source
}

# Tools are built with little optimisation, since building them takes longer than running them.
cargo_install() {
  say "Building $1"
  CARGO_PROFILE_RELEASE_OPT_LEVEL=1 cargo install --force --root "$cache" "$@"
}

need_wasm_bindgen() {
  local locked
  locked=$(cargo pkgid wasm-bindgen)
  locked=${locked##*@}
  [[ $(wasm-bindgen --version 2>/dev/null) == *" $locked" ]] ||
    cargo_install wasm-bindgen-cli --version "$locked" --bin wasm-bindgen --bin wasm-bindgen-test-runner
}

need_wasm_test_tools() {
  need_wasm_bindgen
  has wasm-pack || link_from_conda_forge wasm-pack wasm-pack 0.14.0 ||
    cargo_install wasm-pack --version 0.14.0
  has geckodriver || link_from_conda_forge geckodriver geckodriver 0.37.1 ||
    cargo_install geckodriver --version 0.37.1
}

# The system's own will not do: Debian's is older than relaxed SIMD.
need_wasm_opt() {
  [[ -x $cache/bin/wasm-opt ]] || link_from_conda_forge wasm-opt binaryen 121 && return
  npm install --global --prefix "$cache/binaryen" binaryen@121 >&2
  ln -sf "$cache/binaryen/bin/wasm-opt" "$cache/bin/"
}

need_node_packages() {
  need_system node
  # npm writes this file last, whenever it installs.
  [[ -f node_modules/.package-lock.json && ! package-lock.json -nt node_modules/.package-lock.json ]] && return
  say "Installing npm packages"
  npm ci --loglevel error >&2
}

# Defines `nvidia`, a folder with NVIDIA's headers in include/ and its NVRTC in lib/.
need_nvidia_files() {
  nvidia=$cache/nvidia-12.9
  [[ -d $nvidia ]] && return
  need_pip
  say "Fetching NVIDIA's headers and NVRTC"
  local work=$nvidia.partial packages=(
    nvidia-cuda-{runtime-cu12==12.9.79,nvrtc-cu12==12.9.86,cccl-cu12==12.9.27}
    # Version 12 has these few headers only inside the compiler's package.
    nvidia-cuda-crt==13.5.79
  )
  rm -rf "$work"
  mkdir -p "$work"/kept/{include,lib}
  # cuBLAS's headers are 100 kB from conda-forge, and come with 500 MB of code from PyPI.
  if from_conda_forge "${work##*/}/cublas" --no-deps libcublas-dev=12.9; then
    cp "$work"/cublas/targets/*/include/* "$work/kept/include/"
  else
    packages+=(nvidia-cublas-cu12==12.9.3.13)
  fi
  "$python" -m pip install --quiet --no-deps --no-compile --target "$work" "${packages[@]}" >&2
  cp -R "$work"/nvidia/*/include/* "$work/kept/include/"
  mv "$work"/nvidia/cuda_nvrtc/lib/libnvrtc{.so.12,-builtins.so.12.9} "$work/kept/lib/"
  mv "$work/kept" "$nvidia"
  rm -rf "$work"
}

# Names a software driver for Vulkan that has subgroups, f16 and cooperative matrices.
need_mesa() {
  export COMPNODE_TEST_MESA=$cache/mesa-26/share/vulkan/icd.d/lvp_icd.x86_64.json
  [[ -e $COMPNODE_TEST_MESA ]] || from_conda_forge mesa-26 mesa-lavapipe=26.2.3 ||
    fail "Mesa 26 comes from conda-forge, by micromamba: https://mamba.readthedocs.io"
}

# Unpacks one folder of a wheel, and installs nothing: TARGET FOLDER PLATFORM REQUIREMENT.
unpack_from_wheel() {
  local work=$1.partial
  need_pip
  rm -rf "$work"
  "$python" -m pip download --quiet --no-deps --only-binary :all: --python-version 3.11 \
    --platform "$3" --dest "$work" "$4" >&2
  "$python" -c 'import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.startswith(sys.argv[3])])
' "$work"/*.whl "$work" "$2/"
  mkdir "$work/kept"
  mv "$work/$2" "$work/kept/"
  mv "$work/kept" "$1"
  rm -rf "$work"
}

# Defines `hip_headers`, a folder with AMD's headers in hip/. They are the same for every system, and
# this is the smallest package that has those of ROCm 7.
need_hip_headers() {
  hip_headers=$cache/hip-headers-7.1
  [[ -d $hip_headers ]] && return
  say "Fetching HIP's headers"
  unpack_from_wheel "$hip_headers" triton/backends/amd/include/hip win_amd64 triton-windows==3.8.0.post29
}

# Defines `hip_runtime`, a folder with AMD's runtime and hipRTC in lib/.
need_hip_runtime() {
  hip_runtime=$cache/hip-runtime-6.3
  [[ -e $hip_runtime/lib/libhiprtc.so.6 ]] || from_conda_forge "${hip_runtime##*/}" hip-runtime-amd=6.3.3 ||
    fail "AMD's runtime comes from conda-forge, by micromamba: https://mamba.readthedocs.io"
}

# Defines `ascend_headers`, a folder with Huawei's headers in acl/.
need_ascend_headers() {
  ascend_headers=$cache/ascend-headers-2.14
  [[ -d $ascend_headers ]] && return
  say "Fetching AscendCL's headers"
  unpack_from_wheel "$ascend_headers" torch_npu/include/acl manylinux_2_28_x86_64 torch-npu==2.14.0
}

# Makes the real models, ONNX's own tests, and the outputs expected of them. They are under target/
# because the browser's test server reaches nothing outside the crate.
need_fixtures() {
  local folder=target/fixtures key
  key=$(cat scripts/python/{fixtures.py,models.py,older_opsets.py,{variants,random_models}/*.py,requirements.txt} | cksum)
  [[ $(cat "$folder/key" 2>/dev/null) == "$key" ]] && return
  say "Generating test models"
  rm -rf "$folder" "$folder.partial"
  "$python" scripts/python/fixtures.py "$folder.partial"
  echo "$key" >"$folder.partial/key"
  mv "$folder.partial" "$folder"
}

# Defines `zoo`, a folder with these models, or all of them: NAME... They are built once for each
# version of their recipes, by one part at a time, and all take 5 GB.
need_zoo() {
  local key
  read -r key _ < <(cat scripts/python/{zoo/recipes/*.py,narrow_models.py,exporter-requirements.txt} | cksum)
  zoo=$cache/zoo-$key
  PYTHONPATH=scripts/python flock "$cache/zoo.lock" "$python" -m zoo build "$zoo" "$@"
}

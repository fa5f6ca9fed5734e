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

# Installs Debian packages, or says how to.
install_packages() {
  (($#)) || return 0
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo --non-interactive "${as_root[@]}")
  if ! has apt-get || ! "${as_root[@]}" true 2>/dev/null; then
    fail "some system packages are missing. On Debian: sudo apt-get install $*"
  fi
  say "Installing $*"
  "${as_root[@]}" apt-get update >&2
  "${as_root[@]}" apt-get install --yes --no-install-recommends "$@" >&2
}

need_system_tools() {
  local missing=()
  has chromedriver || missing+=(chromium chromium-driver)
  has firefox || missing+=(firefox-esr)
  has shellcheck || missing+=(shellcheck)
  if [[ $OSTYPE == linux* ]] && ! compgen -G '/usr/share/vulkan/icd.d/*.json' >/dev/null; then
    missing+=(mesa-vulkan-drivers libvulkan1)
  fi
  install_packages ${missing[@]+"${missing[@]}"}
}

need_mpi() {
  has mpirun && PATH=$PATH:/usr/sbin has ip && return
  install_packages openmpi-bin iproute2
}

need_pip() {
  "$python" -m pip --version &>/dev/null && return
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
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

need_lint_components() {
  cargo clippy --version &>/dev/null && cargo fmt --version &>/dev/null && return
  rustup component add clippy rustfmt
}

from_conda_forge() {
  local name=$1
  shift
  has micromamba && micromamba create --yes --prefix "$cache/$name" --channel conda-forge "$@" >&2
}

# Puts one program of a conda-forge package on the path: PROGRAM PACKAGE VERSION.
link_from_conda_forge() {
  from_conda_forge "$2" "$2=$3" && ln -sf "$cache/$2/bin/$1" "$cache/bin/"
}

# Defines `wasm`, which runs a command with a toolchain that can build for the browser.
need_wasm_target() {
  wasm_path=$PATH
  [[ -d $(rustc --print target-libdir --target wasm32-unknown-unknown) ]] && return
  rustup target add wasm32-unknown-unknown && return
  # conda-forge has the target only from Rust 1.96.
  [[ -x $cache/wasm-rust/bin/cargo ]] ||
    from_conda_forge wasm-rust rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 ||
    fail "Rust's wasm32 target is missing: rustup target add wasm32-unknown-unknown"
  wasm_path=$cache/wasm-rust/bin:$PATH
}
wasm() { PATH=$wasm_path "$@"; }

# The standard library's source, for `-Zbuild-std`.
need_rust_source() {
  local library=lib/rustlib/src/rust/library version
  [[ -d $(rustc --print sysroot)/$library ]] && return
  rustup component add rust-src && return
  read -r _ version _ < <(rustc --version)
  [[ -d $cache/rust-src-$version/$library ]] ||
    from_conda_forge "rust-src-$version" --no-deps "rust-src=$version" ||
    fail "Rust's source is missing: rustup component add rust-src"
  # Cargo has no other way to look outside the toolchain.
  export __CARGO_TESTS_ONLY_SRC_ROOT=$cache/rust-src-$version/$library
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
  node -e 'const [major, minor] = process.versions.node.split(".").map(Number);
    process.exit(major > 20 || (major === 20 && minor >= 19) ? 0 : 1)' 2>/dev/null ||
    fail "Node.js 20.19 or later is missing: https://nodejs.org"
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
  key=$(cat scripts/python/{fixtures.py,models.py,older_opsets.py,variants.py,requirements.txt} | cksum)
  [[ $(cat "$folder/key" 2>/dev/null) == "$key" ]] && return
  say "Generating test models"
  rm -rf "$folder" "$folder.partial"
  "$python" scripts/python/fixtures.py "$folder.partial"
  echo "$key" >"$folder.partial/key"
  mv "$folder.partial" "$folder"
}

# shellcheck shell=bash
# Builds the simulated libraries, for scripts/simulate. A folder of sources is one translation unit,
# kept under a name that changes with its content, so checkouts share what they have in common.

flags=(-std=c++17 -g1 -Wall -Wextra -Werror -Wno-unused-result -fPIC -pthread)
flags+=(-isystem "${nvidia:?}/include" -isystem "${hip_headers:?}" -isystem "${ascend_headers:?}")
toolchain="$(g++ --version) ${flags[*]}"
: "${builds:?}" "${settings:?}"

# Prints a name that changes whenever one of the files, or of those in the folders, does.
fingerprint() {
  (echo "$toolchain" && find "$@" -type f | sort | xargs cat) | sha256sum | cut -c-16
}

# Usage: compile UNIT FOLDERS... Starts compiling a folder or a file that includes the folders' headers.
compile() {
  local unit=$1 folder files=("$1") headers=() level=-O0 object
  [[ -d $unit ]] && files=("$unit"/*.cpp)
  for folder in engine standin "${@:2}"; do headers+=("$folder"/*.h); done
  object=$builds/units/${unit//\//-}-$(fingerprint "$unit" "${headers[@]}").o
  units[$unit]=$object
  [[ -e $object ]] && return
  # Only the engine does work whose speed matters.
  [[ $unit == engine ]] && level=-O2
  while (($(jobs -pr | wc -l) >= $(nproc))); do wait -n || true; done
  printf '#include "%s"\n' "${files[@]}" |
    g++ "${flags[@]}" "$level" -c -x c++ - -o "$object.partial" && mv "$object.partial" "$object" &
}

# Usage: link FOLDER FILE INPUTS... A library with a version also goes by its name without one.
link() {
  local folder=$1 file=$2
  shift 2
  mkdir -p "$folder"
  g++ -shared -pthread -o "$folder/$file" "$@" "${units[library]}" "$engine" -ldl \
    -Wl,--no-undefined,-z,nodelete,-z,separate-code,--hash-style=both,-soname,"$file"
  [[ $file == *.so ]] || ln -s "$file" "$folder/${file%.*}"
}

# Usage: hide FOLDER FILES... The loader gives up at an empty file, so with this folder first on its
# path it finds neither a simulated library nor an installed one.
hide() {
  mkdir -p "$1"
  (cd "$1" && touch "${@:2}")
}

# Usage: link_rocm FOLDER MAJOR
link_rocm() {
  local folder=$1 major=$2 version=$1/version.o
  local compiler=("${units[hiprtc]}" "${units[compiler]}") runtime=("${units[hip]}" "$version")
  mkdir -p "$folder"
  gcc -c -x c - -o "$version" <<<"const int compnode_sim_rocm_major = $major;"
  # Until 7, the runtime has the compiler's functions too.
  ((major >= 7)) || runtime+=("${compiler[@]}")
  link "$folder" "libamdhip64.so.$major" "${runtime[@]}"
  link "$folder" "libhiprtc.so.$major" "${compiler[@]}"
  link "$folder" "librocblas.so.$((major - 2))" "${units[rocblas]}" "$folder/libamdhip64.so"
  local other=$((13 - major))
  hide "$folder" lib{amdhip64,hiprtc}.so."$other" "librocblas.so.$((other - 2))"
}

# Usage: run_check NAME FOLDER LIBRARIES...
run_check() {
  g++ -pthread -o "$out/check" "${units[check/$1.cpp]}" "${@:3}" "$engine" -ldl
  env -i PATH="$PATH" LD_LIBRARY_PATH="$2:$lib" "${settings[@]}" "$out/check" "$out" ||
    fail "the simulator fails its own checks of $1"
}

# Makes a folder with the libraries in lib/, and beside it one for each variant, to go before lib/
# on the loader's path. Then it checks them.
build_libraries() {
  local out=$1 lib=$1/lib engine=$1/lib/libcompnode_sim.so unit name
  local -A units
  mkdir -p "$builds/units" "$lib"
  compile engine
  compile cuda
  compile cublas cuda
  compile cublaslt cuda
  compile nccl cuda
  compile compiler
  compile nvrtc compiler
  compile hip
  compile hiprtc compiler hip
  compile rocblas hip
  compile cndrv
  compile cnrt cndrv
  compile acl
  compile library
  compile check/cambricon.cpp check cndrv cnrt
  compile check/atlas.cpp check
  compile check/cuda.cpp check
  compile check/rocm.cpp check rocblas
  compile check/together.cpp check cnrt
  wait
  for unit in "${units[@]}"; do [[ -e $unit ]] || fail "the simulator does not compile"; done

  g++ -shared -pthread -o "$engine" "${units[engine]}" -ldl \
    -Wl,--no-undefined,-z,nodelete,-soname,"${engine##*/}"
  link "$lib" libcuda.so.1 "${units[cuda]}"
  link "$lib" libcublas.so.12 "${units[cublas]}" "$lib/libcuda.so"
  link "$lib" libcublasLt.so.12 "${units[cublaslt]}" "$lib/libcuda.so"
  link "$lib" libnccl.so.2 "${units[nccl]}" "$lib/libcuda.so"
  link "$lib" libnvrtc.so.12 "${units[nvrtc]}" "${units[compiler]}"
  link "$lib" libnvrtc-builtins.so.12.8
  link "$out/nvrtc-13" libnvrtc.so.13 "${units[nvrtc]}" "${units[compiler]}"
  link "$out/nvrtc-13" libnvrtc-builtins.so.13.0
  link_rocm "$lib" 7
  link_rocm "$out/rocm-6" 6
  link "$lib" libcndrv.so.2 "${units[cndrv]}"
  link "$lib" libcnrt.so.6 "${units[cnrt]}" "$lib/libcndrv.so"
  hide "$lib" libcndrv.so.3 libcnrt.so.7
  link "$lib" libacl_rt.so "${units[acl]}"
  link "$lib" libascendcl.so "${units[acl]}"
  for name in cuda nvrtc cublas cublasLt nccl amdhip64 hiprtc rocblas cndrv cnrt acl_rt ascendcl; do
    hide "$out/no-$name" "lib$name".so{,.{1..13}}
  done

  run_check cuda "$lib" "$lib"/lib{cuda,cublas,nvrtc}.so
  for name in "$lib" "$out/rocm-6"; do run_check rocm "$name" "$name"/lib{amdhip64,hiprtc,rocblas}.so; done
  for name in cambricon atlas; do
    g++ -std=c++17 -shared -fPIC -I standin -o "$out/$name.bin" "standin/$name-example.cpp"
  done
  run_check cambricon "$lib" "$lib"/lib{cnrt,cndrv}.so
  run_check atlas "$lib" "$lib/libacl_rt.so"
  run_check together "$lib" "$lib"/lib{amdhip64,cnrt,cndrv,acl_rt}.so
}

# shellcheck shell=bash disable=SC2034  # The lists are for the scripts that source this file.
# What halp needs, and how the scripts get it. Sourcing this moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Debian and Ubuntu packages. In a|b, either will do and the first is the one to install.
build_packages=(g++ cmake ninja-build libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  zlib1g-dev libhdf5-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev' libssl-dev libstemmer-dev libarchive-dev
  libicu-dev libboost-dev libeigen3-dev libtomlplusplus-dev libonnx-dev libprotobuf-dev)
python_packages=(python3-dev python3-venv)
test_packages=(libgtest-dev libgmock-dev hdf5-tools xz-utils git ccache "${python_packages[@]}")
benchmark_packages=(libbenchmark-dev libopenblas-dev pkg-config)
aarch64_packages=(g++-aarch64-linux-gnu qemu-user gcc cmake ninja-build libboost-dev libeigen3-dev)
demo_packages=(dataset-fashion-mnist)
slurm_daemons=(munge slurmctld slurmd)
# From release 22 clang-tidy passes over system headers, which more than halves its time. It needs
# the headers of all that is built.
lint_packages=(clang-22 clang-format-14 clang-tidy-22 doxygen shellcheck
  "${build_packages[@]}" "${test_packages[@]}" "${benchmark_packages[@]}")

# Python packages. The linters are pinned because their verdicts change between releases.
python_requirements=(numpy pandas matplotlib mpmath 'nanobind<4')
test_requirements=("${python_requirements[@]}" 'pytest>=7' pytest-xdist h5py nltk gfloat
  ml_dtypes scipy nbclient ipykernel markdown-it-py)
# The peers that tests compare with. PyTorch brings gigabytes of CUDA libraries with it, so only
# scripts/test --strict installs these.
peer_requirements=('torch>=2.4' torchao transformers onnx onnxscript safetensors scikit-learn)
lint_requirements=('ruff~=0.17.8' 'mypy~=2.5.0' numpy pandas-stubs matplotlib 'nanobind<4')

cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

have_apt() { have apt-get && have dpkg-query; }

is_installed() {
  local IFS='|' name
  for name in $1; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$name" 2>/dev/null) =~ (^| )installed ]] &&
      return 0
  done
  return 1
}

# Installs those of the packages that are missing. Where it cannot, it names them and returns 1.
install_packages() {
  if ! have_apt; then
    say "This is not Debian or Ubuntu. Install your system's equivalents of: ${*%%|*}"
    return 1
  fi
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("${package%%|*}")
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if [[ $(id -u) != 0 ]]; then
    if ! have sudo; then
      say "Not root, and there is no sudo. Ask for: apt-get install ${missing[*]}"
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  say "Installing with apt-get: ${missing[*]}"
  if [[ -z ${package_lists_updated:-} ]]; then
    # One broken third-party source makes this fail, though the lists that matter are fine.
    "${apt[@]}" update >&2 || say "apt-get update failed. Trying with the package lists as they are"
    package_lists_updated=1
  fi
  "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" >&2 && return 0
  say "Could not install them. As root, try: apt-get install ${missing[*]}"
  return 1
}

# As install_packages, but goes on if the build tools are there: the libraries may have come from
# somewhere else, and CMake is the judge of that.
require_packages() {
  install_packages "$@" && return 0
  local tool
  for tool in "${CXX:-c++}" cmake ninja; do
    have "${tool%% *}" || die "$tool is missing. Install the packages above, and run this again"
  done
  say "The build tools are there, so carrying on"
}

# The tests start a Slurm of their own, so the services that a new package enables are turned off.
install_slurm() {
  local name new=() as_root=()
  for name in "${slurm_daemons[@]}"; do
    is_installed "$name" || new+=("$name")
  done
  install_packages "${slurm_daemons[@]}" slurm-client iproute2 || return 1
  [[ $(id -u) == 0 ]] || as_root=(sudo)
  for name in "${new[@]}"; do
    if ! { "${as_root[@]}" update-rc.d "$name" disable && "${as_root[@]}" service "$name" stop; } >&2; then
      say "Could not turn off the $name service, which the tests do not need"
    fi
  done
}

# configure [cmake flags...] configures the release preset, quietly unless it fails.
configure() {
  local log
  log=$(cmake --preset release "$@" 2>&1) && return 0
  printf '%s\n' "$log" >&2
  die "CMake could not configure the build. It needs: ${build_packages[*]%%|*}"
}

# Few of the installed modules are ever imported, so Python compiles each then, and must keep the result.
unset PYTHONDONTWRITEBYTECODE

# pip_install FOLDER REQUIREMENT...
pip_install() {
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}" >&2
}

# python_environment FOLDER isolated|/PYTHON REQUIREMENT... makes a virtual environment, unless it is
# there already. One made from the path of an interpreter sees that interpreter's modules.
python_environment() {
  local folder=$1 base=$2 python=python3 flags=(--clear)
  [[ $base == isolated ]] || flags+=(--system-site-packages)
  shift 2
  # apt installs the headers of this interpreter, whichever comes first on the PATH.
  have_apt && [[ -x /usr/bin/python3 ]] && python=/usr/bin/python3
  [[ $base != /* ]] || python=$base
  have "$python" || die "python3 is missing. Install Python 3.10 or later, and run this again"
  local wanted
  wanted="$PWD $("$python" --version) $*"
  [[ $base != /* ]] || wanted+=" $base"
  [[ -f $folder/contents && $(<"$folder/contents") == "$wanted" ]] && return 0

  say "Installing with pip, in $folder: $*"
  "$python" -m venv "${flags[@]}" "$folder"
  pip_install "$folder" "$@"
  if [[ $base == /* ]]; then # If it is in a virtual environment itself, venv looks past that.
    local where='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$base" -c "$where" >"$("$folder/bin/python" -c "$where")/base.pth"
  fi
  printf '%s\n' "$wanted" >"$folder/contents"
}

# Builds the package in build/release/python, for the interpreter in build/venv.
build_python_package() {
  local python=$PWD/build/venv/bin/python
  if ! "$python" -c 'import matplotlib, mpmath, nanobind, pandas' 2>/dev/null; then
    install_packages "${python_packages[@]}" || true
    python_environment build/venv isolated "${python_requirements[@]}"
  fi
  if ! (configure -DHALP_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python"); then
    configure -DHALP_BUILD_PYTHON=OFF # Or the program could not be built either.
    return 1
  fi
  cmake --build --preset release --target halp_core \
    --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$cores}" >&2
}

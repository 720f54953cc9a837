# shellcheck shell=bash
# Installing and building, for run.sh, test.sh and CI. Everything here writes to standard error and reads no input.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

build_packages=(ca-certificates cmake g++ ninja-build pkg-config libboost-dev libcli11-dev libcurl4-openssl-dev
  libedit-dev libfmt-dev libpcre2-dev libssl-dev liburing-dev libutf8proc-dev nlohmann-json3-dev
  libjs-highlight.js libjs-katex libjs-marked node-dompurify)

# For a build that is made once: a folder's files are compiled as one, which instantiates their templates only once.
# shellcheck disable=SC2034
as_one_file=(CMAKE_UNITY_BUILD=ON CMAKE_UNITY_BUILD_BATCH_SIZE=0)

say() { printf '%s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# quietly COMMAND... shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) || die "$output"
}

# install_packages [PACKAGE...] installs these and `build_packages`. Without apt, the build names what it lacks.
install_packages() {
  command -v apt-get >/dev/null || return 0
  set -- "${build_packages[@]}" "$@"
  local installed package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null) || true
  for package; do
    grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  say "Installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "Run this as root first: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  # One broken package source fails the update, though the others are enough.
  "${apt[@]}" -qq update >&2 </dev/null || true
  quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# unpack_nginx FOLDER leaves the program in FOLDER/usr/sbin. Installing its package would start a server on port 80.
unpack_nginx() {
  [[ ! -e $1/usr/sbin/nginx ]] || return 0
  mkdir -p "$1"
  (cd "$1" && quietly apt-get download nginx && quietly dpkg-deb --extract nginx_*.deb .) ||
    say "Without nginx, the tests of examples/replicas.conf are skipped."
}

# install_python keeps .venv in step with tests/requirements.txt. It needs the package python3-venv.
install_python() {
  cmp -s "$root/tests/requirements.txt" "$venv/requirements.txt" && return 0
  say "Installing the Python packages for the tests into .venv (about 6 GB)"
  quietly python3 -m venv "$venv"
  quietly "$venv/bin/pip" install --no-compile -r "$root/tests/requirements.txt"
  cp "$root/tests/requirements.txt" "$venv/"
}

# cuda_choice prints ON if there is a toolkit to build with, or OFF. TERRACE_CUDA overrides it.
PATH=$PATH:/usr/local/cuda/bin
cuda_choice() {
  if [[ -n ${TERRACE_CUDA:-} ]]; then
    echo "$TERRACE_CUDA"
  elif [[ $(nvcc --version 2>/dev/null) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)); then
    echo ON
  else
    [[ ! -e /dev/nvidiactl ]] || say "To use the NVIDIA GPU, install the CUDA toolkit, version 12 or later."
    echo OFF
  fi
}

# hip_choice does the same for ROCm. TERRACE_HIP overrides it.
PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin
hip_choice() {
  if [[ -n ${TERRACE_HIP:-} ]]; then
    echo "$TERRACE_HIP"
  elif [[ $(hipconfig --version 2>/dev/null) =~ ^([0-9]+)\. ]] && ((BASH_REMATCH[1] >= 6)); then
    echo ON
  else
    [[ ! -e /dev/kfd ]] || say "To use the AMD GPU, install ROCm, version 6 or later."
    echo OFF
  fi
}

# configure FOLDER OPTION=VALUE... runs CMake, unless the folder already has those values.
configure() {
  local folder=$1 option current=true
  shift
  for option; do
    grep -qsx "${option%%=*}:[A-Z]*=${option#*=}" "$folder/CMakeCache.txt" || current=false
  done
  $current && [[ -e $folder/build.ninja ]] && return 0
  say "Configuring ${folder#"$root/"}"
  quietly cmake -S "$root" -B "$folder" -G Ninja "${@/#/-D}"
}

# Turns Ninja's steps into one changing line on a terminal, and into a line for each tenth elsewhere.
show_progress() {
  local line tenths=-1
  while IFS= read -r line; do
    [[ $line =~ ^\[([0-9]+)/([0-9]+)\]\ (Building|Linking) ]] || continue
    local finished=${BASH_REMATCH[1]} total=${BASH_REMATCH[2]}
    if [[ -t 2 ]]; then
      printf '\rBuilding: %d of %d ' "$finished" "$total" >&2
    elif ((10 * finished / total > tenths)); then
      say "Building: $finished of $total"
    fi
    tenths=$((10 * finished / total))
  done
  [[ ! -t 2 ]] || ((tenths < 0)) || say
}

# build FOLDER TARGET says nothing if the target is up to date. Two builds of one folder take turns.
build() {
  local log=$1/build.log
  NINJA_STATUS='[%f/%t] ' flock "$1" ninja -C "$1" -j "$(nproc)" "$2" 2>&1 </dev/null | tee "$log" | show_progress ||
    die "$(grep -v '^\[[0-9]' "$log")"
}

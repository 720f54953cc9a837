#!/usr/bin/env bash
# Runs each fuzz target under ASan and UBSan for SECONDS (default 60): tests/fuzz/run.sh [SECONDS]
# With 0 it only builds them. The corpus, and any input that fails, stay in build-fuzz/.
# TERRACE_FUZZ_LEVEL=0 suits a short run: it leaves out the optimiser, which takes minutes over instrumented code.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$(realpath "$0")")/../../tools/setup.sh"
cd "$root"

install_packages clang-22 libclang-rt-22-dev libgmock-dev libgtest-dev llvm-22 python3-venv
CXX=clang++-22 configure build-fuzz TERRACE_TESTS=ON TERRACE_FUZZ=ON TERRACE_CUDA=OFF TERRACE_SIM=OFF \
  TERRACE_FUZZ_LEVEL="${TERRACE_FUZZ_LEVEL:-1}" "${as_one_file[@]}"
build build-fuzz fuzzers
[[ ${1:-} != 0 ]] || exit 0

install_python
"$venv/bin/python" tests/fuzz/make_seeds.py build-fuzz/corpus

# Unoptimised, a schema takes about 40 s to reach the compiler's limit of steps.
export hang_seconds=$((${TERRACE_FUZZ_LEVEL:-1} == 0 ? 200 : 20))

fuzz() {
  local arguments=(-max_total_time="$1" -timeout="$hang_seconds" -malloc_limit_mb=512 -verbosity=0
    "build-fuzz/corpus/$2")
  [[ ! -e tests/fuzz/$2.dict ]] || arguments+=(-dict="tests/fuzz/$2.dict")
  mkdir -p "build-fuzz/corpus/$2"
  say "Fuzzing $2"
  quietly "build-fuzz/tests/fuzz/$2_fuzz" -artifact_prefix="build-fuzz/$2-" "${arguments[@]}"
}
export -f die fuzz quietly say
basename -s _fuzz.cpp tests/fuzz/*_fuzz.cpp | xargs -P "$(nproc)" -I {} bash -c "fuzz ${1:-60} {}"

#!/usr/bin/env bash
# Installs what is missing, then builds and runs the tests.
#   --real-weights  also run the tests that download published models
#   --werror        treat compiler warnings as errors from now on
#   --races         also run the tests under ThreadSanitizer from now on
# Other arguments go to pytest. TERRACE_BUILD names another folder than build/.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$(realpath "$0")")/tools/setup.sh"
cd "$root"
export TERRACE_BUILD=${TERRACE_BUILD:-$root/build}

options=(TERRACE_TESTS=ON TERRACE_SIM=ON TERRACE_CUDA="$(cuda_choice)" TERRACE_HIP="$(hip_choice)")
pytest_arguments=()
for argument; do
  case $argument in
    --real-weights) pytest_arguments+=(-m "") ;;
    --werror) options+=(TERRACE_WERROR=ON) ;;
    --races) options+=(TERRACE_RACES=ON) ;;
    *) pytest_arguments+=("$argument") ;;
  esac
done

install_packages chromium-headless-shell dpkg-dev file libboost-context-dev libgmock-dev libgtest-dev python3-venv
unpack_nginx "$TERRACE_BUILD/nginx"
install_python &
installing=$!
trap wait EXIT
configure "$TERRACE_BUILD" "${options[@]}"
build "$TERRACE_BUILD" all
wait "$installing"

ctest --test-dir "$TERRACE_BUILD" --parallel "$(nproc)" --output-on-failure --no-tests=error
"$venv/bin/pytest" -q "${pytest_arguments[@]}"

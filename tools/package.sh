#!/usr/bin/env bash
# Installs what is missing, and makes the Debian packages in build-package/: tools/package.sh [CMAKE_OPTION=VALUE]...
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$(realpath "$0")")/setup.sh"
folder=$root/build-package

install_packages dpkg-dev file
configure "$folder" TERRACE_CUDA="$(cuda_choice)" TERRACE_HIP="$(hip_choice)" "${as_one_file[@]}" "$@"
build "$folder" terrace
cd "$folder"
quietly cpack
printf '%s\n' "$folder"/*.deb

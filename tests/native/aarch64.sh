#!/bin/sh
# Runs pytest in an aarch64 Python under qemu-user, on Debian 12. It needs `apt-get install qemu-user-static`.
# usage: tests/native/aarch64.sh [pytest's arguments]
set -eu
cd "$(dirname "$0")/../.."
root="${XDG_CACHE_HOME:-$HOME/.cache}/stable_baselines_lstm/aarch64"

if [ ! -e "$root/.finished" ]; then
    mkdir -p "$root/lists/partial" "$root/archives/partial"
    touch "$root/status"
    apt() {
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$root/lists" \
            -o Dir::State::status="$root/status" -o Dir::Cache="$root" -o Debug::NoLocking=1 "$@"
    }
    apt update
    apt install --download-only --no-install-recommends python3.11 libstdc++6
    for package in "$root"/archives/*.deb; do dpkg -x "$package" "$root"; done
    python3 -m pip install --quiet --target "$root/packages" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        "tensorflow<2.23" gymnasium cloudpickle llvmlite platformdirs threadpoolctl tqdm tomli-w pytest hypothesis
    touch "$root/.finished"
fi

# XLA's own machine code crashes under qemu, so the tests that run it are left out.
set -- -k "not through_xla and not takes_over and not goes_to_xla and not gets_xlas_error" "$@"
# Graviton 2's core.
PYTHONHOME="$root/usr" PYTHONPATH="$root/packages" exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" \
    "$root/usr/bin/python3.11" -m pytest "$@"
